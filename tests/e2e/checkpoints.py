"""Tiny seeded checkpoints, written by transformers, and their float32 log-probabilities."""

import copy
import functools
import json
import sys
from pathlib import Path
from unittest import mock

import tokenizer_files
import torch
from family_settings import FAMILIES
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache
from transformers.utils import logging

logging.disable_progress_bar()

TEMPLATE = (
    "{{ bos_token }}"
    "{% for message in messages %}"
    "{% if message.content == 'raise' %}{{ raise_exception('no raising here') }}{% endif %}"
    "[{{ message.role }}] {{ message.content }}{{ eos_token }}\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)

SPECIAL_TOKENS = {
    "llama2": {"bos_token": "<s>", "eos_token": "</s>"},
    "mistral": {"bos_token": "<s>", "eos_token": "</s>"},
    "llama3": {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"},
    "qwen2": {"eos_token": "<|im_end|>"},
}

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1000000.0,
    "factor": 4.0,
    "original_max_position_embeddings": 1024,
}


def heads(query, kv, size):
    return {"num_attention_heads": query, "num_key_value_heads": kv, "hidden_size": query * size}


# name: model type, tokenizer family, stored type, settings. Few of the sizes divide evenly.
ARCHITECTURES = {
    "tiny": ("llama", "llama3", torch.bfloat16, heads(8, 2, 8)),
    "llama2": ("llama", "llama2", torch.float16, heads(5, 5, 16)),
    "llama3": ("llama", "llama3", torch.bfloat16, heads(8, 2, 16)),
    "llama3.2": (
        "llama",
        "llama3",
        torch.bfloat16,
        {**heads(9, 3, 16), "rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True},
    ),
    "llama-biased": (
        "llama",
        "llama2",
        torch.float32,
        {**heads(4, 1, 24), "attention_bias": True, "mlp_bias": True},
    ),
    "mistral": ("mistral", "mistral", torch.bfloat16, {**heads(6, 2, 16), "sliding_window": 37}),
    "qwen2": ("qwen2", "qwen2", torch.bfloat16, {**heads(14, 2, 8), "tie_word_embeddings": True}),
    "qwen2.5-yarn": (
        "qwen2",
        "qwen2",
        torch.float16,
        {**heads(6, 3, 16), "rope_parameters": YARN_ROPE},
    ),
    "qwen3": ("qwen3", "qwen2", torch.float32, {**heads(6, 2, 12), "head_dim": 32}),
}


def _randomize(model):
    """Weights large enough that attention is sharp and the logits are peaked."""
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.normal_(1, 0.2)
        elif name.endswith("bias"):
            weight.normal_(0, 0.5)
        else:
            gain = 4 if "embed" in name or "lm_head" in name else 1.3
            weight.normal_(0, gain / weight.shape[1] ** 0.5)


def _randomize_family(model):
    """The same, for every kind of block: each number that a checkpoint holds changes the logits."""
    kind = model.config.model_type
    offset = 1 if kind.startswith(("gemma3", "qwen3_5")) else 0
    for name, weight in [*model.named_parameters(), *model.named_buffers()]:
        if "inv_freq" in name or name.endswith("embed_scale"):
            continue
        if name.endswith(("q_norm.weight", "k_norm.weight")) and kind.startswith("gemma4"):
            weight.normal_(0.55, 0.1)  # nothing else scales its scores
        elif "norm" in name:
            weight.normal_(1 if "linear_attn" in name else 1 - offset, 0.2)
        elif name.endswith(("scale", "layer_scalar")):
            weight.uniform_(0.6, 1.4)
        elif name.endswith("sinks"):
            weight.normal_(3, 1)
        elif name.endswith("A_log"):
            weight.uniform_(-5, 0)  # some heads remember the whole prompt
        elif name.endswith("bias"):
            weight.normal_(0, 0.5)
        else:
            transposed = kind == "gpt_oss" and "experts" in name
            gain = 4 if "embed_tokens.weight" in name or "lm_head" in name else 1.3
            if name.endswith("router.proj.weight"):
                gain *= weight.shape[-1] ** 0.5  # which Gemma 4 divides by
            weight.normal_(0, gain / weight.shape[-2 if transposed else -1] ** 0.5)
    if model.config.tie_word_embeddings:
        # Without these signs, a tied embedding that is scaled up only predicts its own token.
        norm = model.model.norm.weight
        norm.copy_((norm + offset) * torch.randn_like(norm).sign() - offset)


def write(folder, name="tiny", seed=0, shard_size="1GB", adjust=None, **settings):
    """Writes a whole model folder, with tokenizer and chat template, and returns its path.

    The name is one of ARCHITECTURES or FAMILIES. `adjust` may change the model's random weights.
    """
    folder = Path(folder)
    model_type, family, dtype, own_settings = (ARCHITECTURES | FAMILIES)[name]
    tokenizer = tokenizer_files.build(family)
    special = SPECIAL_TOKENS[family]
    common = {
        "vocab_size": tokenizer.get_vocab_size() + 7,
        "num_hidden_layers": 3,
        "intermediate_size": 203,
        "max_position_embeddings": 4096,
        "bos_token_id": None,
        "eos_token_id": tokenizer.token_to_id(special["eos_token"]),
    }
    settings = copy.deepcopy({**common, **own_settings, **settings})
    if model_type == "gemma4_text":
        settings.setdefault("vocab_size_per_layer_input", settings["vocab_size"])
    config = AutoConfig.for_model(model_type, **settings)
    torch.manual_seed(seed)
    with torch.no_grad():
        model = AutoModelForCausalLM.from_config(config)
        (_randomize_family if name in FAMILIES else _randomize)(model)
        if adjust:
            adjust(model)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    tokenizer.save(str(folder / "tokenizer.json"))
    # Gemma's class, which is taken if none is named, would not fit another family's vocabulary.
    named = {"tokenizer_class": "TokenizersBackend"} if model_type.startswith("gemma") else {}
    (folder / "tokenizer_config.json").write_text(json.dumps(special | named))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@functools.lru_cache(maxsize=2)
def load(folder):
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )


def _rounded_update(cache, keys, values, *rest, update=DynamicCache.update, **options):
    return update(cache, keys.half().float(), values.half().float(), *rest, **options)


def reference_logits(folder, tokens, half_cache=False):
    """Row i is for the token that follows tokens[: i + 1].

    `half_cache` rounds keys and values as Lockstep's cache does. Where two experts nearly tie, that
    rounding decides between them.
    """
    update = _rounded_update if half_cache else DynamicCache.update
    with torch.no_grad(), mock.patch.object(DynamicCache, "update", update):
        return load(folder)(torch.tensor([tokens])).logits[0]


def reference_logprobs(folder, tokens, half_cache=False):
    return reference_logits(folder, tokens, half_cache).log_softmax(-1)


if __name__ == "__main__":
    write(*sys.argv[1:])
