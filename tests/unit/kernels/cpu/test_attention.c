/* rope_store and attend, together. */
#include "rig.h"

#define MAX_HEADS 64
#define EPSILON 0.001F
#define ROTATION_FACTOR 0.75F
#define NEIGHBOUR_ROWS 3

struct problem {
    uint32_t length;
    uint32_t query_heads;
    uint32_t head_size;
    uint32_t window;
    uint32_t turned_pairs; /* these two are half the head unless set */
    uint32_t pair_gap;
    bool has_norm;
    bool has_sinks;
    uint32_t kv_head_of[MAX_HEADS];

    uint32_t kv_heads;
    uint32_t width;
    float *qkv;
    float *turned; /* qkv as the last solve() left it */
    float frequencies[BLOCK_MAX_HEAD_SIZE / 2];
    float *norms; /* the queries', the keys', then the values' */
    float *sinks;
};

struct schedule {
    struct variant variant;
    uint32_t chunk;
    bool is_scattered; /* pages out of order, and another sequence first in every batch */
};

struct call {
    struct backend *backend;
    struct backend_buffer *out;
    struct backend_buffer *qkv;
    struct attention_layer layer;
    /* For a later layer that borrows the cache, and has the same queries. */
    struct backend_buffer *queries;
    struct backend_buffer *borrowed_out;
};

static void prepare(struct problem *problem)
{
    uint32_t size = problem->head_size;
    problem->kv_heads = problem->kv_head_of[problem->query_heads - 1] + 1;
    problem->width = (problem->query_heads + 2 * problem->kv_heads) * size;
    problem->qkv = rig_random(1, problem->length * problem->width, 2);
    problem->turned = memory_alloc(problem->length * problem->width, sizeof(float));
    problem->norms = rig_random(2, 3 * size, 2);
    problem->sinks = rig_random(3, problem->query_heads, 8);
    problem->sinks[0] = 200; /* whose exponential no float holds */
    if (problem->turned_pairs == 0)
        problem->turned_pairs = problem->pair_gap = size / 2;
    for (size_t i = 0; i < problem->turned_pairs; i++)
        problem->frequencies[i] = (float)pow(100, -2.0 * (double)i / size);
}

static void release(struct problem *problem)
{
    free(problem->qkv);
    free(problem->turned);
    free(problem->norms);
    free(problem->sinks);
}

static void forward(void *context, struct step_shape shape)
{
    struct call *call = context;
    struct attention_layer borrower = call->layer;
    borrower.borrows_cache = true;
    ops->copy_columns(call->backend, call->queries, call->qkv, 0, shape.token_rows);
    ops->rope_store(call->backend, call->qkv, &call->layer, shape.token_rows);
    ops->attend(call->backend, call->out, call->qkv, &call->layer, shape.token_rows);
    ops->rope_store(call->backend, call->queries, &borrower, shape.token_rows);
    ops->attend(call->backend, call->borrowed_out, call->queries, &borrower, shape.token_rows);
}

/* Every slot of the cache starts as NaN, as a stale page may. */
static struct attention_layer make_layer(struct rig *rig, const struct problem *problem,
                                         uint32_t page_count)
{
    uint32_t size = problem->head_size;
    struct backend_cache *cache = ops->cache_create(rig->backend, problem->window > 0, page_count,
                                                    problem->kv_heads, size, &rig->error);
    assert_non_null(cache);
    memset(cache->memory->start, 0xFF, page_count * cache->memory->stride);
    struct rotation rotation = {problem->turned_pairs, ROTATION_FACTOR, problem->frequencies};
    return (struct attention_layer){
        .query_heads = problem->query_heads,
        .kv_heads = problem->kv_heads,
        .head_size = size,
        .turned_pairs = problem->turned_pairs,
        .pair_gap = problem->pair_gap,
        .window = problem->window,
        .scale = 2 / sqrtf((float)size),
        .norm_epsilon = EPSILON,
        .kv_head_of = rig_constant(rig, problem->kv_head_of, problem->query_heads),
        .rotations = ops->rotations_create(rig->backend, rotation, problem->length + NEIGHBOUR_ROWS,
                                           &rig->error),
        .query_norm = problem->has_norm ? rig_constant(rig, problem->norms, size) : NULL,
        .key_norm = problem->has_norm ? rig_constant(rig, problem->norms + size, size) : NULL,
        .value_norm = problem->has_norm ? rig_constant(rig, problem->norms + 2 * size, size) : NULL,
        .sinks =
            problem->has_sinks ? rig_constant(rig, problem->sinks, problem->query_heads) : NULL,
        .cache = cache,
    };
}

/* As the scheduler does: the last sequence's entries start at the first page that it sees. */
static void list_window_alone(struct rig *rig, uint32_t window)
{
    struct plan *plan = &rig->plan;
    struct plan_sequence *run = &plan->sequences[plan->header->sequence_count - 1];
    uint32_t first = (run->first_position - MIN_OF(run->first_position, window - 1)) / 16;
    uint32_t count = DIVIDE_UP(run->first_position + run->row_count, 16) - first;
    uint32_t *listed = plan->page_entries + plan->limits.page_entries - count;
    memcpy(listed, plan->page_entries + run->first_page_entry + first, count * sizeof(*listed));
    listed[-1] = run->first_page_entry = UINT32_MAX;
    run->first_window_entry = (int32_t)(plan->limits.page_entries - count - first);
}

