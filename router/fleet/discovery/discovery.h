/* Finds the workers that the settings name, and keeps the fleet up to date. For one thread. */
#pragma once

#include "router/shared.h"

struct router_discovery;

struct router_discovery *router_discovery_create(struct router_shared *shared);
/* The fleet is not touched after this. Harmless on NULL. */
void router_discovery_destroy(struct router_discovery *discovery);

/* Returns the first URL, name or Service in the settings that is malformed, or NULL. */
const char *router_discovery_find_fault(const struct router_settings *settings,
                                        struct error *error);
/* Changes to the settings' sources, and leaves alone those that stay. A failure changes nothing. */
bool router_discovery_follow(struct router_discovery *discovery,
                             const struct router_settings *settings, struct error *error);
