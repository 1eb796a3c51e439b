/*
 * The cache write and both kinds of attention, against doubles. Pages are shuffled, and every slot
 * that no row may see holds NaN.
 */
#include "tests/cuda/kernels/rig.h"

#define MAX_SEQUENCES 24
#define SLACK 1e-5

struct scene {
    uint32_t head_size;
    uint32_t groups[4]; /* query heads for each KV head, up to a 0 */
    uint32_t window;
    uint32_t padding;
    uint32_t multiprocessors; /* unless the device has more */
    bool has_bias;
    bool has_norms;
    bool has_value_norm;
    bool has_sinks;
    bool borrows_cache;
    uint32_t turned_pairs; /* these two are half the head unless set */
    uint32_t pair_gap;
    struct {
        uint32_t first_position;
        uint32_t row_count;
    } sequences[MAX_SEQUENCES]; /* up to one with no rows */
};

struct stage {
    struct rig rig;
    struct cuda_attention layer; /* with the device's addresses */
    uint32_t rows;
    size_t qkv_width;
    size_t cache_elements;
    uint32_t *kv_head_of;
    const float *rotations;
    const float *norms[3];
    float *sinks;
    const float *bias;
    float *qkv;
    float *cache;
    void *device_qkv;
};

static size_t slot_index(const struct stage *stage, const struct plan_sequence *sequence,
                         uint32_t position, uint32_t kv_head, bool is_value)
{
    size_t page =
        stage->rig.plan.page_entries[sequence->first_window_entry + (int32_t)position / 16];
    return (((page * stage->layer.kv_heads + kv_head) * 2 + is_value) * 16 + position % 16) *
           stage->layer.head_size;
}

static uint32_t first_seen(const struct stage *stage, uint32_t position)
{
    uint32_t window = stage->layer.window;
    return window == 0 ? 0 : position - MIN_OF(position, window - 1);
}

/* The limits are no larger than the scene, so that an overrun leaves its array. */
static void plan_scene(struct stage *stage, const struct scene *scene, enum element_type type)
{
    struct plan_limits limits = {.tokens = scene->padding};
    for (size_t i = 0; i < MAX_SEQUENCES && scene->sequences[i].row_count; i++) {
        limits.sequences++;
        limits.tokens += scene->sequences[i].row_count;
        limits.page_entries +=
            DIVIDE_UP(scene->sequences[i].first_position + scene->sequences[i].row_count, 16);
    }
    uint32_t count = limits.sequences;
    limits.sequences += scene->padding;
    struct rig *rig = &stage->rig;
    rig_open(rig, type, limits);
    rig->step.multiprocessors = MAX_OF(scene->multiprocessors, rig->step.multiprocessors);
    for (uint32_t i = 0; i < count; i++)
        rig_add_sequence(rig, scene->sequences[i].first_position, scene->sequences[i].row_count);
    for (uint32_t i = 0; i < limits.page_entries; i++) {
        uint32_t other = random_below(&rig->random, i + 1);
        rig->plan.page_entries[i] = rig->plan.page_entries[other];
        rig->plan.page_entries[other] = i;
    }
    /* A layer with a window that looked in the other table, or too early, would leave an array. */
    for (uint32_t i = 0; i < count && scene->window > 0; i++) {
        struct plan_sequence *sequence = &rig->plan.sequences[i];
        uint32_t unseen =
            sequence->first_position - MIN_OF(sequence->first_position, scene->window - 1);
        memset(rig->plan.page_entries + sequence->first_window_entry, 0x7F,
               unseen / 16 * sizeof(uint32_t));
        sequence->first_page_entry = limits.page_entries;
    }
    stage->rows = limits.tokens;
    rig_begin(rig, stage->rows);
}

