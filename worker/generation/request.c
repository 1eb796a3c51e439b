#include "worker/generation/request.h"

#include <float.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/generation/constraint/constraint.h"
#include "worker/generation/conversation/syntax.h"
#include "worker/generation/unsupported.h"

#define DEFAULT_COMPLETION_TOKENS 16
/* Below this, dividing by the temperature overflows, and the best token wins anyway. */
#define GREEDY_TEMPERATURE 1e-5f

static bool read_seed(const struct fields *fields, uint64_t *seed)
{
    const json_object *member = json_member(fields->object, "seed");
    int64_t value = (int64_t)*seed;
    if (json_object_is_type(member, json_type_int) && json_object_get_uint64(member) > INT64_MAX)
        value = (int64_t)json_object_get_uint64(member);
    else if (!fields_integer(fields, "seed", INT64_MIN, INT64_MAX, &value))
        return false;
    *seed = (uint64_t)value;
    return true;
}

static bool read_sampling(struct sampling *sampling, const struct served_model *model,
                          const struct fields *fields)
{
    const struct model_sampling *defaults = &model->config->sampling;
    int64_t top_k = defaults->top_k;
    sampling->temperature = defaults->temperature;
    sampling->top_p = defaults->top_p;
    sampling->min_p = defaults->min_p;
    sampling->repetition_penalty = defaults->repetition_penalty;
    if (!read_seed(fields, &sampling->seed) ||
        !fields_float(fields, "temperature", 0, 100, &sampling->temperature) ||
        !fields_float(fields, "top_p", 0, 1, &sampling->top_p) ||
        !fields_float(fields, "min_p", 0, 1, &sampling->min_p) ||
        !fields_integer(fields, "top_k", -1, INT64_MAX, &top_k) ||
        !fields_float(fields, "presence_penalty", -2, 2, &sampling->presence_penalty) ||
        !fields_float(fields, "frequency_penalty", -2, 2, &sampling->frequency_penalty) ||
        !fields_float(fields, "repetition_penalty", 0.01, 100, &sampling->repetition_penalty))
        return false;
    sampling->top_k = top_k > 0 && top_k < model->config->vocab_size ? (uint32_t)top_k : 0;
    if (sampling->temperature < GREEDY_TEMPERATURE || sampling->top_p < FLT_MIN) {
        sampling->temperature = 0;
        sampling->top_p = 1;
    }
    return true;
}

static bool read_biases(struct request *request, uint32_t vocab_size, const struct fields *fields)
{
    json_object *biases = NULL;
    if (!fields_typed(fields, "logit_bias", json_type_object, &biases))
        return false;
    if (!biases)
        return true;
    if (json_object_object_length(biases) > SAMPLING_MAX_BIASES)
        return fields_refuse(fields, "logit_bias", "may have %d entries at most",
                             SAMPLING_MAX_BIASES);

    request->biases =
        memory_alloc((size_t)json_object_object_length(biases), sizeof(*request->biases));
    json_object_object_foreach (biases, key, value) {
        char *end;
        unsigned long token = strtoul(key, &end, 10);
        double bias;
        if (key[0] < '0' || key[0] > '9' || *end != '\0' || token >= vocab_size)
            return fields_refuse(fields, "logit_bias", "must have token ids from 0 to %u as keys",
                                 vocab_size - 1);
        if (!json_to_number(value, &bias) || bias < -100 || bias > 100)
            return fields_refuse(fields, "logit_bias", "must have values from -100 to 100");
        request->biases[request->bias_count++] = (struct token_bias){(int32_t)token, (float)bias};
    }
    return true;
}

static bool read_stop_strings(struct request *request, const struct fields *fields)
{
    const json_object *stop = json_member(fields->object, "stop");
    bool is_list = json_object_is_type(stop, json_type_array);
    size_t count = is_list ? json_count(stop) : stop != NULL;
    if (count > REQUEST_MAX_STOPS)
        return fields_refuse(fields, "stop", "may hold %d strings at most", REQUEST_MAX_STOPS);
    for (size_t i = 0; i < count; i++) {
        struct str text = json_to_str(is_list ? json_object_array_get_idx(stop, i) : stop);
        if (!text.data || text.length > REQUEST_MAX_STOP_BYTES)
            return fields_refuse(fields, "stop",
                                 "must be a string, or an array of strings, of at most %d bytes",
                                 REQUEST_MAX_STOP_BYTES);
        if (text.length > 0)
            request->stops[request->stop_count++] =
                (struct str){memory_copy(text.data, text.length), text.length};
    }
    bool no_trim = false;
    bool ok = fields_bool(fields, "include_stop_str_in_output", &request->keep_stop) &&
              fields_bool(fields, "no_stop_trim", &no_trim);
    request->keep_stop |= no_trim;
    return ok;
}

