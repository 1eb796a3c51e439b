#include "worker/text/grammar/machine.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "worker/text/grammar/limits.h"
#include "worker/text/grammar/vocabulary.h"

#define BYTE_VALUES 256
#define THREAD_WORK 4
#define STATE_WORK 40
#define SORT_WORK 8
#define WIDE_THREADS 32768  /* past this, fewer readings are kept for each node */
#define HEAVY_THREADS 32768 /* a frame that keeps so many alive leaves room for only one */
#define KEPT_VISITS 4096

/* A slot of the table of threads that the state in the making has met. */
struct machine_visit {
    struct machine_thread thread;
    uint64_t round;
};

static void push(struct machine_threads *threads, struct machine_thread thread)
{
    if (threads->count == threads->capacity)
        threads->at =
            memory_grow(threads->at, &threads->capacity, threads->count + 1, sizeof(thread));
    threads->at[threads->count++] = thread;
}

/* Sets */

static uint32_t *slot_of(const struct machine *machine, struct machine_hash hash)
{
    uint32_t mask = machine->set_capacity * 2 - 1;
    for (uint32_t slot = (uint32_t)hash.low & mask;; slot = (slot + 1) & mask) {
        const struct machine_set *set = &machine->sets[machine->slots[slot]];
        if (machine->slots[slot] == 0 || (set->hash.low == hash.low && set->hash.high == hash.high))
            return &machine->slots[slot];
    }
}

static void make_room(struct machine *machine)
{
    for (machine->set_capacity = 16; machine->set_capacity <= machine->set_count;)
        machine->set_capacity *= 2;
    machine->sets = memory_resize(machine->sets, machine->set_capacity, sizeof(*machine->sets));
    free(machine->slots);
    machine->slots = memory_alloc((size_t)machine->set_capacity * 2, sizeof(*machine->slots));
    for (uint32_t i = 1; i < machine->set_count; i++)
        *slot_of(machine, machine->sets[i].hash) = i;
}

static void measure_set(const struct machine *machine, struct machine_set *set,
                        const struct machine_thread *threads, size_t count)
{
    set->distance = UINT32_MAX;
    for (const struct machine_thread *thread = threads; thread < threads + count; thread++) {
        const struct machine_set *frame = &machine->sets[thread->frame];
        uint64_t distance =
            (uint64_t)frame->distance + machine->distances[machine->nodes[thread->node].next];
        set->distance = (uint32_t)MIN_OF(set->distance, distance);
        set->weight = MAX_OF(set->weight, frame->weight + (uint32_t)count);
        set->order +=
            (uint32_t)random_at(frame->order, (uint64_t)thread->node << 32 | thread->counter);
    }
}

/* `set` gives the flags. The hash is a sum, so that the threads' order does not matter. */
static uint32_t find_set(struct machine *machine, struct machine_set set,
                         const struct machine_thread *threads, size_t count)
{
    if (count == 0 && !set.accepts)
        return MACHINE_DEAD;
    uint64_t flags =
        UINT64_MAX - 1 - (set.accepts + 2u * set.takes_plain + 4u * set.opens_distinct);
    set.hash.low = random_at(machine->sets[MACHINE_DEAD].hash.low, flags);
    set.hash.high = random_at(machine->sets[MACHINE_DEAD].hash.high, flags);
    for (size_t i = 0; i < count; i++) {
        struct machine_hash frame = machine->sets[threads[i].frame].hash;
        uint64_t place = (uint64_t)threads[i].node << 32 | threads[i].counter;
        set.hash.low += random_at(frame.low, place);
        set.hash.high += random_at(frame.high, place);
    }
    if (machine->set_count == machine->set_capacity)
        make_room(machine);
    uint32_t *slot = slot_of(machine, set.hash);
    if (*slot == 0) {
        set.first_thread = (uint32_t)machine->threads.count;
        set.thread_count = (uint32_t)count;
        for (size_t i = 0; i < count; i++) {
            push(&machine->threads, threads[i]);
            set.is_in_distinct |=
                machine->sets[threads[i].frame].is_in_distinct ||
                machine->nodes[threads[i].node].operation == PROGRAM_CALL_DISTINCT;
        }
        if (machine->distances)
            measure_set(machine, &set, threads, count);
        machine->bytes += sizeof(set) + count * sizeof(*threads);
        *slot = machine->set_count++;
        machine->sets[*slot] = set;
    }
    return *slot;
}

