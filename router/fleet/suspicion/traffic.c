#include "router/fleet/suspicion/traffic.h"

/* Engines prefill a batch at a time, of about this much or else of one large prompt. */
#define BATCH_BYTES (64 * KIB)
#define TELLING_ERRORS 3
#define USUAL_TOKENS 256

static size_t size_class(size_t bytes)
{
    size_t bits = 0;
    while (bits < FOREIGN_SIZE_CLASSES - 1 && bytes >> bits)
        bits++;
    return bits;
}

/* The power of two that bounds the largest, or 0 if there is none. */
static uint64_t largest_of(const _Atomic uint32_t *counts)
{
    for (size_t bits = FOREIGN_SIZE_CLASSES; bits-- > 0;)
        if (counts[bits] > 0)
            return UINT64_C(1) << bits;
    return 0;
}

void foreign_traffic_count_prompt(struct foreign_traffic *traffic, size_t bytes, int change)
{
    traffic->prompt_bytes += (uint64_t)change * bytes;
    traffic->prompts[size_class(bytes)] += (uint32_t)change;
}

void foreign_traffic_count_unstreamed(struct foreign_traffic *traffic, uint32_t max_tokens,
                                      int change)
{
    if (max_tokens == 0)
        traffic->uncapped += (uint32_t)change;
    else
        traffic->unstreamed[size_class(max_tokens - 1)] += (uint32_t)change;
}

static struct foreign_gaps take_gaps(struct foreign_traffic *traffic)
{
    struct foreign_gaps taken = traffic->taken_gaps;
    struct foreign_gaps all = {traffic->gap_count, traffic->gap_total_ms,
                               traffic->gap_context_bytes};
    traffic->taken_gaps = all;
    return (struct foreign_gaps){all.count - taken.count, all.total_ms - taken.total_ms,
                                 all.context_bytes - taken.context_bytes};
}

struct foreign_signs foreign_traffic_take(struct foreign_traffic *traffic)
{
    uint64_t largest_bytes = largest_of(traffic->prompts);
    uint64_t batch_bytes = MAX_OF(largest_bytes, BATCH_BYTES);
    uint64_t prompt_bytes = traffic->prompt_bytes;
    uint64_t tokens = largest_of(traffic->unstreamed);
    bool is_uncapped = traffic->uncapped > 0;
    bool erring = traffic->errors_in_a_row >= TELLING_ERRORS;
    if (erring)
        traffic->errors_in_a_row = 0;
    return (struct foreign_signs){
        .has_requests = traffic->requests > 0,
        .moved = atomic_exchange(&traffic->moved, false),
        .decoded = atomic_exchange(&traffic->decoded, false),
        .wants_canary = atomic_exchange(&traffic->wants_canary, false),
        .has_long_prompt = traffic->long_prompts > 0,
        .has_steady_stream = traffic->steady_streams > 0,
        .flowing_count = traffic->flowing_streams,
        .one_token_count = traffic->one_token_streams,
        .wedged_count = atomic_exchange(&traffic->wedged_count, 0),
        .erring = erring,
        .prompt_bytes = MIN_OF(prompt_bytes, batch_bytes),
        .unseen_tokens = is_uncapped ? MAX_OF(tokens, USUAL_TOKENS) : tokens,
        .is_uncapped = is_uncapped,
        .went_idle = atomic_exchange(&traffic->went_idle, false),
        .has_choices = traffic->requests_with_choices > 0,
        .request_count = traffic->requests,
        .begun_bytes = atomic_exchange(&traffic->begun_bytes, 0),
        .unstreamed_bytes = traffic->unstreamed_bytes,
        .gaps = take_gaps(traffic),
    };
}
