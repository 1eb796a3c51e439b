#include "worker/group/known_answer.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/base/memory.h"

/* The first place where a probe differs from the known one. */
struct difference {
    uint32_t step;
    uint32_t place;      /* the sums in order, then the logits, then the output */
    uint32_t rank_count; /* of the ranks that differ there; 0 if none differs anywhere */
    uint32_t rank;       /* one of them */
};

uint64_t probe_result_answer(const struct probe_result *result)
{
    uint64_t answer = 0;
    for (uint32_t step = 0; step < probe_step_count(result->setup); step++) {
        for (uint32_t rank = 0; rank < result->setup->rank_count; rank++) {
            const struct probe_hashes *hashes = &result->ranks[rank][step];
            uint64_t parts[] = {hashes->logits, hashes->output};
            answer = XXH3_64bits_withSeed(parts, sizeof(parts), answer);
        }
    }
    return answer ? answer : 1;
}

bool probe_result_is_finite(const struct probe_result *result)
{
    bool is_finite = true;
    for (uint32_t step = 0; step < probe_step_count(result->setup); step++)
        is_finite &= result->ranks[0][step].is_finite;
    return is_finite;
}

static uint64_t hash_at(const struct probe_hashes *hashes, uint32_t place)
{
    if (place < hashes->sum_count)
        return hashes->sums[place];
    return place == hashes->sum_count ? hashes->logits : hashes->output;
}

/* Past a collective every rank has the wrong values, so only the first difference tells. */
static struct difference find_difference(const struct known_answer *known,
                                         const struct probe_result *result)
{
    struct difference at = {0};
    for (at.step = 0; known->hashes && at.step < probe_step_count(result->setup); at.step++) {
        for (at.place = 0; at.place < known->hashes[at.step].sum_count + 2; at.place++) {
            for (uint32_t rank = 0; rank < result->setup->rank_count; rank++) {
                if (hash_at(&result->ranks[rank][at.step], at.place) ==
                    hash_at(&known->hashes[rank * PROBE_MAX_STEPS + at.step], at.place))
                    continue;
                at.rank = rank;
                at.rank_count++;
            }
            if (at.rank_count > 0)
                return at;
        }
    }
    return at;
}

static void write_place(struct buffer *text, const struct known_answer *known, struct difference at)
{
    static const char *const sites[] = {
        [SITE_ATTENTION] = "attention", [SITE_MLP] = "MLP", [SITE_EXPERTS] = "experts"};
    const struct probe_hashes *hashes = &known->hashes[at.step];
    if (at.place >= hashes->sum_count)
        buffer_format(text, "the %s", at.place == hashes->sum_count ? "logits" : "output");
    else if (hashes->tags[at.place].site == SITE_EMBEDDING)
        buffer_format(text, "the embedding");
    else
        buffer_format(text, "the %s of layer %d", sites[hashes->tags[at.place].site],
                      hashes->tags[at.place].layer);
    buffer_format(text, " of its %s", at.step == 0 ? "prompt" : "decoded token");
}

bool known_answer_convicts(const struct known_answer *known, const struct probe_result *result,
                           struct verdict *verdict)
{
    bool is_finite = probe_result_is_finite(result);
    struct difference at = find_difference(known, result);
    if (is_finite && at.rank_count == 0)
        return false;

    *verdict = (struct verdict){
        .reason = VERDICT_WRONG_VALUES,
        .rank = at.rank_count == 1 ? (int32_t)at.rank : VERDICT_NO_RANK,
    };
    if (at.rank_count == 0) {
        error_set(&verdict->text,
                  "the model computes values that are not finite from a fixed prompt; check the "
                  "weights in %s, and the device",
                  result->setup->folder);
        return true;
    }
    struct buffer text = {0};
    if (verdict->rank == VERDICT_NO_RANK)
        buffer_format(&text, "the group");
    else
        buffer_format(&text, "rank %d", verdict->rank);
    verdict_write_device(&text,
                         &(struct observation){.setup = result->setup, .device = result->device},
                         verdict->rank);
    buffer_format(&text, " computes wrong values: a probe differs from the worker's first in ");
    write_place(&text, known, at);
    if (!is_finite)
        buffer_format(&text, ", and its result is not finite");
    if (at.rank_count > 1)
        buffer_format(&text, "; the evidence singles out no one rank");
    error_set(&verdict->text, "%s", text.data);
    buffer_free(&text);
    return true;
}

void known_answer_adopt(struct known_answer *known, const struct probe_result *result)
{
    size_t rank_bytes = PROBE_MAX_STEPS * sizeof(*known->hashes);
    if (!known->hashes)
        known->hashes = memory_alloc(result->setup->rank_count, rank_bytes);
    for (size_t rank = 0; rank < result->setup->rank_count; rank++)
        memcpy(&known->hashes[rank * PROBE_MAX_STEPS], result->ranks[rank], rank_bytes);
    known->answer = probe_result_answer(result);
}

void known_answer_free(struct known_answer *known)
{
    free(known->hashes);
}