/* Closure */

static struct machine_visit *visit_of(const struct machine *machine, struct machine_thread thread)
{
    uint32_t mask = machine->visit_capacity - 1;
    uint64_t hash = random_at(thread.frame, (uint64_t)thread.node << 32 | thread.counter);
    for (uint32_t slot = (uint32_t)hash & mask;; slot = (slot + 1) & mask) {
        struct machine_visit *visit = &machine->visits[slot];
        if (visit->round != machine->round || memcmp(&visit->thread, &thread, sizeof(thread)) == 0)
            return visit;
    }
}

static bool is_first_visit(struct machine *machine, struct machine_thread thread)
{
    if (machine->visit_count * 2 >= machine->visit_capacity) {
        struct machine_visit *old = machine->visits;
        uint32_t old_capacity = machine->visit_capacity;
        machine->visit_capacity = MAX_OF(128, old_capacity * 2);
        machine->visits = memory_alloc(machine->visit_capacity, sizeof(*old));
        for (uint32_t i = 0; i < old_capacity; i++) {
            if (old[i].round == machine->round)
                *visit_of(machine, old[i].thread) = old[i];
        }
        free(old);
    }
    struct machine_visit *visit = visit_of(machine, thread);
    if (visit->round == machine->round)
        return false;
    *visit = (struct machine_visit){thread, machine->round};
    machine->visit_count++;
    return true;
}

/* Runs one thread until it waits, calls, returns or dies. */
static void run(struct machine *machine, struct machine_thread thread, struct machine_set *state)
{
    for (; is_first_visit(machine, thread); thread.node = machine->nodes[thread.node].next) {
        const struct program_node *node = &machine->nodes[thread.node];
        const struct machine_set *frame = &machine->sets[thread.frame];
        machine->work += THREAD_WORK;
        switch (node->operation) {
        case PROGRAM_FAIL:
            return;
        case PROGRAM_RETURN:
            for (uint32_t i = 0; i < frame->thread_count; i++) {
                struct machine_thread caller = machine->threads.at[frame->first_thread + i];
                caller.node = machine->nodes[caller.node].next;
                push(&machine->pending, caller);
            }
            return;
        case PROGRAM_ACCEPT:
            state->accepts = true;
            return;
        case PROGRAM_SYMBOL:
        case PROGRAM_SYMBOL_IF_NEW:
            push(&machine->waiting, thread);
            return;
        case PROGRAM_CALL:
        case PROGRAM_CALL_DISTINCT:
            state->opens_distinct |= node->operation == PROGRAM_CALL_DISTINCT;
            push(&machine->calling, thread);
            return;
        case PROGRAM_FORK:
            if (node->low != PROGRAM_FAIL)
                push(&machine->pending,
                     (struct machine_thread){node->low, thread.counter, thread.frame});
            break;
        case PROGRAM_GUARD:
            if (thread.counter < node->low || thread.counter > node->high)
                return;
            break;
        case PROGRAM_COUNT:
            thread.counter += thread.counter < node->high;
            break;
        case PROGRAM_PLAIN:
            state->takes_plain |= (uint64_t)thread.counter + VOCABULARY_PLAIN_LENGTH <= node->high;
            break;
        case PROGRAM_COMMIT:
            break;
        }
    }
}

static int compare_readings(const void *left, const void *right, void *context)
{
    const struct machine_set *sets = ((const struct machine *)context)->sets;
    const struct machine_thread *a = left;
    const struct machine_thread *b = right;
    const uint32_t keys[][2] = {
        {a->node, b->node},
        {sets[a->frame].distance, sets[b->frame].distance},
        {sets[a->frame].order, sets[b->frame].order},
        {a->counter, b->counter},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    }
    return 0;
}

/* Moves the threads that are kept to the front, and returns how many they are. */
static size_t thin_out(struct machine *machine, struct machine_thread *threads, size_t count)
{
    if (!machine->distances)
        return count;
    size_t most = GRAMMAR_MAX_READINGS;
    for (size_t i = 0; i < count; i++)
        most = machine->sets[threads[i].frame].weight > HEAVY_THREADS ? 1 : most;
    if (count <= most)
        return count;
    machine->work += SORT_WORK * (int64_t)count;
    qsort_r(threads, count, sizeof(*threads), compare_readings, machine);
    do {
        size_t kept = most;
        for (size_t i = kept; i < count; i++) {
            if (threads[i].node != threads[kept - most].node)
                threads[kept++] = threads[i];
        }
        count = kept;
        most /= 2;
    } while (count > WIDE_THREADS && most > 0);
    return count;
}

