/*
 * How long one worker's steps usually take, and so how much slower a new sample is.
 *
 * Nothing is fitted. A step takes no less time for more work of any kind, and at most k times as
 * long for k times the work. So each past sample bounds what a new one should take from both sides.
 * The bounds are close under a load that the worker has had before, and wide under any other.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PEER_RECORD_SIZE 96
/* A bound is the tightest on which so many samples agree. */
#define PEER_RECORD_QUORUM 3
#define PEER_NO_RANK (-1)

/* Samples of different sources are never compared. */
enum peer_source {
    PEER_STREAMS,  /* the times between the events of this router's streams */
    PEER_COUNTERS, /* the engine's count of its steps */
    PEER_CANARY,   /* the time for a fixed small request, taken as one step */
    PEER_SOURCE_COUNT,
};

/* What a step has to do. Each is positive, and only ratios matter. */
enum peer_work {
    PEER_BATCH,   /* sequences */
    PEER_ROWS,    /* those, and tokens of prompts */
    PEER_CONTEXT, /* tokens that they attend to, as far as the router knows */
    PEER_CACHE,   /* the same, by the engine's gauge */
    PEER_WORK_COUNT,
};

struct peer_sample {
    enum peer_source source;
    int rank; /* the data-parallel rank that it is of, or PEER_NO_RANK */
    int64_t began_ms;
    float busy_ms;
    float step_ms;
    float work[PEER_WORK_COUNT];
};

/* Zeroed is empty. */
struct peer_record {
    uint64_t added_count;
    struct peer_sample samples[PEER_RECORD_SIZE];
};

/* How many times as long as usual a sample's steps took. Both are 0 if the record cannot tell. */
struct peer_ratio {
    float least;
    float most;
};

/* A full record drops a sample at random, so that a slow drift still meets old ones. */
void peer_record_add(struct peer_record *record, const struct peer_sample *sample);
/* By the samples that began before `before_ms`. */
struct peer_ratio peer_record_compare(const struct peer_record *record,
                                      const struct peer_sample *sample, int64_t before_ms);
