/* /v1/score, as vLLM has it: a score for each pair of texts, in their order. */
#include "worker/dialects/dialect.h"
#include "worker/dialects/retrieval/output.h"
#include "worker/dialects/retrieval/pairs.h"

static bool read_request(void *pairs, struct request *request, const struct fields *body)
{
    static const char *const first_names[] = {"queries", "text_1", "data_1", NULL};
    static const char *const second_names[] = {"documents", "text_2", "data_2", "items", NULL};
    struct input_list queries;
    struct input_list documents;
    return inputs_find(body, first_names, &queries) &&
           inputs_find(body, second_names, &documents) &&
           pairs_read(pairs, request, body, &queries, &documents);
}

static bool write_event(void *writer, const struct event *event, struct buffer *out,
                        struct http_problem *problem)
{
    (void)problem;
    struct pairs *pairs = writer;
    if (event->kind == EVENT_VECTOR)
        pairs_take(pairs, event);
    if (event->kind != EVENT_END)
        return true;
    output_open(out, pairs->request, "score-");
    buffer_append(out, STR(",\"data\":["));
    for (size_t i = 0; i < pairs->count; i++) {
        buffer_format(out, "%s{\"object\":\"score\",\"index\":%zu,\"score\":", i > 0 ? "," : "", i);
        output_number(out, pairs_score(pairs, i));
        buffer_append_byte(out, '}');
    }
    buffer_append_byte(out, ']');
    output_close(out, &event->usage);
    return true;
}

static void free_writer(void *pairs)
{
    pairs_free(pairs);
}

const struct dialect dialect_score = {sizeof(struct pairs), read_request, write_event, free_writer};
