"""Tiny seeded checkpoints that embed or score, and what transformers makes of an input."""

import functools
import json
from pathlib import Path

import checkpoints
import encoder_tokenizers
import tokenizer_files
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
)

POSITIONS = 96
ENCODER = {"num_attention_heads": 5, "hidden_size": 80}
ROBERTA = {**ENCODER, "type_vocab_size": 1, "max_position_embeddings": POSITIONS + 2}
DECODER = {**checkpoints.heads(6, 2, 8), "head_dim": 16, "pad_token_id": 0}
SCORER = AutoModelForSequenceClassification

# name: model type, tokenizer family, class, settings
KINDS = {
    "bert": ("bert", "bert", AutoModel, ENCODER),
    "bert-masked": ("bert", "bert", AutoModelForMaskedLM, {**ENCODER, "hidden_act": "gelu_new"}),
    "bert-scorer": ("bert", "bert", SCORER, {**ENCODER, "num_labels": 1}),
    "roberta-masked": ("roberta", "xlm-roberta", AutoModelForMaskedLM, ROBERTA),
    "xlm-roberta": ("xlm-roberta", "xlm-roberta", AutoModel, {**ROBERTA, "layer_norm_eps": 0.05}),
    "xlm-roberta-scorer": ("xlm-roberta", "xlm-roberta", SCORER, {**ROBERTA, "num_labels": 1}),
    "qwen3": ("qwen3", "qwen2", AutoModel, DECODER),
    "qwen3-scorer": ("qwen3", "qwen2", SCORER, {**DECODER, "num_labels": 1}),
    "qwen3-generator": ("qwen3", "qwen2", AutoModelForCausalLM, DECODER),
    "mistral": ("mistral", "mistral", AutoModel, {**DECODER, "sliding_window": 20}),
}


def write(folder, name="bert", seed=0, dtype=torch.float32, **settings):
    """Writes the model and its tokenizer. Without add_modules(), it names no pooling."""
    folder = Path(folder)
    model_type, family, auto_class, own_settings = KINDS[name]
    is_encoder = "bert" in model_type
    tokenizer = (encoder_tokenizers if is_encoder else tokenizer_files).build(family)
    common = {
        "vocab_size": tokenizer.get_vocab_size() + 7,
        "num_hidden_layers": 2,
        "intermediate_size": 203,
        "max_position_embeddings": POSITIONS,
    }
    torch.manual_seed(seed)
    with torch.no_grad():
        model = auto_class.from_config(
            AutoConfig.for_model(model_type, **common | own_settings | settings)
        )
        for key, weight in model.named_parameters():
            if key.endswith("bias"):
                weight.normal_(0, 0.3)
            elif "norm" in key.lower():
                weight.normal_(1, 0.2)
            else:
                weight.normal_(0, (4 if "embed" in key else 1.3) / weight.shape[1] ** 0.5)
    model.to(dtype).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    named = {"tokenizer_class": "TokenizersBackend"}
    if family == "bert":
        named["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    write_json(folder / "tokenizer_config.json", named)
    return folder


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, indent=2))


def add_modules(folder, pooling="mean", denses=(), normalize=True, **pooling_settings):
    """As sentence-transformers saves them. A Dense is (outputs, has a bias, activation's class)."""
    width = json.loads((folder / "config.json").read_text())["hidden_size"]
    kinds = ["Transformer", "Pooling", *["Dense"] * len(denses), *["Normalize"] * normalize]
    paths = [f"{i}_{kind}" if i else "" for i, kind in enumerate(kinds)]
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(zip(kinds, paths, strict=True))
    ]
    write_json(folder / "modules.json", modules)
    config = {"embedding_dimension": width, "pooling_mode": pooling, **pooling_settings}
    write_json(folder / "1_Pooling/config.json", config)
    for path, (outputs, has_bias, activation) in zip(paths[2:], denses, strict=False):
        config = {"in_features": width, "out_features": outputs, "bias": has_bias}
        config["activation_function"] = f"torch.nn.{activation}"
        write_json(folder / path / "config.json", config)
        tensors = {"linear.weight": torch.randn(outputs, width) / width**0.5}
        tensors |= {"linear.bias": torch.randn(outputs) / 2} if has_bias else {}
        save_file(tensors, folder / path / "model.safetensors")
        width = outputs
    return folder


@functools.lru_cache(maxsize=2)
def load(folder, auto_class):
    model = auto_class.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    return model.requires_grad_(False), Tokenizer.from_file(str(folder / "tokenizer.json"))


def run(folder, auto_class, *texts):
    model, tokenizer = load(folder, auto_class)
    encoding = tokenizer.encode(*texts)
    types = {"token_type_ids": torch.tensor([encoding.type_ids])}
    has_types = getattr(model.config, "type_vocab_size", 1) > 1
    return model(torch.tensor([encoding.ids]), **types if has_types else {})


POOLINGS = {
    "cls": lambda rows: rows[0],
    "lasttoken": lambda rows: rows[-1],
    "mean": lambda rows: rows.mean(0),
    "max": lambda rows: rows.max(0).values,
    "mean_sqrt_len_tokens": lambda rows: rows.sum(0) / len(rows) ** 0.5,
}


def reference_vector(folder, text, pooling="mean", normalize=True, skipped=0):
    """Through any Dense modules. The first `skipped` tokens are left out of the pooling."""
    vector = POOLINGS[pooling](run(folder, AutoModel, text).last_hidden_state[0, skipped:])
    for dense in sorted(folder.glob("*_Dense")):
        tensors = load_file(dense / "model.safetensors")
        name = json.loads((dense / "config.json").read_text())["activation_function"]
        activation = getattr(torch.nn, name.split(".")[-1])()
        vector = activation(tensors["linear.weight"] @ vector + tensors.get("linear.bias", 0))
    return vector / vector.norm() if normalize else vector


def reference_logits(folder, query, document):
    return run(folder, SCORER, query, document).logits[0]
