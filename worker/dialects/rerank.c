/*
 * /v1/rerank: documents in the order of their scores for a query. Cohere, Jina, vLLM and llama.cpp
 * share one shape. A request with `texts` is one of Text Embeddings Inference (TEI), which has its
 * own.
 */
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/dialects/dialect.h"
#include "worker/dialects/retrieval/output.h"
#include "worker/dialects/retrieval/pairs.h"

struct writer {
    struct pairs pairs;
    bool is_tei;
    size_t shown_count;
    /* If the answer repeats the documents: each as a JSON string, end to end. */
    struct buffer texts;
    size_t *text_starts; /* with one more, for the end of the last; or NULL */
};

struct result {
    float score;
    uint32_t index;
};

/* They are escaped here, in the pool, so that the HTTP loop has only to copy them. */
static bool keep_texts(struct writer *writer, const struct fields *body,
                       const struct input_list *documents, const char *flag)
{
    writer->text_starts = memory_alloc(documents->count + 1, sizeof(*writer->text_starts));
    for (size_t i = 0; i < documents->count; i++) {
        json_write_string(&writer->texts,
                          inputs_text(inputs_get(documents, i, &(struct input){0})));
        writer->text_starts[i + 1] = writer->texts.length;
    }
    return writer->texts.length <= DIALECT_MAX_HELD_BYTES ||
           fields_refuse(body, documents->name,
                         "would bring the answer to more than %zu MiB; set `%s` to false",
                         DIALECT_MAX_HELD_BYTES / MIB, flag);
}

static bool read_request(void *context, struct request *request, const struct fields *body)
{
    static const char *const query_names[] = {"query", NULL};
    static const char *const document_names[] = {"documents", "texts", NULL};
    struct writer *writer = context;
    struct input_list query;
    struct input_list documents;
    if (!inputs_find(body, query_names, &query) || !inputs_find(body, document_names, &documents))
        return false;
    if (query.is_list)
        return fields_refuse(body, "query", "must be one text; /v1/score takes several");

    writer->is_tei = strcmp(documents.name, "texts") == 0;
    const char *flag = writer->is_tei ? "return_text" : "return_documents";
    bool repeats = !writer->is_tei;
    int64_t top = 0;
    if (!fields_bool(body, flag, &repeats) || !fields_integer(body, "top_k", 0, INT32_MAX, &top) ||
        !fields_integer(body, "top_n", 0, INT32_MAX, &top))
        return false;
    writer->shown_count = top > 0 ? MIN_OF((size_t)top, documents.count) : documents.count;
    return pairs_read(&writer->pairs, request, body, &query, &documents) &&
           (!repeats || keep_texts(writer, body, &documents, flag));
}

/* The best first. Equal ones keep their order. */
static int compare_results(const void *left, const void *right)
{
    const struct result *a = left;
    const struct result *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static void write_result(const struct writer *writer, struct result result, struct buffer *out)
{
    buffer_format(out, "{\"index\":%u,\"%s\":", result.index,
                  writer->is_tei ? "score" : "relevance_score");
    output_number(out, result.score);
    if (writer->text_starts) {
        const size_t *start = &writer->text_starts[result.index];
        buffer_append(out, writer->is_tei ? STR(",\"text\":") : STR(",\"document\":{\"text\":"));
        buffer_append(out, str_skip(str_take(buffer_str(&writer->texts), start[1]), start[0]));
        if (!writer->is_tei)
            buffer_append_byte(out, '}');
    }
    buffer_append_byte(out, '}');
}

static void write_results(const struct writer *writer, struct buffer *out)
{
    size_t count = writer->pairs.count;
    struct result *results = memory_alloc(count, sizeof(*results));
    for (uint32_t i = 0; i < count; i++)
        results[i] = (struct result){pairs_score(&writer->pairs, i), i};
    qsort(results, count, sizeof(*results), compare_results);
    for (size_t i = 0; i < writer->shown_count; i++) {
        buffer_append_byte(out, i > 0 ? ',' : '[');
        write_result(writer, results[i], out);
    }
    buffer_append_byte(out, ']');
    free(results);
}

static bool write_event(void *context, const struct event *event, struct buffer *out,
                        struct http_problem *problem)
{
    (void)problem;
    struct writer *writer = context;
    if (event->kind == EVENT_VECTOR) {
        pairs_take(&writer->pairs, event);
    } else if (event->kind == EVENT_END && writer->is_tei) {
        write_results(writer, out);
    } else if (event->kind == EVENT_END) {
        output_open(out, writer->pairs.request, "rerank-");
        buffer_append(out, STR(",\"results\":"));
        write_results(writer, out);
        output_close(out, &event->usage);
    }
    return true;
}

static void free_writer(void *context)
{
    struct writer *writer = context;
    pairs_free(&writer->pairs);
    buffer_free(&writer->texts);
    free(writer->text_starts);
}

const struct dialect dialect_rerank = {sizeof(struct writer), read_request, write_event,
                                       free_writer};
