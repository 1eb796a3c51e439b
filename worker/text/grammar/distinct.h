/*
 * Keeps the items of an array, or the names of an object, from repeating. A pushdown machine cannot
 * remember them, so this reads the JSON beside it, from the bracket that the program marks until
 * that bracket closes. Values are compared by a hash of what they mean, not of their spelling.
 *
 * All that it learns goes into a log, and a place is a length of that log. So a walk can go back to
 * any place that it came through, and take another byte from there.
 */
#pragma once

#include "common/base/buffer.h"
#include "worker/text/grammar/machine.h"

/* An open array or object. */
struct distinct_level {
    uint64_t path;    /* a hash of the names that lead here, which all items of an array share */
    uint64_t context; /* a hash of all that came before the bracket */
    uint64_t digest;  /* of the members so far */
    uint64_t name;    /* of the member in hand */
    uint32_t number;  /* from 1; 0 outside all brackets */
    uint32_t commas;
    uint32_t outer_goal;
    bool is_object;
    bool is_set;
    bool awaits_name;
    bool has_repeated; /* its last item */
};

/* A zeroed struct is outside all brackets. */
struct distinct_place {
    struct distinct_level level;
    uint32_t level_count;
    uint32_t fact_count;
    uint32_t numeral_count;
    /* How often the text had something that was never at its path before. */
    uint32_t novelties;
    uint32_t goal; /* with so many, all that is open differs from what came before it */

    uint64_t hash;          /* of the string in hand */
    uint32_t first_numeral; /* of the number in hand */
    uint32_t escape;
    uint8_t escape_length;
    uint8_t phase;
};

/* Set `machine` and `seed`, which must be secret, and zero the rest. */
struct distinct {
    struct machine *machine;
    uint64_t seed;
    struct distinct_level *outer_levels; /* by the number of the level that each holds, less 1 */
    size_t level_capacity;
    struct distinct_fact *facts;
    uint32_t *buckets; /* as many as there is room for facts */
    uint32_t fact_count;
    uint32_t fact_capacity;
    struct buffer numerals;      /* the text of all numbers, run together */
    struct distinct_step *steps; /* of a search */
    size_t step_capacity;
};

/*
 * As machine_take_byte(), but a repeat ends the threads that it is invalid for. Places that came
 * after the old `place` are then void.
 */
uint32_t distinct_take_byte(struct distinct *distinct, struct distinct_place *place, uint32_t state,
                            uint8_t byte);
/* Whether what is open can still be completed without a repeat. */
bool distinct_can_finish(struct distinct *distinct, const struct distinct_place *place,
                         uint32_t state);
/* If so, it can be completed, whatever follows short of a comma. */
static inline bool distinct_is_safe(const struct distinct_place *place)
{
    return place->novelties >= place->goal;
}
bool distinct_is_in_string(const struct distinct_place *place);
/* What the log takes, up to this place. */
size_t distinct_bytes(const struct distinct_place *place);
void distinct_free(struct distinct *distinct);
