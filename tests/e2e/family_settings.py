"""The settings of tiny checkpoints of the families that have more blocks than Llama.

Every window is shorter than the tests' prompts, no scale is 1, and few of the sizes divide evenly.
"""

import torch

SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
HEADS = {"hidden_size": 96, "num_attention_heads": 6, "num_key_value_heads": 2}


def layers(*types):
    return {"num_hidden_layers": len(types), "layer_types": list(types)}


GRANITE = {
    **HEADS,
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.17,
    "residual_multiplier": 0.6,
    "logits_scaling": 0.8,
}
EXPERTS = {"intermediate_size": 75, "num_local_experts": 7, "num_experts_per_tok": 3}
QWEN_EXPERTS = {"moe_intermediate_size": 75, "num_experts": 7, "num_experts_per_tok": 3}
QWEN3_5 = {
    **HEADS,
    **layers(LINEAR, FULL, LINEAR),
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
GEMMA3 = {
    **HEADS,
    **layers(SLIDING, FULL, SLIDING),
    "head_dim": 24,
    "query_pre_attn_scalar": 40,
    "sliding_window": 37,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 500.0},
        FULL: {"rope_type": "linear", "rope_theta": 100000.0, "factor": 8.0},
    },
}
GEMMA4 = {
    **HEADS,
    **layers(SLIDING, SLIDING, FULL),
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 37,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 30.0,
}
GEMMA4_LARGE = {**GEMMA4, "attention_k_eq_v": True, "num_global_key_value_heads": 1}

# name: model type, settings
_SETTINGS = {
    "granite": ("granite", {**GRANITE, "attention_bias": True, "mlp_bias": True}),
    "granite-moe": ("granitemoe", {**GRANITE, **EXPERTS, "tie_word_embeddings": True}),
    "granite-shared": ("granitemoeshared", {**GRANITE, **EXPERTS, "shared_intermediate_size": 110}),
    "granite4": (
        "granitemoehybrid",
        {
            **GRANITE,
            **layers(FULL, FULL, FULL),
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "shared_intermediate_size": 110,
            "position_embedding_type": "rope",
            "mamba_n_heads": 2,
        },
    ),
    "mixtral": ("mixtral", {**HEADS, **EXPERTS, "num_experts_per_tok": 2}),
    "qwen2-moe": ("qwen2_moe", {**HEADS, **QWEN_EXPERTS, "shared_expert_intermediate_size": 110}),
    "qwen3-moe": ("qwen3_moe", {**HEADS, **QWEN_EXPERTS, "head_dim": 32, "norm_topk_prob": True}),
    "qwen3-moe-sparse": (
        "qwen3_moe",
        {
            **HEADS,
            **QWEN_EXPERTS,
            "num_hidden_layers": 4,
            "decoder_sparse_step": 2,
            "mlp_only_layers": [3],
        },
    ),
    "qwen3.5": ("qwen3_5_text", {**QWEN3_5, "attention_bias": True, "tie_word_embeddings": True}),
    "qwen3.5-moe": (
        "qwen3_5_moe_text",
        {**QWEN3_5, **QWEN_EXPERTS, "shared_expert_intermediate_size": 110},
    ),
    "gemma3": ("gemma3_text", GEMMA3),
    "gemma4": ("gemma4_text", GEMMA4_LARGE),
    "gemma4-e": (
        "gemma4_text",
        {
            **GEMMA4,
            **layers(SLIDING, SLIDING, FULL, SLIDING, FULL),
            "hidden_size_per_layer_input": 24,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
        },
    ),
    "gemma4-moe": (
        "gemma4_text",
        {
            **GEMMA4_LARGE,
            "enable_moe_block": True,
            "num_experts": 7,
            "top_k_experts": 3,
            "moe_intermediate_size": 75,
        },
    ),
    "gemma4-unified": ("gemma4_unified_text", GEMMA4_LARGE),
    "gpt-oss": (
        "gpt_oss",
        {
            **HEADS,
            **EXPERTS,
            "head_dim": 24,
            "sliding_window": 37,
            "swiglu_limit": 1.5,
            "max_position_embeddings": 4096,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 150000.0,
                "factor": 32.0,
                "truncate": False,
                "original_max_position_embeddings": 128,
            },
        },
    ),
}

# In the form of checkpoints.ARCHITECTURES.
FAMILIES = {
    name: (model_type, "qwen2" if "qwen" in name else "llama3", torch.bfloat16, settings)
    for name, (model_type, settings) in _SETTINGS.items()
}
