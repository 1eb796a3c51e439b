/* The fingerprint is the hash of a text, which has a line with each field's name and value. */
#include "worker/api/fingerprint.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "common/wire/wire.h"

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

static void add_network(struct buffer *fields, const struct model_config *config)
{
    add_text(fields, "architecture", config->architecture);
    add_integer(fields, "vocab_size", config->vocab_size);
    add_integer(fields, "hidden_size", config->hidden_size);
    add_integer(fields, "intermediate_size", config->intermediate_size);
    add_integer(fields, "query_heads", config->query_heads);
    add_integer(fields, "kv_heads", config->kv_heads);
    add_integer(fields, "head_size", config->head_size);
    add_float(fields, "norm_epsilon", config->norm_epsilon);
    add_integer(fields, "tied_embeddings", config->tied_embeddings);
    add_integer(fields, "qkv_bias", config->qkv_bias);
    add_integer(fields, "attention_output_bias", config->attention_output_bias);
    add_integer(fields, "mlp_bias", config->mlp_bias);
    add_integer(fields, "qk_norm", config->qk_norm);
    for (uint32_t layer = 0; layer < config->layer_count; layer++)
        add_integer(fields, "layer_window", config->windows[layer]);
    for (uint32_t i = 0; i < config->head_size / 2; i++)
        add_float(fields, "rope_frequency", config->rope.frequencies[i]);
    add_float(fields, "rope_attention_factor", config->rope.attention_factor);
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
    add_integer(fields, "context", model->setup.asked_positions);
    for (uint32_t i = 0; i < model->eos_count; i++)
        add_integer(fields, "eos_token", (uint64_t)model->eos_tokens[i]);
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
    add_integer(fields, "thought_format", model->style.thought);
    add_integer(fields, "thought_is_content", model->style.thought_is_content);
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
        snprintf(limit, sizeof(limit), "/max%u",
                 MIN_OF(model->context_tokens, model->cache_tokens));
    snprintf(numerics, SERVED_MODEL_NUMERICS_SIZE, "%s/%s/tp%u/v%s%s", model->setup.group.device,
             element_name(arithmetic), rank->rank_count, LOCKSTEP_VERSION, limit);
}