static bool read_stop_tokens(struct sampling *sampling, const struct served_model *model,
                             const struct fields *fields)
{
    _Static_assert(REQUEST_MAX_STOPS + COUNT_OF(model->eos_tokens) <= SAMPLING_MAX_STOP_TOKENS,
                   "there must be room for the request's stop tokens and the model's");
    bool ignore_eos = false;
    json_object *ids = NULL;
    if (!fields_bool(fields, "ignore_eos", &ignore_eos) ||
        !fields_typed(fields, "stop_token_ids", json_type_array, &ids))
        return false;
    if (json_count(ids) > REQUEST_MAX_STOPS)
        return fields_refuse(fields, "stop_token_ids", "may hold %d ids at most",
                             REQUEST_MAX_STOPS);
    sampling->stop_token_count = (uint32_t)json_count(ids);
    for (uint32_t i = 0; !ignore_eos && i < model->eos_count; i++)
        sampling->stop_tokens[sampling->stop_token_count++] = model->eos_tokens[i];
    return fields_token_ids(fields, "stop_token_ids", ids, model->config->vocab_size,
                            sampling->stop_tokens);
}

/* A limit that the request did not set is no reason to refuse its `min_tokens`. */
static int64_t default_chat_tokens(const struct served_model *model, const struct fields *fields)
{
    int64_t limit = model->config->sampling.max_tokens;
    int64_t min_tokens;
    if (limit == 0)
        return INT64_MAX;
    return json_to_integer(json_member(fields->object, "min_tokens"), &min_tokens)
               ? MAX_OF(limit, min_tokens)
               : limit;
}

static bool read_lengths(struct request *request, const struct served_model *model,
                         const struct fields *fields)
{
    bool is_chat = request->endpoint == WIRE_CHAT;
    int64_t fewest = is_chat ? 1 : 0;
    int64_t max_tokens = is_chat ? default_chat_tokens(model, fields) : DEFAULT_COMPLETION_TOKENS;
    int64_t min_tokens = 0;
    int64_t choices = 1;
    /* Of these names for one limit, a later one overrules an earlier. */
    if (!fields_integer(fields, "max_new_tokens", fewest, INT64_MAX, &max_tokens) ||
        !fields_integer(fields, "max_tokens", fewest, INT64_MAX, &max_tokens) ||
        !fields_integer(fields, "max_completion_tokens", fewest, INT64_MAX, &max_tokens))
        return false;
    request->max_tokens = (uint32_t)MIN_OF(max_tokens, MODEL_MAX_POSITIONS);
    if (!fields_integer(fields, "min_tokens", 0, request->max_tokens, &min_tokens) ||
        !fields_integer(fields, "n", 1, REQUEST_MAX_CHOICES, &choices))
        return false;
    request->sampling.min_tokens = (uint32_t)min_tokens;
    request->choices_per_prompt = (uint32_t)choices;

    int64_t best_of = choices;
    if (!fields_integer(fields, "best_of", 1, REQUEST_MAX_CHOICES, &best_of))
        return false;
    return best_of <= choices || fields_refuse(fields, "best_of", "above `n` is not supported");
}

static bool read_logprobs(struct request *request, const struct fields *fields)
{
    int64_t top_count = PLAN_NONE;
    if (request->endpoint == WIRE_COMPLETION) {
        const json_object *member = json_member(fields->object, "logprobs");
        bool is_off =
            json_object_is_type(member, json_type_boolean) && !json_object_get_boolean(member);
        if (!is_off && !fields_integer(fields, "logprobs", 0, PLAN_MAX_TOP, &top_count))
            return false;
    } else {
        bool wanted = false;
        if (!fields_bool(fields, "logprobs", &wanted) ||
            !fields_integer(fields, "top_logprobs", 0, PLAN_MAX_TOP, &top_count))
            return false;
        if (!wanted && top_count > 0)
            return fields_refuse(fields, "top_logprobs", "needs `logprobs` to be true");
        top_count = wanted ? MAX_OF(top_count, 0) : PLAN_NONE;
    }
    request->sampling.top_count = (int32_t)top_count;
    return fields_bool(fields, "return_tokens_as_token_ids", &request->tokens_as_ids);
}

