/* BERT, and RoBERTa and XLM-RoBERTa, which differ in their positions and their classifier. */
#include "worker/model/families/blocks.h"

static const struct model_default defaults[] = {
    {"vocab_size", 30522},
    {"hidden_size", 768},
    {"num_hidden_layers", 12},
    {"num_attention_heads", 12},
    {"intermediate_size", 3072},
    {"max_position_embeddings", 512},
    {0},
};

// clang-format off
#define LINEAR(module, part)                                                                       \
    {module ".weight", .parts = {part}}, {module ".bias", .parts = {part##_BIAS}}
/* Conversions from TensorFlow have the last two names. */
#define NORM(module, part)                                                                         \
    LINEAR(module ".LayerNorm", part),                                                             \
    {module ".LayerNorm.gamma", .parts = {part}}, {module ".LayerNorm.beta", .parts = {part##_BIAS}}
#define BODY                                                                                       \
    {"embeddings.word_embeddings.weight", .parts = {MODEL_EMBEDDING}},                             \
    {"embeddings.position_embeddings.weight", .parts = {MODEL_POSITIONS}},                         \
    {"embeddings.token_type_embeddings.weight", .parts = {MODEL_TOKEN_TYPES}},                     \
    NORM("embeddings", MODEL_EMBEDDING_NORM),                                                      \
    LINEAR("attention.self.query", MODEL_QUERY),                                                   \
    LINEAR("attention.self.key", MODEL_KEY),                                                       \
    LINEAR("attention.self.value", MODEL_VALUE),                                                   \
    LINEAR("attention.output.dense", MODEL_ATTENTION_OUTPUT),                                      \
    NORM("attention.output", MODEL_MIXER_NORM),                                                    \
    LINEAR("intermediate.dense", MODEL_UP),                                                        \
    LINEAR("output.dense", MODEL_DOWN),                                                            \
    NORM("output", MODEL_FEED_NORM)
// clang-format on

static const struct model_family_tensor bert_tensors[] = {
    BODY,
    LINEAR("pooler.dense", MODEL_FIRST_DENSE),
    LINEAR("classifier", MODEL_SECOND_DENSE),
    {0},
};

static const struct model_family_tensor roberta_tensors[] = {
    BODY,
    LINEAR("classifier.dense", MODEL_FIRST_DENSE),
    LINEAR("classifier.out_proj", MODEL_SECOND_DENSE),
    {0},
};

#define COUNTERS "embeddings.position_ids", "embeddings.token_type_ids"
static const char *const bert_spare[] = {COUNTERS, "cls.", NULL};
static const char *const roberta_spare[] = {COUNTERS, "pooler.", NULL};

static enum plain_activation read_activation(struct model_fields *config)
{
    const char *name = model_field_text(config, "hidden_act", "gelu");
    if (!strcmp(name, "gelu_new") || !strcmp(name, "gelu_pytorch_tanh") ||
        !strcmp(name, "gelu_fast"))
        return PLAIN_GELU_BY_TANH;
    model_field_expect(config, "hidden_act", "gelu", "gelu_python");
    return PLAIN_GELU;
}

static void read_attention(struct model_fields *config, struct model_spec *spec)
{
    model_field_expect(config, "position_embedding_type", "absolute", NULL);
    model_field_expect_flag(config, "is_decoder", false);
    uint32_t heads = model_field_size(config, "num_attention_heads", MODEL_MAX_HEADS);
    uint32_t size = spec->hidden_size / heads;
    if (size * heads != spec->hidden_size || size % 2 || size > MODEL_MAX_HEAD_SIZE)
        model_fields_fail(config, "num_attention_heads",
                          "hidden_size (%u) over num_attention_heads (%u) must be an even number, "
                          "from 2 to %d",
                          spec->hidden_size, heads, MODEL_MAX_HEAD_SIZE);
    spec->attentions[MODEL_FULL_ATTENTION] = (struct model_attention){
        .query_heads = heads,
        .kv_heads = heads,
        .head_size = size,
        .scale = (float)(1 / sqrt(size)),
        .qkv_bias = true,
        .output_bias = true,
    };
}

static void read_bert(struct model_fields *config, struct model_spec *spec)
{
    read_attention(config, spec);
    model_read_mlp(config, spec, "intermediate_size");
    spec->mlp_bias = true;
    spec->norm_epsilon = (float)model_field_number(config, "layer_norm_eps", 1e-12, 1e-30, 1);
    spec->encoder.position_rows =
        model_field_size(config, "max_position_embeddings", MODEL_MAX_TABLE_ROWS);
    spec->encoder.type_count =
        model_field_count(config, "type_vocab_size", 2, 1, MODEL_MAX_TABLE_ROWS);
    spec->encoder.padding_token = -1;
    spec->encoder.activation = read_activation(config);
}

static void read_roberta(struct model_fields *config, struct model_spec *spec)
{
    read_bert(config, spec);
    uint32_t padding = model_field_count(config, "pad_token_id", 1, 0, MODEL_MAX_TABLE_ROWS);
    if (padding + 1 >= spec->max_positions)
        model_fields_fail(config, "pad_token_id",
                          "positions start after pad_token_id (%u), so max_position_embeddings "
                          "(%u) leaves none",
                          padding, spec->max_positions);
    else
        spec->max_positions -= padding + 1;
    spec->encoder.padding_token = (int32_t)padding;
}

const struct model_family model_family_bert = {
    .model_type = "bert",
    .architecture = "BertModel",
    .encoder_prefix = "bert.",
    .defaults = defaults,
    .read = read_bert,
    .tensors = bert_tensors,
    .spare = bert_spare,
};

const struct model_family model_family_roberta = {
    .model_type = "roberta",
    .architecture = "RobertaModel",
    .encoder_prefix = "roberta.",
    .defaults = defaults,
    .read = read_roberta,
    .tensors = roberta_tensors,
    .spare = roberta_spare,
};

const struct model_family model_family_xlm_roberta = {
    .model_type = "xlm-roberta",
    .architecture = "XLMRobertaModel",
    .encoder_prefix = "roberta.",
    .defaults = defaults,
    .read = read_roberta,
    .tensors = roberta_tensors,
    .spare = roberta_spare,
};
