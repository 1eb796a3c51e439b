#include "worker/model/config.h"

#include <stdio.h>
#include <strings.h>

#include "common/base/file.h"
#include "worker/model/fields.h"
#include "worker/model/folder.h"
#include "worker/model/rope_config.h"

#define SUPPORTED_FAMILIES "Lockstep runs dense Llama, Mistral, Qwen2 and Qwen3 models"

enum bias_rule {
    BIAS_NONE,
    BIAS_QKV,               /* always, and nowhere else */
    BIAS_ATTENTION,         /* attention_bias decides */
    BIAS_ATTENTION_AND_MLP, /* attention_bias and mlp_bias decide */
};

enum window_rule {
    WINDOW_NONE,
    WINDOW_ALL_LAYERS,
    WINDOW_UPPER_LAYERS, /* from max_window_layers on, if use_sliding_window is set */
};

/* How the families differ. The numbers are transformers' defaults; 0 is derived or none. */
static const struct family {
    const char *model_type;
    const char *architecture;
    enum bias_rule biases;
    enum window_rule windows;
    bool qk_norm;
    uint32_t kv_heads;
    uint32_t head_size;
    uint32_t max_positions;
    uint32_t eos_token;
} families[] = {
    {"llama", "LlamaForCausalLM", BIAS_ATTENTION_AND_MLP, WINDOW_NONE, false, 0, 0, 2048, 2},
    {"mistral", "MistralForCausalLM", BIAS_NONE, WINDOW_ALL_LAYERS, false, 8, 0, 131072, 2},
    {"ministral", "MinistralForCausalLM", BIAS_NONE, WINDOW_ALL_LAYERS, false, 8, 0, 131072, 2},
    {"qwen2", "Qwen2ForCausalLM", BIAS_QKV, WINDOW_UPPER_LAYERS, false, 32, 0, 32768, 0},
    {"qwen3", "Qwen3ForCausalLM", BIAS_ATTENTION, WINDOW_UPPER_LAYERS, true, 32, 128, 32768, 0},
};

/* As in transformers, model_type picks the code. The architecture says which head it carries. */
static const struct family *read_family(struct model_fields *file)
{
    const json_object *names = json_member(file->object, "architectures");
    const char *architecture =
        json_count(names) > 0 ? json_to_str(json_object_array_get_idx(names, 0)).data : NULL;
    const char *model_type = model_field_text(file, "model_type", NULL);
    const struct family *by_architecture = NULL;
    const struct family *by_type = NULL;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        /* Early conversions spell it LLaMA. */
        if (architecture && !strcasecmp(architecture, families[i].architecture))
            by_architecture = &families[i];
        if (model_type && !strcmp(model_type, families[i].model_type))
            by_type = &families[i];
    }
    if (architecture && !by_architecture)
        model_fields_fail(file, "architectures",
                          "architecture %.80s is not supported; " SUPPORTED_FAMILIES, architecture);
    if (model_type && !by_type)
        model_fields_fail(file, "model_type",
                          "model_type %.80s is not supported; " SUPPORTED_FAMILIES, model_type);
    if (!architecture && !model_type)
        model_fields_fail(file, NULL, "it has neither architectures nor model_type");
    return file->failed ? NULL : by_type ? by_type : by_architecture;
}

static void refuse_unsupported(struct model_fields *file)
{
    static const char *const quantisations[] = {"quantization_config", "quantization",
                                                "compression_config"};
    for (size_t i = 0; i < COUNT_OF(quantisations); i++) {
        const json_object *section = json_member(file->object, quantisations[i]);
        const char *method = json_to_str(json_member(section, "quant_method")).data;
        if (section)
            model_fields_fail(file, quantisations[i],
                              "quantised weights (%s: %.60s) are not supported; use the "
                              "model's bfloat16, float16 or float32 version",
                              quantisations[i], method ? method : model_value_text(section));
    }
    static const char *const options[] = {
        "attn_logit_softcapping", "final_logit_softcapping",     "num_experts",
        "num_local_experts",      "dual_chunk_attention_config", "per_layer_config",
        "llama_4_scaling",
    };
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        if (json_member(file->object, options[i]))
            model_fields_fail(file, options[i], "%s is not supported", options[i]);
    }
    if (!model_field_flag(file, "is_causal", true))
        model_fields_fail(file, "is_causal", "is_causal: false is not supported");
    const char *activation = model_field_text(file, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        model_fields_fail(file, "hidden_act", "hidden_act \"%.60s\" is not supported, only silu",
                          activation);
}

