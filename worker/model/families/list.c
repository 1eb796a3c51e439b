#include "worker/model/families/family.h"

#define FAMILIES(X)                                                                                \
    X(llama)                                                                                       \
    X(mistral)                                                                                     \
    X(ministral)                                                                                   \
    X(mixtral)                                                                                     \
    X(qwen2)                                                                                       \
    X(qwen2_moe)                                                                                   \
    X(qwen3)                                                                                       \
    X(qwen3_moe)                                                                                   \
    X(qwen3_vl)                                                                                    \
    X(qwen3_vl_moe)                                                                                \
    X(qwen3_5)                                                                                     \
    X(qwen3_5_moe)                                                                                 \
    X(gemma3)                                                                                      \
    X(gemma4)                                                                                      \
    X(gemma4_unified)                                                                              \
    X(gpt_oss)                                                                                     \
    X(granite)                                                                                     \
    X(granite_moe)                                                                                 \
    X(granite_moe_shared)                                                                          \
    X(granite_moe_hybrid)                                                                          \
    X(bert)                                                                                        \
    X(roberta)                                                                                     \
    X(xlm_roberta)

#define DECLARE(name) extern const struct model_family model_family_##name;
#define POINT_TO(name) &model_family_##name,

FAMILIES(DECLARE)

const struct model_family *const model_families[] = {FAMILIES(POINT_TO) NULL};

const char model_family_names[] =
    "Llama, Mistral, Mixtral, Qwen2, Qwen3, Qwen3.5, Gemma 3, Gemma 4, gpt-oss, Granite, "
    "BERT, RoBERTa and XLM-RoBERTa";
