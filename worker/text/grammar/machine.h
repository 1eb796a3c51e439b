/*
 * Runs all the threads of a program at once, as a deterministic automaton that is made as it goes.
 *
 * A state is a set of threads that wait for a symbol. So is a frame: the threads that a rule
 * returns to. Threads that call one rule at one place share a frame, so ambiguous unions cost their
 * width, however deep they nest. Sets are known by a hash of their contents, which is the same in
 * every machine of a grammar.
 *
 * An ambiguous program can reach one node with ever more frames. At most GRAMMAR_MAX_READINGS of
 * those threads are kept, the nearest to an end, so an answer stays valid and can always finish.
 */
#pragma once

#include "worker/text/grammar/program.h"

#define MACHINE_DEAD 0 /* the state with no threads */

struct machine_hash {
    uint64_t low;
    uint64_t high;
};

struct machine_thread {
    uint32_t node;
    uint32_t counter;
    uint32_t frame;
};

struct machine_threads {
    struct machine_thread *at;
    size_t count;
    size_t capacity;
};

struct machine_set {
    struct machine_hash hash;
    uint32_t distance; /* of a frame in an ambiguous program: symbols from a return to the end */
    uint32_t order;    /* of the same: a hash with no seed, so that all workers break ties alike */
    uint32_t weight;   /* of the same: the most threads in one chain of frames from it */
    uint32_t first_thread;
    uint32_t thread_count;
    uint32_t *successors; /* by byte, plus one; 0 where unknown. NULL until one is wanted. */
    bool accepts;
    bool takes_plain;    /* every plain token may follow */
    bool opens_distinct; /* a thread has just made a PROGRAM_CALL_DISTINCT */
    bool is_in_distinct; /* a thread has yet to return from one */
};

struct machine {
    const struct program_node *nodes;
    const uint32_t *distances;
    int64_t work;     /* added up, for the owner to take */
    bool has_overrun; /* a state took over GRAMMAR_MAX_BYTE_WORK, and was taken for dead */

    struct machine_set *sets; /* a thread's frame comes before the thread's set */
    uint32_t set_count;
    uint32_t set_capacity;
    uint32_t *slots; /* an open-addressed index of the sets, twice their capacity */
    struct machine_threads threads;
    size_t bytes;

    /* For making one state. */
    struct machine_threads pending;
    struct machine_threads waiting;
    struct machine_threads calling;
    struct machine_visit *visits;
    uint32_t visit_capacity;
    uint32_t visit_count;
    uint64_t round;
};

/* Returns the first state. `seed` must be secret, and differ between programs. */
uint32_t machine_start(struct machine *machine, const struct program *program,
                       struct machine_hash seed);
void machine_free(struct machine *machine);

uint32_t machine_take_symbol(struct machine *machine, uint32_t state, uint32_t symbol);
/* Takes the , or ] after an item that its array already has. */
uint32_t machine_take_after_repeat(struct machine *machine, uint32_t state, uint8_t byte);
/* Forgets all but these states, and gives them their new numbers. */
void machine_keep_only(struct machine *machine, uint32_t *states, size_t count);

static inline uint32_t machine_take_byte(struct machine *machine, uint32_t state, uint8_t byte)
{
    const uint32_t *successors = machine->sets[state].successors;
    return successors && successors[byte] ? successors[byte] - 1
                                          : machine_take_symbol(machine, state, byte);
}