static uint32_t read_size(struct model_fields *file, const char *key, uint32_t limit)
{
    return model_field_count(file, key, MODEL_FIELD_REQUIRED, 1, limit);
}

static void read_sizes(struct model_fields *file, const struct family *family,
                       struct model_spec *spec)
{
    struct model_attention *attention = &spec->attentions[MODEL_FULL_ATTENTION];
    spec->vocab_size = read_size(file, "vocab_size", MODEL_MAX_VOCAB_SIZE);
    spec->hidden_size = read_size(file, "hidden_size", MODEL_MAX_HIDDEN_SIZE);
    uint32_t units = read_size(file, "intermediate_size", MODEL_MAX_INTERMEDIATE_SIZE);
    spec->layer_count = read_size(file, "num_hidden_layers", MODEL_MAX_LAYERS);
    for (uint32_t layer = 0; layer < spec->layer_count; layer++)
        spec->layers[layer].mlp_units = units;
    attention->query_heads = read_size(file, "num_attention_heads", MODEL_MAX_HEADS);
    spec->max_positions = model_field_count(file, "max_position_embeddings", family->max_positions,
                                            1, MODEL_MAX_POSITIONS);

    bool ungrouped = !family->kv_heads || model_field_is_null(file, "num_key_value_heads");
    attention->kv_heads = model_field_count(file, "num_key_value_heads",
                                            ungrouped ? attention->query_heads : family->kv_heads,
                                            1, MODEL_MAX_HEADS);
    if (attention->query_heads % attention->kv_heads != 0)
        model_fields_fail(file, "num_key_value_heads",
                          "num_attention_heads (%u) is not a multiple of num_key_value_heads (%u)",
                          attention->query_heads, attention->kv_heads);

    uint32_t head_size =
        family->head_size ? family->head_size : spec->hidden_size / attention->query_heads;
    attention->head_size = model_field_count(file, "head_dim", head_size, 2, MODEL_MAX_HEAD_SIZE);
    if (attention->head_size == 0 || attention->head_size % 2 ||
        attention->head_size > MODEL_MAX_HEAD_SIZE)
        model_fields_fail(file, "head_dim",
                          "the head size (head_dim) is %u; it must be even, from 2 to %d",
                          attention->head_size, MODEL_MAX_HEAD_SIZE);
}

static void read_layer_options(struct model_fields *file, const struct family *family,
                               struct model_spec *spec)
{
    struct model_attention *attention = &spec->attentions[MODEL_FULL_ATTENTION];
    attention->scale = (float)(1 / sqrt(attention->head_size));
    spec->embedding_scale = spec->block_scale = spec->logit_scale = 1;
    spec->norm_epsilon = (float)model_field_number(file, "rms_norm_eps", 1e-6, 1e-30, 1);
    spec->tied_embeddings = model_field_flag(file, "tie_word_embeddings", false);
    attention->qk_norm = family->qk_norm;
    if (family->biases == BIAS_ATTENTION || family->biases == BIAS_ATTENTION_AND_MLP)
        attention->output_bias = model_field_flag(file, "attention_bias", false);
    attention->qkv_bias = attention->output_bias || family->biases == BIAS_QKV;
    if (family->biases == BIAS_ATTENTION_AND_MLP)
        spec->mlp_bias = model_field_flag(file, "mlp_bias", false);
}

static void read_stored_type(struct model_fields *file, struct model_spec *spec)
{
    const char *key = json_member(file->object, "dtype") ? "dtype" : "torch_dtype";
    const char *name = model_field_text(file, key, "float32");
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

static void read_layer_types(struct model_fields *file, const json_object *types, uint32_t window,
                             struct model_spec *spec)
{
    if (json_count(types) != spec->layer_count) {
        model_fields_fail(file, "layer_types", "layer_types must list %u layers",
                          spec->layer_count);
        return;
    }
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        const json_object *type = json_object_array_get_idx(types, layer);
        bool slides = str_is(json_to_str(type), "sliding_attention");
        if (!slides && !str_is(json_to_str(type), "full_attention"))
            model_fields_fail(file, "layer_types", "layer_types: %.60s is not supported",
                              model_value_text(type));
        if (slides && window == 0)
            model_fields_fail(file, "layer_types",
                              "layer_types has sliding_attention, but no sliding_window is "
                              "in effect");
        spec->layers[layer].mixer = slides ? MODEL_WINDOW_ATTENTION : MODEL_FULL_ATTENTION;
    }
}

