#include "router/fleet/peers/record.h"

#include <math.h>

#include "common/base/macros.h"
#include "common/base/random.h"

void peer_record_add(struct peer_record *record, const struct peer_sample *sample)
{
    uint64_t at = record->added_count++;
    if (at >= PEER_RECORD_SIZE)
        at = random_at(0, at) % PEER_RECORD_SIZE;
    record->samples[at] = *sample;
}

/* `largest` is in falling order. */
static void keep_largest(float largest[PEER_RECORD_QUORUM], float value)
{
    for (size_t i = 0; i < PEER_RECORD_QUORUM; i++) {
        float kept = largest[i];
        largest[i] = fmaxf(kept, value);
        value = fminf(kept, value);
    }
}

struct peer_ratio peer_record_compare(const struct peer_record *record,
                                      const struct peer_sample *sample, int64_t before_ms)
{
    float slower[PEER_RECORD_QUORUM] = {0};
    float faster[PEER_RECORD_QUORUM] = {0};
    for (size_t i = 0; i < MIN_OF(record->added_count, PEER_RECORD_SIZE); i++) {
        const struct peer_sample *past = &record->samples[i];
        if (past->began_ms >= before_ms)
            continue;
        float most_work = 1;
        float least_work = 1;
        for (size_t kind = 0; kind < PEER_WORK_COUNT; kind++) {
            most_work = fmaxf(most_work, sample->work[kind] / past->work[kind]);
            least_work = fminf(least_work, sample->work[kind] / past->work[kind]);
        }
        keep_largest(slower, sample->step_ms / (past->step_ms * most_work));
        keep_largest(faster, past->step_ms * least_work / sample->step_ms);
    }
    float least = slower[PEER_RECORD_QUORUM - 1];
    if (least == 0)
        return (struct peer_ratio){0};
    /* Noise can make the bounds cross. */
    return (struct peer_ratio){least, fmaxf(least, 1 / faster[PEER_RECORD_QUORUM - 1])};
}
