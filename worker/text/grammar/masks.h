/* The masks of the states that were met lately. Many states have one mask, which is kept once. */
#pragma once

#include <stdatomic.h>

#include "worker/text/grammar.h"
#include "worker/text/grammar/intern.h"
#include "worker/text/grammar/machine.h"

struct shared_mask {
    struct grammar_mask mask;
    _Atomic uint32_t holders;
    uint32_t words[];
};

/* For one thread. A zeroed struct is empty. */
struct masks {
    struct intern by_state;
    struct intern by_content; /* these entries are holders */
    size_t bytes;
};

/* These two give the caller a hold on the mask. NULL if the state has none yet. */
struct shared_mask *masks_find(struct masks *masks, struct machine_hash state);
struct shared_mask *masks_add(struct masks *masks, struct machine_hash state, const uint32_t *words,
                              uint32_t word_count);
/* A mask that is not kept here, for the caller to hold. */
struct shared_mask *masks_make(const uint32_t *words, uint32_t word_count);
/* On any thread. Accepts NULL. */
void masks_release(struct shared_mask *mask);
/* Masks that are held live on. */
void masks_clear(struct masks *masks);
