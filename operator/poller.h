/* Asks pods for their /status in the background, so that none can hold up a reconciliation. */
#pragma once

#include "common/kube/client.h"

struct operator_poller;

/* `changed` gets the name of a ModelServer one of whose pods has said something new. */
struct operator_poller *operator_poller_create(struct kube_client *client, int64_t interval_ms,
                                               void (*changed)(void *context, const char *server),
                                               void *context);
/* Harmless on NULL. */
void operator_poller_destroy(struct operator_poller *poller);

/*
 * From now on, polls those of `pods` that are running, and no others of this ModelServer.
 * Returns their reports so far, by pod uid; the caller releases that. `pods` may be NULL.
 * The report of a pod whose API key is not the one now in its Secret also has "staleKey".
 */
json_object *operator_poller_follow(struct operator_poller *poller, const char *server,
                                    const json_object *pods);
