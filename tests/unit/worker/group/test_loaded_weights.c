/* What ranks read of a checkpoint, and what their supervisor concludes from it. */
#include "../model/drafts.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "common/base/process.h"
#include "worker/group/verdict.h"
#include "worker/rank/network.h"

#define HEADS 6

static struct model_spec tiny;

/* It has every part of a Llama. Two ranks hold each KV head at TP=4, and three at TP=6. */
static struct model_spec spec_of(uint32_t vocab_size, uint32_t hidden_size, uint32_t units,
                                 uint32_t layer_count, uint32_t head_size)
{
    struct model_attention attention = {.query_heads = HEADS,
                                        .kv_heads = 2,
                                        .head_size = head_size,
                                        .qkv_bias = true,
                                        .output_bias = true,
                                        .qk_norm = true};
    struct model_spec spec = llama(vocab_size, hidden_size, units, layer_count, attention);
    spec.mlp_bias = true;
    return spec;
}

/* Its three layers have every part of a decoder's between them. */
static struct model_spec spec_with_every_part(void)
{
    struct model_spec spec = spec_of(7, 2, 7, 3, 2);
    spec.attentions[MODEL_FULL_ATTENTION].gated = spec.attentions[MODEL_FULL_ATTENTION].sinks =
        true;
    spec.layers[0].has_experts = true;
    spec.layers[1] = (struct model_layer){.mixer = MODEL_DELTA_NET, .has_experts = true};
    spec.layers[2].borrows_cache = true;
    spec.delta_net = (struct model_delta_net){2, HEADS, 16, 3, 2};
    spec.experts = (struct model_experts){
        .count = 3, .chosen = 2, .units = 7, .bias = true, .shared_gate = true, .own_norms = true};
    spec.layer_input_size = 3;
    spec.output_norms = spec.layer_scales = true;
    return spec;
}

/* A cross-encoder, which has the other parts. */
static struct model_spec encoder_spec(void)
{
    struct model_spec spec = spec_of(7, 2 * HEADS, 7, 1, 2);
    spec.attentions[MODEL_FULL_ATTENTION].kv_heads = HEADS;
    spec.attentions[MODEL_FULL_ATTENTION].qk_norm = false;
    spec.encoder = (struct model_encoder){.position_rows = 5, .type_count = 2, .padding_token = -1};
    spec.output = (struct model_output){
        .task = MODEL_SCORES,
        .width = 3,
        .dense_count = 2,
        .denses = {{.width = 2 * HEADS, .bias = true}, {.width = 3, .bias = true}},
    };
    return spec;
}

static struct rank_setup setup = {.folder = "here"};
static struct model_sources *sources;
static struct rank_reading readings[HEADS];
static struct observation seen = {.setup = &setup, .starting = true};
static struct verdict verdict;
static struct error error;

/* A device that keeps nothing. */

static struct backend_matrix *make_matrix(struct backend *backend, uint32_t rows, uint32_t columns,
                                          struct error *failure)
{
    (void)backend, (void)rows, (void)columns;
    return (struct backend_matrix *)failure;
}

static bool write_matrix(struct backend *backend, struct backend_matrix *matrix, uint32_t first_row,
                         uint32_t row_count, const void *source, enum element_type source_type,
                         size_t stride, struct error *failure)
{
    (void)backend, (void)matrix, (void)first_row, (void)row_count, (void)source;
    (void)source_type, (void)stride, (void)failure;
    return true;
}

static struct backend_constant *make_constant(struct backend *backend, const void *values,
                                              size_t bytes, struct error *failure)
{
    (void)backend, (void)values, (void)bytes;
    return (struct backend_constant *)failure;
}

static struct backend_experts *make_experts(struct backend *backend,
                                            struct backend_matrix *const *matrices, uint32_t count,
                                            struct error *failure)
{
    (void)backend, (void)matrices, (void)count;
    return (struct backend_experts *)failure;
}

static const struct slice_list *no_slices(const struct backend *backend)
{
    (void)backend;
    static const struct slice_list none;
    return &none;
}

static void load_rank(uint32_t rank)
{
    static const struct backend_ops ops = {.matrix_create = make_matrix,
                                           .matrix_write = write_matrix,
                                           .experts_create = make_experts,
                                           .constant_create = make_constant,
                                           .slices = no_slices};
    struct network *network = network_wire(&setup, sources, rank);
    struct rehash_record record = {0};
    network->ops = &ops;
    network->rehash = rehash_create(&ops, NULL, &record, 1000);
    readings[rank] = (struct rank_reading){0};
    bool ok = network_load_weights(network, &readings[rank], &error);
    network_free(network);
    seen.ranks[rank] = (struct rank_observation){
        .done = ok, .failed_ns = !ok, .error = error.message, .reading = &readings[rank]};
}

