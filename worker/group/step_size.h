/*
 * How large a step is, in several measures. They are chosen so that this holds on any device: a
 * step that is at most k times another in every measure, with k at least 1, takes at most about k
 * times as long. So no device's balance of arithmetic and memory has to be known.
 */
#pragma once

#include "worker/rank/channel.h"

enum step_measure {
    MEASURE_ROWS,
    MEASURE_WEIGHTS,    /* that are read */
    MEASURE_CACHE,      /* those, and the keys, values and states */
    MEASURE_PRODUCTS,   /* multiply-adds with weights */
    MEASURE_ATTENTION,  /* those, and attention at its dearest */
    MEASURE_SAMPLING,   /* those, and sampling at its dearest */
    MEASURE_FILTERS,    /* those, and the sorting for filters and alternatives */
    MEASURE_RECURRENCE, /* those, and the rows of one sequence, which a GPU takes in turn */
    MEASURE_LAUNCHES,   /* on a GPU, only decoding replays a graph */
    MEASURE_WIDENING,   /* and many rows have quantised weights widened first */
    MEASURE_CHECKS,     /* a probe also stops to hash what it has computed */
    MEASURE_COUNT,
};

struct step_size {
    float measures[MEASURE_COUNT]; /* all positive */
};

/* What a model brings to those measures. */
struct step_scale {
    const struct rank_setup *setup;
    double dense_weights;
    double expert_weights; /* of one expert in every layer */
    double head_weights;
    double state_values;                         /* of one sequence */
    double query_values[MODEL_ATTENTION_KINDS];  /* of one position, over a kind's layers */
    double cached_values[MODEL_ATTENTION_KINDS]; /* the same */
};

struct step_scale step_scale_of(const struct rank_setup *setup);
struct step_size step_size_of(const struct step_scale *scale, const struct plan *plan);
/* That of the warm-up: one token at position 0. */
struct step_size step_size_of_one_token(const struct step_scale *scale);
/* The least k, from 1, for which `size` is at most k times `other` in every measure. */
float step_size_ratio(const struct step_size *size, const struct step_size *other);

/* The most that this rank's share of any part of a step exceeds another rank's, as a factor. */
double step_share_excess(const struct rank_setup *setup, uint32_t rank);
