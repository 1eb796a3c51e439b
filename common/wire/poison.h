/*
 * The case against each request that was in a step that failed, remembered by a hash of its tenant
 * and body in fixed memory. Routers and workers each keep one. Any thread may call these.
 *
 * Sharing a failure only raises its suspicion, which gets a request steps of its own after a
 * probe. Failing in such a step is evidence. It weighs less where chance explains it better: if the
 * signal came from outside, if the request had been running well, or if ranks fail without it too.
 */
#pragma once

#include "common/http/reply.h"
#include "common/wire/wire.h"

/* A request that has run for this long between two failures starts with a clean record. */
#define POISON_FORGIVEN_AFTER_MS 60000

struct poison_list;

struct poison_case {
    enum suspicion suspicion;
    bool is_likely; /* half of the proof is there */
    bool is_poison;
};

struct poison_list *poison_create(void);
void poison_destroy(struct poison_list *list);

/* As it nearly always is. A caller then need not hash a body to look it up or to forget it. */
bool poison_is_empty(const struct poison_list *list, int64_t now_ms);
uint64_t poison_hash(struct tenant tenant, struct str body);
/* A case is dropped an hour after its last failure. */
struct poison_case poison_look_up(struct poison_list *list, uint64_t hash, int64_t now_ms);
/* For a request that has shown itself harmless. */
void poison_forget(struct poison_list *list, uint64_t hash);

/*
 * Counts a failure of any kind, whoever was in it. `failure` is any number but 0 that tells it from
 * the others, so that it counts once, however many requests report it.
 */
void poison_note_failure(struct poison_list *list, uint64_t failure, int64_t now_ms);
/* Whether there have lately been several, besides `failure`, that no request explains. */
bool poison_is_unsteady(struct poison_list *list, uint64_t hash, uint64_t failure, int64_t now_ms);
/* Holds that failure against a request. `flags` has WIRE_SUSPECT, and whatever else applies. */
struct poison_case poison_charge(struct poison_list *list, uint64_t hash, uint64_t failure,
                                 uint8_t flags, int64_t now_ms);
/* The same in a worker, for a request that a router judges: it adds no evidence. */
void poison_witness(struct poison_list *list, uint64_t hash, uint64_t failure, uint8_t flags,
                    int64_t now_ms);

/* The 422 for a request that is poison. */
void poison_problem(struct http_problem *problem);
