/*
 * Tells whether two workers run the same model. Names and paths do not: every pod may call its
 * weights /model. So each worker is asked for the likeliest tokens after one prompt. Their
 * log-probabilities differ a little even between replicas, so they cannot simply be hashed.
 */
#pragma once

#include "common/base/str.h"

#define FOREIGN_LIKELIEST 5
#define FOREIGN_MAX_KINDS 256

struct foreign_likeness {
    uint64_t identity;                  /* a hash of all that must be equal */
    size_t count;                       /* 0 if the worker gave no log-probabilities */
    uint64_t tokens[FOREIGN_LIKELIEST]; /* hashes of their texts */
    double logprobs[FOREIGN_LIKELIEST];
};

/* The models that have been seen, or the last so many. Zeroed is empty. */
struct foreign_kinds {
    struct foreign_likeness list[FOREIGN_MAX_KINDS];
    uint64_t fingerprints[FOREIGN_MAX_KINDS];
    size_t count; /* ever */
};

/* Reads the first token's alternatives from an unstreamed completion. */
void foreign_likeness_read(struct foreign_likeness *likeness, struct str answer);
bool foreign_likeness_matches(const struct foreign_likeness *a, const struct foreign_likeness *b);
/* The same for likenesses that match, and never 0. */
uint64_t foreign_kinds_fingerprint(struct foreign_kinds *kinds,
                                   const struct foreign_likeness *likeness);
