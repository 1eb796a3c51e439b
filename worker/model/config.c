#include "worker/model/config.h"

#include <stdio.h>
#include <strings.h>

#include "common/base/file.h"
#include "worker/model/families/family.h"
#include "worker/model/folder.h"
#include "worker/model/sampling.h"

/* The index of the family, or of the first that the wrapper may hold; otherwise -1. */
static int find_family(const char *name, bool is_architecture)
{
    for (int i = 0; name && model_families[i]; i++) {
        const struct model_family *family = model_families[i];
        const struct model_wrapper *wrapper = &family->wrapper;
        /* Early conversions spell it LLaMA. */
        if (is_architecture ? !strcasecmp(name, family->architecture)
                            : !strcmp(name, family->model_type))
            return i;
        if (wrapper->model_type &&
            !strcmp(name, is_architecture ? wrapper->architecture : wrapper->model_type))
            return i;
    }
    return -1;
}

/* Architectures that give vectors are named as their family's is, but for the end. */
static const struct {
    const char *ending;
    enum model_task task;
    bool needs_encoder;
} heads[] = {
    {"Model", MODEL_EMBEDS, false},
    {"TextModel", MODEL_EMBEDS, false},
    {"ForMaskedLM", MODEL_EMBEDS, true},
    {"ForPreTraining", MODEL_EMBEDS, true},
    {"ForSequenceClassification", MODEL_SCORES, false},
    {"TextForSequenceClassification", MODEL_SCORES, false},
};

/* The index of the family of such an architecture, or -1. */
static int find_other_head(const char *architecture, enum model_task *task)
{
    for (int i = 0; model_families[i]; i++) {
        const struct model_family *family = model_families[i];
        struct str own = str_from(family->architecture);
        size_t length = str_find(own, family->encoder_prefix ? STR("Model") : STR("For"));
        if (strncmp(architecture, own.data, length) != 0)
            continue;
        for (size_t k = 0; k < COUNT_OF(heads); k++) {
            if (!strcmp(architecture + length, heads[k].ending) &&
                (family->encoder_prefix || !heads[k].needs_encoder)) {
                *task = heads[k].task;
                return i;
            }
        }
    }
    return -1;
}

static int read_model_type(struct model_fields *file, int fallback)
{
    const char *model_type = model_field_text(file, "model_type", NULL);
    int family = model_type ? find_family(model_type, false) : fallback;
    if (model_type && family < 0)
        model_fields_fail(file, "model_type", "model_type %.80s is not supported; Lockstep runs %s",
                          model_type, model_family_names);
    return family;
}

/* As in transformers, model_type picks the code. The architecture says which head it carries. */
static int read_family(struct model_fields *file, struct model_spec *spec)
{
    const json_object *names = json_member(file->object, "architectures");
    const char *architecture =
        json_count(names) > 0 ? json_to_str(json_object_array_get_idx(names, 0)).data : NULL;
    int family = architecture ? find_other_head(architecture, &spec->output.task) : -1;
    if (family >= 0)
        snprintf(spec->architecture, sizeof(spec->architecture), "%s", architecture);
    else
        family = find_family(architecture, true);
    if (architecture && family < 0)
        model_fields_fail(file, "architectures",
                          "architecture %.80s is not supported; Lockstep runs %s", architecture,
                          model_family_names);
    family = read_model_type(file, family);
    if (family < 0)
        model_fields_fail(file, NULL, "it has neither architectures nor model_type");
    return family;
}

/* Settings that change the arithmetic, in families other than those whose defaults list them. */
static void refuse_foreign(struct model_fields *text)
{
    static const char *const options[] = {
        "attn_logit_softcapping", "final_logit_softcapping",     "num_experts",
        "num_local_experts",      "dual_chunk_attention_config", "per_layer_config",
        "llama_4_scaling",
    };
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        if (json_member(text->object, options[i]) && !model_field_has_default(text, options[i]))
            model_fields_fail(text, options[i], "%s is not supported", options[i]);
    }
    model_field_expect_flag(text, "is_causal", true);
}

static void read_whole_model(struct model_fields *text, struct model_spec *spec)
{
    spec->vocab_size = model_field_size(text, "vocab_size", MODEL_MAX_VOCAB_SIZE);
    spec->hidden_size = model_field_size(text, "hidden_size", MODEL_MAX_HIDDEN_SIZE);
    spec->layer_count = model_field_size(text, "num_hidden_layers", MODEL_MAX_LAYERS);
    spec->max_positions = model_field_size(text, "max_position_embeddings", MODEL_MAX_POSITIONS);
    spec->norm_epsilon = (float)model_field_number(text, "rms_norm_eps", 1e-6, 1e-30, 1);
    spec->tied_embeddings = model_field_flag(text, "tie_word_embeddings", false);
    spec->embedding_scale = spec->block_scale = spec->logit_scale = 1;
}

