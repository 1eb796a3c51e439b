#include "worker/server/tokenize.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "worker/generation/prompt.h"
#include "worker/generation/unsupported.h"
#include "worker/server/state.h"

typedef bool conversion(const struct served_model *model, const struct fields *fields,
                        struct buffer *reply);

struct call {
    struct pool_job job;
    struct http_exchange *exchange;
    struct worker *worker;
    const struct served_model *model;
    conversion *convert;
    struct buffer body;
    struct buffer reply;
    bool ok;
    struct http_problem problem;
};

static void write_tokens(const struct served_model *model, const struct token_list *tokens,
                         bool with_texts, struct buffer *reply)
{
    buffer_format(reply, "{\"count\":%zu,\"max_model_len\":%u,\"tokens\":[", tokens->count,
                  model->context_tokens);
    for (size_t i = 0; i < tokens->count; i++)
        buffer_format(reply, "%s%d", i > 0 ? "," : "", tokens->ids[i]);
    buffer_append(reply, with_texts ? STR("],\"token_strs\":[") : STR(""));
    for (size_t i = 0; with_texts && i < tokens->count; i++) {
        buffer_append(reply, i > 0 ? STR(",") : STR(""));
        json_write_string(reply, tokenizer_token_bytes(model->tokenizer, tokens->ids[i]));
    }
    buffer_append(reply, STR("]}"));
}

static bool encode(const struct served_model *model, const struct fields *fields,
                   struct buffer *reply)
{
    json_object *text = NULL;
    bool with_texts = false;
    if (!fields_typed(fields, "prompt", json_type_string, &text) ||
        !unsupported_check(fields, !text) || !fields_bool(fields, "return_token_strs", &with_texts))
        return false;
    if (!text && !json_member(fields->object, "messages"))
        return fields_refuse(fields, "prompt", "or `messages` is required");

    struct prompt prompt = {0};
    struct tools tools;
    bool ok = tools_read(&tools, fields) &&
              (text ? prompt_from_value(model, fields, PROMPT_TO_COUNT, text, &prompt)
                    : prompt_from_messages(model, fields, &tools, PROMPT_TO_COUNT,
                                           clock_wall_ms() / 1000, &prompt));
    tools_free(&tools);
    if (ok)
        write_tokens(model, &prompt.tokens, with_texts, reply);
    prompt_free(&prompt);
    return ok;
}

static bool decode(const struct served_model *model, const struct fields *fields,
                   struct buffer *reply)
{
    json_object *array = NULL;
    if (!fields_typed(fields, "tokens", json_type_array, &array))
        return false;
    if (!array)
        return fields_refuse(fields, "tokens", "is required");

    uint32_t vocab_size = MAX_OF(model->config->vocab_size, tokenizer_size(model->tokenizer));
    int32_t *ids = memory_alloc(json_count(array), sizeof(*ids));
    struct buffer text = {0};
    bool ok = fields_token_ids(fields, "tokens", array, vocab_size, ids);
    if (ok) {
        tokenizer_decode(model->tokenizer, ids, json_count(array), false, &text);
        buffer_append(reply, STR("{\"prompt\":"));
        json_write_string(reply, buffer_str(&text));
        buffer_append_byte(reply, '}');
    }
    buffer_free(&text);
    free(ids);
    return ok;
}

/* On a thread of the pool. */
static void work(void *context)
{
    struct call *call = context;
    struct fields fields;
    call->ok = fields_parse(&fields, buffer_str(&call->body), &call->problem) &&
               fields_check_served_model(&fields, call->model) &&
               call->convert(call->model, &fields, &call->reply);
    json_object_put(fields.object);
}

static void finish(void *context)
{
    struct call *call = context;
    bool client_waits = !atomic_load(&call->job.abandoned);
    if (client_waits && call->ok)
        http_reply_json(call->exchange, 200, buffer_str(&call->reply));
    else if (client_waits)
        http_reply_problem(call->exchange, &call->problem);
    call->worker->tokenize_calls--;
    buffer_free(&call->body);
    buffer_free(&call->reply);
    free(call);
}

static void on_client_gone(void *context)
{
    struct call *call = context;
    atomic_store(&call->job.abandoned, true);
}

static void start(struct worker *worker, struct http_exchange *exchange, conversion *convert)
{
    struct call *call = memory_alloc(1, sizeof(*call));
    call->job = (struct pool_job){work, finish, call, .bytes = http_body(exchange).length};
    call->exchange = exchange;
    call->worker = worker;
    worker->tokenize_calls++;
    call->model = worker->model;
    call->convert = convert;
    buffer_append(&call->body, http_body(exchange));
    http_on_gone(exchange, on_client_gone, call);
    if (worker->model && pool_submit(worker->pool, &call->job))
        return;
    if (worker->model)
        http_problem_set(&call->problem, 429, "overloaded", NULL, "the worker's queue is full");
    else
        worker_unready_problem(worker, &call->problem);
    finish(call);
}

void tokenize_handle_encode(void *worker, struct http_exchange *exchange)
{
    start(worker, exchange, encode);
}

void tokenize_handle_decode(void *worker, struct http_exchange *exchange)
{
    start(worker, exchange, decode);
}
