/* The fingerprint is the hash of a text, which has a line with each field's name and value. */
#include "worker/generation/fingerprint.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <xxhash.h>

#include "common/wire/wire.h"
#include "worker/model/rope.h"

static void add_integer(struct buffer *fields, const char *name, uint64_t value)
{
    buffer_format(fields, "%s %" PRIu64 "\n", name, value);
}

static void add_float(struct buffer *fields, const char *name, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof(bits));
    add_integer(fields, name, bits);
}

static void add_text(struct buffer *fields, const char *name, const char *value)
{
    buffer_format(fields, "%s %zu %s\n", name, strlen(value), value);
}

/* A field that has its usual value is left out, so a new field changes no model's fingerprint. */
static void add_unusual(struct buffer *fields, const char *name, uint64_t value)
{
    if (value != 0)
        add_integer(fields, name, value);
}

static void add_unusual_float(struct buffer *fields, const char *name, float value, float usual)
{
    if (value != usual)
        add_float(fields, name, value);
}

static void add_rope(struct buffer *fields, const struct model_rope *rope)
{
    for (uint32_t i = 0; i < rope->turned_pairs; i++)
        add_float(fields, "rope_frequency", rope->frequencies[i]);
    add_float(fields, "rope_attention_factor", rope->attention_factor);
}

/* What sets a layer apart from `usual`, the attention that the model's own fields describe. */
static void add_layer(struct buffer *fields, const struct model_spec *spec, uint32_t index,
                      const struct model_attention *usual)
{
    const struct model_layer *layer = &spec->layers[index];
    const struct model_attention *attention = model_attention_of(spec, index);
    add_integer(fields, attention ? "layer_window" : "layer_delta_net",
                attention ? attention->window : 0);
    add_unusual(fields, "other_units", layer->mlp_units ^ spec->layers[0].mlp_units);
    add_unusual(fields, "has_experts", layer->has_experts);
    add_unusual(fields, "borrows_cache", layer->borrows_cache);
    if (!attention)
        return;
    add_unusual(fields, "other_query_heads", attention->query_heads ^ usual->query_heads);
    add_unusual(fields, "other_kv_heads", attention->kv_heads ^ usual->kv_heads);
    add_unusual(fields, "other_head_size", attention->head_size ^ usual->head_size);
    add_unusual(fields, "other_qkv_bias", attention->qkv_bias ^ usual->qkv_bias);
    add_unusual(fields, "other_output_bias", attention->output_bias ^ usual->output_bias);
    add_unusual(fields, "other_qk_norm", attention->qk_norm ^ usual->qk_norm);
    add_unusual(fields, "other_pair_gap", attention->rope.pair_gap ^ attention->head_size / 2);
    add_unusual(fields, "value_norm", attention->value_norm);
    add_unusual(fields, "gated", attention->gated);
    add_unusual(fields, "sinks", attention->sinks);
    add_unusual(fields, "values_are_keys", attention->values_are_keys);
    add_unusual_float(fields, "scale", attention->scale, (float)(1 / sqrt(attention->head_size)));
    if (!model_rope_equals(&attention->rope, &usual->rope))
        add_rope(fields, &attention->rope);
}

static void add_blocks(struct buffer *fields, const struct model_spec *spec)
{
    add_unusual(fields, "delta_key_heads", spec->delta_net.key_heads);
    add_unusual(fields, "delta_value_heads", spec->delta_net.value_heads);
    add_unusual(fields, "delta_key_size", spec->delta_net.key_size);
    add_unusual(fields, "delta_value_size", spec->delta_net.value_size);
    add_unusual(fields, "delta_convolution_size", spec->delta_net.convolution_size);
    add_unusual(fields, "experts", spec->experts.count);
    add_unusual(fields, "experts_chosen", spec->experts.chosen);
    add_unusual(fields, "experts_units", spec->experts.units);
    add_unusual(fields, "experts_among_chosen", spec->experts.among_chosen);
    add_unusual(fields, "experts_bias", spec->experts.bias);
    add_unusual(fields, "experts_shared_gate", spec->experts.shared_gate);
    add_unusual(fields, "experts_own_norms", spec->experts.own_norms);
    add_unusual(fields, "activation", spec->activation.kind);
    add_unusual_float(fields, "activation_slope", spec->activation.slope, 0);
    add_unusual_float(fields, "activation_limit", spec->activation.limit, 0);
    add_unusual(fields, "layer_input_size", spec->layer_input_size);
    add_unusual(fields, "output_norms", spec->output_norms);
    add_unusual(fields, "layer_scales", spec->layer_scales);
    add_unusual_float(fields, "norm_offset", spec->norm_offset, 0);
    add_unusual_float(fields, "embedding_scale", spec->embedding_scale, 1);
    add_unusual_float(fields, "block_scale", spec->block_scale, 1);
    add_unusual_float(fields, "logit_scale", spec->logit_scale, 1);
    add_unusual_float(fields, "logit_cap", spec->logit_cap, 0);
}