static bool read_presentation(struct request *request, const struct fields *fields)
{
    struct fields options = {NULL, "stream_options.", fields->problem};
    request->skip_special_tokens = request->include_reasoning = true;
    if (!fields_bool(fields, "stream", &request->stream) ||
        !fields_typed(fields, "stream_options", json_type_object, &options.object) ||
        !fields_bool(&options, "include_usage", &request->include_usage) ||
        !fields_bool(&options, "continuous_usage_stats", &request->usage_in_every_event) ||
        !fields_bool(fields, "include_reasoning", &request->include_reasoning) ||
        !fields_bool(fields, "skip_special_tokens", &request->skip_special_tokens) ||
        !fields_bool(fields, "echo", &request->echo))
        return false;
    return !request->echo || request->endpoint == WIRE_COMPLETION ||
           fields_refuse(fields, "echo", "is supported only on /v1/completions");
}

/* Without a salt, the count of cached tokens would tell of the prompts of others with this key. */
static bool read_salt(struct request *request, const struct served_model *model,
                      const struct fields *fields)
{
    struct str salt = {0};
    if (!fields_string(fields, "cache_salt", &salt))
        return false;
    request->tenant = tenant_narrow(request->tenant, TENANT_SALT, salt);
    request->reports_cached_tokens = salt.length > 0 || model->reports_cached_tokens;
    return true;
}

/* vLLM puts its prefix before the client's id, and SGLang does not. */
static bool read_id(struct request *request, const struct fields *fields, const char *own_id)
{
    const char *name = json_member(fields->object, "rid") ? "rid" : "request_id";
    struct str id = str_from(own_id);
    if (!fields_string(fields, name, &id))
        return false;
    if (id.length > REQUEST_MAX_ID_BYTES)
        return fields_refuse(fields, name, "may have %d bytes at most", REQUEST_MAX_ID_BYTES);
    if (strcmp(name, "rid") != 0)
        buffer_append(&request->id,
                      request->endpoint == WIRE_CHAT ? STR("chatcmpl-") : STR("cmpl-"));
    buffer_append(&request->id, id);
    return true;
}

static bool read_text_prompts(struct request *request, const struct served_model *model,
                              const struct fields *fields)
{
    json_object *value = json_member(fields->object, "prompt");
    if (!value)
        return fields_refuse(fields, "prompt", "is required");
    const json_object *first = json_count(value) > 0 ? json_object_array_get_idx(value, 0) : NULL;
    bool is_batch =
        json_object_is_type(first, json_type_string) || json_object_is_type(first, json_type_array);
    size_t count = is_batch ? json_count(value) : 1;
    if (count * request->choices_per_prompt > REQUEST_MAX_CHOICES)
        return fields_refuse(fields, "prompt", "and `n` ask for %zu choices; the limit is %d",
                             count * request->choices_per_prompt, REQUEST_MAX_CHOICES);

    request->prompts = memory_alloc(count, sizeof(*request->prompts));
    for (size_t i = 0; i < count; i++) {
        struct prompt *prompt = &request->prompts[request->prompt_count++];
        if (!prompt_from_value(model, fields, PROMPT_TO_RUN,
                               is_batch ? json_object_array_get_idx(value, i) : value, prompt) ||
            !prompt_check_length(model, fields, "prompt", prompt->tokens.count,
                                 request->max_tokens > 0))
            return false;
    }
    return true;
}

static bool read_chat_prompt(struct request *request, const struct served_model *model,
                             const struct fields *fields, const struct tools *tools, int64_t now_s)
{
    request->prompts = memory_alloc(1, sizeof(*request->prompts));
    request->prompt_count = 1;
    request->syntax.thought = model->style.thought;
    return syntax_set_calls(&request->syntax, &model->style, fields, tools) &&
           prompt_from_messages(model, fields, tools, PROMPT_TO_RUN, now_s, request->prompts) &&
           prompt_check_length(model, fields, "messages", request->prompts->tokens.count, 1);
}