static void read_stored_type(struct model_fields *file, struct model_spec *spec)
{
    const char *key = json_member(file->object, "dtype") ? "dtype" : "torch_dtype";
    const char *name = model_field_text(file, key, element_name(spec->stored_type));
    if (!strcmp(name, "bfloat16"))
        spec->stored_type = ELEMENT_BF16;
    else if (!strcmp(name, "float16"))
        spec->stored_type = ELEMENT_F16;
    else if (!strcmp(name, "float32"))
        spec->stored_type = ELEMENT_F32;
    else
        model_fields_fail(file, key,
                          "dtype \"%.60s\" is not supported, only bfloat16, float16 and "
                          "float32",
                          name);
}

static void add_eos_token(struct model_fields *file, double token, struct model_spec *spec)
{
    /* The model cannot produce such an id, so it needs no watching. */
    if (token < 0 || token >= spec->vocab_size)
        return;
    for (uint32_t i = 0; i < spec->eos_count; i++) {
        if (spec->eos_tokens[i] == (int32_t)token)
            return;
    }
    if (spec->eos_count == MODEL_MAX_EOS)
        model_fields_fail(file, "eos_token_id", "eos_token_id has more than %d tokens",
                          MODEL_MAX_EOS);
    else
        spec->eos_tokens[spec->eos_count++] = (int32_t)token;
}

/* Returns whether the file has the key at all. */
static bool read_eos_tokens(struct model_fields *file, struct model_spec *spec)
{
    const json_object *value = json_member(file->object, "eos_token_id");
    bool is_list = json_object_is_type(value, json_type_array);
    for (size_t i = 0; value && i < (is_list ? json_count(value) : 1); i++) {
        double token;
        if (model_value_number(is_list ? json_object_array_get_idx(value, i) : value, &token) &&
            token == floor(token))
            add_eos_token(file, token, spec);
        else
            model_fields_fail(file, "eos_token_id",
                              "eos_token_id is %.60s; it must be a token id or a list of "
                              "them",
                              model_value_text(value));
    }
    return value || model_field_is_null(file, "eos_token_id");
}

/* A text model that was cut from its wrapper may keep its type, or a stale text_config. */
static bool is_wrapper(struct model_fields *file, const struct model_wrapper *wrapper)
{
    return wrapper->model_type && json_member(file->object, "text_config") &&
           !strcmp(model_field_text(file, "model_type", wrapper->model_type), wrapper->model_type);
}

/* These return whether the file says anything of end tokens. */

static bool read_text_model(struct model_fields *text, int index, struct model_spec *spec)
{
    if (text->failed)
        return false;
    const struct model_family *family = model_families[index];
    spec->family = (uint32_t)index;
    if (spec->output.task == MODEL_GENERATES) {
        snprintf(spec->architecture, sizeof(spec->architecture), "%s", family->architecture);
        spec->output.task = family->encoder_prefix ? MODEL_EMBEDS : MODEL_GENERATES;
    }
    text->defaults = family->defaults;
    refuse_foreign(text);
    read_whole_model(text, spec);
    family->read(text, spec);
    read_stored_type(text, spec);
    return read_eos_tokens(text, spec);
}

static bool read_model(struct model_fields *file, struct model_spec *spec)
{
    spec->stored_type = ELEMENT_F32;
    int family = read_family(file, spec);
    if (file->failed)
        return false;
    const struct model_wrapper *wrapper = &model_families[family]->wrapper;
    spec->wrapped = is_wrapper(file, wrapper);
    if (!spec->wrapped)
        return read_text_model(file, family, spec);

    struct model_fields text = model_fields_enter(file, "text_config");
    bool has_eos = read_text_model(&text, read_model_type(&text, family), spec);
    model_fields_leave(file, "text_config", &text);
    if (!wrapper->ignores_tie)
        spec->tied_embeddings =
            model_field_flag(file, "tie_word_embeddings", spec->tied_embeddings);
    read_stored_type(file, spec);
    return read_eos_tokens(file, spec) || has_eos;
}

static uint32_t read_label_count(struct model_fields *file)
{
    struct model_fields labels = model_fields_enter(file, "id2label");
    if (!labels.object)
        return model_field_count(file, "num_labels", 2, 1, MODEL_MAX_HIDDEN_SIZE);
    int count = json_object_object_length(labels.object);
    if (count < 1 || count > MODEL_MAX_HIDDEN_SIZE)
        model_fields_fail(file, "id2label", "id2label must have from 1 to %d labels",
                          MODEL_MAX_HIDDEN_SIZE);
    return (uint32_t)count;
}

