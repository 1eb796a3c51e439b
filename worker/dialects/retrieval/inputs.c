#include "worker/dialects/retrieval/inputs.h"

#include <stdio.h>

#include "common/base/memory.h"
#include "worker/dialects/retrieval/options.h"
#include "worker/generation/parameters.h"

/* A text that is too long is told its length, unless it exceeds the limit by more tokens. */
#define MAX_COUNTED_EXCESS 65536

bool inputs_start(struct inputs *inputs, struct request *request, const struct fields *body)
{
    *inputs = (struct inputs){.request = request, .body = body};
    request->kind = REQUEST_POOL;
    return retrieval_check_unsupported(body) && parameters_read_salt(request, body) &&
           retrieval_read_truncation(request->model, body, &inputs->truncation) &&
           retrieval_read_prompt(request->model, body, &inputs->prompt);
}

bool inputs_find(const struct fields *body, const char *const *names, struct input_list *list)
{
    *list = (struct input_list){.name = names[0]};
    for (; *names; names++) {
        json_object *value = json_member(body->object, *names);
        if (value && list->value)
            return fields_refuse(body, *names, "cannot be combined with `%s`", list->name);
        if (value)
            *list = (struct input_list){.name = *names, .value = value};
    }
    if (!list->value)
        return fields_refuse(body, list->name, "is required");
    list->is_list = json_object_is_type(list->value, json_type_array);
    list->count = list->is_list ? json_count(list->value) : 1;
    if (list->count == 0)
        return fields_refuse(body, list->name, "must not be empty");
    /* A list of numbers is one input. */
    if (list->is_list &&
        json_object_is_type(json_object_array_get_idx(list->value, 0), json_type_int)) {
        list->is_list = false;
        list->count = 1;
    }
    return list->count <= WIRE_MAX_INPUTS ||
           fields_refuse(body, list->name, "has %zu entries; the limit is %d", list->count,
                         WIRE_MAX_INPUTS);
}

json_object *inputs_get(const struct input_list *list, size_t index, struct input *input)
{
    if (!list->is_list) {
        snprintf(input->name, sizeof(input->name), "%s", list->name);
        return list->value;
    }
    snprintf(input->name, sizeof(input->name), "%s[%zu]", list->name, index);
    return json_object_array_get_idx(list->value, index);
}

struct str inputs_text(const json_object *value)
{
    const json_object *text = json_member(value, "text");
    return json_to_str(text ? text : value);
}

static bool refuse_as_too_long(const struct inputs *inputs, const struct input *first,
                               const struct input *second, const char *about, size_t count)
{
    char partner[INPUT_NAME_SIZE + sizeof("with `` ")] = "";
    if (second)
        snprintf(partner, sizeof(partner), "with `%s` ", first->name);
    fields_refuse(inputs->body, second ? second->name : first->name,
                  "%scomes to %s%zu tokens, and this model's maximum context length is %u tokens; "
                  "shorten it, or send \"truncate_prompt_tokens\": -1 to have it cut to fit",
                  partner, about, count, inputs->request->model->context_tokens);
    inputs->body->problem->code = "context_length_exceeded";
    return false;
}

/* The checkpoint's prompt may spell special tokens. The client's text may not. */
static bool encode(const struct served_model *model, struct str prompt, struct str text,
                   size_t limit, struct token_list *tokens, struct error *error)
{
    struct traced_text traced = {0};
    traced_text_append(&traced, prompt, TRUST_SERVER);
    traced_text_append(&traced, text, model->allows_special_tokens ? TRUST_SERVER : TRUST_CLIENT);
    bool ok = tokenizer_encode_traced(model->tokenizer, &traced, model->markup, false, limit,
                                      tokens, error);
    traced_text_free(&traced);
    return ok;
}

