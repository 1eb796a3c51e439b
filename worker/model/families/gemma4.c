/*
 * Gemma 4: Gemma 3 with larger heads where attention is full. The small models have inputs for each
 * layer and share caches, the large ones take their values from their keys, and one has experts.
 */
#include <stdlib.h>

#include "worker/model/families/gemma.h"

#define COMMON_DEFAULTS                                                                            \
    GEMMA_DEFAULTS, {"vocab_size", 262144}, {"num_hidden_layers", 30}, {"global_head_dim", 512},   \
    {                                                                                              \
        "per_layer_config", 0                                                                      \
    }

static const struct model_default defaults[] = {
    COMMON_DEFAULTS,         {"max_position_embeddings", 131072},
    {"sliding_window", 512}, {"hidden_size_per_layer_input", 256},
    {"num_experts", 0},      {0},
};

static const struct model_default unified_defaults[] = {
    COMMON_DEFAULTS,
    {"max_position_embeddings", 262144},
    {"sliding_window", 1024},
    {0},
};

static const struct model_default quarter[] = {{"partial_rotary_factor", 0.25}, {0}};
static const struct model_rope_preset full_rope = {"proportional", quarter};

static const struct model_family_tensor tensors[] = {
    GEMMA_NORMS,
    {"router.proj.weight", .parts = {MODEL_ROUTER}},
    MODEL_STACKED_EXPERTS("experts"),
    MODEL_SEPARATE_EXPERTS("experts"),
    MODEL_SEPARATE_EXPERTS("moe.experts"),
    {0},
};

static const char *const spare[] = {
    "vision_tower.", "vision_embedder.", "embed_vision.", "audio_tower.", "embed_audio.", NULL,
};

/* Takes one entry of per_layer_config into `attention`. */
static void read_own_heads(struct model_fields *layers, const char *key,
                           struct model_attention *attention)
{
    struct model_fields layer = model_fields_enter(layers, key);
    model_read_heads(&layer, "num_key_value_heads", "head_dim", attention);
    if (layer.object) {
        json_object_object_foreach (layer.object, name, value) {
            if (value && strcmp(name, "num_key_value_heads") != 0 && strcmp(name, "head_dim") != 0)
                model_fields_fail(&layer, name, "%.60s is not supported", name);
        }
    }
    model_fields_leave(layers, key, &layer);
}

/* Finds each layer's key, which may have leading zeros. */
static void find_layer_keys(struct model_fields *layers, uint32_t layer_count, const char **keys)
{
    if (!layers->object)
        return;
    json_object_object_foreach (layers->object, key, value) {
        (void)value;
        char *end;
        unsigned long layer = strtoul(key, &end, 10);
        if (end == key || *end || layer >= layer_count || keys[layer])
            model_fields_fail(layers, key, "\"%.60s\" must be another layer from 0 to %u", key,
                              layer_count - 1);
        else
            keys[layer] = key;
    }
}

/* Later versions of transformers 5 write this in place of the two "global" settings. */
static void read_per_layer_config(struct model_fields *config, struct model_spec *spec)
{
    struct model_fields layers = model_fields_enter(config, "per_layer_config");
    const char *keys[MODEL_MAX_LAYERS] = {0};
    find_layer_keys(&layers, spec->layer_count, keys);
    const struct model_attention usual = spec->attentions[MODEL_FULL_ATTENTION];
    bool seen[MODEL_ATTENTION_KINDS] = {0};
    for (uint32_t i = 0; i < spec->layer_count; i++) {
        struct model_attention own = usual;
        if (keys[i])
            read_own_heads(&layers, keys[i], &own);
        enum model_mixer mixer = spec->layers[i].mixer;
        struct model_attention *kind = &spec->attentions[mixer];
        if (seen[mixer] && (own.kv_heads != kind->kv_heads || own.head_size != kind->head_size))
            model_fields_fail(&layers, NULL,
                              "layer %u has other heads than the earlier layers of its type, which "
                              "is not supported",
                              i);
        kind->kv_heads = own.kv_heads;
        kind->head_size = own.head_size;
        seen[mixer] = true;
    }
    model_fields_leave(config, "per_layer_config", &layers);
}