static void load_ranks(uint32_t rank_count)
{
    setup.rank_count = rank_count;
    for (uint32_t rank = 0; rank < rank_count; rank++)
        load_rank(rank);
}

static void open_sources(const struct model_spec *config)
{
    setup.model = *config;
    model_sources_close(sources);
    sources = model_sources_open(".", config, model_format_plain, &setup.weight_type, &error);
    assert_string_equal(sources ? "" : error.message, "");
}

/* The hash that a worker would serve under, had its ranks started with `expected`, if not NULL. */
static uint64_t served_hash(uint32_t rank_count, const uint64_t *expected)
{
    uint64_t hash = 0;
    load_ranks(rank_count);
    assert_true(observation_all_done(&seen));
    assert_string_equal(
        verdict_on_weights(&seen, expected, &hash, &verdict) ? verdict.text.message : "", "");
    return hash;
}

static uint64_t hash_of(struct draft draft, const struct model_spec *config)
{
    save(SINGLE, draft);
    open_sources(config);
    return served_hash(2, NULL);
}

static void assert_changed(const uint64_t *expected, const char *evidence)
{
    uint64_t hash;
    assert_true(verdict_on_weights(&seen, expected, &hash, &verdict));
    assert_int_equal(verdict.reason, VERDICT_WEIGHTS_CHANGED);
    assert_true(verdict_can_name(verdict.reason, verdict.rank));
    assert_false(verdict.suspects_step);
    assert_contains(verdict.text.message, evidence);
}

static void set_time(struct timespec modified)
{
    assert_int_equal(utimensat(AT_FDCWD, SINGLE, (struct timespec[]){modified, modified}, 0), 0);
}

/* In place, and leaving the file's time as it was, so that only its bytes can tell. */
static void flip_byte(uint64_t offset)
{
    int fd = open(SINGLE, O_RDWR | O_CLOEXEC);
    char byte = 0;
    assert_int_equal(pread(fd, &byte, 1, (off_t)offset), 1);
    byte ^= 1;
    assert_int_equal(pwrite(fd, &byte, 1, (off_t)offset), 1);
    close(fd);
    set_time(sources->files.stamps[0].modified);
}

static uint64_t offset_of(enum model_part part)
{
    return model_sources_find(sources, (struct model_place){.part = part})->stored.values.offset;
}

TEST(every_byte_counts_and_counts_alike_at_every_tp_size)
{
    uint64_t original = hash_of(draft_model(&tiny, MODEL_PART_COUNT), &tiny);
    for (uint32_t rank_count = 1; rank_count <= HEADS; rank_count++)
        assert_int_equal(served_hash(rank_count, NULL), original);

    uint64_t end = (uint64_t)sources->files.stamps[0].bytes;
    assert_int_equal(end - offset_of(MODEL_EMBEDDING),
                     2 * model_parameter_count(&tiny, model_place_is_held));
    for (uint64_t offset = offset_of(MODEL_EMBEDDING); offset < end; offset++) {
        flip_byte(offset);
        uint64_t changed = served_hash(1, NULL);
        assert_int_not_equal(changed, original);
        assert_int_equal(served_hash(2 + offset % (HEADS - 1), NULL), changed);
        assert_changed(&original, "no longer holds what the worker started with");
        flip_byte(offset);
    }
}

TEST(rows_that_are_hashed_in_blocks_count_alike_too)
{
    /* Matrices with a short last block, one too small for blocks, and some of several batches. */
    const uint32_t sizes[][3] = {{16 * HEADS - 1, 16 * HEADS + 1, 16}, {2099, 16 * HEADS, 6}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct model_spec wide = spec_of(sizes[i][0], 300, sizes[i][1], 1, sizes[i][2]);
        uint64_t previous = hash_of(draft_model(&wide, MODEL_PART_COUNT), &wide);
        for (enum model_part part = 0; part < MODEL_PART_COUNT; part++) {
            if (!model_has_part(&wide, part, 0))
                continue;
            struct model_shape shape = model_shape_of(&wide, (struct model_place){.part = part});
            flip_byte(offset_of(part) + 2 * (uint64_t)shape.rows * shape.columns - 1);
            uint64_t changed = served_hash(1, NULL);
            assert_int_not_equal(changed, previous);
            assert_int_equal(served_hash(2 + part % (HEADS - 1), NULL), changed);
            previous = changed;
        }
    }
}