static float *solve(const struct problem *problem, struct schedule schedule)
{
    struct rig rig;
    rig_open(&rig, schedule.variant, ELEMENT_BF16);
    uint32_t page_count = DIVIDE_UP(problem->length, PLAN_PAGE_TOKENS) + 1;
    uint32_t out_width = problem->query_heads * problem->head_size;
    uint32_t first_row = schedule.is_scattered ? NEIGHBOUR_ROWS : 0;
    uint32_t rows = first_row + schedule.chunk;
    struct call call = {rig.backend,
                        rig_buffer(&rig, BUFFER_ACTIVATIONS, rows, out_width, NULL),
                        rig_buffer(&rig, BUFFER_ACTIVATIONS, rows, problem->width, NULL),
                        make_layer(&rig, problem, page_count),
                        rig_buffer(&rig, BUFFER_ACTIVATIONS, rows, out_width, NULL),
                        rig_buffer(&rig, BUFFER_ACTIVATIONS, rows, out_width, NULL)};
    /* Entry 0 is the neighbour's, whose rows are all NaN. The factor is a prime. */
    for (uint32_t i = 0; i < page_count; i++)
        rig.plan.page_entries[i] = schedule.is_scattered ? (i + 2) * 7919 % page_count : i;

    float *result = memory_alloc(problem->length * out_width, sizeof(float));
    for (uint32_t position = 0; position < problem->length; position += schedule.chunk) {
        uint32_t count = MIN_OF(schedule.chunk, problem->length - position);
        *rig.plan.header = (struct plan_header){0};
        if (schedule.is_scattered)
            rig_add_sequence(&rig, 0, NEIGHBOUR_ROWS, 0);
        rig_add_sequence(&rig, position, count, 1);
        if (problem->window > 0)
            list_window_alone(&rig, problem->window);
        rig_write(call.qkv, first_row, count, problem->qkv + position * problem->width);
        rig_run(&rig, forward, &call, NULL);
        rig_read(call.qkv, first_row, count, problem->turned + position * problem->width);
        rig_read(call.out, first_row, count, result + position * out_width);
        for (uint32_t row = first_row; row < first_row + count; row++) {
            assert_memory_equal(cpu_buffer_row(call.borrowed_out, row),
                                cpu_buffer_row(call.out, row), out_width * sizeof(float));
        }
    }
    rig_close(&rig);
    return result;
}

static void normalise(const struct problem *problem, double *head, const float *norm)
{
    size_t size = problem->head_size;
    double squares = 0;
    for (size_t i = 0; i < size; i++)
        squares += head[i] * head[i];
    for (size_t i = 0; problem->has_norm && i < size; i++)
        head[i] *= norm[i] / sqrt(squares / (double)size + EPSILON);
}

static void turn(const struct problem *problem, double *head, size_t position)
{
    for (size_t i = 0; i < problem->turned_pairs; i++) {
        double angle = (float)position * problem->frequencies[i];
        double cosine = ROTATION_FACTOR * cos(angle);
        double sine = ROTATION_FACTOR * sin(angle);
        double x = head[i];
        double y = head[problem->pair_gap + i];
        head[i] = x * cosine - y * sine;
        head[problem->pair_gap + i] = y * cosine + x * sine;
    }
}

/*
 * The rows with queries and keys turned, and keys and values rounded as the cache holds them. The
 * back end's own keys are checked and then rounded, as a last bit could tip a rounding otherwise.
 */
static double *turned_rows(const struct problem *problem)
{
    size_t size = problem->head_size;
    double *rows = memory_alloc(problem->length * problem->width, sizeof(double));
    for (size_t position = 0; position < problem->length; position++) {
        double *row = rows + position * problem->width;
        for (size_t i = 0; i < problem->width; i++)
            row[i] = problem->qkv[position * problem->width + i];
        size_t first_value = problem->query_heads + problem->kv_heads;
        for (size_t head = 0; head < first_value + problem->kv_heads; head++) {
            size_t part = (head >= problem->query_heads) + (head >= first_value);
            normalise(problem, row + head * size, problem->norms + part * size);
            if (head < first_value)
                turn(problem, row + head * size, position);
        }
        const float *actual = problem->turned + position * problem->width;
        for (size_t i = 0; i < problem->width; i++) {
            assert_near(actual[i], row[i], 2e-6);
            if (i >= problem->query_heads * size)
                row[i] = rig_round(actual[i], ELEMENT_F16);
        }
    }
    return rows;
}

