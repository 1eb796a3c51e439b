/*
 * A model, as data. A family's file (families/) makes this from config.json. The tensors' shapes
 * and shards (layout.h), the memory plan and the forward pass all derive from it.
 *
 * Every layer adds two blocks to the residual, each after an RMSNorm: a mixer, which looks at
 * earlier positions, and a feed-forward. An encoder's layers differ: see struct model_encoder.
 */
#pragma once

#include "kernels/blocks.h"
#include "kernels/element.h"

/* Within these limits, a product of two sizes fits 64 bits and heads * head_size fits 32. */
#define MODEL_MAX_LAYERS 256
#define MODEL_MAX_HEADS 1024
#define MODEL_MAX_HEAD_SIZE BLOCK_MAX_HEAD_SIZE
#define MODEL_MAX_HIDDEN_SIZE (1 << 17)
#define MODEL_MAX_INTERMEDIATE_SIZE (1 << 20)
#define MODEL_MAX_LAYER_INPUT_SIZE (MODEL_MAX_INTERMEDIATE_SIZE / MODEL_MAX_LAYERS)
#define MODEL_MAX_VOCAB_SIZE (1 << 22)
#define MODEL_MAX_POSITIONS (1 << 24) /* a float holds every position exactly */
#define MODEL_MAX_EOS 16
#define MODEL_MAX_TABLE_ROWS (1 << 16) /* of an encoder's positions, and of its token types */
#define MODEL_MAX_DENSES 2
#define MODEL_MODULE_SIZE 48

/* Every supported kind of rotary embedding comes down to these numbers. */
struct model_rope {
    uint32_t turned_pairs; /* a head's element i, below this, turns with element i + pair_gap */
    uint32_t pair_gap;
    float frequencies[MODEL_MAX_HEAD_SIZE / 2]; /* radians per position, for each turned pair */
    float attention_factor;                     /* multiplies cosines and sines */
};

enum model_mixer {
    MODEL_FULL_ATTENTION,
    MODEL_WINDOW_ATTENTION,
    MODEL_DELTA_NET,
};

#define MODEL_ATTENTION_KINDS 2

struct model_attention {
    uint32_t query_heads; /* a multiple of kv_heads */
    uint32_t kv_heads;
    uint32_t head_size; /* even */
    /* A position sees itself and the window - 1 before it. 0 in MODEL_FULL_ATTENTION. */
    uint32_t window;
    float scale; /* of the scores */
    bool qkv_bias;
    bool output_bias;
    bool qk_norm;         /* an RMSNorm of each query and key head, before it turns */
    bool value_norm;      /* one of each value head, without weights */
    bool gated;           /* the heads' output is multiplied by the sigmoid of another projection */
    bool sinks;           /* each head has a learned score that takes a share of its softmax */
    bool values_are_keys; /* one projection serves as both */
    struct model_rope rope;
};

/* Gated DeltaNet, as struct delta_layer describes it. */
struct model_delta_net {
    uint32_t key_heads;
    uint32_t value_heads; /* a multiple of key_heads */
    uint32_t key_size;
    uint32_t value_size;
    uint32_t convolution_size;
};

/* The routed experts. In a layer that also has an MLP, that is their shared expert. */
struct model_experts {
    uint32_t count;
    uint32_t chosen;   /* by each token */
    uint32_t units;    /* of each expert */
    bool among_chosen; /* the chosen experts' weights add up to 1 */
    bool bias;         /* in the router, and in each expert's three products */
    bool shared_gate;  /* the MLP's output is multiplied by the sigmoid of one more projection */
    /*
     * The router and the experts each have an RMSNorm of the residual, and the outputs of MLP and
     * experts each have one before they are added. Each expert's weight has a learned scale.
     */
    bool own_norms;
};

struct model_layer {
    enum model_mixer mixer;
    uint32_t mlp_units; /* 0 if it has experts alone */
    bool has_experts;
    /* It has no keys and values, and reads those of the last layer of its kind that has. */
    bool borrows_cache;
};

/*
 * An encoder adds a learned position and token type to each embedding, and turns no head. Its
 * attention sees the whole input, so it has no cache. Its MLP has no gate. Its norms are LayerNorms
 * of the residual itself: one after the embedding, and one after each block has been added.
 */
struct model_encoder {
    uint32_t position_rows; /* 0 in a decoder */
    uint32_t type_count;
    /* Unless it is -1, its own row is this token's position, and other tokens count on from there.
     */
    int32_t padding_token;
    enum plain_activation activation;
};

/* The author's defaults for requests. Absent ones are neutral: 1, 1, 0, 1, and 0 for no limit. */
struct model_sampling {
    float temperature;
    float top_p;
    float min_p;
    float repetition_penalty;
    uint32_t top_k;
    uint32_t max_tokens; /* for a chat that sets no limit of its own; it caps no other */
    /* Only a flag sets these three. */
    float presence_penalty;
    float frequency_penalty;
    uint32_t token_ceiling; /* on every answer; 0 for none */
};

enum model_task {
    MODEL_GENERATES,
    MODEL_EMBEDS, /* an input gives one vector */
    MODEL_SCORES, /* an input, mostly a pair of texts, gives a logit for each label */
};

