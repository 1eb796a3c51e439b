/* The operations that treat each row by itself. */
#include "rig.h"
#include "tests/support/reference.h"

#define ROWS 41
#define EPSILON 0.01F
#define SCALE 0.22F
#define CAP 30

/* The buffers, in the order in which results are kept. */
enum {
    NORMED,
    RESIDUAL,
    NORMED_AGAIN,
    NORMED_IN_PLACE,
    GATED,
    GATED_APART,
    GATED_BY_ONE,
    SCALED,
    ADDED_AND_SCALED,
    SECOND_HALF,
    CAPPED,
    SELECTED,
    RESULT_COUNT
};

struct call {
    struct backend *backend;
    struct backend_buffer *results[RESULT_COUNT];
    struct backend_buffer *delta;
    struct backend_buffer *gate_up;
    struct backend_buffer *gates;
    struct backend_buffer *first_gate;
    struct backend_constant *weight;
    struct activation activation;
};

struct inputs {
    uint32_t width;
    float *residual;
    float *delta;
    float *gate_up;
    float *weight;
    struct activation activation;
};

static void forward(void *context, struct step_shape shape)
{
    struct call *call = context;
    struct backend_buffer **results = call->results;
    ops->add_norm(call->backend, results[NORMED], results[RESIDUAL], call->delta, call->weight,
                  EPSILON, shape.token_rows);
    ops->add_norm(call->backend, results[NORMED_AGAIN], results[RESIDUAL], NULL, call->weight,
                  EPSILON, shape.token_rows);
    uint32_t rows = shape.token_rows;
    ops->add_norm(call->backend, results[NORMED_IN_PLACE], results[NORMED_IN_PLACE], call->delta,
                  call->weight, EPSILON, rows);
    ops->activate(call->backend, results[GATED], call->gate_up, call->activation, rows);
    ops->copy_columns(call->backend, call->gates, call->gate_up, 0, rows);
    ops->copy_columns(call->backend, call->first_gate, call->gate_up, 0, rows);
    ops->gate(call->backend, results[GATED_APART], call->gates, call->activation, rows);
    ops->gate(call->backend, results[GATED_BY_ONE], call->first_gate, call->activation, rows);
    ops->add_scale(call->backend, results[SCALED], NULL, SCALE, rows);
    ops->add_scale(call->backend, results[ADDED_AND_SCALED], call->delta, SCALE, rows);
    /* Into the second half and out again, and then the first half must still hold the gates. */
    ops->copy_columns(call->backend, call->gate_up, call->delta, call->delta->width, rows);
    ops->copy_columns(call->backend, results[SECOND_HALF], call->gate_up, call->delta->width, rows);
    ops->copy_columns(call->backend, results[CAPPED], call->gate_up, 0, rows);
    ops->soft_cap(call->backend, results[CAPPED], CAP, rows);
    ops->select_outputs(call->backend, results[SELECTED], call->delta, shape.output_rows);
}

static float *solve(const struct inputs *inputs, struct variant variant)
{
    struct rig rig;
    rig_open(&rig, variant, ELEMENT_BF16);
    uint32_t width = inputs->width;
    struct call call = {
        .backend = rig.backend,
        .delta = rig_buffer(&rig, BUFFER_ACTIVATIONS, ROWS, width, inputs->delta),
        .gate_up = rig_buffer(&rig, BUFFER_ACTIVATIONS, ROWS, 2 * width, inputs->gate_up),
        .gates = rig_buffer(&rig, BUFFER_ACTIVATIONS, ROWS, width, NULL),
        .first_gate = rig_buffer(&rig, BUFFER_ACTIVATIONS, ROWS, 1, NULL),
        .weight = rig_constant(&rig, inputs->weight, width),
        .activation = inputs->activation,
    };
    for (size_t i = 0; i < RESULT_COUNT; i++)
        call.results[i] = rig_buffer(&rig, BUFFER_ACTIVATIONS, ROWS, width, inputs->residual);
    rig_add_sequence(&rig, 0, ROWS, 0);
    rig.plan.header->output_count = ROWS;
    for (uint32_t i = 0; i < ROWS; i++)
        rig.plan.outputs[i].row = i * 7 % ROWS;
    rig_run(&rig, forward, &call, NULL);
    float *results = memory_alloc(RESULT_COUNT * ROWS * width, sizeof(float));
    for (size_t i = 0; i < RESULT_COUNT; i++)
        rig_read(call.results[i], 0, ROWS, results + i * ROWS * width);
    rig_close(&rig);
    return results;
}

