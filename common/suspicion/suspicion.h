/* How closely a request is watched after it was in steps that failed. See common/wire/poison.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* More than one, because the first comes from a prefill, and a fault may lie in decoding. */
#define SUSPICION_TOKENS 4
#define SUSPICION_LONG_TOKENS 256

/* Each level includes those before it. */
enum suspicion {
    SUSPICION_NONE,
    /* It runs only after a probe, so a step that it happens to have to itself is evidence. */
    SUSPICION_WATCHED,
    /* It shares no step until it has made SUSPICION_TOKENS new tokens. */
    SUSPICION_ISOLATED,
    SUSPICION_ISOLATED_AGAIN,
    /* Failures follow it although it passes that test, so it needs SUSPICION_LONG_TOKENS. */
    SUSPICION_ISOLATED_LONG,
};

/* Whose rows a step has. */
enum step_company {
    COMPANY_SHARED,        /* any but those below */
    COMPANY_SUSPECT,       /* those of one suspect, which has made no token as such */
    COMPANY_SUSPECT_BEGUN, /* it has made some */
    COMPANY_SUSPECT_LATE,  /* it has made SUSPICION_TOKENS */
};

/*
 * After it has shared a step that failed. Most signals from outside have nothing to do with any
 * request, and isolating a whole batch takes time, so the first isolates nobody.
 */
enum suspicion suspicion_raise(enum suspicion level, bool was_killed);
uint32_t suspicion_tokens_alone(enum suspicion level);
/* Of a step that is one suspect's own, when it has made so many tokens. */
enum step_company suspicion_company(uint32_t token_count);
