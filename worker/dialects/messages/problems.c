#include "worker/dialects/messages/problems.h"

#include <stdio.h>

/* A field's reader quotes its name, and the compiler of schemas does not. */
static bool rename_field(struct http_problem *problem, const char *from, const char *to)
{
    const struct error old = problem->error;
    const char *quote = old.message[0] == '`' ? "`" : "";
    struct str message = str_skip(str_from(old.message), strlen(quote));
    if (!str_starts_with(message, str_from(from)))
        return false;
    snprintf(problem->param, sizeof(problem->param), "%s", to);
    error_set(&problem->error, "%s%s%s", quote, to, message.data + strlen(from));
    return true;
}

static bool rename_tool(struct http_problem *problem, size_t index, uint32_t origin,
                        const char *member, const char *own_member)
{
    char from[64];
    char to[64];
    snprintf(from, sizeof(from), "tools[%zu].function.%s", index, member);
    snprintf(to, sizeof(to), "tools[%u].%s", origin, own_member);
    return rename_field(problem, from, to);
}

void messages_problem_rename(const struct fields *body, const struct toolset *toolset)
{
    struct http_problem *problem = body->problem;
    bool is_beta = !json_member(json_member(body->object, "output_config"), "format");
    if (strcmp(problem->param, "continue_final_message") == 0)
        http_problem_set(problem, 400, NULL, "messages",
                         "`messages` cannot end with the start of an answer beside "
                         "a format or a `tool_choice` that forces a call, which "
                         "shape an answer from its start");
    rename_field(problem, "response_format.schema",
                 is_beta ? "output_format.schema" : "output_config.format.schema");
    for (size_t i = 0; i < toolset->count; i++) {
        if (rename_tool(problem, i, toolset->origins[i], "name", "name") ||
            rename_tool(problem, i, toolset->origins[i], "parameters", "input_schema"))
            return;
    }
}

/* Claude Code reads both numbers, to know how much of its conversation to summarise. */
void messages_problem_word_overflow(struct http_problem *problem, const struct request *request)
{
    if (!str_is(str_from(problem->code), "context_length_exceeded"))
        return;
    const struct served_model *model = request->model;
    error_set(&problem->error, "prompt is too long: %zu tokens > %u maximum",
              request->prompts->tokens.count, served_model_room(model) - 1);
}