static void check_gated(struct activation activation, float actual, double gate, double up)
{
    double expected = reference_activate(activation, gate, up);
    /* The others round exp's argument, which matters where the result is next to nothing. */
    double floor = activation.kind == ACTIVATION_SILU ? 1e-30 : 1e-7 * (1 + fabs(up));
    assert_near(actual, expected, 5e-7 * fabs(expected) + floor);
}

static void check_row(const struct inputs *inputs, const float *results, size_t row)
{
    size_t width = inputs->width;
    size_t size = ROWS * width;
    double squares = 0;
    for (size_t i = row * width; i < (row + 1) * width; i++)
        squares += pow(inputs->residual[i] + inputs->delta[i], 2);
    for (size_t k = 0; k < width; k++) {
        size_t i = row * width + k;
        float sum = inputs->residual[i] + inputs->delta[i];
        double normed = sum / sqrt(squares / (double)width + EPSILON) * inputs->weight[k];
        assert_near(results[RESIDUAL * size + i], sum, 0);
        assert_near(results[NORMED * size + i], normed, 5e-7 * fabs(normed));
        assert_near(results[NORMED_AGAIN * size + i], results[NORMED * size + i], 0);
        assert_near(results[NORMED_IN_PLACE * size + i], results[NORMED * size + i], 0);

        const float *gates = inputs->gate_up + 2 * row * width;
        struct activation activation = inputs->activation;
        check_gated(activation, results[GATED * size + i], gates[k], gates[width + k]);
        check_gated(activation, results[GATED_APART * size + i], gates[k], inputs->residual[i]);
        check_gated(activation, results[GATED_BY_ONE * size + i], gates[0], inputs->residual[i]);
        assert_near(results[SCALED * size + i], inputs->residual[i] * SCALE, 0);
        assert_near(results[ADDED_AND_SCALED * size + i], sum * SCALE, 0);
        assert_near(results[SECOND_HALF * size + i], inputs->delta[i], 0);
        assert_near(results[CAPPED * size + i], CAP * tanh((double)gates[k] / CAP), 2e-7 * CAP);
        assert_near(results[SELECTED * size + i], inputs->delta[row * 7 % ROWS * width + k], 0);
    }
}

TEST(rows_are_right_and_have_the_same_bits_on_every_variant)
{
    static const uint32_t widths[] = {1, 7, 16, 25, 576, 1003};
    for (size_t trial = 0; trial < COUNT_OF(widths) * COUNT_OF(reference_activations); trial++) {
        size_t i = trial % COUNT_OF(widths);
        size_t size = ROWS * widths[i];
        /* Gates reach past both ends of exp's range. */
        struct inputs inputs = {widths[i],
                                rig_random(1, size, 2),
                                rig_random(2, size, 1),
                                rig_random(3, 2 * size, i % 2 ? 120 : 6),
                                rig_random(4, widths[i], 2),
                                reference_activations[trial / COUNT_OF(widths)]};
        float *first = solve(&inputs, variants[0]);
        for (size_t row = 0; row < ROWS; row++)
            check_row(&inputs, first, row);
        for (size_t variant = 1; variant < COUNT_OF(variants); variant++) {
            float *other = solve(&inputs, variants[variant]);
            assert_memory_equal(other, first, RESULT_COUNT * size * sizeof(float));
            free(other);
        }
        free(first);
        free(inputs.residual);
        free(inputs.delta);
        free(inputs.gate_up);
        free(inputs.weight);
    }
}

TEST(nan_spreads_through_its_own_row_alone)
{
    struct inputs inputs = {3,
                            rig_random(1, ROWS * 3, 1),
                            rig_random(2, ROWS * 3, 1),
                            rig_random(3, ROWS * 6, 1),
                            rig_random(4, 3, 1),
                            reference_activations[0]};
    inputs.delta[1] = inputs.gate_up[0] = NAN;
    for (size_t i = 0; i < COUNT_OF(variants) * COUNT_OF(reference_activations); i++) {
        inputs.activation = reference_activations[i / COUNT_OF(variants)];
        float *results = solve(&inputs, variants[i % COUNT_OF(variants)]);
        assert_true(isnan(results[CAPPED * ROWS * 3]));
        assert_true(isnan(results[NORMED * ROWS * 3]) && isnan(results[GATED * ROWS * 3]));
        check_row(&inputs, results, 1);
        free(results);
    }
    free(inputs.residual);
    free(inputs.delta);
    free(inputs.gate_up);
    free(inputs.weight);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_are_right_and_have_the_same_bits_on_every_variant),
        cmocka_unit_test(nan_spreads_through_its_own_row_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
