/* Gemma 3: mostly windowed attention, a norm on each side of every block, and GELU. */
#include "worker/model/families/gemma.h"

/* The published configs leave out much of this. */
static const struct model_default defaults[] = {
    GEMMA_DEFAULTS,
    {"vocab_size", 262208},
    {"num_hidden_layers", 26},
    {"max_position_embeddings", 131072},
    {"query_pre_attn_scalar", 256},
    {0},
};

static const struct model_family_tensor tensors[] = {GEMMA_NORMS, {0}};

void model_read_gemma(struct model_fields *config, struct model_spec *spec, double scale)
{
    struct model_attention *attention = model_read_attention(config, spec);
    model_read_attention_bias(config, attention);
    attention->qk_norm = true;
    attention->scale = (float)scale;
    uint32_t full_every = model_field_count(config, "sliding_window_pattern", 6, 1, UINT32_MAX);
    /* Which rope a layer has follows from its window, so there must be one. */
    if (model_field_is_null(config, "sliding_window") &&
        !json_member(config->object, "layer_types"))
        model_fields_fail(config, "sliding_window", "sliding_window is null; it must be a number");
    model_read_windowed_layers(config, spec, model_read_window(config), full_every);

    model_field_expect(config, "hidden_activation", "gelu_pytorch_tanh", NULL);
    spec->activation.kind = ACTIVATION_GELU;
    model_read_mlp(config, spec, "intermediate_size");
    spec->output_norms = true;
    spec->overflows_float16 = true;
    spec->embedding_scale = (float)sqrt(spec->hidden_size);
    spec->logit_cap = (float)model_field_number(config, "final_logit_softcapping", 0, 1e-3, 1e6);
}

static void read_gemma3(struct model_fields *config, struct model_spec *spec)
{
    model_field_expect_flag(config, "use_bidirectional_attention", false);
    double scalar = model_field_number(config, "query_pre_attn_scalar", 0, 1e-3, 1e6);
    model_read_gemma(config, spec, 1 / sqrt(scalar));
    model_rope_configure_kind(config, spec, MODEL_FULL_ATTENTION, NULL);
    model_rope_configure_kind(config, spec, MODEL_WINDOW_ATTENTION, NULL);
    spec->norm_offset = 1;
    /* Gemma3ForConditionalGeneration has a head of its own, without the cap. */
    if (spec->wrapped)
        spec->logit_cap = 0;
}

const struct model_family model_family_gemma3 = {
    .model_type = "gemma3_text",
    .architecture = "Gemma3ForCausalLM",
    .wrapper = {"gemma3", .architecture = "Gemma3ForConditionalGeneration"},
    .defaults = defaults,
    .read = read_gemma3,
    .tensors = tensors,
    .spare = model_llava_spare,
};
