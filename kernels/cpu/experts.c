/*
 * Routing sorts a step's choices by expert. Each chosen expert is then one product with a list of
 * rows, so no activation is copied, and an expert may get any number of rows.
 */
#include "kernels/cpu/experts.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "kernels/cpu/matmul.h"

#define COST_PER_LOGIT 100
#define COST_PER_COMBINED 4

struct backend_experts {
    uint32_t count;
    const struct backend_matrix *matrices[];
};

/* A choice is known by its row in the buffers: row * chosen + its rank among the row's choices. */
struct backend_routes {
    uint32_t expert_count;
    uint32_t chosen;
    uint32_t rows; /* that were last routed */
    uint32_t *expert_of;
    float *weight_of;
    /* The choices by expert, and the step's row of each. Expert e's begin at starts[e]. */
    uint32_t *sorted_choices;
    uint32_t *sorted_rows;
    uint32_t *starts;
    struct cpu_matmul_part *parts; /* working memory, one for each expert */
};

struct route_job {
    const struct cpu_path *path;
    const struct backend_routes *routes;
    const struct backend_buffer *logits;
    const struct expert_router *router;
};

struct combine_job {
    const struct cpu_path *path;
    const struct backend_routes *routes;
    const struct backend_buffer *out;
    const struct backend_buffer *in;
};

struct backend_experts *cpu_experts_create(struct backend *backend,
                                           struct backend_matrix *const *matrices, uint32_t count,
                                           struct error *error)
{
    for (uint32_t i = 1; i < count; i++) {
        if (matrices[i]->rows != matrices[0]->rows ||
            matrices[i]->columns != matrices[0]->columns) {
            error_format(error, "expert %u is %u by %u, but expert 0 is %u by %u", i,
                         matrices[i]->rows, matrices[i]->columns, matrices[0]->rows,
                         matrices[0]->columns);
            return NULL;
        }
    }
    size_t bytes = sizeof(struct backend_experts) + count * sizeof(struct backend_matrix *);
    struct backend_experts *experts =
        cpu_take_read_only(backend, &backend->memory, 1, bytes, "experts", error);
    if (!experts)
        return NULL;
    experts->count = count;
    for (uint32_t i = 0; i < count; i++)
        experts->matrices[i] = matrices[i];
    return experts;
}

struct backend_routes *cpu_routes_create(struct backend *backend, uint32_t expert_count,
                                         uint32_t chosen, struct error *error)
{
    if (expert_count > BLOCK_MAX_EXPERTS || chosen < 1 ||
        chosen > MIN_OF(expert_count, BLOCK_MAX_CHOSEN)) {
        error_format(error, "cannot choose %u of %u experts: the limits are %d of %d", chosen,
                     expert_count, BLOCK_MAX_CHOSEN, BLOCK_MAX_EXPERTS);
        return NULL;
    }
    const char *purpose = "the routes to experts";
    struct cpu_arena *arena = &backend->memory;
    struct backend_routes *routes = cpu_arena_take(arena, 1, sizeof(*routes), purpose, error);
    if (!routes)
        return NULL;
    size_t choices = (size_t)backend->config.limits.tokens * chosen;
    *routes = (struct backend_routes){
        .expert_count = expert_count,
        .chosen = chosen,
        .expert_of = cpu_arena_take(arena, choices, sizeof(uint32_t), purpose, error),
        .weight_of = cpu_arena_take(arena, choices, sizeof(float), purpose, error),
        .sorted_choices = cpu_arena_take(arena, choices, sizeof(uint32_t), purpose, error),
        .sorted_rows = cpu_arena_take(arena, choices, sizeof(uint32_t), purpose, error),
        .starts = cpu_arena_take(arena, expert_count + 1, sizeof(uint32_t), purpose, error),
        .parts = cpu_arena_take(arena, expert_count, sizeof(*routes->parts), purpose, error),
    };
    bool is_whole = routes->expert_of && routes->weight_of && routes->sorted_choices &&
                    routes->sorted_rows && routes->starts && routes->parts;
    return is_whole ? routes : NULL;
}

/* NaN ranks first, so that it reaches the weights and the row is seen to be spoilt. */
static bool ranks_above(float logit, float other)
{
    return !(logit <= other) && !isnan(other);
}

static void choose(uint32_t *best, uint32_t chosen, const float *logits, uint32_t count)
{
    best[0] = 0;
    for (uint32_t expert = 1; expert < count; expert++) {
        if (expert >= chosen && !ranks_above(logits[expert], logits[best[chosen - 1]]))
            continue;
        uint32_t at = MIN_OF(expert, chosen - 1);
        for (; at > 0 && ranks_above(logits[expert], logits[best[at - 1]]); at--)
            best[at] = best[at - 1];
        best[at] = expert;
    }
}

