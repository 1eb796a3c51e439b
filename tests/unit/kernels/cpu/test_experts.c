/* Routing, products by expert, and their weighted sum. */
#include "rig.h"

struct mixture {
    uint32_t rows;
    uint32_t experts;
    uint32_t chosen;
    uint32_t width;
    uint32_t units;
    bool among_chosen;
    bool has_extras; /* biases and scales */
    float *in;
    float *logits;
    float *up; /* [expert][units][width] */
    float *down;
    float *biases; /* of `up` */
    float *scales;
};

struct call {
    struct backend *backend;
    struct backend_buffer *in, *logits, *middle, *parts, *out;
    struct backend_routes *routes;
    struct backend_experts *up, *down;
    struct backend_constant *biases;
    struct expert_router router;
};

static void mix(void *context, struct step_shape shape)
{
    struct call *call = context;
    uint32_t rows = shape.token_rows;
    ops->route(call->backend, call->routes, call->logits, &call->router, rows);
    ops->expert_matmul(call->backend, call->middle, call->in, false, call->routes, call->up,
                       call->biases, rows);
    ops->expert_matmul(call->backend, call->parts, call->middle, true, call->routes, call->down,
                       NULL, rows);
    ops->combine(call->backend, call->out, call->parts, call->routes, rows);
}

static struct backend_experts *make_experts(struct rig *rig, const float *weights, uint32_t count,
                                            uint32_t rows, uint32_t columns)
{
    struct backend_matrix *matrices[BLOCK_MAX_EXPERTS];
    for (size_t i = 0; i < count; i++) {
        matrices[i] = ops->matrix_create(rig->backend, rows, columns, &rig->error);
        assert_true(ops->matrix_write(rig->backend, matrices[i], 0, rows,
                                      weights + i * rows * columns, ELEMENT_F32, columns,
                                      &rig->error));
    }
    struct backend_experts *experts =
        ops->experts_create(rig->backend, matrices, count, &rig->error);
    assert_non_null(experts);
    return experts;
}

/* Each row of the result has its choices' rows of `middle`, and then its output. */
static size_t result_width(const struct mixture *m)
{
    return m->chosen * m->units + m->width;
}

static float *solve(const struct mixture *m, struct variant variant, uint32_t batch)
{
    struct rig rig;
    rig_open(&rig, variant, ELEMENT_BF16);
    struct call call = {
        .backend = rig.backend,
        .in = rig_buffer(&rig, BUFFER_ACTIVATIONS, batch, m->width, NULL),
        .logits = rig_buffer(&rig, BUFFER_LOGITS, batch, m->experts, NULL),
        .middle = rig_buffer(&rig, BUFFER_ACTIVATIONS, batch * m->chosen, m->units, NULL),
        .parts = rig_buffer(&rig, BUFFER_ACTIVATIONS, batch * m->chosen, m->width, NULL),
        .out = rig_buffer(&rig, BUFFER_ACTIVATIONS, batch, m->width, NULL),
        .routes = ops->routes_create(rig.backend, m->experts, m->chosen, &rig.error),
        .up = make_experts(&rig, m->up, m->experts, m->units, m->width),
        .down = make_experts(&rig, m->down, m->experts, m->width, m->units),
        .biases = m->has_extras ? rig_constant(&rig, m->biases, m->experts * m->units) : NULL,
        .router = {m->among_chosen,
                   m->has_extras ? rig_constant(&rig, m->scales, m->experts) : NULL},
    };
    float *result = memory_alloc(m->rows * result_width(m), sizeof(float));
    for (uint32_t row = 0; row < m->rows; row += batch) {
        uint32_t count = MIN_OF(batch, m->rows - row);
        uint64_t work = rig.progress.work;
        *rig.plan.header = (struct plan_header){0};
        rig_add_sequence(&rig, 0, count, 0);
        rig_write(call.in, 0, count, m->in + row * m->width);
        rig_write(call.logits, 0, count, m->logits + row * m->experts);
        rig_run(&rig, mix, &call, NULL);
        assert_true(rig.progress.work > work + m->chosen);
        for (uint32_t i = 0; i < count; i++) {
            float *to = result + (row + i) * result_width(m);
            rig_read(call.middle, i * m->chosen, m->chosen, to);
            rig_read(call.out, i, 1, to + m->chosen * m->units);
        }
    }
    rig_close(&rig);
    return result;
}

static double dot(const float *in, const float *weights, size_t count)
{
    double sum = 0;
    for (size_t k = 0; k < count; k++)
        sum += (double)in[k] * weights[k];
    return sum;
}

static void check_row(const struct mixture *m, size_t row, const float *result)
{
    const float *logits = m->logits + row * m->experts;
    size_t chosen[BLOCK_MAX_CHOSEN] = {0};
    double total = 0;
    for (size_t expert = 0; expert < m->experts; expert++) {
        size_t rank = 0;
        for (size_t i = 0; i < m->experts; i++)
            rank += logits[i] > logits[expert] || (logits[i] == logits[expert] && i < expert);
        if (rank < m->chosen)
            chosen[rank] = expert;
        if (rank < m->chosen || !m->among_chosen)
            total += exp((double)logits[expert]);
    }
    for (size_t i = 0; i < m->chosen * m->units; i++) {
        size_t unit = chosen[i / m->units] * m->units + i % m->units;
        double sum = dot(m->in + row * m->width, m->up + unit * m->width, m->width);
        assert_near(result[i], sum + (m->has_extras ? m->biases[unit] : 0), 1e-4);
    }
    for (size_t i = 0; i < m->width; i++) {
        double sum = 0;
        for (size_t c = 0; c < m->chosen; c++) {
            const float *down = m->down + (chosen[c] * m->width + i) * m->units;
            sum += exp((double)logits[chosen[c]]) / total *
                   (m->has_extras ? m->scales[chosen[c]] : 1) *
                   dot(result + c * m->units, down, m->units);
        }
        assert_near(result[m->chosen * m->units + i], sum, 1e-4);
    }
}