static void add_network(struct buffer *fields, const struct model_spec *spec)
{
    bool has_windows = model_has_mixer(spec, MODEL_WINDOW_ATTENTION);
    const struct model_attention *usual =
        &spec->attentions[has_windows ? MODEL_WINDOW_ATTENTION : MODEL_FULL_ATTENTION];
    add_text(fields, "architecture", spec->architecture);
    add_integer(fields, "vocab_size", spec->vocab_size);
    add_integer(fields, "hidden_size", spec->hidden_size);
    add_integer(fields, "intermediate_size", spec->layers[0].mlp_units);
    add_integer(fields, "query_heads", usual->query_heads);
    add_integer(fields, "kv_heads", usual->kv_heads);
    add_integer(fields, "head_size", usual->head_size);
    add_float(fields, "norm_epsilon", spec->norm_epsilon);
    add_integer(fields, "tied_embeddings", spec->tied_embeddings);
    add_integer(fields, "qkv_bias", usual->qkv_bias);
    add_integer(fields, "attention_output_bias", usual->output_bias);
    add_integer(fields, "mlp_bias", spec->mlp_bias);
    add_integer(fields, "qk_norm", usual->qk_norm);
    for (uint32_t layer = 0; layer < spec->layer_count; layer++)
        add_layer(fields, spec, layer, usual);
    add_rope(fields, &usual->rope);
    add_blocks(fields, spec);
}

static void add_generation(struct buffer *fields, const struct served_model *model)
{
    const struct model_sampling *sampling = &model->config->sampling;
    add_float(fields, "temperature", sampling->temperature);
    add_float(fields, "top_p", sampling->top_p);
    add_float(fields, "min_p", sampling->min_p);
    add_float(fields, "repetition_penalty", sampling->repetition_penalty);
    add_integer(fields, "top_k", sampling->top_k);
    add_integer(fields, "max_tokens", sampling->max_tokens);
    add_unusual_float(fields, "presence_penalty", sampling->presence_penalty, 0);
    add_unusual_float(fields, "frequency_penalty", sampling->frequency_penalty, 0);
    add_unusual(fields, "token_ceiling", sampling->token_ceiling);
    add_integer(fields, "context", model->setup.asked_positions);
    for (uint32_t i = 0; i < model->eos_count; i++)
        add_integer(fields, "eos_token", (uint64_t)model->eos_tokens[i]);
}

static void add_vectors(struct buffer *fields, const struct served_model *model)
{
    const struct model_encoder *encoder = &model->config->encoder;
    const struct model_output *output = &model->config->output;
    add_integer(fields, "position_rows", encoder->position_rows);
    add_integer(fields, "padding_token", (uint64_t)encoder->padding_token);
    add_integer(fields, "encoder_activation", encoder->activation);
    add_integer(fields, "task", output->task);
    add_integer(fields, "pooling", output->pooling);
    for (const struct model_dense *at = output->denses; at < output->denses + output->dense_count;
         at++)
        add_integer(fields, "dense_activation", at->is_activated ? 1 + at->activation : 0);
    if (output->drops_padding)
        add_integer(fields, "dropped_token", (uint64_t)output->padding_token);
    add_unusual(fields, "no_token", output->no_token);
    add_unusual(fields, "yes_token", output->yes_token);
    add_unusual(fields, "templates_pairs", model->templates_pairs);
    add_integer(fields, "skips_prompt", output->skips_prompt);
    add_integer(fields, "lower_case", output->lower_case);
    add_integer(fields, "normalises", output->normalises);
    add_integer(fields, "score_activation", output->score_activation);
    for (size_t i = 0; i < model->prompts.count; i++) {
        const struct model_prompt *prompt = &model->prompts.items[i];
        add_text(fields, prompt == model->prompts.standard ? "default_prompt" : "prompt",
                 prompt->name);
        add_text(fields, "prompt_text", prompt->text);
    }
}

static void add_text_handling(struct buffer *fields, const struct served_model *model)
{
    add_integer(fields, "tokenizer", tokenizer_hash(model->tokenizer));
    /* This one covers the default variables too. */
    add_integer(fields, "chat_template", chat_template_hash(model->chat));
    add_integer(fields, "allows_special_tokens", model->allows_special_tokens);
    /* The rest of the style follows from the template. */
    add_integer(fields, "call_format", model->style.calls);
    add_integer(fields, "thinking", model->style.thinking);
    add_unusual(fields, "thought_format", model->style.thought);
    add_unusual(fields, "thought_is_content", model->style.thought_is_content);
    /* These two show in an answer. */
    add_text(fields, "name", model->name);
    add_integer(fields, "reports_cached_tokens", model->reports_cached_tokens);
}

uint64_t fingerprint_make(const struct served_model *model, uint64_t weights_hash)
{
    struct buffer fields = {0};
    add_integer(&fields, "wire_version", WIRE_VERSION);
    add_integer(&fields, "weights", weights_hash);
    add_integer(&fields, "dummy_weights", model->setup.group.setup.dummy_weights);
    add_text(&fields, "dtype", element_name(model->setup.asked_type));
    add_network(&fields, model->config);
    add_generation(&fields, model);
    if (model->config->output.task != MODEL_GENERATES)
        add_vectors(&fields, model);
    add_text_handling(&fields, model);
    uint64_t hash = XXH3_64bits(fields.data, fields.length);
    buffer_free(&fields);
    return hash | 1;
}

void fingerprint_write_numerics(const struct served_model *model,
                                char numerics[SERVED_MODEL_NUMERICS_SIZE])
{
    const struct rank_setup *rank = &model->setup.group.setup;
    /* A CPU computes in float32 whatever it holds. Any release may change the order of a sum. */
    enum element_type arithmetic = rank->on_gpu ? rank->weight_type : ELEMENT_F32;
    char limit[24] = "";
    if (model->is_short_of_room)
        snprintf(limit, sizeof(limit), "/max%u", served_model_room(model));
    snprintf(numerics, SERVED_MODEL_NUMERICS_SIZE, "%s/%s/tp%u/v%s%s", model->setup.group.device,
             element_name(arithmetic), rank->rank_count, LOCKSTEP_VERSION, limit);
}
