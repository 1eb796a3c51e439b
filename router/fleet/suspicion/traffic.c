#include "router/fleet/suspicion/traffic.h"

#include "common/base/macros.h"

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

static _Atomic uint32_t *unstreamed_count(struct foreign_traffic *traffic, uint32_t tokens)
{
    return tokens == FOREIGN_UNCAPPED ? &traffic->uncapped
                                      : &traffic->unstreamed[size_class(tokens - 1)];
}

/* The power of two that bounds the largest, or 0 if there is none. */
static uint64_t largest_of(const _Atomic uint32_t *counts)
{
    for (size_t bits = FOREIGN_SIZE_CLASSES; bits-- > 0;)
        if (counts[bits] > 0)
            return UINT64_C(1) << bits;
    return 0;
}

struct foreign_share foreign_traffic_join(struct foreign_traffic *traffic, size_t prompt_bytes,
                                          uint32_t unstreamed_tokens)
{
    if (prompt_bytes > 0) {
        traffic->prompt_bytes += prompt_bytes;
        traffic->prompts[size_class(prompt_bytes)]++;
    }
    if (unstreamed_tokens > 0)
        (*unstreamed_count(traffic, unstreamed_tokens))++;
    traffic->requests++;
    return (struct foreign_share){traffic, prompt_bytes, unstreamed_tokens};
}

static void end_prefill(struct foreign_share *share)
{
    if (share->prompt_bytes == 0)
        return;
    share->traffic->prompt_bytes -= share->prompt_bytes;
    share->traffic->prompts[size_class(share->prompt_bytes)]--;
    share->prompt_bytes = 0;
}

void foreign_share_progress(struct foreign_share *share)
{
    struct foreign_traffic *traffic = share->traffic;
    if (!traffic)
        return;
    /* Reading first keeps the threads from fighting over the line at every event. */
    if (!traffic->moved)
        traffic->moved = true;
    if (traffic->errors_in_a_row)
        traffic->errors_in_a_row = 0;
    end_prefill(share);
}

void foreign_share_error(struct foreign_share *share)
{
    if (share->traffic)
        share->traffic->errors_in_a_row++;
}

void foreign_share_leave(struct foreign_share *share)
{
    struct foreign_traffic *traffic = share->traffic;
    if (!traffic)
        return;
    end_prefill(share);
    if (share->unstreamed_tokens > 0)
        (*unstreamed_count(traffic, share->unstreamed_tokens))--;
    traffic->requests--;
    *share = (struct foreign_share){0};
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
        .moved = atomic_exchange(&traffic->moved, false),
        .has_work = traffic->requests > 0,
        .erring = erring,
        .prompt_bytes = MIN_OF(prompt_bytes, batch_bytes),
        .unseen_tokens = is_uncapped ? MAX_OF(tokens, USUAL_TOKENS) : tokens,
        .is_uncapped = is_uncapped,
    };
}
