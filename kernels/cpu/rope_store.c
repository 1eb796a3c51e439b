/* Turns each head by its row's position, and files keys and values in that position's slot. */
#include <assert.h>
#include <string.h>

#include "kernels/cpu/device.h"

#define COST_PER_ELEMENT 32
#define COST_PER_ANGLE 1000

/* Only the running step's rows are worked out: a table of a long context is too large. */
struct backend_rotations {
    struct rotation rotation;
    float frequencies[BLOCK_MAX_HEAD_SIZE / 2];
    float *rows;        /* [row][2 * pairs] */
    uint64_t run_count; /* the back end's, when they were filled. Steps write only this member */
};

struct rope_job {
    const struct backend *backend;
    const struct backend_buffer *qkv;
    const struct attention_layer *layer;
};

struct backend_rotations *cpu_rotations_create(struct backend *backend, struct rotation rotation,
                                               uint32_t position_count, struct error *error)
{
    (void)position_count;
    assert(rotation.pairs <= BLOCK_MAX_HEAD_SIZE / 2);
    const char *purpose = "the rotations";
    struct backend_rotations *rotations =
        cpu_arena_take(&backend->memory, 1, sizeof(*rotations), purpose, error);
    if (!rotations)
        return NULL;
    memcpy(rotations->frequencies, rotation.frequencies, rotation.pairs * sizeof(float));
    rotations->rotation =
        (struct rotation){rotation.pairs, rotation.factor, rotations->frequencies};
    cpu_note_read_only(
        backend, (struct slice){rotations, .bytes = offsetof(struct backend_rotations, run_count)});
    /* A vector may be read from any element. */
    size_t floats = (size_t)backend->config.limits.tokens * 2 * rotation.pairs + CPU_LANES;
    rotations->rows = cpu_arena_take(&backend->memory, floats, sizeof(float), purpose, error);
    return rotations->rows ? rotations : NULL;
}

static const struct plan_sequence *sequence_of(const struct rope_job *job, uint32_t row)
{
    return &job->backend->plan->sequences[job->backend->sequence_of_row[row]];
}

static uint32_t position_of(const struct rope_job *job, uint32_t row)
{
    const struct plan_sequence *sequence = sequence_of(job, row);
    return sequence->first_position + (row - sequence->first_row);
}

static float *rotation_of(const struct rope_job *job, uint32_t row)
{
    return job->layer->rotations->rows + (size_t)row * 2 * job->layer->turned_pairs;
}

static void fill_rotation(const void *context, uint32_t row)
{
    const struct rope_job *job = context;
    rotation_fill(job->layer->rotations->rotation, position_of(job, row), rotation_of(job, row));
}

static void normalise(const struct rope_job *job, float *head, const struct backend_constant *norm)
{
    const struct attention_layer *layer = job->layer;
    if (norm)
        job->backend->path->rms_norm(head, head, norm->values, layer->norm_epsilon,
                                     layer->head_size);
}

static void turn(const struct rope_job *job, float *head, uint32_t row)
{
    job->backend->path->rotate(head, rotation_of(job, row), job->layer->turned_pairs,
                               job->layer->pair_gap);
}

static void store(const struct rope_job *job, char *page, size_t slot, const float *key,
                  const float *value)
{
    const struct cpu_path *path = job->backend->path;
    size_t size = job->layer->head_size;
    uint16_t *keys = (uint16_t *)page;
    uint16_t *values = (uint16_t *)(page + job->layer->cache->key_bytes);
    uint16_t narrow[BLOCK_MAX_HEAD_SIZE];

    path->to_f16(narrow, key, size);
    for (size_t i = 0; i < size; i++)
        keys[i * PLAN_PAGE_TOKENS + slot] = narrow[i];
    path->to_f16(narrow, value, size);
    for (size_t i = 0; i < size; i += CPU_LANES)
        memcpy(values + i * PLAN_PAGE_TOKENS + slot * CPU_LANES, narrow + i,
               CPU_LANES * sizeof(*narrow));
}

static void rope_row(const void *context, uint32_t row)
{
    const struct rope_job *job = context;
    const struct attention_layer *layer = job->layer;
    uint32_t position = position_of(job, row);

    float *head = cpu_buffer_row(job->qkv, row);
    for (uint32_t i = 0; i < layer->query_heads; i++, head += layer->head_size) {
        normalise(job, head, layer->query_norm);
        turn(job, head, row);
    }
    if (layer->borrows_cache)
        return;
    for (uint32_t i = 0; i < layer->kv_heads; i++, head += layer->head_size) {
        float *value = head + layer->kv_heads * layer->head_size;
        normalise(job, head, layer->key_norm);
        turn(job, head, row);
        normalise(job, value, layer->value_norm);
        store(job,
              cpu_cache_page(layer->cache, job->backend->plan, sequence_of(job, row), i, position),
              position % PLAN_PAGE_TOKENS, head, value);
    }
}

void cpu_rope_store(struct backend *backend, struct backend_buffer *qkv,
                    const struct attention_layer *layer, uint32_t rows)
{
    assert(rows <= qkv->rows && rows <= backend->plan->header->token_count);
    uint32_t kv_heads = layer->borrows_cache ? 0 : layer->kv_heads;
    assert(qkv->width == (layer->query_heads + 2 * kv_heads) * layer->head_size);
    assert(layer->turned_pairs > 0 && layer->turned_pairs <= layer->pair_gap);
    assert(layer->pair_gap <= layer->head_size / 2);
    assert(layer->head_size == layer->cache->head_size);
    assert(layer->turned_pairs == layer->rotations->rotation.pairs);
    struct rope_job job = {backend, qkv, layer};
    if (layer->rotations->run_count != backend->run_count)
        cpu_each_row(backend, backend->plan->header->token_count,
                     (uint64_t)layer->turned_pairs * COST_PER_ANGLE, fill_rotation, &job);
    layer->rotations->run_count = backend->run_count;
    cpu_each_row(backend, rows, (uint64_t)qkv->width * COST_PER_ELEMENT, rope_row, &job);
}
