/*
 * A body of /v1/messages, which is also counted. If it is accepted, its own bytes are played to its
 * writer as a thought, as text and as a call's arguments, and all that is written must be JSON.
 */
#include "tests/fuzz/support/model.h"
#include "worker/dialects/dialect.h"

static const struct served_model *get_model(bool takes_later_system)
{
    struct served_model *model = fuzz_model();
    model->style.drops_later_system = !takes_later_system;
    return model;
}

static void check_refusal(const struct http_problem *problem)
{
    assert(problem->status >= 400 && problem->status <= 499);
    fuzz_check_error(&problem->error);
    /* These are the conversation's names, which the client has never heard of. */
    static const char *const names[] = {".function", "response_format", "reasoning_effort",
                                        "continue_final_message", "tool_calls"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert(!strstr(problem->param, names[i]));
}

static void check_json(struct str text)
{
    json_object *object = json_parse(text, &(struct error){0});
    assert(object);
    json_object_put(object);
}

static void check_answer(void *writer, bool stream, struct str text)
{
    const struct event events[] = {
        {.kind = EVENT_START},
        {.kind = EVENT_THOUGHT, .text = text},
        {.kind = EVENT_TEXT, .text = text},
        {.kind = EVENT_CALL, .text = text},
        /* The message adds three levels to the arguments, which only our own parser would mind. */
        {.kind = EVENT_CALL_END, .text = stream ? text : STR("{}"), .call.id = STR("call_1")},
        {.kind = EVENT_FINISH, .finish.reason = FINISH_CALLS},
        {.kind = EVENT_END},
    };
    struct buffer out = {0};
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        bool ok = dialect_messages.write(writer, &events[i], &out, &(struct http_problem){0});
        assert(ok);
    }
    if (!stream)
        check_json(buffer_str(&out));
    for (struct str rest = buffer_str(&out); stream && rest.length > 0;) {
        struct str name = str_split(&rest, '\n');
        struct str data = str_split(&rest, '\n');
        struct str blank = str_split(&rest, '\n');
        assert(str_starts_with(name, STR("event: ")) && blank.length == 0);
        check_json(str_skip(data, strlen("data: ")));
    }
    buffer_free(&out);
}

/* -1 if it is refused. */
static int64_t count_tokens(const struct served_model *model, struct str input)
{
    struct http_problem problem = {0};
    struct fields body;
    struct buffer reply = {0};
    int64_t count = -1;
    if (fields_parse(&body, input, &problem) && dialect_count_tokens(model, &body, &reply)) {
        json_object *object = json_parse(buffer_str(&reply), &problem.error);
        json_to_integer(json_member(object, "input_tokens"), &count);
        json_object_put(object);
    } else {
        check_refusal(&problem);
    }
    json_object_put(body.object);
    buffer_free(&reply);
    return count;
}

void fuzz_one(struct str input)
{
    const struct served_model *model = get_model(input.length % 2);
    int64_t count = count_tokens(model, input);
    struct request request;
    struct http_problem problem = {0};
    request_start(&request, model, &(struct wire_envelope){0});
    void *writer = dialect_open(&dialect_messages, &request, input, &problem);
    if (writer) {
        assert(request_choice_count(&request) == 1);
        assert((int64_t)request.prompts->tokens.count == count && count < model->context_tokens);
        check_answer(writer, request.stream, input);
    } else {
        check_refusal(&problem);
    }
    dialect_close(&dialect_messages, writer);
    request_free(&request);
}