static void make_layer(struct stage *stage, const struct scene *scene)
{
    struct rig *rig = &stage->rig;
    struct cuda_attention *layer = &stage->layer;
    uint32_t size = scene->head_size;
    *layer = (struct cuda_attention){.head_size = size,
                                     .turned_pairs =
                                         scene->turned_pairs ? scene->turned_pairs : size / 2,
                                     .pair_gap = scene->pair_gap ? scene->pair_gap : size / 2,
                                     .window = scene->window,
                                     .borrows_cache = scene->borrows_cache,
                                     .scale = 1 / sqrtf((float)size),
                                     .norm_epsilon = 0.125F};
    stage->kv_head_of = rig_host(rig, 64 * sizeof(uint32_t));
    for (; layer->kv_heads < 4 && scene->groups[layer->kv_heads]; layer->kv_heads++) {
        for (uint32_t i = 0; i < scene->groups[layer->kv_heads]; i++)
            stage->kv_head_of[layer->query_heads++] = layer->kv_heads;
    }
    layer->kv_head_of = rig_upload(rig, stage->kv_head_of, layer->query_heads * sizeof(uint32_t));
    stage->qkv_width =
        (size_t)(layer->query_heads + (layer->borrows_cache ? 0 : 2 * layer->kv_heads)) * size;

    /* The kernel cannot tell that these are no sines and cosines. */
    size_t rotations = (size_t)rig->plan.limits.page_entries * 16 * 2 * layer->turned_pairs;
    stage->rotations = rig_random(rig, rotations, 1.2);
    layer->rotations = rig_upload(rig, stage->rotations, rotations * sizeof(float));
    if (scene->has_bias)
        stage->bias = rig_random(rig, stage->qkv_width, 1);
    if (scene->has_norms) {
        stage->norms[0] = rig_random(rig, size, 2);
        stage->norms[1] = rig_random(rig, size, 2);
        layer->query_norm = rig_upload(rig, stage->norms[0], size * sizeof(float));
        layer->key_norm = rig_upload(rig, stage->norms[1], size * sizeof(float));
    }
    if (scene->has_value_norm) {
        stage->norms[2] = rig_random(rig, size, 2);
        layer->value_norm = rig_upload(rig, stage->norms[2], size * sizeof(float));
    }
    if (scene->has_sinks) {
        stage->sinks = rig_random(rig, layer->query_heads, 8);
        stage->sinks[1] = 200; /* whose exponential no float holds */
        layer->sinks = rig_upload(rig, stage->sinks, layer->query_heads * sizeof(float));
    }
}

static void fill_cache(struct stage *stage)
{
    struct rig *rig = &stage->rig;
    struct cuda_attention *layer = &stage->layer;
    size_t count =
        cuda_cache_bytes(rig->plan.limits.page_entries, layer->kv_heads, layer->head_size) / 2;
    const float *random = rig_random(rig, count, 2);
    stage->cache = memset(rig_host(rig, count * sizeof(float)), 0xFF, count * sizeof(float));
    for (uint32_t s = 0; s < rig->plan.header->sequence_count; s++) {
        const struct plan_sequence *sequence = &rig->plan.sequences[s];
        uint32_t end = sequence->first_position + (layer->borrows_cache ? sequence->row_count : 0);
        for (uint32_t position = first_seen(stage, sequence->first_position); position < end;
             position++) {
            for (uint32_t i = 0; i < 2 * layer->kv_heads; i++) {
                size_t index = slot_index(stage, sequence, position, i / 2, i % 2);
                memcpy(stage->cache + index, random + index, layer->head_size * sizeof(float));
            }
        }
    }
    stage->cache_elements = count;
    layer->cache = rig_upload_elements(rig, stage->cache, count);
}