bool inputs_tokenize(const struct inputs *inputs, const struct model_prompt *prompt,
                     const json_object *value, struct input *input)
{
    const struct served_model *model = inputs->request->model;
    struct str text = inputs_text(value);
    if (!text.data)
        return fields_refuse(inputs->body, input->name,
                             "must be a string, or an object with a string as its `text`");
    struct str start = str_from(prompt ? prompt->text : "");
    struct error error;
    input->tokens.count = 0;
    bool ok = !prompt || encode(model, start, STR(""), SIZE_MAX, &input->tokens, &error);
    input->prompt_length = input->tokens.count;

    /* How a pair is cut depends on which text is the longer, so all of each is counted. */
    bool is_cut = input->max_tokens > 0 || inputs->truncation.max_tokens != SIZE_MAX;
    size_t limit = is_cut ? SIZE_MAX : model->context_tokens + MAX_COUNTED_EXCESS;
    input->tokens.count = 0;
    if (!ok || !encode(model, start, text, limit, &input->tokens, &error))
        return fields_refuse(inputs->body, input->name, "cannot be tokenized: %s", error.message);
    if (input->max_tokens > 0)
        input->tokens.count = MIN_OF(input->tokens.count, input->prompt_length + input->max_tokens);
    return input->tokens.count <= limit ||
           refuse_as_too_long(inputs, input, NULL, "more than ", limit);
}

static struct prompt *add_prompt(struct inputs *inputs)
{
    struct request *request = inputs->request;
    request->prompts = memory_grow(request->prompts, &inputs->prompt_capacity,
                                   request->prompt_count + 1, sizeof(*request->prompts));
    request->prompts[request->prompt_count] = (struct prompt){0};
    return &request->prompts[request->prompt_count++];
}

/* `lead` special tokens come before the first input's own. */
static bool finish_prompt(struct inputs *inputs, struct prompt *prompt, size_t lead,
                          const struct input *first, const struct input *second)
{
    const struct served_model *model = inputs->request->model;
    const struct token_list *tokens = &prompt->tokens;
    const char *name = second ? second->name : first->name;
    if (tokens->count > model->context_tokens)
        return refuse_as_too_long(inputs, first, second, "", tokens->count);
    if (!prompt_check_length(model, inputs->body, name, tokens->count, 0))
        return false;
    for (size_t i = 0; i < tokens->count; i++) {
        if ((uint32_t)tokens->ids[i] >= model->config->vocab_size)
            return fields_refuse(inputs->body, name,
                                 "has token %d, which the model has no weights for",
                                 tokens->ids[i]);
    }
    if (model->config->output.skips_prompt && first->prompt_length > 0)
        prompt->skipped_count = (uint32_t)MIN_OF(lead + first->prompt_length, tokens->count - 1);

    size_t most = MAX_OF((size_t)INPUTS_MAX_TOKENS, model->context_tokens);
    inputs->token_count += tokens->count;
    return inputs->token_count <= most ||
           fields_refuse(inputs->body, name,
                         "brings the request to more than %zu tokens; send fewer inputs at once",
                         most);
}

bool inputs_add(struct inputs *inputs, const struct input *first, const struct input *second)
{
    const struct served_model *model = inputs->request->model;
    size_t frame_length = tokenizer_frame_length(model->tokenizer, second != NULL);
    size_t fewest = frame_length + (second ? 2 : 1);
    if (inputs->truncation.max_tokens < fewest)
        return fields_refuse(inputs->body, "truncate_prompt_tokens",
                             "must be at least %zu, to leave room for text beside the model's "
                             "special tokens",
                             fewest);

    struct token_list first_tokens = first->tokens;
    struct token_list second_tokens = second ? second->tokens : (struct token_list){0};
    size_t length = frame_length + first_tokens.count + second_tokens.count;
    size_t excess = length - MIN_OF(length, model->context_tokens);
    const struct input *last = second ? second : first;
    if (inputs->truncation.max_tokens == SIZE_MAX && last->is_cut_to_fit &&
        last->prompt_length + excess < last->tokens.count)
        (second ? &second_tokens : &first_tokens)->count -= excess;

    struct prompt *prompt = add_prompt(inputs);
    size_t typed = tokenizer_frame(model->tokenizer, &first_tokens, second ? &second_tokens : NULL,
                                   inputs->truncation, &prompt->tokens);
    prompt->first_of_type_1 = typed < prompt->tokens.count ? (uint32_t)typed : 0;
    return finish_prompt(inputs, prompt, tokenizer_frame_of(model->tokenizer).before->count, first,
                         second);
}

bool inputs_add_bare(struct inputs *inputs, const struct input *input)
{
    struct prompt *prompt = add_prompt(inputs);
    size_t count = MIN_OF(input->tokens.count, inputs->truncation.max_tokens);
    size_t start = inputs->truncation.left ? input->tokens.count - count : 0;
    for (size_t i = 0; i < count; i++)
        token_list_append(&prompt->tokens, input->tokens.ids[start + i]);
    return finish_prompt(inputs, prompt, 0, input, NULL);
}
