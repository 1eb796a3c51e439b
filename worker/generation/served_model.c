#include "worker/generation/served_model.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "worker/generation/conversation/chat_markup.h"
#include "worker/generation/fingerprint.h"

struct option_list served_model_names(const struct engine_settings *settings)
{
    if (settings->served_model_names.count > 0)
        return settings->served_model_names;
    return (struct option_list){(char **)&settings->model, 1};
}

const char *served_model_name(const struct engine_settings *settings)
{
    return served_model_names(settings).items[0];
}

static void add_eos_token(struct served_model *model, int32_t token)
{
    uint32_t place = 0;
    while (place < model->eos_count && model->eos_tokens[place] < token)
        place++;
    if (place < model->eos_count && model->eos_tokens[place] == token)
        return;
    memmove(&model->eos_tokens[place + 1], &model->eos_tokens[place],
            (model->eos_count++ - place) * sizeof(token));
    model->eos_tokens[place] = token;
}

static void add_spelled_eos_token(struct served_model *model, struct str spelling)
{
    int32_t token = spelling.length > 0 ? tokenizer_find(model->tokenizer, spelling) : -1;
    if (token >= 0 && (uint32_t)token < model->config->vocab_size)
        add_eos_token(model, token);
}

/* Chat models often name their end-of-turn token only in tokenizer_config.json. */
static void collect_eos_tokens(struct served_model *model)
{
    const struct model_spec *config = model->config;
    for (uint32_t i = 0; i < config->eos_count; i++)
        add_eos_token(model, config->eos_tokens[i]);
    add_spelled_eos_token(model, chat_template_special_token(model->chat, "eos_token"));
    for (size_t i = 0; i < COUNT_OF(model->style.end_tokens); i++)
        add_spelled_eos_token(model, model->style.end_tokens[i]);
}

/* A default may turn thinking off, but a request can turn it on again. */
static bool settle_style(struct served_model *model, const struct engine_settings *settings,
                         struct error *error)
{
    model->style = chat_style_detect(model->chat, settings);
    if (!model->template_variables)
        return true;
    if (!chat_template_set_defaults(model->chat, str_from(model->template_variables), error))
        return error_prefix(error, "--default-chat-template-kwargs");
    enum reply_thinking thinking = model->style.thinking;
    model->style = chat_style_detect(model->chat, settings);
    if (model->style.thinking == REPLY_NO_THINKING)
        model->style.thinking = thinking;
    return true;
}

/* A checkpoint's own template is often left over from its base model, so only the flag's counts. */
static bool settle_inputs(struct served_model *model, const struct engine_settings *settings,
                          struct error *error)
{
    const struct model_output *output = &model->config->output;
    model->templates_pairs = output->task == MODEL_SCORES && settings->chat_template;
    if (output->token_head && !model->templates_pairs && !model->allows_special_tokens)
        return error_set(error,
                         "classifier_from_token needs the prompt that the model was trained on: "
                         "give --chat-template, or --allow-special-tokens if clients write that "
                         "prompt themselves");
    return output->task == MODEL_GENERATES || output->token_head || model->templates_pairs ||
           model_prompts_load(model->setup.group.setup.folder, &model->prompts, error);
}

static bool load(struct served_model *model, const struct engine_settings *settings,
                 const struct devices *devices, const struct model_location *location,
                 struct error *error)
{
    if (!engine_setup_make(settings, devices, location->folder, location->preview, &model->setup,
                           error))
        return false;
    const struct rank_setup *rank = &model->setup.group.setup;
    model->config = &rank->model;
    model->context_tokens = rank->max_positions;
    model->cache_tokens = engine_setup_cache_tokens(&model->setup);
    model->is_short_of_room = served_model_room(model) < model->setup.asked_positions;
    fingerprint_write_numerics(model, model->numerics);

    if (!settle_inputs(model, settings, error))
        return false;

    char *path = memory_format("%s/tokenizer.json", rank->folder);
    model->tokenizer = model->config->output.lower_case ? tokenizer_load_lower_case(path, error)
                                                        : tokenizer_load(path, error);
    if (model->tokenizer)
        model->chat = chat_template_load(rank->folder, settings->chat_template, error);
    bool ok = model->chat && settle_style(model, settings, error) &&
              chat_style_check(&model->style, model->tokenizer, error);
    if (ok) {
        collect_eos_tokens(model);
        model->markup = chat_markup_find(model);
        model->grammars = grammar_library_create(model->tokenizer, model->config->vocab_size,
                                                 model->eos_tokens, model->eos_count);
        model->reports_cached_tokens = settings->report_cached_tokens;
    }
    free(path);
    return ok;
}

struct served_model *served_model_load(const struct engine_settings *settings,
                                       const struct devices *devices,
                                       const struct model_location *location, struct error *error)
{
    struct served_model *model = memory_alloc(1, sizeof(*model));
    struct option_list names = served_model_names(settings);
    for (size_t i = 0; i < names.count; i++)
        option_list_append(&model->names, memory_format("%s", names.items[i]));
    model->allows_special_tokens = settings->allow_special_tokens;
    if (settings->template_variables)
        model->template_variables = memory_format("%s", settings->template_variables);
    model->name = model->names.items[0];
    model->loaded_s = clock_wall_ms() / 1000;
    memcpy(model->commit, location->commit, sizeof(model->commit));
    if (load(model, settings, devices, location, error))
        return model;
    served_model_free(model);
    return NULL;
}

bool served_model_check(const struct engine_settings *settings, const struct devices *devices,
                        const struct model_location *location, struct error *error)
{
    struct served_model *model = served_model_load(settings, devices, location, error);
    bool ok = model != NULL;
    served_model_free(model);
    return ok;
}

void served_model_free(struct served_model *model)
{
    if (!model)
        return;
    if (model->chat)
        chat_template_free(model->chat);
    model_prompts_free(&model->prompts);
    free(model->markup);
    grammar_library_free(model->grammars);
    tokenizer_free(model->tokenizer);
    engine_setup_free(&model->setup);
    option_list_free(&model->names);
    free(model->template_variables);
    free(model);
}

bool served_model_has_name(const struct served_model *model, struct str name)
{
    return option_list_has(&model->names, name);
}