static void fill(struct mixture *m)
{
    size_t weights = (size_t)m->experts * m->units * m->width;
    m->in = rig_random(1, m->rows * m->width, 1);
    m->logits = rig_random(2, m->rows * m->experts, 3);
    m->up = rig_random(3, weights, 1);
    m->down = rig_random(4, weights, 1);
    m->biases = rig_random(5, m->experts * m->units, 1);
    m->scales = rig_random(6, m->experts, 2);
    for (size_t i = 0; i < weights; i++) {
        m->up[i] = rig_round(m->up[i], ELEMENT_BF16);
        m->down[i] = rig_round(m->down[i], ELEMENT_BF16);
    }
    /* Many are equal, and every row chooses the last expert. */
    for (size_t i = 0; i < m->rows * m->experts; i++)
        m->logits[i] = (i + 1) % m->experts == 0 ? 4 : roundf(m->logits[i] * 2) / 2;
}

static void release(struct mixture *m)
{
    float *arrays[] = {m->in, m->logits, m->up, m->down, m->biases, m->scales};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
}

TEST(a_mixture_is_right_and_has_the_same_bits_however_it_is_run)
{
    struct mixture mixtures[] = {
        {.rows = 1, .experts = 1, .chosen = 1, .width = 1, .units = 1},
        {.rows = 5, .experts = 4, .chosen = 4, .width = 19, .units = 0, .has_extras = true},
        {.rows = 150, .experts = 7, .chosen = 2, .width = 70, .units = 21, .has_extras = true},
        {.rows = 80, .experts = 3, .chosen = 1, .width = 1000, .units = 5, .among_chosen = true},
        {.rows = 9, .experts = 40, .chosen = 8, .width = 33, .units = 50, .among_chosen = true},
        {.rows = 3, .experts = 1024, .chosen = 32, .width = 3, .units = 2, .has_extras = true},
    };
    for (struct mixture *m = mixtures; m < mixtures + COUNT_OF(mixtures); m++) {
        fill(m);
        float *first = solve(m, variants[0], m->rows);
        for (size_t row = 0; row < m->rows; row++)
            check_row(m, row, first + row * result_width(m));
        for (size_t i = 1; i < COUNT_OF(variants) + 2; i++) {
            float *other = i < COUNT_OF(variants) ? solve(m, variants[i], m->rows)
                                                  : solve(m, variants[1], i % 2 ? 1 : 7);
            assert_memory_equal(other, first, m->rows * result_width(m) * sizeof(float));
            free(other);
        }
        free(first);
        release(m);
    }
}

TEST(logits_that_are_not_finite_give_distinct_experts_and_spoil_no_other_row)
{
    struct mixture m = {
        .rows = 5, .experts = 6, .chosen = 3, .width = 4, .units = 1, .among_chosen = true};
    fill(&m);
    for (size_t i = 0; i < m.experts; i++) {
        m.logits[i] = NAN;
        m.logits[m.experts + i] = -INFINITY;
        m.logits[2 * m.experts + i] = INFINITY;
    }
    m.logits[3 * m.experts + 4] = NAN;
    float *result = solve(&m, variants[1], m.rows);
    for (size_t row = 0; row < 4; row++) {
        const float *middle = result + row * result_width(&m);
        assert_true(middle[0] != middle[1] && middle[1] != middle[2] && middle[0] != middle[2]);
        assert_true(isfinite(middle[0] + middle[1] + middle[2]) && isnan(middle[3]));
    }
    check_row(&m, 4, result + 4 * result_width(&m));
    free(result);
    release(&m);
}

TEST(misfits_are_refused)
{
    struct rig rig;
    rig_open(&rig, variants[0], ELEMENT_BF16);
    assert_null(ops->routes_create(rig.backend, 4, 5, &rig.error));
    assert_non_null(strstr(rig.error.message, "cannot choose 5 of 4 experts"));
    assert_null(ops->routes_create(rig.backend, 4, 0, &rig.error));
    assert_null(ops->routes_create(rig.backend, BLOCK_MAX_EXPERTS + 1, 1, &rig.error));
    struct backend_matrix *matrices[] = {ops->matrix_create(rig.backend, 2, 3, &rig.error),
                                         ops->matrix_create(rig.backend, 2, 4, &rig.error)};
    assert_null(ops->experts_create(rig.backend, matrices, 2, &rig.error));
    assert_string_equal(rig.error.message, "expert 1 is 2 by 4, but expert 0 is 2 by 3");
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mixture_is_right_and_has_the_same_bits_however_it_is_run),
        cmocka_unit_test(logits_that_are_not_finite_give_distinct_experts_and_spoil_no_other_row),
        cmocka_unit_test(misfits_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