static void read_attentions(struct model_fields *config, struct model_spec *spec)
{
    enum model_mixer *last = &spec->layers[spec->layer_count - 1].mixer;
    if (*last != MODEL_FULL_ATTENTION && json_member(config->object, "layer_types"))
        model_fields_fail(config, "layer_types", "layer_types must end with full_attention");
    *last = MODEL_FULL_ATTENTION;

    struct model_attention *full = &spec->attentions[MODEL_FULL_ATTENTION];
    full->value_norm = spec->attentions[MODEL_WINDOW_ATTENTION].value_norm = true;
    full->values_are_keys = model_field_flag(config, "attention_k_eq_v", false);
    const char *kv_key =
        full->values_are_keys ? "num_global_key_value_heads" : "num_key_value_heads";
    if (json_member(config->object, "per_layer_config"))
        read_per_layer_config(config, spec);
    else
        model_read_heads(config, kv_key, "global_head_dim", full);
    model_rope_configure_kind(config, spec, MODEL_FULL_ATTENTION, &full_rope);
    model_rope_configure_kind(config, spec, MODEL_WINDOW_ATTENTION, NULL);
}

static void read_shared_caches(struct model_fields *config, struct model_spec *spec)
{
    const char *key = "num_kv_shared_layers";
    uint32_t first = spec->layer_count - model_field_count(config, key, 0, 0, spec->layer_count);
    bool wider = model_field_flag(config, "use_double_wide_mlp", false);
    bool has_cache[MODEL_ATTENTION_KINDS] = {0};
    for (uint32_t i = 0; i < first; i++)
        has_cache[spec->layers[i].mixer] = true;
    for (uint32_t i = first; i < spec->layer_count; i++) {
        struct model_layer *layer = &spec->layers[i];
        if (!has_cache[layer->mixer])
            model_fields_fail(config, key,
                              "%s leaves layer %u no earlier layer of its type to share with", key,
                              i);
        layer->borrows_cache = true;
        if (wider)
            layer->mlp_units =
                2 * model_field_size(config, "intermediate_size", MODEL_MAX_INTERMEDIATE_SIZE / 2);
    }
}

static void read_layer_inputs(struct model_fields *config, struct model_spec *spec)
{
    spec->layer_input_size =
        model_field_count(config, "hidden_size_per_layer_input", 0, 0, MODEL_MAX_LAYER_INPUT_SIZE);
    const char *key = "vocab_size_per_layer_input";
    uint32_t tokens = spec->layer_input_size ? model_field_count(config, key, 262144, 1, UINT32_MAX)
                                             : spec->vocab_size;
    if (tokens != spec->vocab_size)
        model_fields_fail(config, key, "%s (%u) must equal vocab_size (%u)", key, tokens,
                          spec->vocab_size);
}

/* The shared code would heed these, and transformers does not. */
static void refuse_gemma3_settings(struct model_fields *config)
{
    static const struct {
        const char *key;
        const char *successor;
    } settings[] = {
        {"rope_theta", "rope_parameters"},
        {"rope_local_base_freq", "rope_parameters"},
        {"sliding_window_pattern", "layer_types"},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const char *key = settings[i].key;
        if (json_member(config->object, key) && !json_member(config->object, settings[i].successor))
            model_fields_fail(config, key, "%s is not supported; use %s", key,
                              settings[i].successor);
    }
    if (json_member(config->object, "rope_scaling"))
        model_fields_fail(config, "rope_scaling",
                          "rope_scaling is not supported; use rope_parameters");
}

static void read_gemma4(struct model_fields *config, struct model_spec *spec)
{
    refuse_gemma3_settings(config);
    model_field_expect(config, "use_bidirectional_attention", "vision", NULL);
    model_read_gemma(config, spec, 1);
    read_attentions(config, spec);
    read_shared_caches(config, spec);
    read_layer_inputs(config, spec);
    spec->layer_scales = true;
    if (!model_field_flag(config, "enable_moe_block", false))
        return;
    if (!json_member(config->object, "num_experts"))
        model_fields_fail(config, "enable_moe_block", "enable_moe_block needs num_experts");
    model_read_experts(config, spec, "top_k_experts", "moe_intermediate_size");
    spec->experts.own_norms = true;
}

const struct model_family model_family_gemma4 = {
    .model_type = "gemma4_text",
    .architecture = "Gemma4ForCausalLM",
    .wrapper = {"gemma4", .architecture = "Gemma4ForConditionalGeneration"},
    .defaults = defaults,
    .read = read_gemma4,
    .tensors = tensors,
    .spare = spare,
};

const struct model_family model_family_gemma4_unified = {
    .model_type = "gemma4_unified_text",
    .architecture = "Gemma4UnifiedForCausalLM",
    .wrapper = {"gemma4_unified", .architecture = "Gemma4UnifiedForConditionalGeneration"},
    .defaults = unified_defaults,
    .read = read_gemma4,
    .tensors = tensors,
    .spare = spare,
};
