/*
 * The faults that a test has asked for: JSON files named *.fault in the folder $LOCKSTEP_FAULTS,
 * read again before every step.
 *
 *   action      what to do; see backend.c and supervisor.c
 *   worker      only in the worker with this process id, and its ranks
 *   rank        only in this rank
 *   phase       at this phase, by the name in /status
 *   layer       in this layer
 *   site        at the collective with this enum collective_site
 *   token       in a step that computes this token
 *   rows        in a step of exactly this many rows
 *   position    in a step that computes this position, or a later one
 *   ms          a duration, for the actions that take one
 *   factor      for `throttle`
 *   once        the first process to act on it deletes the file
 *   name        for the witness; see witness.h
 *   probes      whether it acts in a probe's steps. By default it does, unless it is aimed at a
 *               request: it is a `hold`, has a token, rows or a position, or is once at a phase
 */
#pragma once

#include <sys/types.h>

#include "common/base/json.h"
#include "kernels/plan.h"

#define RULES_MAX 32

struct rule {
    char *path;
    json_object *json;
};

struct rules {
    struct rule all[RULES_MAX];
    size_t count;
};

/* Keeps those for this worker and rank (-1 in a supervisor) and, if there is one, this plan. */
void rules_read(struct rules *rules, pid_t worker, int64_t rank, const struct plan *plan);

struct str rule_text(const struct rule *rule, const char *key);
int64_t rule_number(const struct rule *rule, const char *key, int64_t fallback);
/* Whether to act on it now: false if it was for once, and another has. */
bool rule_claim(const struct rule *rule);
/* The first rule with this action that can be claimed, or NULL. */
const struct rule *rules_claim(const struct rules *rules, const char *action);