static void flip_both_ends_of_each_part(struct model_spec spec, bool was_met[MODEL_PART_COUNT])
{
    uint64_t previous = hash_of(draft_model(&spec, MODEL_PART_COUNT), &spec);
    uint32_t turn = 0;
    struct model_place place = {0};
    do {
        struct model_shape shape = model_shape_of(&spec, place);
        const uint64_t ends[] = {0, 2 * (uint64_t)shape.rows * shape.columns - 1};
        for (size_t i = 0; i < COUNT_OF(ends); i++) {
            flip_byte(model_sources_find(sources, place)->stored.values.offset + ends[i]);
            uint64_t changed = served_hash(1, NULL);
            assert_int_not_equal(changed, previous);
            assert_int_equal(served_hash(2 + turn++ % (HEADS - 1), NULL), changed);
            previous = changed;
        }
        was_met[place.part] = true;
    } while (model_place_next(&spec, &place));
}

TEST(both_ends_of_every_part_count_alike_at_every_tp_size)
{
    bool was_met[MODEL_PART_COUNT] = {0};
    flip_both_ends_of_each_part(spec_with_every_part(), was_met);
    flip_both_ends_of_each_part(encoder_spec(), was_met);
    assert_null(memchr(was_met, false, sizeof(was_met)));
}

TEST(experts_that_trade_places_count)
{
    struct model_spec spec = spec_with_every_part();
    uint64_t hashes[2];
    for (size_t i = 0; i < COUNT_OF(hashes); i++) {
        /* A draft's experts are all alike, so either one's change mirrors the other's. */
        hash_of(draft_model(&spec, MODEL_PART_COUNT), &spec);
        struct model_place place = {MODEL_EXPERT_UP, .expert = (uint32_t)i};
        flip_byte(model_sources_find(sources, place)->stored.values.offset);
        hashes[i] = served_hash(1, NULL);
    }
    assert_int_not_equal(hashes[0], hashes[1]);
}

TEST(places_and_types_count)
{
    uint64_t original = hash_of(draft_model(&tiny, MODEL_PART_COUNT), &tiny);
    const size_t row_bytes = 4;
    /* The embedding's first row trades places with its second, then with the head's first. */
    const size_t others[] = {row_bytes, row_bytes * tiny.vocab_size};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        struct draft draft = draft_model(&tiny, MODEL_PART_COUNT);
        char row[4];
        memcpy(row, draft.data.data, row_bytes);
        memcpy(draft.data.data, draft.data.data + others[i], row_bytes);
        memcpy(draft.data.data + others[i], row, row_bytes);
        assert_int_not_equal(hash_of(draft, &tiny), original);
    }
    struct draft draft = draft_model(&tiny, MODEL_EMBEDDING);
    add(&draft, "model.embed_tokens.weight", "F16", model_shape_of(&tiny, (struct model_place){0}),
        0);
    assert_int_not_equal(hash_of(draft, &tiny), original);

    /* One part's two layers trade places. */
    draft = draft_model(&tiny, MODEL_UP);
    for (uint32_t layer = 0; layer < 2; layer++) {
        char name[MODEL_LABEL_SIZE];
        struct model_place up = {MODEL_UP, layer, 0};
        add(&draft, model_place_label(up, name), "BF16", model_shape_of(&tiny, up),
            (uint16_t)(1000 * MODEL_UP + 1 - layer));
    }
    assert_int_not_equal(hash_of(draft, &tiny), original);

    /* One row gains what the next loses. */
    draft = draft_model(&tiny, MODEL_PART_COUNT);
    draft.data.data[0]++;
    draft.data.data[row_bytes]--;
    assert_int_not_equal(hash_of(draft, &tiny), original);
}

TEST(the_split_into_files_does_not_count)
{
    uint64_t original = hash_of(draft_model(&tiny, MODEL_PART_COUNT), &tiny);
    assert_int_equal(unlink(SINGLE), 0);
    struct draft drafts[3] = {0};
    struct buffer index = {0};
    size_t count = 0;
    struct model_place place = {0};
    do {
        char name[MODEL_LABEL_SIZE];
        add_place(&drafts[count % 3], &tiny, place);
        buffer_format(&index, "%s\"%s\":\"%zu.safetensors\"", count ? "," : "{\"weight_map\":{",
                      model_place_label(place, name), count % 3);
        count++;
    } while (model_place_next(&tiny, &place));
    buffer_append(&index, STR("}}"));
    free(unit_write_file(INDEX, buffer_str(&index)));
    buffer_free(&index);
    save("0.safetensors", drafts[0]);
    save("1.safetensors", drafts[1]);
    save("2.safetensors", drafts[2]);

    /* There is room for the three files, and for one of them to be open twice. */
    model_sources_close(sources);
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    struct rlimit tight = {0, usual.rlim_max};
    for (int free_count = 0; free_count < 4; tight.rlim_cur++)
        free_count += tight.rlim_cur > PROCESS_PASSED_FD && fcntl((int)tight.rlim_cur, F_GETFD) < 0;
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &tight), 0);
    sources = model_sources_open(".", &tiny, model_format_plain, &setup.weight_type, &error);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_string_equal(sources ? "" : error.message, "");
    assert_int_equal(sources->files.count, 3);
    assert_int_equal(served_hash(4, NULL), original);
}

