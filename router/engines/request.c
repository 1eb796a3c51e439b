#include "router/engines/request.h"

#include <errno.h>
#include <stdlib.h>

#include "router/request/skim.h"

#define MAX_NUMBER_BYTES 40

enum meaning {
    SCHEMA,
    COUNTS_OUTPUT,
    OBSTACLE,
};

/* Members that matter unless they are null, false, zero or empty. */
static const struct {
    struct str name;
    enum meaning meaning;
} options[] = {
#define OPTION(name, meaning)                                                                      \
    {                                                                                              \
        {name, sizeof(name) - 1}, meaning                                                          \
    }
    OPTION("structured_outputs", SCHEMA),
    OPTION("structural_tag", SCHEMA),
    OPTION("guided_json", SCHEMA),
    OPTION("guided_regex", SCHEMA),
    OPTION("guided_choice", SCHEMA),
    OPTION("guided_grammar", SCHEMA),
    OPTION("json_schema", SCHEMA),
    OPTION("grammar", SCHEMA),
    OPTION("regex", SCHEMA),
    OPTION("ebnf", SCHEMA),
    OPTION("presence_penalty", COUNTS_OUTPUT),
    OPTION("frequency_penalty", COUNTS_OUTPUT),
    OPTION("repetition_detection", COUNTS_OUTPUT),
    OPTION("thinking_token_budget", OBSTACLE),
    OPTION("bad_words", OBSTACLE),
    OPTION("stop_regex", OBSTACLE),
    OPTION("echo", OBSTACLE),
    OPTION("suffix", OBSTACLE),
    OPTION("use_beam_search", OBSTACLE),
    OPTION("prompt_embeds", OBSTACLE),
    OPTION("logits_processors", OBSTACLE),
    OPTION("custom_logit_processor", OBSTACLE),
    OPTION("vllm_xargs", OBSTACLE),
    OPTION("kv_transfer_params", OBSTACLE),
#undef OPTION
};

/* Those that take more than a glance. */
struct members {
    struct str n, max_tokens, max_completion_tokens, min_tokens, seed, temperature;
    struct str response_format, logprobs, tools, functions, tool_choice;
    struct str return_token_ids, include_stop, no_stop_trim, include_reasoning;
};

static bool is_zero(struct str value)
{
    char text[MAX_NUMBER_BYTES + 1] = "";
    if (value.length == 0 || value.length > MAX_NUMBER_BYTES)
        return false;
    memcpy(text, value.data, value.length);
    char *end;
    return strtod(text, &end) == 0 && *end == '\0';
}

static bool is_set(struct str value)
{
    if (value.length == 0 || str_is(value, "false") || str_is(value, "\"\"") || is_zero(value))
        return false;
    struct str inside = str_skip(value, 1);
    return (value.data[0] != '[' && value.data[0] != '{') || router_skim_value(&inside).length > 0;
}

static void read_option(struct foreign_request *request, struct str key, struct str value)
{
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        if (!router_skim_is(key, options[i].name) || !is_set(value))
            continue;
        request->has_schema |= options[i].meaning == SCHEMA;
        request->counts_output |= options[i].meaning == COUNTS_OUTPUT;
        if (options[i].meaning == OBSTACLE)
            request->obstacle = options[i].name.data;
    }
}

static bool find_members(struct foreign_request *request, struct members *found)
{
    const struct {
        struct str name;
        struct str *value;
    } wanted[] = {
        {STR("model"), &request->model},
        {STR("messages"), &request->messages},
        {STR("prompt"), &request->prompt},
        {STR("stop"), &request->stop},
        {STR("stream_options"), &request->stream_options},
        {STR("n"), &found->n},
        {STR("max_tokens"), &found->max_tokens},
        {STR("max_completion_tokens"), &found->max_completion_tokens},
        {STR("min_tokens"), &found->min_tokens},
        {STR("seed"), &found->seed},
        {STR("temperature"), &found->temperature},
        {STR("response_format"), &found->response_format},
        {STR("logprobs"), &found->logprobs},
        {STR("tools"), &found->tools},
        {STR("functions"), &found->functions},
        {STR("tool_choice"), &found->tool_choice},
        {STR("return_token_ids"), &found->return_token_ids},
        {STR("include_stop_str_in_output"), &found->include_stop},
        {STR("no_stop_trim"), &found->no_stop_trim},
        {STR("include_reasoning"), &found->include_reasoning},
    };
    struct str rest = router_skim_object(request->body);
    for (struct str key; (key = router_skim_value(&rest)).length > 0;) {
        struct str value = router_skim_value(&rest);
        value = str_is(value, "null") ? STR("") : value;
        for (size_t i = 0; i < COUNT_OF(wanted); i++)
            if (router_skim_is(key, wanted[i].name))
                *wanted[i].value = value;
        read_option(request, key, value);
    }
    return str_is(str_trim(rest), "}");
}

