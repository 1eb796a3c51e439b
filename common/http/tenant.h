/*
 * Whose request it is: a hash of the client's API key and its `cache_salt`. Whatever outlives a
 * request, such as a cached prefix or a ban, is kept apart for each tenant.
 *
 * A tenant is made by narrowing: from nobody in particular to a key, and from that to a salt. The
 * hash is SHA-256, so it does not show the key, and no choice of salt leads to another key's
 * tenant.
 */
#pragma once

#include "common/base/str.h"

#define TENANT_TEXT_SIZE 33 /* 32 hexadecimal digits and a NUL */

/* Zeroed is the tenant of clients with no key and no salt. */
struct tenant {
    uint64_t low;
    uint64_t high;
};

enum tenant_part {
    TENANT_KEY,
    TENANT_SALT,
    TENANT_ROUTED, /* what a router says of its own client */
};

/* The tenant within `tenant` that has this text for this part. An empty text changes nothing. */
struct tenant tenant_narrow(struct tenant tenant, enum tenant_part part, struct str text);
struct tenant tenant_of_key(struct str key);
/* Fills `text` and returns it. It is empty for the zeroed tenant. */
struct str tenant_format(struct tenant tenant, char text[TENANT_TEXT_SIZE]);