TEST(a_tied_matrix_counts_once_and_its_copy_must_equal_it)
{
    struct model_spec tied = tiny;
    tied.tied_embeddings = true;
    tied.vocab_size = 3000;
    struct model_shape shape = model_shape_of(&tied, (struct model_place){0});
    uint64_t original = hash_of(draft_model(&tied, MODEL_OUTPUT_HEAD), &tied);
    struct draft draft = draft_model(&tied, MODEL_OUTPUT_HEAD);
    add(&draft, "lm_head.weight", "BF16", shape, 0);
    assert_int_equal(hash_of(draft, &tied), original);

    flip_byte(offset_of(MODEL_OUTPUT_HEAD) + 9999);
    open_sources(&tied);
    load_ranks(2);
    assert_false(observation_all_done(&seen));
    assert_contains(error.message, "lm_head.weight differs");
    /* At a first start the checkpoint is at fault. At a restart it must have changed. */
    uint64_t hash;
    assert_false(verdict_on_weights(&seen, NULL, &hash, &verdict));
    assert_changed(&original, "cannot load what the worker started with");
}

TEST(ranks_that_read_one_row_differently_are_not_served)
{
    hash_of(draft_model(&tiny, MODEL_PART_COUNT), &tiny);
    const enum model_part shared[] = {MODEL_KEY, MODEL_VALUE_BIAS, MODEL_DOWN, MODEL_FINAL_NORM};
    for (size_t i = 0; i < COUNT_OF(shared); i++) {
        /* These three hold the first KV head. */
        for (uint32_t odd_rank = 0; odd_rank < 3; odd_rank++) {
            load_ranks(HEADS);
            flip_byte(offset_of(shared[i]));
            load_rank(odd_rank);
            flip_byte(offset_of(shared[i]));
            assert_changed(NULL, "the ranks read different bytes");
        }
    }
}

TEST(a_write_stops_a_first_start_but_only_other_bytes_stop_a_restart)
{
    uint64_t original = hash_of(draft_model(&tiny, MODEL_PART_COUNT), &tiny);
    set_time((struct timespec){.tv_sec = 1});
    served_hash(2, &original);
    assert_changed(NULL, SINGLE " was changed after the worker opened it, while the ranks");

    assert_int_equal(truncate(SINGLE, (off_t)offset_of(MODEL_DOWN)), 0);
    load_ranks(2);
    assert_changed(&original, "can no longer be loaded");
}

TEST(names_do_not_matter_once_the_files_are_open)
{
    uint64_t original = hash_of(draft_model(&tiny, MODEL_PART_COUNT), &tiny);
    save("other", draft_model(&tiny, MODEL_EMBEDDING));
    assert_int_equal(rename("other", SINGLE), 0);
    assert_int_equal(served_hash(2, NULL), original);
    assert_int_equal(unlink(SINGLE), 0);
    assert_int_equal(served_hash(2, NULL), original);
}

int main(void)
{
    tiny = spec_of(7, 2, 7, 2, 2);
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(every_byte_counts_and_counts_alike_at_every_tp_size),
        FOLDER_TEST(rows_that_are_hashed_in_blocks_count_alike_too),
        FOLDER_TEST(both_ends_of_every_part_count_alike_at_every_tp_size),
        FOLDER_TEST(experts_that_trade_places_count),
        FOLDER_TEST(places_and_types_count),
        FOLDER_TEST(the_split_into_files_does_not_count),
        FOLDER_TEST(a_tied_matrix_counts_once_and_its_copy_must_equal_it),
        FOLDER_TEST(ranks_that_read_one_row_differently_are_not_served),
        FOLDER_TEST(a_write_stops_a_first_start_but_only_other_bytes_stop_a_restart),
        FOLDER_TEST(names_do_not_matter_once_the_files_are_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