static bool has_media(struct str messages)
{
    struct str rest = router_skim_inside(messages, '[');
    for (struct str message; (message = router_skim_value(&rest)).length > 0;) {
        struct str content = router_skim_field(message, STR("content"));
        struct str parts = router_skim_inside(content, '[');
        for (struct str part; (part = router_skim_value(&parts)).length > 0;) {
            struct str type = router_skim_field(part, STR("type"));
            if (part.data[0] == '{' && !router_skim_is(type, STR("text")))
                return true;
        }
    }
    return false;
}

static bool is_prompt_list(struct str prompt)
{
    struct str rest = router_skim_inside(prompt, '[');
    struct str first = router_skim_value(&rest);
    if (first.length == 0 || (first.data[0] != '"' && first.data[0] != '['))
        return false;
    /* To llama.cpp, texts and ids side by side are one prompt. */
    for (struct str next; (next = router_skim_value(&rest)).length > 0;)
        if (next.data[0] >= '0' && next.data[0] <= '9')
            return false;
    return true;
}

static uint32_t count_prompts(const struct foreign_request *request)
{
    if (request->route == FOREIGN_CHAT || !is_prompt_list(request->prompt))
        return 1;
    return (uint32_t)MIN_OF(router_skim_length(request->prompt), UINT32_MAX);
}

/* Engines take 5.0 and "5" for 5. A limit that we read otherwise than they do would be lost. */
static bool read_count(struct str value, uint32_t *count)
{
    if (value.length > 2 && value.data[0] == '"')
        value = str_take(str_skip(value, 1), value.length - 2);
    if (str_ends_with(value, STR(".0")))
        value.length -= 2;
    return value.length == 0 || router_skim_count(value, count);
}

static void read_seed(struct foreign_request *request, struct str value)
{
    /* Engines take -1 for none. */
    if (value.length == 0 || str_is(value, "-1"))
        return;
    char text[MAX_NUMBER_BYTES + 1] = "";
    memcpy(text, value.data, MIN_OF(value.length, MAX_NUMBER_BYTES));
    char *end;
    errno = 0;
    request->seed = strtoll(text, &end, 10);
    request->has_seed = true;
    if (*end != '\0' || errno != 0)
        request->obstacle = "seed";
}

static void read_limits(struct foreign_request *request, const struct members *members)
{
    bool is_renamed = request->route == FOREIGN_CHAT && members->max_completion_tokens.length > 0;
    struct str limit = is_renamed ? members->max_completion_tokens : members->max_tokens;
    /* llama.cpp takes -1 for no limit. */
    if (!str_is(limit, "-1") && !read_count(limit, &request->max_tokens))
        request->obstacle = "max_tokens";
    if (!read_count(members->min_tokens, &request->min_tokens))
        request->obstacle = "min_tokens";
}

static bool has_flag(struct str object, struct str name)
{
    return is_set(router_skim_field(object, name));
}

bool foreign_request_read(struct foreign_request *request, enum foreign_route route,
                          struct str body)
{
    *request = (struct foreign_request){.route = route, .body = body, .choices_per_prompt = 1};
    struct members members = {0};
    if (!find_members(request, &members) || !read_count(members.n, &request->choices_per_prompt))
        return false;
    request->prompt_count = count_prompts(request);
    read_limits(request, &members);
    read_seed(request, members.seed);
    request->is_greedy = is_zero(members.temperature);
    request->wants_usage = has_flag(request->stream_options, STR("include_usage"));
    request->wants_running_usage = has_flag(request->stream_options, STR("continuous_usage_stats"));
    request->wants_ids = is_set(members.return_token_ids);
    request->wants_logprobs = members.logprobs.length > 0 && !str_is(members.logprobs, "false");
    request->keeps_stop = is_set(members.include_stop) || is_set(members.no_stop_trim);
    request->hides_thoughts = str_is(members.include_reasoning, "false");
    request->has_tools = (is_set(members.tools) || is_set(members.functions)) &&
                         !router_skim_is(members.tool_choice, STR("none"));
    request->has_media = has_media(request->messages);
    struct str format = router_skim_inside(members.response_format, '{');
    request->has_schema |= is_set(members.response_format) &&
                           !router_skim_is(router_skim_member(format, STR("type")), STR("text"));
    uint64_t choice_count = (uint64_t)request->choices_per_prompt * request->prompt_count;
    return choice_count > 0 && choice_count <= FOREIGN_MAX_CHOICES;
}

struct str foreign_request_prompt(const struct foreign_request *request, uint32_t index)
{
    if (!is_prompt_list(request->prompt))
        return request->prompt;
    struct str rest = router_skim_inside(request->prompt, '[');
    for (uint32_t i = 0; i < index; i++)
        router_skim_value(&rest);
    return router_skim_value(&rest);
}

const char *foreign_route_path(enum foreign_route route)
{
    return route == FOREIGN_CHAT ? "/v1/chat/completions" : "/v1/completions";
}