/* Writes what one head of a row should become over the host's `qkv` or `cache`. */
static void expect_head(struct stage *stage, const struct plan_sequence *sequence, uint32_t offset,
                        uint32_t head)
{
    const struct cuda_attention *layer = &stage->layer;
    size_t size = layer->head_size;
    uint32_t position = sequence->first_position + offset;
    uint32_t kind =
        head < layer->query_heads ? 0 : 1 + (head - layer->query_heads) / layer->kv_heads;
    float *target = stage->qkv + (sequence->first_row + offset) * stage->qkv_width + head * size;
    double values[BLOCK_MAX_HEAD_SIZE] = {0};
    double squares = 0;
    for (size_t i = 0; i < size; i++) {
        values[i] = (double)target[i] + (stage->bias ? stage->bias[head * size + i] : 0);
        squares += values[i] * values[i];
    }
    for (size_t i = 0; i < size && stage->norms[kind]; i++)
        values[i] *= stage->norms[kind][i] / sqrt(squares / (double)size + layer->norm_epsilon);
    if (kind > 0) {
        uint32_t kv_head = (head - layer->query_heads) % layer->kv_heads;
        target = stage->cache + slot_index(stage, sequence, position, kv_head, kind == 2);
    }
    for (size_t i = 0; i < size; i++)
        target[i] = (float)values[i];
    for (size_t i = 0, j = layer->pair_gap; kind < 2 && i < layer->turned_pairs; i++, j++) {
        double cosine = stage->rotations[2 * position * layer->turned_pairs + i];
        double sine = stage->rotations[(2 * position + 1) * layer->turned_pairs + i];
        target[i] = (float)(values[i] * cosine - values[j] * sine);
        target[j] = (float)(values[j] * cosine + values[i] * sine);
    }
}

/* Returns the device's values, so that the next check starts from the same bits as its kernel. */
static float *assert_array(struct rig *rig, const void *device, const float *expected, size_t count)
{
    float *actual = rig_download_elements(rig, device, count);
    for (size_t i = 0; i < count; i++) {
        if (!isnan(expected[i]) || !isnan(actual[i]))
            assert_near(actual[i], expected[i], fabsf(expected[i]) * rig->roundoff + SLACK);
    }
    return actual;
}

static void check_rope_store(struct stage *stage)
{
    struct rig *rig = &stage->rig;
    size_t count = stage->rows * stage->qkv_width;
    stage->qkv = rig_random(rig, count, 2);
    stage->device_qkv = rig_upload_elements(rig, stage->qkv, count);
    const float *bias =
        stage->bias ? rig_upload(rig, stage->bias, stage->qkv_width * sizeof(float)) : NULL;
    assert_cuda(
        cuda_launch_rope_store(&rig->step, stage->device_qkv, bias, &stage->layer, stage->rows));

    uint32_t heads = (uint32_t)stage->qkv_width / stage->layer.head_size;
    for (uint32_t s = 0; s < rig->plan.header->sequence_count; s++) {
        for (uint32_t i = 0; i < rig->plan.sequences[s].row_count * heads; i++)
            expect_head(stage, &rig->plan.sequences[s], i / heads, i % heads);
    }
    stage->qkv = assert_array(rig, stage->device_qkv, stage->qkv, count);
    stage->cache = assert_array(rig, stage->layer.cache, stage->cache, stage->cache_elements);
}

static void check_head(const struct stage *stage, const struct plan_sequence *sequence,
                       uint32_t offset, uint32_t head, const float *out)
{
    size_t size = stage->layer.head_size;
    size_t row = sequence->first_row + offset;
    uint32_t last = sequence->first_position + offset;
    uint32_t kv_head = stage->kv_head_of[head];
    const float *query = stage->qkv + row * stage->qkv_width + head * size;
    double sums[BLOCK_MAX_HEAD_SIZE] = {0};
    double sizes[BLOCK_MAX_HEAD_SIZE] = {0};
    double total = stage->sinks ? exp((double)stage->sinks[head]) : 0;
    for (uint32_t position = first_seen(stage, last); position <= last; position++) {
        const float *key = stage->cache + slot_index(stage, sequence, position, kv_head, false);
        const float *value = stage->cache + slot_index(stage, sequence, position, kv_head, true);
        double score = 0;
        for (size_t i = 0; i < size; i++)
            score += (double)query[i] * key[i];
        double weight = exp(score * stage->layer.scale);
        total += weight;
        for (size_t i = 0; i < size; i++) {
            sums[i] += weight * value[i];
            sizes[i] += weight * fabsf(value[i]);
        }
    }
    /* Each weight is rounded once, and so is the result. */
    out += (row * stage->layer.query_heads + head) * size;
    for (size_t i = 0; i < size; i++)
        assert_near(out[i], sums[i] / total,
                    (sizes[i] + fabs(sums[i])) / total * stage->rig.roundoff + SLACK);
}

