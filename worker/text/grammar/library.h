/* What library.c shares with matcher.c. */
#pragma once

#include <pthread.h>

#include "common/base/list.h"
#include "worker/text/grammar/masks.h"
#include "worker/text/grammar/vocabulary.h"

struct grammar_library {
    struct vocabulary vocabulary;
    uint64_t secret;
    struct masks masks; /* the engine thread's own */

    _Atomic size_t used_bytes; /* by grammars, cached or not, and by matchers */
    _Atomic size_t matcher_count;

    pthread_mutex_t lock; /* guards the rest */
    bool is_indexed;
    struct list grammars; /* the least recently used first; the list holds them */
    size_t grammar_count;
    size_t grammar_bytes;
    struct list refusals; /* likewise */
    size_t refusal_count;
    struct list flights; /* the grammars that are being compiled */
    struct grammar_counts counts;
};

struct grammar {
    struct grammar_library *library;
    struct program program;
    struct machine_hash hash; /* of its parts, under the library's secret */
    _Atomic uint32_t holders;
    size_t wide_state_bytes; /* at its start or its widest fork, whichever takes more */
    struct list link;

    /* The engine thread's own. */
    int64_t debt;      /* work that its matchers did beyond what they were given */
    bool is_ponderous; /* see grammar_matcher_is_ponderous() */
};