static int compare_callees(const void *left, const void *right, void *context)
{
    const struct program_node *nodes = ((const struct machine *)context)->nodes;
    uint32_t a = nodes[((const struct machine_thread *)left)->node].low;
    uint32_t b = nodes[((const struct machine_thread *)right)->node].low;
    return (a > b) - (a < b);
}

/* Moves the calls of the highest rank to the end, and returns how many are before them. */
static size_t put_off_lower_ranks(struct machine *machine)
{
    struct machine_threads *calling = &machine->calling;
    uint32_t highest = 0;
    for (size_t i = 0; i < calling->count; i++)
        highest = MAX_OF(highest, machine->nodes[calling->at[i].node].high);
    size_t lower = 0;
    for (size_t i = 0; i < calling->count; i++) {
        struct machine_thread thread = calling->at[i];
        if (machine->nodes[thread.node].high < highest) {
            calling->at[i] = calling->at[lower];
            calling->at[lower++] = thread;
        }
    }
    machine->work += (int64_t)lower;
    return lower;
}

static void enter_rules(struct machine *machine)
{
    struct machine_threads *calling = &machine->calling;
    size_t lower = put_off_lower_ranks(machine);
    if (calling->count - lower > 1)
        qsort_r(calling->at + lower, calling->count - lower, sizeof(*calling->at), compare_callees,
                machine);
    for (size_t first = lower, end = lower; first < calling->count; first = end) {
        uint32_t rule = machine->nodes[calling->at[first].node].low;
        while (end < calling->count && machine->nodes[calling->at[end].node].low == rule)
            end++;
        size_t count = thin_out(machine, calling->at + first, end - first);
        uint32_t frame = find_set(machine, (struct machine_set){0}, calling->at + first, count);
        push(&machine->pending, (struct machine_thread){rule, 0, frame});
    }
    calling->count = lower;
}

static void free_scratch(struct machine *machine)
{
    free(machine->pending.at);
    free(machine->waiting.at);
    free(machine->calling.at);
    free(machine->visits);
    machine->pending = machine->waiting = machine->calling = (struct machine_threads){0};
    machine->visits = NULL;
    machine->visit_capacity = 0;
}

/* Such a thread could end the one that promised plain text, in the middle of a token. */
static bool is_near_commit(struct machine *machine)
{
    for (size_t i = 0; i < machine->waiting.count; i++) {
        const struct program_node *node = &machine->nodes[machine->waiting.at[i].node];
        for (; node->operation == PROGRAM_SYMBOL; machine->work++)
            node = &machine->nodes[node->next];
        if (node->operation == PROGRAM_COMMIT)
            return true;
    }
    return false;
}

/* The state that the pending threads come to rest in. */
static uint32_t settle(struct machine *machine)
{
    struct machine_set state = {0};
    machine->round++;
    machine->visit_count = 0;
    machine->waiting.count = 0;
    int64_t limit = machine->work + GRAMMAR_MAX_BYTE_WORK;
    while (machine->pending.count > 0) {
        run(machine, machine->pending.at[--machine->pending.count], &state);
        if (machine->work > limit) {
            machine->has_overrun = true;
            free_scratch(machine);
            return MACHINE_DEAD;
        }
        if (machine->pending.count == 0)
            enter_rules(machine);
    }
    state.takes_plain = state.takes_plain && !is_near_commit(machine);
    size_t count = thin_out(machine, machine->waiting.at, machine->waiting.count);
    uint32_t found = find_set(machine, state, machine->waiting.at, count);
    if (machine->visit_capacity > KEPT_VISITS)
        free_scratch(machine);
    return found;
}

uint32_t machine_start(struct machine *machine, const struct program *program,
                       struct machine_hash seed)
{
    *machine = (struct machine){.nodes = program->nodes, .distances = program->distances};
    make_room(machine);
    machine->sets[machine->set_count++] = (struct machine_set){.hash = seed};
    push(&machine->pending, (struct machine_thread){program->start, 0, MACHINE_DEAD});
    return settle(machine);
}

