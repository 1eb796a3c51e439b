#include "worker/model/overrides.h"

#include "worker/model/folder.h"
#include "worker/model/sampling.h"

#define SCORE_TOKENS "classifier_from_token"
#define TEXT_KEYS "max_position_embeddings rope_parameters rope_scaling rope_theta is_causal"
/* Any embedder takes `dimensions`, so those for Matryoshka ask for nothing new. */
#define MODEL_KEYS                                                                                 \
    "architectures text_config " SCORE_TOKENS " is_original_qwen3_reranker method is_matryoshka "  \
    "matryoshka_dimensions " TEXT_KEYS
#define SAMPLING_KEYS                                                                              \
    "temperature top_p top_k min_p repetition_penalty presence_penalty frequency_penalty "         \
    "max_new_tokens"

static json_object *parse(const char *text)
{
    struct error unused;
    return text ? json_parse(str_from(text), &unused) : NULL;
}

static bool is_listed(const char *key, const char *keys)
{
    for (struct str rest = str_from(keys); rest.length > 0;) {
        if (str_is(str_split(&rest, ' '), key))
            return true;
    }
    return false;
}

static void check_keys(struct model_fields *fields, const char *keys, const char *advice)
{
    if (!fields->object)
        return;
    json_object_object_foreach (fields->object, key, value) {
        if (!is_listed(key, keys))
            model_fields_fail(fields, NULL, "%.60s is not supported; %s", key, advice);
        else if (!value)
            model_fields_fail(fields, NULL, "%s is null; give a value, or leave it out", key);
    }
}

static void check_score_tokens(struct model_fields *fields)
{
    const json_object *tokens = json_member(fields->object, SCORE_TOKENS);
    bool is_named = model_field_flag(fields, "is_original_qwen3_reranker", false) ||
                    json_member(fields->object, "method");
    model_field_expect(fields, "method", "from_2_way_softmax", NULL);
    if ((tokens || is_named) &&
        (json_count(tokens) != 2 || !json_to_str(json_object_array_get_idx(tokens, 0)).data ||
         !json_to_str(json_object_array_get_idx(tokens, 1)).data))
        model_fields_fail(fields, NULL,
                          SCORE_TOKENS " must be two tokens, such as [\"no\", \"yes\"]");
}

bool model_overrides_check_config(const char *text, struct error *error)
{
    static const char advice[] = "edit config.json in a copy of the model's folder";
    json_object *object = parse(text);
    struct model_fields fields = {.object = object, .error = error};
    check_keys(&fields, MODEL_KEYS, advice);
    check_score_tokens(&fields);
    struct model_fields inner = model_fields_enter(&fields, "text_config");
    check_keys(&inner, TEXT_KEYS, advice);
    model_fields_leave(&fields, "text_config", &inner);
    json_object_put(object);
    return !fields.failed || error_prefix(error, "--hf-overrides");
}

static bool has_rope_section(const json_object *changes)
{
    return json_member(changes, "rope_scaling") || json_member(changes, "rope_parameters");
}

bool model_overrides_check_together(const struct model_overrides *overrides, struct error *error)
{
    json_object *changes = parse(overrides->config);
    bool is_twice =
        overrides->rope_scaling &&
        (has_rope_section(changes) || has_rope_section(json_member(changes, "text_config")));
    json_object_put(changes);
    return !is_twice ||
           error_set(error,
                     "--rope-scaling and --hf-overrides both scale RoPE; keep one of the two");
}

static void read_sampling(struct model_fields *fields, struct model_sampling *sampling)
{
    model_sampling_read(fields, sampling);
    sampling->presence_penalty = (float)model_field_number(fields, "presence_penalty", 0, -2, 2);
    sampling->frequency_penalty = (float)model_field_number(fields, "frequency_penalty", 0, -2, 2);
    /* As in vLLM, the flag's length is a ceiling, and the file's is only a default. */
    if (json_member(fields->object, "max_new_tokens"))
        sampling->token_ceiling = sampling->max_tokens;
}

bool model_overrides_check_sampling(const char *text, struct error *error)
{
    json_object *object = parse(text);
    struct model_fields fields = {.object = object, .error = error};
    check_keys(&fields, SAMPLING_KEYS,
               "only temperature, top_p, top_k, min_p, the three penalties and max_new_tokens are");
    struct model_sampling sampling = MODEL_NEUTRAL_SAMPLING;
    read_sampling(&fields, &sampling);
    json_object_put(object);
    return !fields.failed || error_prefix(error, "--override-generation-config");
}

void model_overrides_apply_sampling(const struct model_overrides *overrides,
                                    struct model_sampling *sampling)
{
    struct error unused;
    json_object *object = parse(overrides->sampling);
    read_sampling(&(struct model_fields){.object = object, .error = &unused}, sampling);
    json_object_put(object);
}

static void copy_member(json_object *to, const json_object *from, const char *key)
{
    json_object *value = json_member(from, key);
    if (value && json_object_is_type(to, json_type_object))
        json_object_object_add(to, key, json_object_get(value));
}

/* transformers 5 keeps the base and the share in the section, and a new scaling leaves them be. */
static void change_rope_section(json_object *model, const json_object *changes, const char *key)
{
    static const char *const kept[] = {"rope_theta", "partial_rotary_factor"};
    json_object *section = json_member(changes, key);
    if (!section)
        return;
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        if (json_member(section, kept[i]))
            continue;
        copy_member(section, json_member(model, "rope_parameters"), kept[i]);
        copy_member(section, json_member(model, "rope_scaling"), kept[i]);
    }
    json_object_object_del(model, "rope_scaling"); /* which would win over rope_parameters */
    copy_member(model, changes, key);
}

static void change_text_model(json_object *model, const json_object *changes)
{
    json_object *parameters = json_member(model, "rope_parameters");
    json_object *sections[] = {json_member(model, "rope_scaling"), parameters,
                               json_member(parameters, "full_attention")};
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (json_member(sections[i], "rope_theta"))
            copy_member(sections[i], changes, "rope_theta");
    }
    copy_member(model, changes, "rope_theta");
    copy_member(model, changes, "max_position_embeddings");
    copy_member(model, changes, "is_causal");
    change_rope_section(model, changes, "rope_parameters");
    change_rope_section(model, changes, "rope_scaling");
}

/* Only its family knows whether a config's text model is the whole or its text_config. */
static void change_config(json_object *config, const json_object *changes)
{
    change_text_model(config, changes);
    json_object *text = json_member(config, "text_config");
    if (json_object_is_type(text, json_type_object))
        change_text_model(text, changes);
}

json_object *model_overrides_read_config(const struct model_overrides *overrides,
                                         const char *folder, struct error *error)
{
    json_object *config = model_folder_read_json(folder, MODEL_CONFIG_FILE, error);
    if (!config)
        return NULL;
    json_object *changes = overrides->config ? parse(overrides->config) : json_object_new_object();
    if (overrides->rope_scaling)
        json_object_object_add(changes, "rope_scaling", parse(overrides->rope_scaling));
    copy_member(config, changes, "architectures");
    change_config(config, changes);
    change_config(config, json_member(changes, "text_config"));
    json_object_put(changes);
    return config;
}

json_object *model_overrides_score_tokens(const struct model_overrides *overrides)
{
    json_object *changes = parse(overrides->config);
    json_object *tokens = json_object_get(json_member(changes, SCORE_TOKENS));
    json_object_put(changes);
    return tokens;
}