static void read_classifier(struct model_fields *file, struct model_spec *spec)
{
    struct model_output *output = &spec->output;
    bool is_encoder = model_is_encoder(spec);
    output->pooling = is_encoder ? MODEL_POOL_FIRST : MODEL_POOL_LAST;
    output->width = read_label_count(file);
    if (is_encoder)
        output->denses[output->dense_count++] = (struct model_dense){
            spec->hidden_size, .bias = true, .is_activated = true, .activation = PLAIN_TANH};
    output->denses[output->dense_count++] = (struct model_dense){output->width, .bias = is_encoder};
    output->padding_token = (int32_t)model_field_number(file, "pad_token_id", -1, -1, INT32_MAX);
    output->drops_padding = !is_encoder && output->padding_token >= 0;
    spec->tied_embeddings = false;
}

static void make_token_scorer(struct model_fields *file, struct model_spec *spec)
{
    if (model_is_encoder(spec))
        model_fields_fail(file, NULL, "classifier_from_token needs a model that generates text");
    spec->output = (struct model_output){
        .task = MODEL_SCORES,
        .pooling = MODEL_POOL_LAST,
        .width = 2,
        .dense_count = 1,
        .denses = {{.width = 2}},
        .token_head = spec->tied_embeddings ? MODEL_TOKENS_IN_EMBEDDING : MODEL_TOKENS_IN_HEAD,
    };
    spec->tied_embeddings = false;
}

void model_config_make_embedder(struct model_spec *spec)
{
    spec->output = (struct model_output){
        .task = MODEL_EMBEDS,
        .pooling = model_is_encoder(spec) ? MODEL_POOL_MEAN : MODEL_POOL_LAST,
        .width = spec->hidden_size,
        .is_guessed = true,
        .normalises = true,
    };
    spec->tied_embeddings = false;
}

static bool read_files(const char *folder, const json_object *model_json,
                       const json_object *generation_json, const struct model_overrides *overrides,
                       struct model_spec *spec, struct error *error)
{
    struct model_fields model = {.object = model_json, .error = error};
    bool has_eos = read_model(&model, spec);
    json_object *score_tokens = model_overrides_score_tokens(overrides);
    if (score_tokens)
        make_token_scorer(&model, spec);
    else if (spec->output.task == MODEL_SCORES)
        read_classifier(&model, spec);
    json_object_put(score_tokens);
    if (spec->output.task == MODEL_EMBEDS)
        model_config_make_embedder(spec);
    if (model.failed && (overrides->config || overrides->rope_scaling))
        return error_prefix(error, "%s/" MODEL_CONFIG_FILE ", as flags override it", folder);
    if (model.failed)
        return model_fields_locate(&model, folder, MODEL_CONFIG_FILE);

    struct model_fields generation = {.object = generation_json, .error = error};
    has_eos |= read_eos_tokens(&generation, spec);
    spec->sampling = MODEL_NEUTRAL_SAMPLING;
    if (!overrides->has_neutral_sampling)
        model_sampling_read(&generation, &spec->sampling);
    model_overrides_apply_sampling(overrides, &spec->sampling);
    if (generation.failed)
        return model_fields_locate(&generation, folder, MODEL_GENERATION_FILE);
    struct model_fields silent = {.defaults = model_families[spec->family]->defaults};
    if (!has_eos)
        add_eos_token(&model, model_field_number(&silent, "eos_token_id", -1, -1, INT32_MAX), spec);
    return true;
}

bool model_config_load(const char *folder, const struct model_overrides *overrides,
                       struct model_spec *spec, struct error *error)
{
    memset(spec, 0, sizeof(*spec));
    if (!file_is_folder(folder))
        return error_set(error, "%s is not a folder", folder);
    if (!model_folder_has(folder, MODEL_CONFIG_FILE)) {
        const char *advice = model_folder_foreign_weights(folder);
        return error_set(error, "%s has no readable " MODEL_CONFIG_FILE ": %s", folder,
                         advice ? advice : "give the folder of a Hugging Face model");
    }
    json_object *model = model_overrides_read_config(overrides, folder, error);
    json_object *generation = NULL;
    bool ok = model != NULL;
    if (ok && model_folder_has(folder, MODEL_GENERATION_FILE)) {
        generation = model_folder_read_json(folder, MODEL_GENERATION_FILE, error);
        ok = generation != NULL;
    }
    ok = ok && read_files(folder, model, generation, overrides, spec, error);
    json_object_put(generation);
    json_object_put(model);
    return ok;
}