void machine_free(struct machine *machine)
{
    for (uint32_t i = 0; i < machine->set_count; i++)
        free(machine->sets[i].successors);
    free(machine->sets);
    free(machine->slots);
    free(machine->threads.at);
    free_scratch(machine);
}

static void keep_committed(struct machine *machine)
{
    struct machine_threads *pending = &machine->pending;
    size_t kept = 0;
    for (size_t i = 0; i < pending->count; i++) {
        if (machine->nodes[pending->at[i].node].operation == PROGRAM_COMMIT)
            pending->at[kept++] = pending->at[i];
    }
    if (kept > 0)
        pending->count = kept;
}

uint32_t machine_take_symbol(struct machine *machine, uint32_t state, uint32_t symbol)
{
    /* The bytes around this one that no thread tells from it have the same successor. */
    uint32_t low = 0;
    uint32_t high = BYTE_VALUES - 1;
    const struct machine_set *set = &machine->sets[state];
    for (uint32_t i = 0; i < set->thread_count; i++) {
        struct machine_thread thread = machine->threads.at[set->first_thread + i];
        const struct program_node *node = &machine->nodes[thread.node];
        if (symbol < node->low) {
            high = MIN_OF(high, node->low - 1);
        } else if (symbol > node->high) {
            low = MAX_OF(low, node->high + 1);
        } else {
            low = MAX_OF(low, node->low);
            high = MIN_OF(high, node->high);
            thread.node = node->next;
            push(&machine->pending, thread);
        }
    }
    machine->work += STATE_WORK + set->thread_count;
    keep_committed(machine);
    uint32_t successor = settle(machine);
    if (symbol >= BYTE_VALUES)
        return successor;

    uint32_t **successors = &machine->sets[state].successors;
    if (!*successors) {
        *successors = memory_alloc(BYTE_VALUES, sizeof(**successors));
        machine->bytes += BYTE_VALUES * sizeof(**successors);
    }
    for (uint32_t byte = low; byte <= high; byte++)
        (*successors)[byte] = successor + 1;
    return successor;
}

uint32_t machine_take_after_repeat(struct machine *machine, uint32_t state, uint8_t byte)
{
    const struct machine_set *set = &machine->sets[state];
    for (uint32_t i = 0; i < set->thread_count; i++) {
        struct machine_thread thread = machine->threads.at[set->first_thread + i];
        const struct program_node *node = &machine->nodes[thread.node];
        thread.node = node->next;
        if (node->operation == PROGRAM_SYMBOL && node->low <= byte && byte <= node->high)
            push(&machine->pending, thread);
    }
    machine->work += STATE_WORK + set->thread_count;
    return settle(machine);
}

void machine_keep_only(struct machine *machine, uint32_t *states, size_t count)
{
    /* First whether a set is kept, and then its new number. */
    uint32_t *numbers = memory_alloc(machine->set_count, sizeof(*numbers));
    numbers[MACHINE_DEAD] = true;
    for (size_t i = 0; i < count; i++)
        numbers[states[i]] = true;
    for (uint32_t i = machine->set_count; i-- > 0;) {
        const struct machine_set *set = &machine->sets[i];
        for (uint32_t j = 0; numbers[i] && j < set->thread_count; j++)
            numbers[machine->threads.at[set->first_thread + j].frame] = true;
    }

    struct machine_threads threads = {0};
    uint32_t kept = 0;
    for (uint32_t i = 0; i < machine->set_count; i++) {
        struct machine_set set = machine->sets[i];
        free(set.successors);
        if (!numbers[i])
            continue;
        for (uint32_t j = 0; j < set.thread_count; j++) {
            struct machine_thread thread = machine->threads.at[set.first_thread + j];
            thread.frame = numbers[thread.frame];
            push(&threads, thread);
        }
        set.first_thread = (uint32_t)threads.count - set.thread_count;
        set.successors = NULL;
        numbers[i] = kept;
        machine->sets[kept++] = set;
    }
    for (size_t i = 0; i < count; i++)
        states[i] = numbers[states[i]];
    free(numbers);
    free(machine->threads.at);
    machine->work += 8 * (int64_t)machine->set_count + (int64_t)threads.count;
    machine->threads = threads;
    machine->set_count = kept;
    machine->bytes = kept * sizeof(*machine->sets) + threads.count * sizeof(*threads.at);
    make_room(machine);
}
