#include "worker/text/grammar/program.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/grammar/limits.h"

static uint32_t append(struct program *program, struct program_node node)
{
    program->is_full |= program->count == GRAMMAR_MAX_NODES;
    if (program->is_full)
        return PROGRAM_FAIL;
    program->nodes =
        memory_grow(program->nodes, &program->capacity, program->count + 1, sizeof(node));
    program->nodes[program->count] = node;
    return (uint32_t)program->count++;
}

void program_init(struct program *program)
{
    *program = (struct program){0};
    for (int operation = PROGRAM_FAIL; operation <= PROGRAM_ACCEPT; operation++)
        append(program, (struct program_node){.operation = operation});
}

void program_free(struct program *program)
{
    free(program->nodes);
    free(program->distances);
}

uint32_t program_add(struct program *program, struct program_node node)
{
    return node.next == PROGRAM_FAIL ? PROGRAM_FAIL : append(program, node);
}

uint32_t program_symbols(struct program *program, uint32_t low, uint32_t high, uint32_t next)
{
    return program_add(program, (struct program_node){PROGRAM_SYMBOL, next, low, high});
}

uint32_t program_text(struct program *program, struct str text, uint32_t next)
{
    for (size_t i = text.length; i-- > 0;)
        next = program_symbols(program, (uint8_t)text.data[i], (uint8_t)text.data[i], next);
    return next;
}

uint32_t program_fork(struct program *program, uint32_t one, uint32_t other)
{
    if (one == PROGRAM_FAIL || other == PROGRAM_FAIL)
        return one == PROGRAM_FAIL ? other : one;
    return append(program, (struct program_node){PROGRAM_FORK, one, .low = other});
}

uint32_t program_call(struct program *program, uint32_t rule, uint32_t next)
{
    return program_ranked_call(program, rule, 0, next);
}

uint32_t program_ranked_call(struct program *program, uint32_t rule, uint32_t rank, uint32_t next)
{
    if (rule == PROGRAM_FAIL)
        return PROGRAM_FAIL;
    return program_add(program, (struct program_node){PROGRAM_CALL, next, rule, rank});
}

uint32_t program_distinct(struct program *program, struct str opener, uint32_t rest)
{
    if (rest == PROGRAM_FAIL)
        return PROGRAM_FAIL;
    program->has_distinct = true;
    struct program_node call = {PROGRAM_CALL_DISTINCT, PROGRAM_RETURN, .low = rest};
    return program_text(program, opener, program_add(program, call));
}

uint32_t program_guard(struct program *program, uint32_t low, uint32_t high, uint32_t next)
{
    if (low == 0 && high == PROGRAM_UNBOUNDED)
        return next;
    return program_add(program, (struct program_node){PROGRAM_GUARD, next, low, high});
}

uint32_t program_count(struct program *program, uint32_t high, uint32_t next)
{
    if (high == 0)
        return next;
    return program_add(program, (struct program_node){PROGRAM_COUNT, next, .high = high});
}

uint32_t program_label(struct program *program)
{
    return append(program, (struct program_node){.operation = PROGRAM_FORK});
}

void program_define(struct program *program, uint32_t label, uint32_t node)
{
    if (label != PROGRAM_FAIL)
        program->nodes[label].next = node;
}

/* Each node in `order` has a way to an end through those before it. */
static uint32_t *measure_distances(const struct program *program, const uint32_t *order,
                                   size_t count)
{
    uint32_t *distances = memory_alloc(program->count, sizeof(*distances));
    memset(distances, 0xFF, program->count * sizeof(*distances));
    for (size_t i = 0; i < count; i++) {
        const struct program_node *node = &program->nodes[order[i]];
        uint64_t distance = distances[node->next];
        if (node->operation == PROGRAM_RETURN || node->operation == PROGRAM_ACCEPT)
            distance = 0;
        else if (node->operation == PROGRAM_FORK)
            distance = MIN_OF(distance, distances[node->low]);
        else if (node->operation == PROGRAM_CALL || node->operation == PROGRAM_CALL_DISTINCT)
            distance += distances[node->low];
        else if (node->operation == PROGRAM_SYMBOL || node->operation == PROGRAM_SYMBOL_IF_NEW)
            distance++;
        distances[order[i]] = (uint32_t)MIN_OF(distance, UINT32_MAX);
    }
    return distances;
}

/* Works back from the two ends. Link 2n is node n's `next`, and link 2n + 1 its `low`. */
bool program_prune(struct program *program)
{
    size_t count = program->count;
    uint32_t *first_links = memory_alloc(count, sizeof(*first_links));
    uint32_t *next_links = memory_alloc(2 * count, sizeof(*next_links));
    uint8_t *lacking = memory_alloc(count, sizeof(*lacking));
    for (uint32_t i = PROGRAM_ACCEPT + 1; i < count; i++) {
        const struct program_node *node = &program->nodes[i];
        bool is_call = node->operation == PROGRAM_CALL || node->operation == PROGRAM_CALL_DISTINCT;
        bool has_two = is_call || node->operation == PROGRAM_FORK;
        lacking[i] = is_call ? 2 : 1;
        for (uint32_t link = 2 * i; link <= 2 * i + has_two; link++) {
            uint32_t target = link % 2 ? node->low : node->next;
            next_links[link] = first_links[target];
            first_links[target] = link;
        }
    }

    uint32_t *queue = memory_alloc(count, sizeof(*queue));
    size_t queued = 0;
    queue[queued++] = PROGRAM_RETURN;
    queue[queued++] = PROGRAM_ACCEPT;
    for (size_t i = 0; i < queued; i++) {
        for (uint32_t link = first_links[queue[i]]; link != 0; link = next_links[link]) {
            if (lacking[link / 2] > 0 && --lacking[link / 2] == 0)
                queue[queued++] = link / 2;
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (lacking[i] > 0)
            program->nodes[i].operation = PROGRAM_FAIL;
    }
    if (program->is_ambiguous)
        program->distances = measure_distances(program, queue, queued);
    free(first_links);
    free(next_links);
    free(lacking);
    free(queue);
    program->nodes = memory_resize(program->nodes, count, sizeof(*program->nodes));
    program->capacity = count;
    return program->nodes[program->start].operation != PROGRAM_FAIL;
}

size_t program_widest_fork(const struct program *program)
{
    bool *is_met = memory_alloc(program->count, sizeof(*is_met));
    uint32_t *pending = memory_alloc(program->count + 1, sizeof(*pending));
    size_t widest = 0;
    /* A tree's root is built last. */
    for (uint32_t root = (uint32_t)program->count; root-- > 0;) {
        size_t width = 0;
        pending[0] = root;
        for (size_t count = 1; count > 0;) {
            uint32_t at = pending[--count];
            const struct program_node *node = &program->nodes[at];
            if (node->operation != PROGRAM_FORK) {
                width += node->operation != PROGRAM_FAIL;
            } else if (!is_met[at]) {
                is_met[at] = true;
                pending[count++] = node->next;
                pending[count++] = node->low;
            }
        }
        widest = MAX_OF(widest, width);
    }
    free(is_met);
    free(pending);
    return widest;
}