static void check_attention(struct stage *stage)
{
    struct rig *rig = &stage->rig;
    const struct cuda_step *step = &rig->step;
    const struct cuda_attention *layer = &stage->layer;
    const struct plan_header *header = rig->plan.header;
    size_t width = (size_t)layer->query_heads * layer->head_size;
    void *scratch = rig_filled(
        rig, 0,
        cuda_attention_scratch_bytes(&rig->plan.limits, step->multiprocessors, layer->query_heads,
                                     layer->kv_heads, layer->head_size));
    assert_cuda(cuda_launch_deal_splits(step, layer, scratch, stage->rows));
    /* The second launch finds the scratch as the first left it. */
    void *device_out = NULL;
    for (int i = 0; i < 2; i++) {
        device_out = rig_filled(rig, 0xFF, stage->rows * width * 2);
        assert_cuda(cuda_launch_attend_decode(step, device_out, stage->device_qkv, layer, scratch,
                                              stage->rows));
    }
    assert_cuda(
        cuda_launch_attend_prefill(step, device_out, stage->device_qkv, layer, stage->rows));

    const float *out = rig_download_elements(rig, device_out, stage->rows * width);
    for (uint32_t s = 0; s < header->sequence_count; s++) {
        const struct plan_sequence *sequence = &rig->plan.sequences[s];
        for (uint32_t i = 0; i < sequence->row_count * layer->query_heads; i++)
            check_head(stage, sequence, i / layer->query_heads, i % layer->query_heads, out);
    }
    for (size_t i = header->token_count * width; i < stage->rows * width; i++)
        assert_near(out[i], 0, 0);
}

static void play(struct scene scene)
{
    for (size_t i = 0; i < COUNT_OF(rig_types); i++) {
        struct stage stage = {0};
        plan_scene(&stage, &scene, rig_types[i]);
        make_layer(&stage, &scene);
        fill_cache(&stage);
        check_rope_store(&stage);
        check_attention(&stage);
        rig_close(&stage.rig);
    }
}

TEST(decode_ends_anywhere_in_a_page)
{
    play((struct scene){
        .head_size = 128,
        .groups = {4, 4},
        .padding = 1,
        .sequences = {{0, 1}, {14, 1}, {15, 1}, {16, 1}, {63, 1}, {127, 1}, {128, 1}}});
}

TEST(decode_splits_long_contexts)
{
    play((struct scene){.head_size = 64,
                        .groups = {3, 1},
                        .padding = 5,
                        .multiprocessors = 4,
                        .sequences = {{1500, 1}, {3, 1}, {257, 1}}});
    play((struct scene){
        .head_size = 128, .groups = {8}, .multiprocessors = 132, .sequences = {{700, 1}}});
    play((struct scene){
        .head_size = 8, .groups = {2}, .multiprocessors = 132, .sequences = {{8191, 1}}});
}

/*
 * Deals for Llama-3.1-8B on 132 multiprocessors: a prompt, `count` sequences of 64 pages, and one
 * of 8192. Checks that each page is dealt once, and returns the most pages that a block reads.
 */
