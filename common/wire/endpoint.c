#include "common/wire/endpoint.h"

#define MAX_PATHS 5

/*
 * /embeddings is not an alias. Of the usual engines only llama.cpp serves it, with an answer of
 * another shape, which its clients would fail to find in ours.
 */
static const struct {
    const char *paths[MAX_PATHS + 1];
    bool generates;
} endpoints[WIRE_ENDPOINT_COUNT] = {
    [WIRE_CHAT] = {{"/v1/chat/completions"}, true},
    [WIRE_COMPLETION] = {{"/v1/completions"}, true},
    [WIRE_RESPONSES] = {{"/v1/responses"}, true},
    [WIRE_MESSAGES] = {{"/v1/messages"}, true},
    [WIRE_EMBEDDINGS] = {{"/v1/embeddings"}, false},
    [WIRE_RERANK] = {{"/v1/rerank", "/rerank", "/v2/rerank", "/v1/reranking", "/reranking"}, false},
    [WIRE_SCORE] = {{"/v1/score", "/score"}, false},
};

bool wire_endpoint_find(struct str path, enum wire_endpoint *endpoint)
{
    for (enum wire_endpoint each = 0; each < WIRE_ENDPOINT_COUNT; each++) {
        for (const char *const *known = endpoints[each].paths; *known; known++) {
            if (str_is(path, *known)) {
                *endpoint = each;
                return true;
            }
        }
    }
    return false;
}

const char *wire_endpoint_path(enum wire_endpoint endpoint)
{
    return endpoints[endpoint].paths[0];
}

bool wire_endpoint_generates(enum wire_endpoint endpoint)
{
    return endpoints[endpoint].generates;
}