static void check_head(const struct problem *problem, const double *rows, size_t position,
                       size_t head, const float *result)
{
    size_t size = problem->head_size;
    const double *query = rows + position * problem->width + head * size;
    double sums[BLOCK_MAX_HEAD_SIZE] = {0};
    double total = problem->has_sinks ? exp((double)problem->sinks[head]) : 0;
    for (size_t seen = 0; seen <= position; seen++) {
        if (problem->window > 0 && position - seen >= problem->window)
            continue;
        const double *key = rows + seen * problem->width +
                            (problem->query_heads + problem->kv_head_of[head]) * size;
        double score = 0;
        for (size_t i = 0; i < size; i++)
            score += query[i] * key[i];
        double weight = exp(score * 2 / sqrt((double)size));
        total += weight;
        for (size_t i = 0; i < size; i++)
            sums[i] += weight * key[problem->kv_heads * size + i];
    }
    for (size_t i = 0; i < size; i++)
        assert_near(result[i], sums[i] / total, 2e-5);
}

static void check_against_reference(const struct problem *problem, const float *result)
{
    double *rows = turned_rows(problem);
    size_t count = problem->length * problem->query_heads;
    for (size_t i = 0; i < count; i++) {
        check_head(problem, rows, i / problem->query_heads, i % problem->query_heads,
                   result + i * problem->head_size);
    }
    free(rows);
}

static void check(struct problem problem)
{
    prepare(&problem);
    float *first = solve(&problem, (struct schedule){variants[0], problem.length, false});
    check_against_reference(&problem, first);
    const struct schedule schedules[] = {{variants[0], 2, true},
                                         {variants[1], 1, false},
                                         {variants[2], 37, true},
                                         {variants[3], 101, true}};
    for (size_t i = 0; i < COUNT_OF(schedules); i++) {
        float *other = solve(&problem, schedules[i]);
        assert_memory_equal(
            other, first, problem.length * problem.query_heads * problem.head_size * sizeof(float));
        free(other);
    }
    free(first);
    release(&problem);
}

TEST(uneven_groups_over_several_spans)
{
    check((struct problem){
        .length = 790, .query_heads = 4, .head_size = 6, .kv_head_of = {0, 1, 1, 1}});
}

TEST(head_sizes_from_the_least_to_the_most)
{
    static const uint32_t sizes[] = {2, 18, 64, 86, 256, 512};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        check((struct problem){.length = 71,
                               .query_heads = 3,
                               .head_size = sizes[i],
                               .has_norm = i % 2 == 1,
                               .kv_head_of = {0, 0, 1}});
    }
}

TEST(a_part_of_each_head_turns)
{
    static const uint32_t parts[][2] = {{5, 5}, {5, 20}, {17, 17}, {1, 3}};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        check((struct problem){
            .length = 21,
            .query_heads = 2,
            .head_size = 40,
            .turned_pairs = parts[i][0],
            .pair_gap = parts[i][1],
            .has_norm = true,
        });
    }
}

TEST(sinks_take_their_share_once_over_all_spans)
{
    for (uint32_t window = 0; window <= 9; window += 9) {
        check((struct problem){
            .length = 530,
            .query_heads = 4,
            .head_size = 6,
            .window = window,
            .has_sinks = true,
            .kv_head_of = {0, 1, 1, 1},
        });
    }
}

TEST(sliding_windows)
{
    static const uint32_t windows[] = {1, 3, 16, 45, 270};
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        check((struct problem){
            .length = 560, .query_heads = 1 + i % 2, .head_size = 8, .window = windows[i]});
    }
}

TEST(more_heads_in_a_group_than_a_tile_holds)
{
    check((struct problem){.length = 20, .query_heads = 53, .head_size = 4});
}

TEST(nan_reaches_exactly_the_positions_that_see_it)
{
    for (uint32_t i = 0; i < 2 * COUNT_OF(variants); i++) {
        struct problem problem = {.length = 290, .query_heads = 1, .head_size = 4, .window = 20};
        prepare(&problem);
        problem.qkv[250 * problem.width + (i % 2 ? 4 : 8)] = NAN; /* in a key, or a value */
        float *result = solve(&problem, (struct schedule){variants[i / 2], 290, false});
        for (uint32_t position = 0; position < problem.length; position++)
            assert_int_equal(!isfinite(result[position * 4]), position >= 250 && position < 270);
        free(result);
        release(&problem);
    }
}

TEST(the_cache_clamps_what_float16_cannot_hold)
{
    struct problem problem = {.length = 1, .query_heads = 1, .head_size = 2};
    prepare(&problem);
    memcpy(problem.qkv + 2, (float[]){1e9F, -1e9F, 7e4F, -INFINITY}, 4 * sizeof(float));
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        float *result = solve(&problem, (struct schedule){variants[i], 1, false});
        assert_true(result[0] == 65504 && result[1] == -65504);
        free(result);
    }
    release(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uneven_groups_over_several_spans),
        cmocka_unit_test(head_sizes_from_the_least_to_the_most),
        cmocka_unit_test(a_part_of_each_head_turns),
        cmocka_unit_test(sinks_take_their_share_once_over_all_spans),
        cmocka_unit_test(sliding_windows),
        cmocka_unit_test(more_heads_in_a_group_than_a_tile_holds),
        cmocka_unit_test(nan_reaches_exactly_the_positions_that_see_it),
        cmocka_unit_test(the_cache_clamps_what_float16_cannot_hold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
