/* All that the monitor has learnt of another engine since its last tick. */
#pragma once

#include "router/engines/gauges.h"

enum foreign_canary_result {
    FOREIGN_CANARY_NONE,
    FOREIGN_CANARY_PASSED,
    FOREIGN_CANARY_FAILED,
    FOREIGN_CANARY_TURNED_AWAY, /* the worker is full or away, which says nothing */
    FOREIGN_CANARY_UNSUPPORTED, /* it takes no request that we know how to make */
};

#define FOREIGN_TOKEN_BYTES 4

/* Times between two events of a stream. */
struct foreign_gaps {
    uint64_t count;
    uint64_t total_ms;
    uint64_t context_bytes; /* of the stream, added up for each gap */
};

struct foreign_signs {
    /* From this router's requests. */
    bool has_requests;
    bool moved;               /* a stream or an answer */
    bool decoded;             /* a stream has gone on past its first event */
    bool erring;              /* several requests in a row got a 5xx */
    bool wants_canary;        /* to settle whether one request has been left behind */
    bool has_long_prompt;     /* among `prompt_bytes` */
    bool has_steady_stream;   /* one that has begun, and shows every token */
    bool is_uncapped;         /* `unseen_tokens` is a guess, and it may be any number more */
    uint32_t flowing_count;   /* streams that have had an event lately */
    uint32_t one_token_count; /* streams that have had their first event and no other */
    uint32_t wedged_count;    /* requests newly found to be left behind */
    uint64_t prompt_bytes;    /* that it may be prefilling */
    uint64_t unseen_tokens;   /* that it may generate before anything shows it */
    bool went_idle;           /* for a moment at least, there was no request */
    bool has_choices;         /* a request asks for several */
    uint32_t request_count;
    uint64_t begun_bytes; /* of the prompts that it has newly computed, or found in its cache */
    uint64_t unstreamed_bytes; /* of the contexts that no gap counts */
    struct foreign_gaps gaps;

    /* From its probes. */
    bool reachable;
    const struct foreign_gauges *gauges; /* the latest, or NULL if it has none */
    int64_t gauges_ms;                   /* when they were read */
    enum foreign_canary_result canary;
    int64_t canary_ms; /* that a timed canary has taken, or 0 */

    bool is_late; /* the router itself was held up */
};
