/* Anthropic's /v1/messages and /v1/messages/count_tokens. */
#include "common/base/clock.h"
#include "worker/dialects/messages/blocks.h"
#include "worker/dialects/messages/problems.h"
#include "worker/dialects/messages/turns.h"
#include "worker/dialects/messages/writer.h"
#include "worker/generation/parameters.h"

/* The least `budget_tokens` that stand for these efforts. */
#define MEDIUM_BUDGET_TOKENS 4096
#define HIGH_BUDGET_TOKENS 16384

/* The request in the form that chat templates take. */
struct translation {
    struct fields conversation;
    struct toolset toolset;
    enum thought_display display;
};

/* Other fields that we do not know are ignored. To ignore these would answer another question. */
static bool check_stateless(const struct fields *body)
{
    if (json_count(json_member(body->object, "mcp_servers")) > 0)
        return fields_refuse(body, "mcp_servers",
                             "is not supported; connect to them from the client, and list their "
                             "tools in `tools`");
    if (json_member(body->object, "container"))
        return fields_refuse(body, "container", "is not supported, since Lockstep runs no code");
    if (json_member(body->object, "compaction"))
        return fields_refuse(body, "compaction",
                             "is not supported; ask for a summary in a user's message");
    if (json_member(body->object, "thread"))
        return http_problem_set(body->problem, 400, HTTP_CODE_NO_THREADS, "thread",
                                "`thread` is not supported, since Lockstep stores no conversation; "
                                "leave it out, and send all of it in `messages`");
    return true;
}

static bool read_effort(const struct fields *config, struct str *effort)
{
    static const char *const efforts[] = {"low", "medium", "high", "xhigh", "max"};
    if (!fields_string(config, "effort", effort))
        return false;
    for (size_t i = 0; i < COUNT_OF(efforts); i++) {
        if (str_is(*effort, efforts[i]))
            return true;
    }
    return !effort->data ||
           fields_refuse(config, "effort", "must be low, medium, high, xhigh or max");
}

/* Sets `effort`, unless the request has named one and lets the model think. */
static bool read_thinking(const struct fields *body, struct str *effort,
                          enum thought_display *display)
{
    struct fields thinking = {NULL, "thinking.", body->problem};
    struct str type;
    struct str shown = {0};
    int64_t budget = MEDIUM_BUDGET_TOKENS;
    if (!fields_typed(body, "thinking", json_type_object, &thinking.object))
        return false;
    if (!thinking.object)
        return true;
    if (!messages_need_string(&thinking, "type", &type) ||
        !fields_string(&thinking, "display", &shown) ||
        !fields_integer(&thinking, "budget_tokens", 0, INT64_MAX, &budget))
        return false;
    if (str_is(type, "disabled")) {
        *effort = STR("none");
        *display = THOUGHT_DROPPED;
        return true;
    }
    if (!str_is(type, "enabled") && !str_is(type, "adaptive") && !str_is(type, "between_tools"))
        return fields_refuse(&thinking, "type",
                             "must be enabled, adaptive, between_tools or disabled");
    *display = str_is(shown, "omitted") ? THOUGHT_OMITTED : THOUGHT_SHOWN;
    if (!effort->data)
        *effort = budget < MEDIUM_BUDGET_TOKENS ? STR("low")
                  : budget < HIGH_BUDGET_TOKENS ? STR("medium")
                                                : STR("high");
    return true;
}

static bool read_format(json_object *conversation, const struct fields *parent, const char *name,
                        const char *prefix)
{
    struct fields format = {NULL, prefix, parent->problem};
    json_object *schema = NULL;
    if (!fields_typed(parent, name, json_type_object, &format.object))
        return false;
    if (!format.object)
        return true;
    if (!str_is(json_to_str(json_member(format.object, "type")), "json_schema"))
        return fields_refuse(&format, "type", "must be json_schema");
    if (!messages_need_typed(&format, "schema", json_type_object, &schema))
        return false;
    json_object_object_add(conversation, "response_format", json_object_get(format.object));
    return true;
}

static bool read_output(struct translation *translation, const struct fields *body)
{
    json_object *conversation = translation->conversation.object;
    struct fields config = {NULL, "output_config.", body->problem};
    struct str effort = {0};
    if (!fields_typed(body, "output_config", json_type_object, &config.object) ||
        !read_effort(&config, &effort) || !read_thinking(body, &effort, &translation->display))
        return false;
    if (effort.data)
        fields_set_string(conversation, "reasoning_effort", effort);
    /* The first is the name that the format had as a beta, which clients still send. */
    return read_format(conversation, body, "output_format", "output_format.") &&
           read_format(conversation, &config, "format", "output_config.format.");
}

/* Whatever the result, release it with translation_free(). */
static bool translate(struct translation *translation, const struct served_model *model,
                      const struct fields *body)
{
    json_object *conversation = json_object_new_object();
    *translation = (struct translation){.conversation = {conversation, "", body->problem}};
    json_object_object_add(conversation, "chat_template_kwargs",
                           json_object_get(json_member(body->object, "chat_template_kwargs")));
    return check_stateless(body) && read_output(translation, body) &&
           messages_turns_read(conversation, &translation->toolset, &model->style, body) &&
           messages_toolset_read(&translation->toolset, conversation, body);
}

static void translation_free(struct translation *translation)
{
    json_object_put(translation->conversation.object);
    messages_toolset_free(&translation->toolset);
}

static bool read_parameters(struct request *request, const struct fields *body)
{
    if (!json_member(body->object, "max_tokens"))
        return fields_refuse(body, "max_tokens", "is required");
    return parameters_read_limit(request, body, "max_tokens", 0) &&
           parameters_read_sampling(request, body) && parameters_read_salt(request, body) &&
           parameters_read_stops(request, body, "stop_sequences") &&
           fields_bool(body, "stream", &request->stream);
}

static bool read_request(void *writer, struct request *request, const struct fields *body)
{
    if (!read_parameters(request, body))
        return false;
    /* A prompt is computed, and so cached, only for a token. */
    bool only_fills_cache = request->max_tokens == 0;
    request->max_tokens += only_fills_cache;
    request->counts_overflow = true;
    struct translation translation;
    bool ok = translate(&translation, request->model, body);
    if (ok && !request_read_conversation(request, &translation.conversation)) {
        messages_problem_rename(body, &translation.toolset);
        messages_problem_word_overflow(body->problem, request);
        ok = false;
    }
    *(struct messages_writer *)writer = (struct messages_writer){
        .request = request, .display = translation.display, .only_fills_cache = only_fills_cache};
    translation_free(&translation);
    return ok;
}

const struct dialect dialect_messages = {
    .writer_size = sizeof(struct messages_writer),
    .read = read_request,
    .write = messages_writer_write,
    .free = messages_writer_free,
};

static bool count_tokens(const struct served_model *model, const struct fields *body,
                         const struct translation *translation, struct buffer *reply)
{
    size_t count;
    bool ok = prompt_count_conversation(model, &translation->conversation, PROMPT_TO_COUNT,
                                        clock_wall_ms() / 1000, &count);
    if (ok)
        buffer_format(reply, "{\"input_tokens\":%zu}", count);
    else
        messages_problem_rename(body, &translation->toolset);
    return ok;
}

bool dialect_count_tokens(const struct served_model *model, const struct fields *body,
                          struct buffer *reply)
{
    struct translation translation;
    bool ok =
        translate(&translation, model, body) && count_tokens(model, body, &translation, reply);
    translation_free(&translation);
    return ok;
}
