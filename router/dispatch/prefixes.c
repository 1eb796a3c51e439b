#include "router/dispatch/prefixes.h"

#include "common/base/macros.h"
#include "common/base/random.h"

#define TOKEN_BITS 24
#define TOKEN_MASK ((UINT64_C(1) << TOKEN_BITS) - 1)

/* Returns the count that the key had, or 0. */
static uint32_t replace(struct router_prefixes *prefixes, uint64_t key, uint32_t tokens)
{
    _Atomic uint64_t *slot = &prefixes->slots[key % ROUTER_PREFIX_SLOTS];
    uint64_t old = atomic_load_explicit(slot, memory_order_relaxed);
    atomic_store_explicit(slot, (key & ~TOKEN_MASK) | MIN_OF(tokens, TOKEN_MASK),
                          memory_order_relaxed);
    return (old ^ key) >> TOKEN_BITS == 0 ? (uint32_t)(old & TOKEN_MASK) : 0;
}

uint32_t router_prefixes_add(struct router_prefixes *prefixes, uint64_t worker_id,
                             struct router_affinity affinity, uint32_t tokens)
{

    if (affinity.prefix == 0)
        return tokens;
    uint32_t shared =
        replace(prefixes, random_at(affinity.prefix, worker_id), affinity.prefix_tokens);
    uint32_t own = replace(prefixes, random_at(affinity.conversation, worker_id), tokens);
    uint32_t cached = MAX_OF(shared, own);
    return tokens - MIN_OF(cached, tokens);
}
