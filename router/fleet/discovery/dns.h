/* Finds workers at every address of a name. */
#pragma once

#include "router/shared.h"

struct router_dns;

/* Whether `text` is NAME:PORT. */
bool router_dns_check(const char *text, struct error *error);
/* Does not fail on a name that does not resolve yet. */
struct router_dns *router_dns_start(struct router_shared *shared, const char *text,
                                    struct error *error);
/* Takes its workers out of the fleet. It does not wait for a lookup. Harmless on NULL. */
void router_dns_stop(struct router_dns *dns);
