/*
 * Gated DeltaNet. A tile takes one value head of one sequence through its rows, a position at a
 * time in prefill too, so a row's bits do not depend on how the sequence was cut into steps. Tiles
 * with the same key head read the same history of inputs, so a second job moves that on.
 */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "kernels/cpu/device.h"

#define BATCH_ROWS 16 /* whose queries and keys fit the nearest cache beside a panel of S */
#define BATCHES_PER_REPORT 8
#define COST_PER_STATE_FLOAT 4 /* for each row */
#define COST_PER_FETCH 8

/*
 * A slot holds each value head's S (struct cpu_recurrence), and then the history: the q, k and v of
 * the last convolution_size - 1 rows of `qkvz`, oldest first.
 */
struct backend_state {
    float *slots; /* one more than slot_count: the last is never written, and stays zeros */
    size_t slot_floats;
    size_t head_floats;
    uint32_t channels;
    uint32_t slot_count;
};

struct delta_job {
    const struct backend *backend;
    const struct backend_buffer *out;
    const struct backend_buffer *qkvz;
    const struct backend_buffer *ba;
    const struct delta_layer *layer;
};

/* The channels of one head's queries, keys or values. */
struct channels {
    uint32_t first;
    uint32_t count;
    float weights[BLOCK_MAX_CONVOLUTION * BLOCK_MAX_DELTA_HEAD_SIZE]; /* [tap][channel] */
    float batch[BATCH_ROWS * BLOCK_MAX_DELTA_HEAD_SIZE];              /* [row][channel] */
};

struct tile {
    const struct delta_job *job;
    const struct plan_sequence *sequence;
    uint32_t head;
    struct channels queries;
    struct channels keys;
    struct channels values;
};

struct backend_state *cpu_state_create(struct backend *backend, uint32_t slot_count,
                                       const struct delta_layer *layer, struct error *error)
{
    const char *purpose = "the recurrent state";
    if (!delta_check_sizes(layer, error))
        return NULL;
    struct backend_state *state =
        cpu_arena_take(&backend->memory, 1, sizeof(*state), purpose, error);
    if (!state)
        return NULL;
    state->slot_count = slot_count;
    state->channels = delta_channels(layer);
    state->head_floats = (size_t)ROUND_UP(layer->value_size, CPU_LANES) * layer->key_size;
    size_t history_floats = (size_t)state->channels * (layer->convolution_size - 1);
    state->slot_floats =
        layer->value_heads * state->head_floats + ROUND_UP(history_floats, CPU_LANES);
    state->slots = cpu_arena_take(&backend->memory, slot_count + (size_t)1,
                                  state->slot_floats * sizeof(float), purpose, error);
    return state->slots ? state : NULL;
}

static uint32_t first_slot(const struct delta_job *job, const struct plan_sequence *sequence)
{
    return sequence->first_position > 0 ? sequence->state_from : job->layer->state->slot_count;
}

static float *head_state(const struct delta_job *job, uint32_t slot, uint32_t head)
{
    const struct backend_state *state = job->layer->state;
    return state->slots + slot * state->slot_floats + head * state->head_floats;
}

static float *history_row(const struct delta_job *job, uint32_t slot, size_t row)
{
    return head_state(job, slot, job->layer->value_heads) + row * job->layer->state->channels;
}

/* The convolution's inputs, as one list: the history, and then the sequence's rows. */
static const float *input_row(const struct delta_job *job, const struct plan_sequence *sequence,
                              uint32_t index)
{
    uint32_t history = job->layer->convolution_size - 1;
    return index < history ? history_row(job, first_slot(job, sequence), index)
                           : cpu_buffer_row(job->qkvz, sequence->first_row + index - history);
}

static void choose_channels(struct channels *channels, const struct delta_layer *layer,
                            uint32_t first, uint32_t count)
{
    size_t taps = layer->convolution_size;
    const float *weights = (const float *)layer->convolution->values + first * taps;
    channels->first = first;
    channels->count = count;
    for (size_t tap = 0; tap < taps; tap++) {
        for (size_t i = 0; i < count; i++)
            channels->weights[tap * count + i] = weights[i * taps + tap];
    }
}

