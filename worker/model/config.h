/* What config.json and generation_config.json say about a model, checked and with defaults set. */
#pragma once

#include "common/base/error.h"
#include "kernels/element.h"

/* Within these limits, a product of two sizes fits 64 bits and heads * head_size fits 32. */
#define MODEL_MAX_LAYERS 256
#define MODEL_MAX_HEADS 1024
#define MODEL_MAX_HEAD_SIZE 512
#define MODEL_MAX_HIDDEN_SIZE (1 << 17)
#define MODEL_MAX_INTERMEDIATE_SIZE (1 << 20)
#define MODEL_MAX_VOCAB_SIZE (1 << 22)
#define MODEL_MAX_POSITIONS (1 << 24) /* a float holds every position exactly */
#define MODEL_MAX_EOS 16

/* Every supported kind of rotary embedding comes down to these numbers. */
struct model_rope {
    float frequencies[MODEL_MAX_HEAD_SIZE / 2]; /* radians per position; head_size / 2 are used */
    float attention_factor;                     /* multiplies cosines and sines */
};

/* The author's defaults for requests. Absent ones are neutral: 1, 1, 0, 1, and 0 for no limit. */
struct model_sampling {
    float temperature;
    float top_p;
    float min_p;
    float repetition_penalty;
    uint32_t top_k;
    uint32_t max_tokens; /* for a chat that sets no limit of its own; it caps no other */
};

/* It holds no pointers, so that it can be copied between processes, and its padding is zero. */
struct model_config {
    char architecture[64]; /* such as "LlamaForCausalLM" */
    uint32_t vocab_size;   /* may exceed the tokenizer's */
    uint32_t hidden_size;
    uint32_t intermediate_size;
    uint32_t layer_count;
    uint32_t query_heads; /* a multiple of kv_heads */
    uint32_t kv_heads;
    uint32_t head_size;     /* even */
    uint32_t max_positions; /* the longest context, rope scaling included */
    float norm_epsilon;
    bool tied_embeddings; /* the output head is the embedding matrix */
    bool qkv_bias;
    bool attention_output_bias;
    bool mlp_bias;
    bool qk_norm;                  /* an RMS norm over each query and key head, before rotation */
    enum element_type stored_type; /* as config.json claims; model_weights_check() has the truth */
    /* A position sees itself and the window - 1 before it; 0 means all before it. */
    uint32_t windows[MODEL_MAX_LAYERS];
    struct model_rope rope;
    int32_t eos_tokens[MODEL_MAX_EOS]; /* the union over both files; each is below vocab_size */
    uint32_t eos_count;
    struct model_sampling sampling;
};

/*
 * Reads a dense Llama, Mistral, Qwen2 or Qwen3 model's folder, as transformers 4 or 5 writes it.
 * Whatever would need arithmetic that Lockstep lacks is refused by name.
 */
bool model_config_load(const char *folder, struct model_config *config, struct error *error);
