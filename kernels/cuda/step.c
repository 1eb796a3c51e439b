/*
 * The frame of a step: upload the plan, enqueue or replay the operations, wait.
 *
 * A step in which every sequence decodes replays a graph, recorded for the next bucket of rows up.
 * Kernels read the real counts from the plan, so the padding leaves no trace. The choice depends
 * only on the plan, so all ranks make the same one, as NCCL requires.
 */
#include <string.h>

#include "kernels/cuda/state.h"

/* Sending this many unused bytes takes about as long as starting another copy. */
#define MAX_GAP_BYTES (64 * KIB)
/*
 * A stream holds about 1,000 launches, and one more blocks the host, with no heartbeat and no watch
 * on NCCL. An operation takes one to three, and twice this many can be pending: about 20 layers.
 */
#define MILESTONE_OPERATIONS 160

/* Of what one output brings back: a vector, or else a sampled token. */
static size_t output_bytes(const struct plan_limits *limits)
{
    return limits->vector_width > 0 ? limits->vector_width * sizeof(float)
                                    : sizeof(struct plan_result);
}

bool cuda_step_open(struct backend *backend, struct error *error)
{
    struct cuda_context *context = &backend->context;
    const struct plan_limits *limits = &context->config.limits;
    size_t plan_bytes = plan_size(limits);
    size_t result_bytes = limits->outputs * output_bytes(limits);
    struct cuda_scratch plan = {0};
    struct cuda_scratch tables = {0};
    if (!cuda_scratch_reserve(backend, &plan, plan_bytes, "the plan", error) ||
        !cuda_scratch_reserve(backend, &tables, cuda_tables_bytes(limits), "the plan", error))
        return false;
    char *pinned = cuda_context_pin(context, plan_bytes + result_bytes, error);
    if (!pinned)
        return false;
    memset(pinned, 0, plan_bytes + result_bytes);
    backend->pinned_plan = plan_view(pinned, limits);
    backend->pinned_outputs = pinned + plan_bytes;
    backend->step = (struct cuda_step){
        .stream = context->stream,
        .type = context->config.weight_type,
        .multiprocessors = context->device.multiprocessors,
        .plan = plan_view(plan.memory, limits),
        .tables = tables.memory,
    };
    for (size_t i = 0; i < COUNT_OF(backend->milestones); i++) {
        if (!CUDA_OK(cudaEventCreateWithFlags(&backend->milestones[i], cudaEventDisableTiming),
                     error))
            return false;
    }
    return cuda_context_map_progress(context, &backend->step.progress, error);
}

bool cuda_step_pace(struct backend *backend, struct error *error)
{
    if (backend->mode.is_captured || ++backend->operation_count % MILESTONE_OPERATIONS != 0)
        return true;
    cudaEvent_t previous = backend->milestones[0];
    cudaEvent_t next = backend->milestones[1];
    backend->milestones[0] = next;
    backend->milestones[1] = previous;
    return CUDA_OK(cudaEventRecord(next, backend->context.stream), error) &&
           cuda_context_wait_for(&backend->context, previous, error);
}

static bool send_plan_range(struct backend *backend, const char *start, const char *end,
                            struct error *error)
{
    char *destination =
        (char *)backend->step.plan.header + (start - (const char *)backend->pinned_plan.header);
    return CUDA_OK(cudaMemcpyAsync(destination, start, (size_t)(end - start),
                                   cudaMemcpyHostToDevice, backend->context.stream),
                   error);
}

/* Sends the used part of each array. Most steps take one copy. */
bool cuda_step_upload(struct backend *backend, const struct plan *plan, struct error *error)
{
    if (!cuda_staging_send(backend, error))
        return false;
    const struct plan *pinned = &backend->pinned_plan;
    const struct plan_limits *limits = &pinned->limits;
    const struct plan_header *header = plan->header;
#define PART(array, count, limit)                                                                  \
    {                                                                                              \
#array, pinned->array, plan->array, sizeof(*plan->array), count, limit                     \
    }
    const struct {
        const char *name;
        void *to;
        const void *from;
        size_t size;
        uint32_t count;
        uint32_t limit;
    } parts[] = {
        PART(header, 1, 1),
        PART(tokens, header->token_count, limits->tokens),
        PART(sequences, header->sequence_count, limits->sequences),
        PART(outputs, header->output_count, limits->outputs),
        PART(page_entries, header->page_entry_count, limits->page_entries),
        PART(repeats, header->repeat_count, limits->repeats),
        PART(adjustments, header->adjustment_count, limits->adjustments),
        PART(mask_words, header->mask_word_count, limits->mask_words),
        PART(places, header->place_count, limits->places),
    };
#undef PART

    const char *start = parts[0].to;
    const char *end = start;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (parts[i].count > parts[i].limit)
            return error_set(error, "the plan has %u %s, but the limit is %u", parts[i].count,
                             parts[i].name, parts[i].limit);
        if (parts[i].count == 0)
            continue;
        char *to = memcpy(parts[i].to, parts[i].from, parts[i].count * parts[i].size);
        if ((size_t)(to - end) > MAX_GAP_BYTES) {
            if (!send_plan_range(backend, start, end, error))
                return false;
            start = to;
        }
        end = to + parts[i].count * parts[i].size;
    }
    return send_plan_range(backend, start, end, error);
}

bool cuda_step_enqueue(void *pass, struct error *error)
{
    const struct cuda_pass *own = pass;
    struct backend *backend = own->backend;
    backend->mode = own->mode;
    backend->operation_count = 0;
    for (size_t i = 0; i < backend->attention_kind_count; i++)
        backend->attention_kinds[i].has_splits = false;
    backend->step.signal = (struct cuda_signal){.actions = CUDA_SIGNAL_BEGIN};
    if (!backend->failed) {
        CUDA_LAUNCH(backend, prepare, own->shape.token_rows);
        own->forward(own->context, own->shape);
    }
    if (cuda_begin_foreign_operation(backend))
        return true;
    *error = backend->error;
    return false;
}

static const struct cuda_graph *find_graph(const struct backend *backend,
                                           const struct plan_header *header)
{
    if (header->token_count != header->sequence_count || header->output_count == 0)
        return NULL;
    for (uint32_t i = 0; i < backend->graph_count; i++) {
        if (backend->graphs[i].rows >= MAX_OF(header->token_count, header->output_count))
            return &backend->graphs[i];
    }
    return NULL;
}

bool cuda_run(struct backend *backend, const struct plan *plan, backend_forward *forward,
              void *context, struct plan_result *results, struct error *error)
{
    const struct backend_config *config = &backend->context.config;
    const struct plan_header *header = plan->header;
    PROGRESS_STORE(config->progress->collectives_left, 0);
    PROGRESS_STORE(config->progress->trail, 0);
    cuda_context_begin_presence(&backend->context);
    if (!cuda_step_upload(backend, plan, error))
        return false;

    struct cuda_pass pass = {backend,
                             forward,
                             context,
                             {header->token_count, header->output_count},
                             .mode.has_prefill = header->token_count > header->sequence_count};
    const struct cuda_graph *graph = find_graph(backend, header);
    bool started = graph ? CUDA_OK(cudaGraphLaunch(graph->executable, backend->step.stream), error)
                         : cuda_step_enqueue(&pass, error);
    if (!started || !cuda_context_wait(&backend->context, error))
        return false;
    void *outputs = config->limits.vector_width > 0 ? (void *)config->vectors : results;
    if (config->rank == 0 && header->output_count > 0)
        memcpy(outputs, backend->pinned_outputs,
               header->output_count * output_bytes(&config->limits));
    return true;
}
