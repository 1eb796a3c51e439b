#include "tests/support/unit.h"

#include "worker/server/stream_store.h"

#define HOUR_MS 3600000

static struct loop *loop;
static int owner;

static struct wire_envelope envelope_of(uint64_t name, const struct wire_token *tokens,
                                        size_t count)
{
    return (struct wire_envelope){.stream = {name, 1}, .tokens = tokens, .token_count = count};
}

/* The record for a client that has seen the first `count` tokens. */
static const struct wire_envelope *find(struct stream_store *store, uint64_t name,
                                        const struct wire_token *tokens, uint32_t count)
{
    struct event_id id = {.stream = {name, 1}, .token_count = count};
    uint64_t hash = 0;
    for (uint32_t i = 0; i < count; i++)
        hash = event_id_hash_token(hash, tokens[i]);
    event_id_seal(&id, hash);
    return stream_store_claim(store, (struct tenant){0}, &id);
}

static void keep(struct stream_store *store, struct wire_envelope envelope)
{
    stream_store_close(store, stream_store_open(store, &envelope, &owner));
}

TEST(a_record_is_its_tenants_alone)
{
    struct stream_store *store = stream_store_create(loop, HOUR_MS, MIB);
    struct wire_envelope envelope = envelope_of(1, NULL, 0);
    envelope.tenant = tenant_of_key(STR("k"));
    struct stream_record *record = stream_store_open(store, &envelope, &owner);
    assert_null(find(store, 1, NULL, 0));
    assert_null(stream_store_find_owner(store, (struct tenant){0}, envelope.stream));
    assert_ptr_equal(stream_store_find_owner(store, envelope.tenant, envelope.stream), &owner);
    stream_store_close(store, record);
    assert_null(stream_store_find_owner(store, envelope.tenant, envelope.stream));
    stream_store_destroy(store);
}

TEST(a_stream_that_went_two_ways_has_a_record_of_each)
{
    const struct wire_token one[] = {{0, 1}, {0, 2}, {0, 3}};
    const struct wire_token other[] = {{0, 1}, {1, 2}};
    struct stream_store *store = stream_store_create(loop, HOUR_MS, MIB);
    keep(store, envelope_of(1, one, 2));
    keep(store, envelope_of(1, other, 2));
    keep(store, envelope_of(1, one, 3));
    assert_int_equal(stream_store_counts(store).records, 2);
    assert_int_equal(find(store, 1, one, 1)->token_count, 3);
    assert_int_equal(find(store, 1, other, 2)->token_count, 2);
    stream_store_destroy(store);
}

TEST(unseen_tokens_stay_unless_others_are_sent)
{
    const struct wire_token tokens[] = {{0, 1}, {0, 2}, {0, 3}, {0, 4}};
    struct stream_store *store = stream_store_create(loop, HOUR_MS, MIB);
    struct wire_envelope envelope = envelope_of(1, tokens, 4);
    envelope.unseen_count = 3;
    struct stream_record *record = stream_store_open(store, &envelope, &owner);
    assert_true(stream_store_add(store, record, tokens[1]));
    assert_non_null(find(store, 1, tokens, 4));
    assert_true(stream_store_add(store, record, (struct wire_token){1, 3}));
    assert_null(find(store, 1, tokens, 3));
    assert_int_equal(find(store, 1, tokens, 2)->token_count, 3);
    stream_store_close(store, record);
    stream_store_destroy(store);
}

TEST(memory_is_bounded_and_the_oldest_closed_record_goes_first)
{
    static const struct wire_token tokens[1000];
    const size_t max_bytes = 7 * sizeof(tokens) / 2;
    struct stream_store *store = stream_store_create(loop, HOUR_MS, max_bytes);
    for (uint64_t name = 1; name <= 3; name++)
        keep(store, envelope_of(name, tokens, COUNT_OF(tokens)));
    assert_non_null(find(store, 1, tokens, 1));
    keep(store, envelope_of(4, tokens, COUNT_OF(tokens)));
    assert_null(find(store, 2, tokens, 1));
    assert_non_null(find(store, 1, tokens, 1));
    assert_int_equal(stream_store_counts(store).evictions, 1);

    struct wire_envelope endless = envelope_of(5, NULL, 0);
    struct stream_record *record = stream_store_open(store, &endless, &owner);
    size_t count = 0;
    for (; stream_store_add(store, record, tokens[0]); count++)
        assert_true(stream_store_counts(store).bytes <= max_bytes);
    assert_true(count > 2 * COUNT_OF(tokens));
    assert_null(find(store, 5, tokens, 1));
    assert_int_equal(stream_store_counts(store).bytes, 0);
    stream_store_destroy(store);
}

TEST(a_tenant_that_holds_more_cannot_push_another_out)
{
    static const struct wire_token tokens[1000];
    const size_t max_bytes = 9 * sizeof(tokens) / 2;
    struct stream_store *store = stream_store_create(loop, HOUR_MS, max_bytes);
    keep(store, envelope_of(1, tokens, 100));
    struct wire_envelope greedy = envelope_of(2, tokens, COUNT_OF(tokens));
    greedy.tenant = tenant_of_key(STR("k"));
    for (; greedy.stream.low < 20; greedy.stream.low++)
        keep(store, greedy);
    assert_non_null(find(store, 1, tokens, 100));

    /* Nor can it keep another out, by leaving its records open. */
    struct stream_record *running[4];
    for (size_t i = 0; i < COUNT_OF(running); i++, greedy.stream.low++)
        running[i] = stream_store_open(store, &greedy, &owner);
    assert_null(stream_store_open(store, &greedy, &owner));
    keep(store, envelope_of(30, tokens, 800));
    keep(store, envelope_of(31, tokens, 800));
    assert_true(find(store, 1, tokens, 100) && find(store, 30, tokens, 800));
    assert_true(stream_store_counts(store).bytes <= max_bytes);
    assert_true(stream_store_add(store, running[0], tokens[0]));
    assert_false(stream_store_add(store, running[3], tokens[0]));
    for (size_t i = 0; i < 3; i++)
        stream_store_close(store, running[i]);
    stream_store_destroy(store);
}

TEST(only_a_closed_record_expires)
{
    struct stream_store *store = stream_store_create(loop, 1, MIB);
    struct wire_envelope running = envelope_of(1, NULL, 0);
    struct stream_record *record = stream_store_open(store, &running, &owner);
    keep(store, envelope_of(2, NULL, 0));
    for (int turn = 0; turn < 100 && stream_store_counts(store).records > 1; turn++)
        loop_turn(loop, 1000);
    assert_null(find(store, 2, NULL, 0));
    assert_non_null(find(store, 1, NULL, 0));
    stream_store_close(store, record);
    stream_store_destroy(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_record_is_its_tenants_alone),
        cmocka_unit_test(a_stream_that_went_two_ways_has_a_record_of_each),
        cmocka_unit_test(unseen_tokens_stay_unless_others_are_sent),
        cmocka_unit_test(memory_is_bounded_and_the_oldest_closed_record_goes_first),
        cmocka_unit_test(a_tenant_that_holds_more_cannot_push_another_out),
        cmocka_unit_test(only_a_closed_record_expires),
    };
    struct error error;
    loop = loop_create(&error);
    int failure_count = loop ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
    if (loop)
        loop_destroy(loop);
    return failure_count;
}
