#include "worker/generation/request.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/generation/constraint/constraint.h"
#include "worker/generation/conversation/syntax.h"
#include "worker/generation/truncation.h"

/* Each choice has a copy of its prompt. So many may have any prompt that fits the context. */
#define CHOICES_OF_ANY_LENGTH 128
#define MAX_COPIED_TOKENS (1 << 25)
#define MAX_ECHOED_BYTES WIRE_MAX_FRAME_BYTES

void request_start(struct request *request, const struct served_model *model,
                   const struct wire_envelope *envelope)
{
    const struct model_sampling *defaults = &model->config->sampling;
    *request = (struct request){
        .model = model,
        .created_s = envelope->created_s,
        .tenant = envelope->tenant,
        .origin.tenant = {envelope->tenant.low, envelope->tenant.high},
        .room = envelope->room > 0 ? envelope->room : served_model_room(model),
        .choices_per_prompt = 1,
        .max_tokens = defaults->max_tokens > 0 ? MIN_OF(defaults->max_tokens, MODEL_MAX_POSITIONS)
                                               : MODEL_MAX_POSITIONS,
        .sampling.seed = envelope->seed,
        .sampling.temperature = defaults->temperature,
        .sampling.top_p = defaults->top_p,
        .sampling.min_p = defaults->min_p,
        .sampling.top_k = defaults->top_k,
        .sampling.repetition_penalty = defaults->repetition_penalty,
        .sampling.presence_penalty = defaults->presence_penalty,
        .sampling.frequency_penalty = defaults->frequency_penalty,
        .sampling.top_count = PLAN_NONE,
        .skip_special_tokens = true,
        .reports_cached_tokens = model->reports_cached_tokens,
    };
    memcpy(request->id, envelope->id, sizeof(request->id));
}

void request_free(struct request *request)
{
    for (uint32_t i = 0; i < request->prompt_count; i++)
        prompt_free(&request->prompts[i]);
    for (size_t i = 0; i < request->stop_count; i++)
        free((char *)request->stops[i].data);
    syntax_free(&request->syntax);
    token_rules_release(request->rules);
    grammar_release(request->grammar);
    free(request->prompts);
    free(request->biases);
    *request = (struct request){0};
}

size_t request_prompt_tokens(const struct request *request)
{
    size_t sum = 0;
    for (uint32_t i = 0; i < request->prompt_count; i++)
        sum += request->prompts[i].tokens.count;
    return sum;
}

static bool read_text_prompts(struct request *request, const struct fields *fields,
                              struct truncation truncation)
{
    const struct served_model *model = request->model;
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
        if (!prompt_from_value(model, fields, truncation_use(truncation),
                               is_batch ? json_object_array_get_idx(value, i) : value, prompt))
            return false;
        truncation_apply(truncation, model, prompt);
        if (!prompt_check_length(model, fields, "prompt", prompt->tokens.count,
                                 request->max_tokens > 0))
            return false;
    }
    return true;
}

static bool read_chat_prompt(struct request *request, const struct fields *fields,
                             const struct tools *tools, struct truncation truncation)
{
    const struct served_model *model = request->model;
    request->prompts = memory_alloc(1, sizeof(*request->prompts));
    request->prompt_count = 1;
    request->syntax.thought = model->style.thought;
    enum prompt_use use =
        request->counts_overflow ? PROMPT_TO_RUN_UNBOUNDED : truncation_use(truncation);
    if (!syntax_set_calls(&request->syntax, &model->style, fields, tools) ||
        !prompt_from_messages(model, fields, tools, use, request->created_s, request->prompts))
        return false;
    truncation_apply(truncation, model, request->prompts);
    return prompt_check_length(model, fields, "messages", request->prompts->tokens.count, 1);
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

static bool check_echo(const struct request *request, const struct fields *fields)
{
    size_t bytes = 0;
    for (uint32_t i = 0; request->echo && i < request->prompt_count; i++) {
        const struct token_list *tokens = &request->prompts[i].tokens;
        size_t spelled = 0;
        for (size_t j = 0; j < tokens->count; j++)
            spelled += tokenizer_token_bytes(request->model->tokenizer, tokens->ids[j]).length;
        bytes += MAX_OF(spelled, request->prompts[i].text.length) * request->choices_per_prompt;
    }
    return bytes <= MAX_ECHOED_BYTES ||
           fields_refuse(fields, "echo", "comes to %zu bytes in all choices; the limit is %zu MiB",
                         bytes, MAX_ECHOED_BYTES / MIB);
}

static bool check_choice_count(const struct request *request, const struct fields *fields)
{
    struct error error;
    uint32_t count = request_choice_count(request);
    size_t copied = request_prompt_tokens(request) * request->choices_per_prompt;
    if (count > CHOICES_OF_ANY_LENGTH && copied > MAX_COPIED_TOKENS)
        return fields_refuse(
            fields, "n",
            "times the prompts' tokens comes to %zu; with more than %d choices the "
            "limit is %d",
            copied, CHOICES_OF_ANY_LENGTH, MAX_COPIED_TOKENS);
    if (!request->grammar)
        return true;
    if (!grammar_check_matcher_count(request->grammar, count, &error))
        return fields_refuse(fields, request->choices_per_prompt > 1 ? "n" : "prompt",
                             "asks for too many choices: %s", error.message);
    return grammar_has_room(request->grammar, count) ||
           http_problem_set(
               fields->problem, 429, "overloaded", NULL,
               "the worker has no memory to spare for so large a format; try again later");
}

/* The grammar depends on the prompt, which may have opened or closed the model's thinking. */
static bool read_prompts_and_grammar(struct request *request, const struct fields *fields)
{
    const struct served_model *model = request->model;
    struct format format;
    struct tools tools = {0};
    struct truncation truncation;
    bool separate_reasoning = true;
    bool ok =
        format_read(&format, fields) && tools_read(&tools, fields) &&
        fields_bool(fields, "separate_reasoning", &separate_reasoning) &&
        truncation_read(&truncation, fields, request->room, request->max_tokens) &&
        (request->kind == REQUEST_REPLY ? read_chat_prompt(request, fields, &tools, truncation)
                                        : read_text_prompts(request, fields, truncation));
    if (ok) {
        format.continues_prompt = request->kind != REQUEST_REPLY;
        request->syntax.thinking = request->prompts->thinking;
        request->syntax.thought_is_content = !separate_reasoning || model->style.thought_is_content;
        ok = check_conflicts(request->prompts, fields, &format, &tools) &&
             constraint_compile(model->grammars, request->tenant.low, &format, &tools,
                                &request->syntax, &request->grammar, fields->problem) &&
             check_choice_count(request, fields) && check_echo(request, fields);
        if (!request->grammar && !request->prompts->begins_answer)
            syntax_allow_late_thought(&request->syntax, &model->style);
    }
    tools_free(&tools);
    format_free(&format);
    return ok;
}

bool request_read_conversation(struct request *request, const struct fields *conversation)
{
    request->kind = REQUEST_REPLY;
    return read_prompts_and_grammar(request, conversation);
}

bool request_read_texts(struct request *request, const struct fields *fields)
{
    request->kind = REQUEST_CONTINUE;
    return read_prompts_and_grammar(request, fields);
}
