/*
 * The requests that have made groups fail while running alone, remembered by a hash of their
 * tenants and bodies in fixed memory. Routers and workers each keep one.
 * Any thread may call these.
 */
#pragma once

#include "common/http/reply.h"
#include "common/wire/wire.h"

#define POISON_STRIKES 2

struct poison_list;

struct poison_list *poison_create(void);
void poison_destroy(struct poison_list *list);

/* As it nearly always is. A caller then need not hash a body to look it up or to forget it. */
bool poison_is_empty(const struct poison_list *list, int64_t now_ms);
uint64_t poison_hash(struct tenant tenant, struct str body);
/* Remembers a request that was in a step that failed, with no strike. */
void poison_suspect(struct poison_list *list, uint64_t hash, int64_t now_ms);
bool poison_is_suspect(struct poison_list *list, uint64_t hash, int64_t now_ms);
/* For a suspect that has run to its end. */
void poison_forget(struct poison_list *list, uint64_t hash);

/* Counts one failure alone. */
void poison_strike(struct poison_list *list, uint64_t hash, int64_t now_ms);
/* Failures alone that are still remembered; they are forgotten an hour after the last. */
uint32_t poison_strikes(struct poison_list *list, uint64_t hash, int64_t now_ms);
/* The 422 for a request that has POISON_STRIKES of them. */
void poison_problem(struct http_problem *problem);
