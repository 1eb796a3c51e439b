/*
 * The body of a request to /v1/responses; then what the model says; then the arguments of a custom
 * tool's call. Whatever is said, a client must get JSON, and no unfinished call as a completed one.
 */
#include "common/base/utf8.h"
#include "tests/fuzz/support/model.h"
#include "worker/dialects/dialect.h"
#include "worker/dialects/responses/custom_input.h"
#include "worker/generation/choice.h"

struct client {
    void *writer;
    struct buffer received;
    bool is_finished;
};

static void take(void *context, const struct event *event)
{
    struct client *client = context;
    struct http_problem problem;
    bool ok = dialect_responses.write(client->writer, event, &client->received, &problem);
    assert(ok);
    client->is_finished |= event->kind == EVENT_FINISH;
}

static bool member_is(const json_object *object, const char *key, const char *text)
{
    return str_is(json_to_str(json_member(object, key)), text);
}

static void check_item(const json_object *item)
{
    struct error error;
    if (member_is(item, "type", "custom_tool_call"))
        assert(member_is(item, "status", "completed"));
    if (!member_is(item, "type", "function_call"))
        return;
    struct str text = json_to_str(json_member(item, "arguments"));
    json_object *arguments = json_parse(text, &error);
    assert(text.length > 0 && (!arguments || member_is(item, "status", "completed")));
    json_object_put(arguments);
}

/* What a response repeats of its request may be nested more deeply than json_parse() allows. */
static json_object *parse(struct str text)
{
    fuzz_check_utf8(text);
    json_tokener *tokener = json_tokener_new_ex(2 * JSON_MAX_DEPTH);
    json_object *object = json_tokener_parse_ex(tokener, text.data, (int)text.length);
    assert(object && json_tokener_get_parse_end(tokener) == text.length);
    json_tokener_free(tokener);
    return object;
}

static void check_received(struct str rest, bool is_stream)
{
    for (int64_t number = 0; rest.length > 0; number++) {
        if (is_stream)
            str_split(&rest, '\n');
        json_object *object = parse(str_skip(str_split(&rest, '\n'), is_stream ? 6 : 0));
        struct str blank = str_split(&rest, '\n');
        assert(blank.length == 0);
        assert(!is_stream ||
               json_object_get_int64(json_member(object, "sequence_number")) == number);
        if (member_is(object, "type", "response.output_item.done"))
            check_item(json_member(object, "item"));
        const json_object *output =
            json_member(is_stream ? json_member(object, "response") : object, "output");
        for (size_t i = 0; i < json_count(output); i++)
            check_item(json_object_array_get_idx(output, i));
        json_object_put(object);
    }
}

/* No mask holds the text back, so the writer gets more than a grammar would let through. */
static void play(const struct request *request, void *writer, struct str said)
{
    const struct served_model *model = request->model;
    struct client client = {.writer = writer};
    struct token_list tokens = {0};
    struct error error;
    struct choice choice;
    if (utf8_valid_length(said) == said.length)
        tokenizer_encode(model->tokenizer, said, false, &tokens, &error);
    token_list_append(&tokens, model->eos_tokens[0]);
    choice_start(&choice, request, 0, (struct event_sink){take, &client});
    for (size_t i = 0; i < tokens.count && !client.is_finished; i++)
        choice_add_token(&choice, tokens.ids[i], &(struct plan_result){.token = tokens.ids[i]});
    if (client.is_finished)
        take(&client, &(struct event){.kind = EVENT_END});
    check_received(buffer_str(&client.received), request->stream);
    choice_free(&choice);
    token_list_free(&tokens);
    buffer_free(&client.received);
}

static void check_refusal(const struct http_problem *problem)
{
    assert(problem->status >= 400 && problem->status <= 499);
    fuzz_check_error(&problem->error);
}

static void check_count(struct str body)
{
    struct http_problem problem = {0};
    struct fields fields;
    struct buffer reply = {0};
    if (!fields_parse(&fields, body, &problem) ||
        !dialect_responses_count(fuzz_model(), &fields, &reply))
        check_refusal(&problem);
    json_object_put(fields.object);
    buffer_free(&reply);
}

/* Taken a byte at a time, a string must be what json_parse() makes of it. */
static void check_custom_input(struct str inside)
{
    struct buffer arguments = {0};
    struct buffer text = {0};
    struct custom_input input = {0};
    struct error error;
    buffer_append(&arguments, STR("{\"input\": \""));
    buffer_append(&arguments, inside);
    buffer_append(&arguments, STR("\"}"));
    for (size_t i = 0; i < arguments.length; i++)
        custom_input_push(&input, (struct str){arguments.data + i, 1}, &text);
    json_object *object = json_parse(buffer_str(&arguments), &error);
    if (object && input.quotes == 4)
        assert(custom_input_is_all(buffer_str(&arguments), buffer_str(&text)));
    json_object_put(object);
    buffer_free(&arguments);
    buffer_free(&text);
}

void fuzz_one(struct str input)
{
    struct str body = fuzz_take_part(&input);
    struct str said = fuzz_take_part(&input);
    struct request request;
    struct http_problem problem = {0};
    request_start(&request, fuzz_model(), &(struct wire_envelope){0});
    void *writer = dialect_open(&dialect_responses, &request, body, &problem);
    if (writer)
        play(&request, writer, said);
    else
        check_refusal(&problem);
    dialect_close(&dialect_responses, writer);
    request_free(&request);
    check_count(body);
    check_custom_input(input);
}