/* Refuses what a grammar would have to ignore. As at OpenAI, forced calls overrule
 * `response_format`. */
static bool check_conflicts(const struct prompt *prompt, const struct fields *fields,
                            const struct format *format, const struct tools *tools)
{
    bool has_format = format->kind != FORMAT_TEXT;
    if (has_format && tools->required &&
        !str_starts_with(str_from(format->param), STR("response_format")))
        return fields_refuse(fields, format->param,
                             "cannot be combined with a `tool_choice` that forces a call");
    if (prompt->begins_answer && (has_format || tools->required))
        return fields_refuse(fields, "continue_final_message",
                             "cannot be combined with `%s`, which shapes an answer from its start, "
                             "unless the last message holds only a thought",
                             tools->required ? "tool_choice" : format->param);
    return true;
}

static bool check_choice_count(const struct request *request, const struct fields *fields)
{
    struct error error;
    uint32_t count = request->prompt_count * request->choices_per_prompt;
    return !request->grammar || grammar_check_matcher_count(request->grammar, count, &error) ||
           fields_refuse(fields, request->choices_per_prompt > 1 ? "n" : "prompt",
                         "asks for too many choices: %s", error.message);
}

/* The grammar depends on the prompt, which may have opened or closed the model's thinking. */
static bool read_prompts_and_grammar(struct request *request, const struct served_model *model,
                                     const struct fields *fields, int64_t now_s)
{
    struct format format;
    struct tools tools = {0};
    bool separate_reasoning = true;
    bool ok =
        format_read(&format, fields) && tools_read(&tools, fields) &&
        fields_bool(fields, "separate_reasoning", &separate_reasoning) &&
        (request->endpoint == WIRE_CHAT ? read_chat_prompt(request, model, fields, &tools, now_s)
                                        : read_text_prompts(request, model, fields));
    if (ok) {
        request->syntax.thinking = request->prompts->thinking;
        request->syntax.thought_is_content = !separate_reasoning || model->style.thought_is_content;
        ok = check_conflicts(request->prompts, fields, &format, &tools) &&
             constraint_compile(model->grammars, request->tenant.low, &format, &tools,
                                &request->syntax, &request->grammar, fields->problem) &&
             check_choice_count(request, fields);
        if (!request->grammar && !request->prompts->begins_answer)
            syntax_allow_late_thought(&request->syntax, &model->style);
    }
    tools_free(&tools);
    format_free(&format);
    return ok;
}

bool request_read(struct request *request, const struct served_model *model,
                  const struct wire_envelope *envelope, struct http_problem *problem)
{
    struct fields fields;
    bool parsed = fields_parse(&fields, envelope->body, problem);
    *request = (struct request){
        .endpoint = envelope->endpoint,
        .tenant = envelope->tenant,
        .sampling.seed = envelope->seed,
    };
    /* The prompt and the grammar come last, since only they cost much. */
    bool ok = parsed && fields_check_served_model(&fields, model) &&
              unsupported_check(&fields, request->endpoint == WIRE_CHAT) &&
              read_id(request, &fields, envelope->id) && read_lengths(request, model, &fields) &&
              read_salt(request, model, &fields) &&
              read_sampling(&request->sampling, model, &fields) &&
              read_biases(request, model->config->vocab_size, &fields) &&
              read_stop_strings(request, &fields) &&
              read_stop_tokens(&request->sampling, model, &fields) &&
              read_logprobs(request, &fields) && read_presentation(request, &fields) &&
              read_prompts_and_grammar(request, model, &fields, envelope->created_s);
    json_object_put(fields.object);
    return ok;
}

void request_free(struct request *request)
{
    for (uint32_t i = 0; i < request->prompt_count; i++)
        prompt_free(&request->prompts[i]);
    for (size_t i = 0; i < request->stop_count; i++)
        free((char *)request->stops[i].data);
    syntax_free(&request->syntax);
    grammar_release(request->grammar);
    buffer_free(&request->id);
    free(request->prompts);
    free(request->biases);
    *request = (struct request){0};
}