/* Fills row `place` of the batch from the sequence's row `row`, and returns it. */
static float *convolve(const struct tile *tile, struct channels *channels, uint32_t row,
                       size_t place)
{
    uint32_t taps = tile->job->layer->convolution_size;
    const float *inputs[BLOCK_MAX_CONVOLUTION];
    for (uint32_t tap = 0; tap < taps; tap++)
        inputs[tap] = input_row(tile->job, tile->sequence, row + tap) + channels->first;
    float *out = channels->batch + place * channels->count;
    tile->job->backend->path->convolve(out, inputs, channels->weights, taps, channels->count);
    return out;
}

static void write_output(const struct tile *tile, uint32_t row, const float *values)
{
    const struct delta_job *job = tile->job;
    const struct delta_layer *layer = job->layer;
    const struct cpu_path *path = job->backend->path;
    size_t column = (size_t)tile->head * layer->value_size;
    float *out = cpu_buffer_row(job->out, row) + column;
    const float *gates = cpu_buffer_row(job->qkvz, row) + layer->state->channels + column;
    path->rms_norm(out, values, layer->norm->values, layer->norm_epsilon, layer->value_size);
    path->activate(out, gates, false, out, (struct activation){.kind = ACTIVATION_SILU},
                   layer->value_size);
}

/* `first` counts from the sequence's first row. */
static void run_batch(struct tile *tile, uint32_t first, uint32_t rows)
{
    const struct delta_job *job = tile->job;
    const struct delta_layer *layer = job->layer;
    const struct cpu_path *path = job->backend->path;
    const struct plan_sequence *sequence = tile->sequence;
    uint32_t size = layer->key_size;
    float strengths[BATCH_ROWS];
    float decays[BATCH_ROWS];
    for (uint32_t i = 0; i < rows; i++) {
        path->set_length(convolve(tile, &tile->queries, first + i, i), 1 / sqrtf((float)size),
                         size);
        path->set_length(convolve(tile, &tile->keys, first + i, i), 1, size);
        convolve(tile, &tile->values, first + i, i);
        const float *ba = cpu_buffer_row(job->ba, sequence->first_row + first + i);
        strengths[i] = ba[tile->head];
        decays[i] = ba[layer->value_heads + tile->head];
    }
    path->delta_gates(strengths, decays, ((const float *)layer->decay_rates->values)[tile->head],
                      ((const float *)layer->decay_biases->values)[tile->head], rows);
    uint32_t from = first == 0 ? first_slot(job, sequence) : sequence->state_to;
    path->recur(&(struct cpu_recurrence){
        .from = head_state(job, from, tile->head),
        .to = head_state(job, sequence->state_to, tile->head),
        .queries = tile->queries.batch,
        .keys = tile->keys.batch,
        .values = tile->values.batch,
        .decays = decays,
        .strengths = strengths,
        .rows = rows,
        .key_size = size,
        .value_size = layer->value_size,
    });
    for (uint32_t i = 0; i < rows; i++) {
        write_output(tile, sequence->first_row + first + i,
                     tile->values.batch + (size_t)i * layer->value_size);
    }
}

