#include "worker/dialects/responses/settings.h"

#include "worker/dialects/responses/echo.h"
#include "worker/generation/parameters.h"
#include "worker/generation/restrictions.h"

#define SEND_IT_ALL                                                                                \
    "is not supported, since this server stores no responses. Send the whole conversation as "     \
    "`input`: the earlier input, each response's `output`, and then the new items."

static bool asks_for_nothing(const json_object *value)
{
    switch (json_object_get_type(value)) {
    case json_type_string:
        return json_to_str(value).length == 0;
    case json_type_array:
        return json_count(value) == 0;
    case json_type_object:
        return json_object_object_length(value) == 0;
    default:
        return !json_object_get_boolean(value);
    }
}

bool response_check_stateless(const struct fields *body)
{
    static const char *const refusals[][2] = {
        {"previous_response_id", SEND_IT_ALL},
        {"conversation", SEND_IT_ALL},
        {"previous_input_messages", SEND_IT_ALL},
        {"background", "is not supported, since this server stores no responses. Use `stream` for "
                       "a long answer."},
        {"prompt", "is not supported, since this server stores no prompts. Send the text as "
                   "`instructions` and `input`."},
        {"context_management", "is not supported. Shorten `input` in the client, or set "
                               "`truncation` to auto."},
        {"messages", "belongs to /v1/chat/completions; send the conversation as `input`"},
    };
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        if (!asks_for_nothing(json_member(body->object, refusals[i][0])))
            return fields_refuse(body, refusals[i][0], "%s", refusals[i][1]);
    }
    return true;
}

/* OpenAI's and vLLM's, each of which would change the answer. */
static bool check_unsupported(const struct fields *body)
{
    static const char *const names[] = {
        "moderation",          "enable_response_messages",
        "kv_transfer_params",  "ec_transfer_params",
        "mm_processor_kwargs", "media_io_kwargs",
        "vllm_xargs",          "watermarking",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!asks_for_nothing(json_member(body->object, names[i])))
            return fields_refuse(body, names[i], "is not supported");
    }
    int64_t count = 1;
    return fields_integer(body, "n", 1, 1, &count) ||
           fields_refuse(body, "n", "must be 1, since a response has one answer");
}

static bool read_summary(struct response_settings *settings, const struct fields *body)
{
    struct fields reasoning = {NULL, "reasoning.", body->problem};
    if (!fields_typed(body, "reasoning", json_type_object, &reasoning.object))
        return false;
    const char *name = json_member(reasoning.object, "summary") ? "summary" : "generate_summary";
    struct str summary = STR("none");
    if (!fields_string(&reasoning, name, &summary))
        return false;
    settings->thought_is_summary =
        str_is(summary, "auto") || str_is(summary, "concise") || str_is(summary, "detailed");
    return settings->thought_is_summary || str_is(summary, "none") ||
           fields_refuse(&reasoning, name, "must be auto, concise or detailed");
}

/* Its other values name parts of what hosted tools return, so they ask for nothing here. */
static bool read_include(struct response_settings *settings, struct request *request,
                         const struct fields *body)
{
    json_object *include = NULL;
    int64_t top_count = 0;
    if (!fields_typed(body, "include", json_type_array, &include) ||
        !fields_integer(body, "top_logprobs", 0, PLAN_MAX_TOP, &top_count))
        return false;
    bool wants_scores = top_count > 0;
    for (size_t i = 0; i < json_count(include); i++) {
        struct str name = json_to_str(json_object_array_get_idx(include, i));
        if (!name.data)
            return fields_refuse(body, "include", "must hold strings");
        wants_scores |= str_is(name, "message.output_text.logprobs");
        settings->carries_thought |= str_is(name, "reasoning.encrypted_content");
    }
    if (wants_scores) {
        request->scores_answer = request->keeps_scores = true;
        request->sampling.top_count = (int32_t)top_count;
    }
    return true;
}

bool response_settings_read(struct response_settings *settings, struct request *request,
                            const struct fields *body)
{
    bool store;
    settings->shows_thought = true;
    return response_check_stateless(body) && check_unsupported(body) &&
           fields_bool(body, "stream", &request->stream) && fields_bool(body, "store", &store) &&
           parameters_read_limit(request, body, "max_tokens", 1) &&
           parameters_read_limit(request, body, "max_completion_tokens", 1) &&
           parameters_read_limit(request, body, "max_output_tokens", 1) &&
           parameters_read_salt(request, body) && parameters_read_sampling(request, body) &&
           parameters_read_stops(request, body, "stop") && restrictions_read(request, body) &&
           fields_bool(body, "include_reasoning", &settings->shows_thought) &&
           fields_bool(body, "include_stop_str_in_output", &request->keep_stop) &&
           fields_bool(body, "skip_special_tokens", &request->skip_special_tokens) &&
           read_summary(settings, body) && read_include(settings, request, body) &&
           echo_write(&settings->echo, request, body);
}