static uint32_t deal_busy_batch(uint32_t count, uint32_t window)
{
    struct plan_limits limits = {.tokens = 400, .sequences = 400, .page_entries = 1 << 15};
    struct cuda_attention layer = {.kv_heads = 8, .window = window};
    struct rig rig;
    rig_open(&rig, ELEMENT_BF16, limits);
    rig.step.multiprocessors = 132;
    rig_add_sequence(&rig, 9000, 2);
    for (uint32_t i = 0; i <= count; i++)
        rig_add_sequence(&rig, i < count ? 1023 : 131071, 1);
    uint32_t rows = rig.plan.header->token_count;
    rig_begin(&rig, rows);
    size_t slots = rows + 132;
    void *table = rig_filled(&rig, 0xFF, slots * sizeof(struct cuda_split));
    assert_cuda(cuda_launch_deal_splits(&rig.step, &layer, table, rows));
    const struct cuda_split *splits = rig_download(&rig, table, slots * sizeof(*splits));

    uint32_t slot = 0;
    uint32_t most = 0;
    for (uint32_t s = 1; s < rig.plan.header->sequence_count; s++) {
        uint32_t end = (rig.plan.sequences[s].first_position + 1) / 16;
        uint32_t page = window ? end - window / 16 : 0;
        for (uint32_t last = slot + splits[slot].count; slot < last; slot++) {
            assert_int_equal(splits[slot].sequence, s);
            assert_int_equal(splits[slot].first_page, page);
            most = MAX_OF(most, splits[slot].end_page - page);
            page = splits[slot].end_page;
        }
        assert_int_equal(page, end);
    }
    for (; slot < slots; slot++)
        assert_int_equal(splits[slot].count, 0);
    rig_close(&rig);
    return most;
}

TEST(slots_go_in_proportion_to_the_pages_seen)
{
    /* No block reads more than its part of all the pages, or than a 64th of a sequence. */
    assert_in_range(deal_busy_batch(255, 0), 1, ROUND_UP((255 * 64 + 8192) / 132, 4));
    assert_in_range(deal_busy_batch(300, 0), 1, ROUND_UP((300 * 64 + 8192) / 132, 4));
    assert_int_equal(deal_busy_batch(3, 0), 8192 / 64);
    /* Behind a window, the long sequence takes no more than the others. */
    assert_int_equal(deal_busy_batch(15, 1024), 8);
}

TEST(groups_may_be_uneven_and_large)
{
    play((struct scene){.head_size = 16,
                        .groups = {1, 19, 9, 8},
                        .multiprocessors = 8,
                        .has_bias = true,
                        .sequences = {{300, 1}, {5, 3}, {40, 1}}});
}

TEST(prefill_ends_anywhere_in_a_tile)
{
    play((struct scene){.head_size = 64,
                        .groups = {1, 2},
                        .sequences = {{0, 2}, {0, 64}, {0, 65}, {63, 17}, {7, 1}, {101, 131}}});
    play((struct scene){.head_size = 128,
                        .groups = {2},
                        .padding = 3,
                        .has_norms = true,
                        .sequences = {{200, 1}, {49, 80}}});
}

TEST(blocks_take_several_tiles_of_many_short_prompts)
{
    struct scene scene = {.head_size = 32, .groups = {1}};
    for (uint32_t i = 0; i < MAX_SEQUENCES; i++) {
        scene.sequences[i].first_position = 3 * i;
        scene.sequences[i].row_count = 17 + i % 3;
    }
    play(scene);
}

TEST(a_window_hides_what_is_before_it)
{
    static const uint32_t windows[] = {1, 5, 16, 70, 300};
    for (size_t i = 0; i < COUNT_OF(windows); i++)
        play((struct scene){.head_size = 64,
                            .groups = {2},
                            .window = windows[i],
                            .multiprocessors = 2,
                            .sequences = {{0, 75}, {450, 1}, {334, 70}, {4, 1}, {79, 1}}});
}