static void run_head(const void *context, uint32_t index, uint32_t thread)
{
    (void)thread;
    const struct delta_job *job = context;
    const struct delta_layer *layer = job->layer;
    const struct plan_sequence *sequence =
        &job->backend->plan->sequences[index / layer->value_heads];
    uint32_t head = index % layer->value_heads;
    uint32_t key_width = layer->key_heads * layer->key_size;
    uint32_t key_column = ((const uint32_t *)layer->key_head_of->values)[head] * layer->key_size;
    struct tile tile;
    tile.job = job;
    tile.sequence = sequence;
    tile.head = head;
    choose_channels(&tile.queries, layer, key_column, layer->key_size);
    choose_channels(&tile.keys, layer, key_width + key_column, layer->key_size);
    choose_channels(&tile.values, layer, 2 * key_width + head * layer->value_size,
                    layer->value_size);

    for (uint32_t done = 0, batches = 1; done < sequence->row_count; batches++) {
        uint32_t end =
            done < sequence->snapshot_rows ? sequence->snapshot_rows : sequence->row_count;
        uint32_t rows = MIN_OF(end - done, BATCH_ROWS);
        run_batch(&tile, done, rows);
        done += rows;
        if (done == sequence->snapshot_rows) {
            memcpy(head_state(job, sequence->snapshot_to, head),
                   head_state(job, sequence->state_to, head),
                   layer->state->head_floats * sizeof(float));
        }
        /* This tile grows with the prompt, so its parts count as progress too. */
        if (batches % BATCHES_PER_REPORT == 0)
            PROGRESS_ADVANCE(job->backend->config.progress->work);
    }
}

/* Each row comes from a later one, so `slot` may be the one that the sequence started from. */
static void write_history(const struct delta_job *job, const struct plan_sequence *sequence,
                          uint32_t slot, uint32_t rows_done)
{
    for (uint32_t i = 0; i + 1 < job->layer->convolution_size; i++) {
        memcpy(history_row(job, slot, i), input_row(job, sequence, rows_done + i),
               job->layer->state->channels * sizeof(float));
    }
}

static void move_history(const void *context, uint32_t index)
{
    const struct delta_job *job = context;
    const struct plan_sequence *sequence = &job->backend->plan->sequences[index];
    /* Both read the old history, so the one that replaces it goes last. */
    bool is_in_place = sequence->state_to == sequence->state_from;
    if (!is_in_place)
        write_history(job, sequence, sequence->state_to, sequence->row_count);
    if (sequence->snapshot_rows > 0)
        write_history(job, sequence, sequence->snapshot_to, sequence->snapshot_rows);
    if (is_in_place)
        write_history(job, sequence, sequence->state_to, sequence->row_count);
}

static bool fits_slots(const struct plan_sequence *sequence, uint32_t slot_count)
{
    return sequence->row_count > 0 && sequence->state_to < slot_count &&
           (sequence->first_position == 0 || sequence->state_from < slot_count) &&
           (sequence->snapshot_rows == 0 ||
            (sequence->snapshot_rows <= sequence->row_count && sequence->snapshot_to < slot_count &&
             sequence->snapshot_to != sequence->state_to));
}

void cpu_delta_rule(struct backend *backend, struct backend_buffer *out,
                    const struct backend_buffer *qkvz, const struct backend_buffer *ba,
                    const struct delta_layer *layer, uint32_t rows)
{
    const struct backend_state *state = layer->state;
    uint32_t sequence_count = backend->plan->header->sequence_count;
    assert(rows <= out->rows && rows <= qkvz->rows && rows <= ba->rows);
    assert(rows == backend->plan->header->token_count && ba->width == 2 * layer->value_heads);
    assert(out->width == layer->value_heads * layer->value_size);
    assert(qkvz->width == state->channels + out->width);
    assert(layer->convolution->bytes == state->channels * layer->convolution_size * sizeof(float));
    for (uint32_t i = 0; i < sequence_count; i++)
        assert(fits_slots(&backend->plan->sequences[i], state->slot_count));
    if (sequence_count == 0)
        return;

    struct delta_job job = {backend, out, qkvz, ba, layer};
    uint64_t cost =
        state->head_floats * (rows / sequence_count * COST_PER_STATE_FLOAT + COST_PER_FETCH);
    cpu_pool_run(backend->pool,
                 (struct cpu_job){run_head, &job, sequence_count * layer->value_heads, cost});
    cpu_each_row(backend, sequence_count,
                 (uint64_t)state->channels * layer->convolution_size * COST_PER_FETCH, move_history,
                 &job);
}