/* Which of an input's positions make its vector. */
enum model_pooling {
    MODEL_POOL_FIRST,
    MODEL_POOL_LAST,
    MODEL_POOL_MEAN,
    MODEL_POOL_MAX,
    MODEL_POOL_SUM_OVER_ROOT,
};

enum model_score_activation {
    MODEL_SCORE_IDENTITY,
    MODEL_SCORE_SIGMOID,
    MODEL_SCORE_SOFTMAX, /* over the labels */
};

/* A product after the pooling: a layer of a classifier, or a Dense of sentence-transformers. */
struct model_dense {
    uint32_t width;
    bool bias;
    bool is_activated;
    enum plain_activation activation;
    char module[MODEL_MODULE_SIZE]; /* the folder of its weights; empty for a classifier's */
};

/* Where a text generator that scores has the rows of its tokens for "no" and "yes". */
enum model_token_head {
    MODEL_NO_TOKEN_HEAD,
    MODEL_TOKENS_IN_HEAD,
    MODEL_TOKENS_IN_EMBEDDING,
};

/* What a model gives for an input. Only the task counts in one that generates. */
struct model_output {
    enum model_task task;
    enum model_pooling pooling;
    uint32_t width; /* of the vector: its dimensions, or the labels */
    uint32_t dense_count;
    struct model_dense denses[MODEL_MAX_DENSES];
    /* With one, the vector holds the logits of these two tokens, that of the lower id first. */
    enum model_token_head token_head;
    uint32_t no_token, yes_token;
    bool is_guessed;          /* neither the checkpoint nor the user has named the pooling */
    uint32_t usual_positions; /* the author's limit on an input; at most max_positions */

    /* The rest is left to whoever makes the input's tokens and takes its vector. */
    bool drops_padding; /* a decoder's classifier reads the last token that is not this one */
    int32_t padding_token;
    bool skips_prompt; /* the tokens of a named prompt are left out of the pooling */
    bool lower_case;   /* text is put in lower case before the tokenizer sees it */
    bool normalises;   /* an embedding is scaled to length 1 */
    enum model_score_activation score_activation;
};

/* It holds no pointers, so that it can be copied between processes. */
struct model_spec {
    char architecture[64]; /* such as "LlamaForCausalLM" */
    uint32_t family;       /* in model_families; it and `wrapped` only decide the tensors' names */
    bool wrapped;          /* the text model is part of a larger one */
    uint32_t vocab_size;   /* may exceed the tokenizer's */
    uint32_t hidden_size;
    uint32_t layer_count;
    uint32_t max_positions; /* the longest context, rope scaling included */
    struct model_layer layers[MODEL_MAX_LAYERS];

    /* The blocks that the layers name. One that no layer has is not looked at. */
    struct model_attention attentions[MODEL_ATTENTION_KINDS]; /* by enum model_mixer */
    struct model_delta_net delta_net;
    struct model_experts experts;
    struct model_encoder encoder;
    struct activation activation; /* of a decoder's MLPs and experts */
    /*
     * If not 0, each layer has a third block. It gates an input of this size, which is made for
     * that layer from the token and from its embedding.
     */
    uint32_t layer_input_size;

    float norm_epsilon;
    float norm_offset;     /* added to the weights of every RMSNorm but DeltaNet's */
    float embedding_scale; /* these three are 1 in most families */
    float block_scale;     /* of what a block adds to the residual */
    float logit_scale;
    float logit_cap;   /* logits become cap * tanh(logit / cap), unless this is 0 */
    bool output_norms; /* an RMSNorm of each block's output, before it is added */
    bool layer_scales; /* each layer ends by multiplying the residual by a learned number */
    bool mlp_bias;
    bool overflows_float16; /* its activations do, so a GPU must not compute in that type */
    bool tied_embeddings;   /* the output head is the embedding matrix */

    enum element_type stored_type; /* as config.json claims; the weights' files have the truth */
    int32_t eos_tokens[MODEL_MAX_EOS]; /* the union over both files; each is below vocab_size */
    uint32_t eos_count;
    struct model_sampling sampling;
    struct model_output output;
};

static inline bool model_is_encoder(const struct model_spec *spec)
{
    return spec->encoder.position_rows > 0;
}

/* Whether its vector needs all of an input's rows in one step. */
static inline bool model_takes_whole_inputs(const struct model_spec *spec)
{
    return model_is_encoder(spec) ||
           (spec->output.task != MODEL_GENERATES && spec->output.pooling != MODEL_POOL_LAST);
}

/* Whether its own weights hold the products after the pooling. */
static inline bool model_has_classifier(const struct model_spec *spec)
{
    return spec->output.dense_count > 0 && !spec->output.denses[0].module[0];
}

/* The layer's attention, or NULL if it mixes in another way. */
static inline const struct model_attention *model_attention_of(const struct model_spec *spec,
                                                               uint32_t layer)
{
    enum model_mixer mixer = spec->layers[layer].mixer;
    return mixer == MODEL_DELTA_NET ? NULL : &spec->attentions[mixer];
}

static inline bool model_has_mixer(const struct model_spec *spec, enum model_mixer mixer)
{
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        if (spec->layers[layer].mixer == mixer)
            return true;
    }
    return false;
}
