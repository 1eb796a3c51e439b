#include "worker/model/families/blocks.h"

const char *const model_llava_spare[] = {"vision_tower.", "multi_modal_projector.", "image_newline",
                                         NULL};

void model_read_heads(struct model_fields *config, const char *kv_heads_key,
                      const char *head_size_key, struct model_attention *attention)
{
    if (!model_field_is_null(config, kv_heads_key))
        attention->kv_heads =
            model_field_count(config, kv_heads_key, attention->kv_heads, 1, MODEL_MAX_HEADS);
    if (attention->query_heads % attention->kv_heads != 0)
        model_fields_fail(config, kv_heads_key,
                          "num_attention_heads (%u) is not a multiple of %s (%u)",
                          attention->query_heads, kv_heads_key, attention->kv_heads);

    uint32_t size =
        model_field_count(config, head_size_key, attention->head_size, 2, MODEL_MAX_HEAD_SIZE);
    if (size == 0 || size % 2 || size > MODEL_MAX_HEAD_SIZE)
        model_fields_fail(config, head_size_key,
                          "the head size (%s) is %u; it must be even, from 2 to %d", head_size_key,
                          size, MODEL_MAX_HEAD_SIZE);
    attention->head_size = config->failed ? 2 : size;
}

struct model_attention *model_read_attention(struct model_fields *config, struct model_spec *spec)
{
    struct model_attention *attention = &spec->attentions[MODEL_FULL_ATTENTION];
    attention->query_heads = model_field_size(config, "num_attention_heads", MODEL_MAX_HEADS);
    attention->kv_heads = attention->query_heads;
    attention->head_size = spec->hidden_size / attention->query_heads;
    model_read_heads(config, "num_key_value_heads", "head_dim", attention);
    attention->scale = (float)(1 / sqrt(attention->head_size));
    return attention;
}

void model_read_attention_bias(struct model_fields *config, struct model_attention *attention)
{
    attention->qkv_bias = model_field_flag(config, "attention_bias", false);
    attention->output_bias = attention->qkv_bias;
}

uint32_t model_read_window(struct model_fields *config)
{
    if (model_field_is_null(config, "sliding_window"))
        return 0;
    return model_field_count(config, "sliding_window", 4096, 1, MODEL_MAX_POSITIONS);
}

static enum model_mixer read_layer_type(struct model_fields *config, const struct model_spec *spec,
                                        const json_object *type, enum model_mixer other)
{
    struct str name = json_to_str(type);
    /* The second is Granite's name in transformers 4. */
    if (str_is(name, "full_attention") || str_is(name, "attention"))
        return MODEL_FULL_ATTENTION;
    if (!str_is(name, other == MODEL_DELTA_NET ? "linear_attention" : "sliding_attention"))
        model_fields_fail(config, "layer_types", "layer_types: %.60s is not supported",
                          model_value_text(type));
    if (other == MODEL_WINDOW_ATTENTION && spec->attentions[other].window == 0)
        model_fields_fail(config, "layer_types",
                          "layer_types has sliding_attention, but no sliding_window is in effect");
    return other;
}

void model_read_layer_types(struct model_fields *config, struct model_spec *spec,
                            enum model_mixer other, uint32_t full_every)
{
    const json_object *types = json_member(config->object, "layer_types");
    if (types && json_count(types) != spec->layer_count) {
        model_fields_fail(config, "layer_types", "layer_types must list %u layers",
                          spec->layer_count);
        return;
    }
    for (uint32_t i = 0; i < spec->layer_count; i++) {
        enum model_mixer *mixer = &spec->layers[i].mixer;
        if (types)
            *mixer = read_layer_type(config, spec, json_object_array_get_idx(types, i), other);
        else
            *mixer = full_every && (i + 1) % full_every == 0 ? MODEL_FULL_ATTENTION : other;
    }
}

void model_read_windowed_layers(struct model_fields *config, struct model_spec *spec,
                                uint32_t window, uint32_t full_every)
{
    struct model_attention *windowed = &spec->attentions[MODEL_WINDOW_ATTENTION];
    memcpy(windowed, &spec->attentions[MODEL_FULL_ATTENTION], sizeof(*windowed));
    windowed->window = window;
    model_read_layer_types(config, spec, MODEL_WINDOW_ATTENTION, window ? full_every : 1);
}

void model_expect_layers_alike(struct model_fields *config, const struct model_spec *spec)
{
    if (spec->attentions[MODEL_WINDOW_ATTENTION].window > 0 &&
        model_has_mixer(spec, MODEL_FULL_ATTENTION))
        model_fields_fail(config, "layer_types",
                          "layer_types has full_attention, but in this family sliding_window "
                          "applies to every layer");
}

void model_read_silu(struct model_fields *config, struct model_spec *spec)
{
    model_field_expect(config, "hidden_act", "silu", "swish");
    spec->activation.kind = ACTIVATION_SILU;
}

void model_read_mlp(struct model_fields *config, struct model_spec *spec, const char *units_key)
{
    uint32_t units = model_field_size(config, units_key, MODEL_MAX_INTERMEDIATE_SIZE);
    for (uint32_t i = 0; i < spec->layer_count; i++)
        spec->layers[i].mlp_units = units;
}

uint32_t model_read_expert_count(struct model_fields *config, uint32_t least)
{
    static const char *const keys[] = {"num_experts", "num_local_experts"};
    bool given[2];
    uint32_t counts[2];
    for (size_t i = 0; i < 2; i++) {
        given[i] = json_member(config->object, keys[i]) != NULL;
        counts[i] = model_field_count(config, keys[i], 0, least, BLOCK_MAX_EXPERTS);
    }
    if (given[0] && given[1] && counts[0] != counts[1])
        model_fields_fail(config, keys[0], "%s (%u) and %s (%u) differ", keys[0], counts[0],
                          keys[1], counts[1]);
    return counts[given[1]];
}

void model_read_experts(struct model_fields *config, struct model_spec *spec,
                        const char *chosen_key, const char *units_key)
{
    struct model_experts *experts = &spec->experts;
    experts->count = model_read_expert_count(config, 1);
    experts->chosen = model_field_size(config, chosen_key, BLOCK_MAX_CHOSEN);
    if (experts->chosen > experts->count)
        model_fields_fail(config, chosen_key, "%s is %u, but there are only %u experts", chosen_key,
                          experts->chosen, experts->count);
    experts->units = model_field_size(config, units_key, MODEL_MAX_INTERMEDIATE_SIZE);
    experts->among_chosen = true;
    for (uint32_t i = 0; i < spec->layer_count; i++)
        spec->layers[i].has_experts = true;
}
