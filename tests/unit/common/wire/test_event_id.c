#include "tests/support/unit.h"

#include "common/wire/event_id.h"

static const struct wire_token tokens[] = {{0, 5}, {1, 5}, {0, 9}};
static const struct wire_envelope kept = {.seed = 7, .tokens = tokens, .token_count = 3};

static struct event_id sealed(uint32_t token_count, uint32_t event_count, size_t hashed_count)
{
    struct event_id id = {event_id_new_secret(), 0xABCDEF01, token_count, event_count, 0};
    uint64_t hash = kept.seed;
    for (size_t i = 0; i < hashed_count; i++)
        hash = event_id_hash_token(hash, tokens[i]);
    event_id_seal(&id, hash);
    return id;
}

static bool same_stream(struct wire_stream a, struct wire_stream b)
{
    return a.low == b.low && a.high == b.high;
}

TEST(an_id_is_read_as_it_was_written)
{
    struct event_id id = sealed(UINT32_MAX, EVENT_ID_MAX_EVENTS, 0);
    struct buffer text = {0};
    event_id_write(&text, &id);
    struct event_id read;
    assert_true(event_id_read(buffer_str(&text), &read));
    assert_true(same_stream(read.stream, id.stream));
    assert_int_equal(read.store, id.store);
    assert_int_equal(read.token_count, id.token_count);
    assert_int_equal(read.event_count, id.event_count);
    assert_int_equal(read.check, id.check);

    assert_false(event_id_read(str_skip(buffer_str(&text), 4), &read));
    for (const char *bad = "= -\n\xff"; *bad; bad++) {
        text.data[text.length - 1] = *bad;
        assert_false(event_id_read(buffer_str(&text), &read));
    }
    buffer_free(&text);
}

TEST(an_id_fits_only_the_tokens_that_its_client_has_seen)
{
    struct event_id after_two = sealed(2, 0, 2);
    struct event_id within_third = sealed(2, 1, 3);
    struct event_id among_last = sealed(3, 1, 3);
    assert_true(event_id_fits(&after_two, &kept));
    assert_true(event_id_fits(&within_third, &kept));
    assert_true(event_id_fits(&among_last, &kept));

    struct wire_envelope other = kept;
    other.token_count = 2;
    assert_true(event_id_fits(&after_two, &other));
    assert_false(event_id_fits(&within_third, &other));
    assert_false(event_id_fits(&among_last, &other));

    other.token_count = 3;
    other.tokens = (struct wire_token[]){{0, 5}, {1, 5}, {1, 9}};
    assert_true(event_id_fits(&after_two, &other));
    assert_false(event_id_fits(&within_third, &other));
    other.tokens = (struct wire_token[]){{1, 5}, {0, 5}, {0, 9}};
    assert_false(event_id_fits(&after_two, &other));
}

TEST(no_character_of_an_id_can_be_changed)
{
    struct event_id id = sealed(1, 1, 2);
    struct buffer text = {0};
    event_id_write(&text, &id);
    for (size_t i = 0; i < text.length; i++) {
        char original = text.data[i];
        for (text.data[i] = 1; text.data[i] != 127; text.data[i]++) {
            struct event_id read;
            bool is_taken = event_id_read(buffer_str(&text), &read) &&
                            same_stream(read.stream, id.stream) && event_id_fits(&read, &kept);
            assert_int_equal(is_taken, text.data[i] == original);
        }
        text.data[i] = original;
    }
    buffer_free(&text);
}

TEST(a_name_depends_on_secret_key_route_and_body)
{
    struct wire_stream secret = event_id_new_secret();
    struct tenant key = tenant_of_key(STR("k"));
    struct wire_stream name = event_id_stream_name(secret, WIRE_CHAT, key, STR("{}"));
    assert_true(same_stream(name, event_id_stream_name(secret, WIRE_CHAT, key, STR("{}"))));
    const struct wire_stream others[] = {
        event_id_stream_name(event_id_new_secret(), WIRE_CHAT, key, STR("{}")),
        event_id_stream_name(secret, WIRE_COMPLETION, key, STR("{}")),
        event_id_stream_name(secret, WIRE_CHAT, (struct tenant){0}, STR("{}")),
        event_id_stream_name(secret, WIRE_CHAT, key, STR("{ }")),
    };
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(same_stream(name, others[i]));
}

TEST(the_header_for_a_worker_is_checked)
{
    struct wire_envelope sent = {
        .is_resumable = true, .stream = {1, UINT64_MAX}, .unseen_count = 3, .is_repeat = true};
    struct wire_envelope read = kept;
    struct error error;
    char text[WIRE_STREAM_TEXT_SIZE];
    assert_true(wire_stream_header_read(wire_stream_header_format(&kept, text), &read, &error));
    assert_false(read.is_resumable);
    assert_true(wire_stream_header_read(wire_stream_header_format(&sent, text), &read, &error));
    assert_true(read.is_resumable && read.is_repeat && same_stream(read.stream, sent.stream));
    assert_int_equal(read.unseen_count, 3);

    sent.unseen_count = 4;
    assert_false(wire_stream_header_read(wire_stream_header_format(&sent, text), &read, &error));
    assert_contains(error.message, "4 tokens again, of 3");
    assert_false(wire_stream_header_read(STR("12"), &read, &error));
    assert_contains(error.message, "41 hexadecimal digits");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_id_is_read_as_it_was_written),
        cmocka_unit_test(an_id_fits_only_the_tokens_that_its_client_has_seen),
        cmocka_unit_test(no_character_of_an_id_can_be_changed),
        cmocka_unit_test(a_name_depends_on_secret_key_route_and_body),
        cmocka_unit_test(the_header_for_a_worker_is_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
