#include "worker/dialects/responses/conversation.h"

#include <stdio.h>
#include <stdlib.h>

#include "worker/dialects/responses/input.h"
#include "worker/dialects/responses/truncation.h"
#include "worker/generation/prompt.h"

/* Truncation keeps at most this share of the context free for the answer. */
#define ANSWER_SHARE 8

static void pass(json_object *to, const char *key, json_object *value)
{
    if (value)
        json_object_object_add(to, key, json_object_get(value));
}

static bool read_format(const struct fields *body, json_object *conversation)
{
    struct fields text = {NULL, "text.", body->problem};
    struct fields format = {NULL, "text.format.", body->problem};
    json_object *schema = NULL;
    if (!fields_typed(body, "text", json_type_object, &text.object) ||
        !fields_typed(&text, "format", json_type_object, &format.object) ||
        !fields_typed(&format, "schema", json_type_object, &schema))
        return false;
    json_object *type = json_member(format.object, "type");
    if (!format.object || str_is(json_to_str(type), "text"))
        return true;
    bool has_schema = str_is(json_to_str(type), "json_schema");
    if (!has_schema && !str_is(json_to_str(type), "json_object"))
        return fields_refuse(&format, "type", "must be text, json_object or json_schema");
    if (has_schema && !schema)
        return fields_refuse(&format, "schema", "is required");
    json_object *own = json_object_new_object();
    pass(own, "type", type);
    pass(own, "schema", has_schema ? schema : NULL);
    json_object_object_add(conversation, "response_format", own);
    return true;
}

static bool build(struct conversation *conversation, const struct fields *body)
{
    /* A chat's own fields, of which vLLM takes some here too. The API's own overrule them. */
    static const char *const passed[] = {
        "parallel_tool_calls", "chat_template_kwargs", "continue_final_message",
        "structured_outputs",  "response_format",      "reasoning_effort",
    };
    json_object *object = json_object_new_object();
    conversation->fields = (struct fields){object, "", body->problem};
    for (size_t i = 0; i < COUNT_OF(passed); i++)
        pass(object, passed[i], json_member(body->object, passed[i]));
    pass(object, "reasoning_effort", json_member(json_member(body->object, "reasoning"), "effort"));
    return toolset_add(&conversation->tools, body, object) &&
           input_read(body, &conversation->tools, object) &&
           toolset_read_choice(&conversation->tools, body, object) && read_format(body, object);
}

bool conversation_count(const struct conversation *conversation, const struct served_model *model,
                        int64_t now_s, size_t *count)
{
    return prompt_count_conversation(model, &conversation->fields, PROMPT_TO_COUNT, now_s, count);
}

/* A conversation with any other fault is left as it is, to be refused for that. */
static bool is_too_long(const struct served_model *model, const struct fields *body, int64_t now_s,
                        size_t dropped, size_t budget)
{
    struct http_problem problem = {0};
    struct conversation trial = {0};
    size_t count = 0;
    if (build(&trial, &(struct fields){body->object, "", &problem})) {
        truncation_drop(trial.fields.object, dropped);
        prompt_count_conversation(model, &trial.fields, PROMPT_TO_RUN, now_s, &count);
    }
    conversation_free(&trial);
    return count > budget || str_is(str_from(problem.code), "context_length_exceeded");
}

bool conversation_read(struct conversation *conversation, const struct served_model *model,
                       const struct fields *body, int64_t now_s, uint32_t room, uint32_t max_tokens)
{
    struct str truncation = STR("disabled");
    if (!fields_string(body, "truncation", &truncation) || !build(conversation, body))
        return false;
    if (!str_is(truncation, "auto"))
        return str_is(truncation, "disabled") ||
               fields_refuse(body, "truncation", "must be auto or disabled");

    size_t budget = room - MIN_OF(max_tokens, room / ANSWER_SHARE);
    size_t fewest = 0;
    size_t most = truncation_limit(conversation->fields.object);
    /* Most conversations fit as they are, so that is tried first. */
    for (size_t dropped = 0; fewest < most; dropped = (fewest + most) / 2) {
        if (is_too_long(model, body, now_s, dropped, budget))
            fewest = dropped + 1;
        else
            most = dropped;
    }
    truncation_drop(conversation->fields.object, fewest);
    return true;
}

/* Where the problem's field or its message begins with the path `from`, puts `to` there. */
static bool respell(struct http_problem *problem, const char *from, const char *to)
{
    const struct http_problem old = *problem;
    size_t length = strlen(from);
    bool in_param = strncmp(old.param, from, length) == 0 && strchr(".[", old.param[length]);
    if (in_param)
        snprintf(problem->param, sizeof(problem->param), "%s%s", to, old.param + length);
    int quote = old.error.message[0] == '`';
    bool in_message = strncmp(old.error.message + quote, from, length) == 0;
    if (in_message)
        error_set(&problem->error, "%.*s%s%s", quote, "`", to, old.error.message + quote + length);
    return in_param || in_message;
}

bool conversation_blame(const struct conversation *conversation, const struct fields *body)
{
    struct http_problem *problem = body->problem;
    for (size_t i = 0; i < conversation->tools.count; i++) {
        char function[48];
        char tool[48];
        snprintf(function, sizeof(function), "tools[%zu].function", i);
        snprintf(tool, sizeof(tool), "tools[%zu]", i);
        const char *path = conversation->tools.entries[i].path;
        if (respell(problem, function, path) || respell(problem, tool, path))
            return false;
    }
    fields_rename_problem(problem, "messages", "input");
    if (json_member(json_member(body->object, "text"), "format"))
        respell(problem, "response_format", "text.format");
    if (json_member(json_member(body->object, "reasoning"), "effort"))
        respell(problem, "reasoning_effort", "reasoning.effort");
    return false;
}

void conversation_free(struct conversation *conversation)
{
    json_object_put(conversation->fields.object);
    toolset_free(&conversation->tools);
}
