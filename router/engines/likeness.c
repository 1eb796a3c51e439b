#include "router/engines/likeness.h"

#include <math.h>
#include <xxhash.h>

#include "common/base/json.h"
#include "common/base/random.h"

/*
 * Other kernels move one model's log-probabilities by up to 0.25. A fine-tune or another
 * quantisation moves them by 0.8 or more. A model with little to prefer differs by less in both.
 */
#define MAX_TOLERANCE 0.4
#define SHARE_OF_SPREAD 0.3
#define LEAST_TOLERANCE 1e-4

static void add(struct foreign_likeness *likeness, struct str token, const json_object *logprob)
{
    if (likeness->count < FOREIGN_LIKELIEST &&
        json_to_number(logprob, &likeness->logprobs[likeness->count]))
        likeness->tokens[likeness->count++] = XXH3_64bits(token.data, token.length);
}

static json_object *first_of(const json_object *object, const char *key)
{
    const json_object *list = json_member(object, key);
    return json_count(list) > 0 ? json_object_array_get_idx(list, 0) : NULL;
}

void foreign_likeness_read(struct foreign_likeness *likeness, struct str answer)
{
    struct error ignored;
    json_object *root = json_parse(answer, &ignored);
    const json_object *logprobs = json_member(first_of(root, "choices"), "logprobs");
    likeness->count = 0;
    json_object *by_token = first_of(logprobs, "top_logprobs");
    if (json_object_is_type(by_token, json_type_object)) {
        json_object_object_foreach (by_token, token, logprob)
            add(likeness, str_from(token), logprob);
    }
    /* llama.cpp gives a completion's as it does a chat's. */
    const json_object *list = json_member(first_of(logprobs, "content"), "top_logprobs");
    for (size_t i = 0; i < json_count(list); i++) {
        const json_object *entry = json_object_array_get_idx(list, i);
        add(likeness, json_to_str(json_member(entry, "token")), json_member(entry, "logprob"));
    }
    json_object_put(root);
}

static double lowest_of(const struct foreign_likeness *likeness)
{
    double lowest = INFINITY;
    for (size_t i = 0; i < likeness->count; i++)
        lowest = fmin(lowest, likeness->logprobs[i]);
    return lowest;
}

/* A token that `b` does not list may be just below those that it does. Texts can repeat. */
static bool is_explained(const struct foreign_likeness *a, const struct foreign_likeness *b)
{
    double spread = 0;
    for (size_t i = 0; i < a->count; i++)
        spread = fmax(spread, a->logprobs[i] - lowest_of(a));
    double tolerance = fmin(MAX_TOLERANCE, SHARE_OF_SPREAD * spread) + LEAST_TOLERANCE;
    for (size_t i = 0; i < a->count; i++) {
        double distance = a->logprobs[i] - lowest_of(b);
        for (size_t j = 0; j < b->count; j++)
            if (a->tokens[i] == b->tokens[j])
                distance = fmin(fabs(distance), fabs(a->logprobs[i] - b->logprobs[j]));
        if (distance > tolerance)
            return false;
    }
    return true;
}

bool foreign_likeness_matches(const struct foreign_likeness *a, const struct foreign_likeness *b)
{
    return a->identity == b->identity && (a->count == 0) == (b->count == 0) && is_explained(a, b) &&
           is_explained(b, a);
}

uint64_t foreign_kinds_fingerprint(struct foreign_kinds *kinds,
                                   const struct foreign_likeness *likeness)
{
    for (size_t i = 0; i < MIN_OF(kinds->count, FOREIGN_MAX_KINDS); i++)
        if (foreign_likeness_matches(&kinds->list[i], likeness))
            return kinds->fingerprints[i];
    size_t at = kinds->count++ % FOREIGN_MAX_KINDS;
    kinds->list[at] = *likeness;
    kinds->fingerprints[at] = random_at(likeness->identity, kinds->count) | 1;
    return kinds->fingerprints[at];
}