static void read_windows(struct model_fields *file, const struct family *family,
                         struct model_spec *spec)
{
    bool enabled = family->windows == WINDOW_ALL_LAYERS;
    uint32_t first_layer = 0;
    if (family->windows == WINDOW_UPPER_LAYERS) {
        enabled = model_field_flag(file, "use_sliding_window", false);
        first_layer = model_field_count(file, "max_window_layers", 28, 0, UINT32_MAX);
    }
    uint32_t window = 0;
    if (enabled && !model_field_is_null(file, "sliding_window"))
        window = model_field_count(file, "sliding_window", 4096, 1, MODEL_MAX_POSITIONS);
    spec->attentions[MODEL_WINDOW_ATTENTION].window = window;

    const json_object *types = json_member(file->object, "layer_types");
    if (types) {
        read_layer_types(file, types, window, spec);
        return;
    }
    for (uint32_t layer = first_layer; window > 0 && layer < spec->layer_count; layer++)
        spec->layers[layer].mixer = MODEL_WINDOW_ATTENTION;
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

static void read_sampling(struct model_fields *file, struct model_sampling *sampling)
{
    sampling->temperature = (float)model_field_number(file, "temperature", 1, 0, 100);
    sampling->top_p = (float)model_field_number(file, "top_p", 1, 0, 1);
    sampling->min_p = (float)model_field_number(file, "min_p", 0, 0, 1);
    sampling->repetition_penalty =
        (float)model_field_number(file, "repetition_penalty", 1, 0.01, 100);
    /* Both 0 and -1 are in use for "no limit". */
    sampling->top_k = (uint32_t)fmax(model_field_number(file, "top_k", 0, -1, INT32_MAX), 0);
    double max_tokens = model_field_number(file, "max_new_tokens", 0, -1, 1e19);
    sampling->max_tokens = (uint32_t)fmin(fmax(max_tokens, 0), MODEL_MAX_POSITIONS);
}

static const struct family *read_model(struct model_fields *file, struct model_spec *spec)
{
    const struct family *family = read_family(file);
    if (!family)
        return NULL;
    snprintf(spec->architecture, sizeof(spec->architecture), "%s", family->architecture);
    refuse_unsupported(file);
    read_sizes(file, family, spec);
    read_layer_options(file, family, spec);
    read_stored_type(file, spec);
    read_windows(file, family, spec);
    struct model_attention *full = &spec->attentions[MODEL_FULL_ATTENTION];
    struct model_attention *windowed = &spec->attentions[MODEL_WINDOW_ATTENTION];
    model_rope_configure(file, full->head_size, &spec->max_positions, &full->rope);
    uint32_t window = windowed->window;
    *windowed = *full;
    windowed->window = window;
    return family;
}

static bool read_files(const char *folder, const json_object *model_json,
                       const json_object *generation_json, struct model_spec *spec,
                       struct error *error)
{
    struct model_fields model = {.object = model_json, .error = error};
    const struct family *family = read_model(&model, spec);
    bool has_eos = read_eos_tokens(&model, spec);
    if (!family || model.failed)
        return model_fields_locate(&model, folder, MODEL_CONFIG_FILE);

    struct model_fields generation = {.object = generation_json, .error = error};
    has_eos |= read_eos_tokens(&generation, spec);
    read_sampling(&generation, &spec->sampling);
    if (generation.failed)
        return model_fields_locate(&generation, folder, MODEL_GENERATION_FILE);
    if (!has_eos && family->eos_token)
        add_eos_token(&model, family->eos_token, spec);
    return true;
}

bool model_config_load(const char *folder, struct model_spec *spec, struct error *error)
{
    memset(spec, 0, sizeof(*spec));
    if (!file_is_folder(folder))
        return error_set(error, "%s is not a folder", folder);
    if (!model_folder_has(folder, MODEL_CONFIG_FILE)) {
        const char *advice = model_folder_foreign_weights(folder);
        return error_set(error, "%s has no readable " MODEL_CONFIG_FILE ": %s", folder,
                         advice ? advice : "give the folder of a Hugging Face model");
    }
    json_object *model = model_folder_read_json(folder, MODEL_CONFIG_FILE, error);
    json_object *generation = NULL;
    bool ok = model != NULL;
    if (ok && model_folder_has(folder, MODEL_GENERATION_FILE)) {
        generation = model_folder_read_json(folder, MODEL_GENERATION_FILE, error);
        ok = generation != NULL;
    }
    ok = ok && read_files(folder, model, generation, spec, error);
    json_object_put(generation);
    json_object_put(model);
    return ok;
}