TEST(heads_may_be_any_multiple_of_eight)
{
    static const uint32_t sizes[] = {8, 24, 72, 80, 96, 136, 248, 256, 264, 512};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        play((struct scene){.head_size = sizes[i],
                            .groups = {2, 1},
                            .window = i % 3 ? 0 : 140,
                            .multiprocessors = 2,
                            .has_bias = i % 2 == 0,
                            .has_norms = i % 4 < 2,
                            .sequences = {{150, 1}, {21, 19}}});
}

TEST(a_part_of_each_head_turns)
{
    /* The head, the pairs and their gap. */
    static const uint32_t parts[][3] = {
        {16, 2, 2}, {24, 3, 12}, {72, 4, 7}, {256, 32, 32}, {512, 64, 256}};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        play((struct scene){.head_size = parts[i][0],
                            .turned_pairs = parts[i][1],
                            .pair_gap = parts[i][2],
                            .groups = {1, 1},
                            .has_bias = i % 2 == 1,
                            .has_norms = i > 0,
                            .has_value_norm = i % 2 == 0,
                            .sequences = {{5, 1}, {14, 3}}});
}

TEST(sinks_take_their_share_once_over_all_splits)
{
    for (uint32_t window = 0; window <= 20; window += 20)
        play((struct scene){.head_size = 64,
                            .groups = {9, 2},
                            .window = window,
                            .multiprocessors = 4,
                            .has_sinks = true,
                            .sequences = {{300, 1}, {0, 1}, {60, 18}}});
}

TEST(a_layer_that_borrows_a_cache_has_only_queries_and_writes_nothing)
{
    play((struct scene){.head_size = 32,
                        .groups = {2, 3},
                        .padding = 1,
                        .has_bias = true,
                        .has_norms = true,
                        .borrows_cache = true,
                        .sequences = {{40, 1}, {9, 18}}});
}

TEST(the_longest_heads_fill_a_tile_and_a_group)
{
    play((struct scene){.head_size = 512, .groups = {1}, .sequences = {{3, 66}}});
    play((struct scene){.head_size = 512,
                        .groups = {9},
                        .multiprocessors = 2,
                        .has_sinks = true,
                        .sequences = {{140, 1}, {20, 1}}});
}

TEST(other_head_sizes_are_refused)
{
    const struct cuda_step step = {0};
    static const uint32_t sizes[] = {0, 20, 520};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct cuda_attention layer = {.query_heads = 1,
                                       .kv_heads = 1,
                                       .head_size = sizes[i],
                                       .turned_pairs = 4,
                                       .pair_gap = 4};
        assert_int_equal(cuda_launch_rope_store(&step, NULL, NULL, &layer, 1),
                         cudaErrorInvalidValue);
        assert_int_equal(cuda_launch_attend_decode(&step, NULL, NULL, &layer, NULL, 1),
                         cudaErrorInvalidValue);
        assert_int_equal(cuda_launch_attend_prefill(&step, NULL, NULL, &layer, 1),
                         cudaErrorInvalidValue);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decode_ends_anywhere_in_a_page),
        cmocka_unit_test(decode_splits_long_contexts),
        cmocka_unit_test(slots_go_in_proportion_to_the_pages_seen),
        cmocka_unit_test(groups_may_be_uneven_and_large),
        cmocka_unit_test(prefill_ends_anywhere_in_a_tile),
        cmocka_unit_test(blocks_take_several_tiles_of_many_short_prompts),
        cmocka_unit_test(a_window_hides_what_is_before_it),
        cmocka_unit_test(heads_may_be_any_multiple_of_eight),
        cmocka_unit_test(a_part_of_each_head_turns),
        cmocka_unit_test(sinks_take_their_share_once_over_all_splits),
        cmocka_unit_test(a_layer_that_borrows_a_cache_has_only_queries_and_writes_nothing),
        cmocka_unit_test(the_longest_heads_fill_a_tile_and_a_group),
        cmocka_unit_test(other_head_sizes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