static void route_row(const void *context, uint32_t row)
{
    const struct route_job *job = context;
    const struct backend_routes *routes = job->routes;
    const float *logits = cpu_buffer_row(job->logits, row);
    uint32_t *experts = routes->expert_of + (size_t)row * routes->chosen;
    float *weights = routes->weight_of + (size_t)row * routes->chosen;
    choose(experts, routes->chosen, logits, routes->expert_count);

    float best = logits[experts[0]];
    for (uint32_t i = 0; i < routes->chosen; i++)
        weights[i] = logits[experts[i]];
    float sum = job->path->exponentiate(weights, weights, best, 1, routes->chosen);
    if (!job->router->among_chosen) {
        float all[BLOCK_MAX_EXPERTS];
        sum = job->path->exponentiate(all, logits, best, 1, routes->expert_count);
    }
    const float *scales = job->router->scales ? job->router->scales->values : NULL;
    for (uint32_t i = 0; i < routes->chosen; i++)
        weights[i] = weights[i] / sum * (scales ? scales[experts[i]] : 1);
}

/* A counting sort. It fills each expert's places from the back, so `starts` ends up at the front.
 */
static void sort_choices(struct backend_routes *routes)
{
    uint32_t count = routes->rows * routes->chosen;
    uint32_t *starts = routes->starts;
    memset(starts, 0, (routes->expert_count + 1) * sizeof(*starts));
    for (uint32_t choice = 0; choice < count; choice++)
        starts[routes->expert_of[choice]]++;
    for (uint32_t expert = 1; expert <= routes->expert_count; expert++)
        starts[expert] += starts[expert - 1];
    for (uint32_t choice = count; choice-- > 0;) {
        uint32_t place = --starts[routes->expert_of[choice]];
        routes->sorted_choices[place] = choice;
        routes->sorted_rows[place] = choice / routes->chosen;
    }
}

void cpu_route(struct backend *backend, struct backend_routes *routes,
               const struct backend_buffer *logits, const struct expert_router *router,
               uint32_t rows)
{
    assert(rows <= logits->rows && rows <= backend->config.limits.tokens);
    assert(logits->width == routes->expert_count);
    assert(!router->scales || router->scales->bytes == routes->expert_count * sizeof(float));
    struct route_job job = {backend->path, routes, logits, router};
    cpu_each_row(backend, rows, (uint64_t)routes->expert_count * COST_PER_LOGIT, route_row, &job);
    routes->rows = rows;
    sort_choices(routes);
}

void cpu_expert_matmul(struct backend *backend, struct backend_buffer *out,
                       const struct backend_buffer *in, bool in_by_choice,
                       const struct backend_routes *routes, const struct backend_experts *experts,
                       const struct backend_constant *biases, uint32_t rows)
{
    assert(rows == routes->rows && experts->count == routes->expert_count);
    assert(rows * routes->chosen <= out->rows);
    assert(rows * (in_by_choice ? routes->chosen : 1) <= in->rows);
    assert(!biases || biases->bytes == (size_t)experts->count * out->width * sizeof(float));
    (void)rows;
    uint32_t part_count = 0;
    for (uint32_t expert = 0; expert < experts->count; expert++) {
        uint32_t start = routes->starts[expert];
        if (start == routes->starts[expert + 1])
            continue;
        routes->parts[part_count++] = (struct cpu_matmul_part){
            .weights = experts->matrices[expert],
            .bias = biases ? (const float *)biases->values + (size_t)expert * out->width : NULL,
            .rows = routes->starts[expert + 1] - start,
            .in_rows = (in_by_choice ? routes->sorted_choices : routes->sorted_rows) + start,
            .out_rows = routes->sorted_choices + start,
        };
    }
    cpu_matmul_parts(backend, out, in, routes->parts, part_count);
}

static void combine_row(const void *context, uint32_t row)
{
    const struct combine_job *job = context;
    const float *weights = job->routes->weight_of;
    float *out = cpu_buffer_row(job->out, row);
    size_t first = (size_t)row * job->routes->chosen;
    job->path->scale(out, cpu_buffer_row(job->in, first), weights[first], job->out->width);
    for (size_t i = first + 1; i < first + job->routes->chosen; i++)
        job->path->blend(out, out, 1, cpu_buffer_row(job->in, i), weights[i], job->out->width);
}

void cpu_combine(struct backend *backend, struct backend_buffer *out,
                 const struct backend_buffer *in, const struct backend_routes *routes,
                 uint32_t rows)
{
    assert(out != in && out->width == in->width && rows == routes->rows);
    assert(rows <= out->rows && rows * routes->chosen <= in->rows);
    struct combine_job job = {backend->path, routes, out, in};
    cpu_each_row(backend, rows, (uint64_t)out->width * routes->chosen * COST_PER_COMBINED,
                 combine_row, &job);
}
