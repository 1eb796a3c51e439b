/* Turns each head by its row's position, and files keys and values in that position's slot. */
#include <assert.h>
#include <string.h>

#include "kernels/cpu/device.h"

#define COST_PER_ELEMENT 32

struct rope_job {
    const struct backend *backend;
    const struct backend_buffer *qkv;
    const struct attention_layer *layer;
};

static void normalise(const struct rope_job *job, float *head, const struct backend_constant *norm)
{
    const struct attention_layer *layer = job->layer;
    if (norm)
        job->backend->path->rms_norm(head, head, norm->values, layer->norm_epsilon,
                                     layer->head_size);
}

static void turn(const struct rope_job *job, float *head, uint32_t position)
{
    const struct attention_layer *layer = job->layer;
    size_t width = 2 * (size_t)layer->turned_pairs;
    assert((position + (size_t)1) * width * sizeof(float) <= layer->rotations->bytes);
    job->backend->path->rotate(head, (const float *)layer->rotations->values + position * width,
                               layer->turned_pairs, layer->pair_gap);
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
    const struct plan *plan = job->backend->plan;
    const struct plan_sequence *sequence = &plan->sequences[job->backend->sequence_of_row[row]];
    uint32_t position = sequence->first_position + (row - sequence->first_row);

    float *head = cpu_buffer_row(job->qkv, row);
    for (uint32_t i = 0; i < layer->query_heads; i++, head += layer->head_size) {
        normalise(job, head, layer->query_norm);
        turn(job, head, position);
    }
    if (layer->borrows_cache)
        return;
    for (uint32_t i = 0; i < layer->kv_heads; i++, head += layer->head_size) {
        float *value = head + layer->kv_heads * layer->head_size;
        normalise(job, head, layer->key_norm);
        turn(job, head, position);
        normalise(job, value, layer->value_norm);
        store(job, cpu_cache_page(layer->cache, plan, sequence, i, position),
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
    struct rope_job job = {backend, qkv, layer};
    cpu_each_row(backend, rows, (uint64_t)qkv->width * COST_PER_ELEMENT, rope_row, &job);
}
