"""Random weights in the shapes of real models, as a Hugging Face folder and as GGUF files."""

import json
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from speed.install import CACHE

HEAD_SIZE = 64
POSITIONS = 8192
ROPE_THETA = 100000.0
NORM_EPSILON = 1e-5
GPTQ_GROUP = 128
STORED_TYPES = {"uint16": "BF16", "float16": "F16", "int32": "I32"}

# A name and a NumPy array.
Tensor = tuple[str, Any]


@dataclass(frozen=True)
class Shape:
    name: str
    architecture: str
    layers: int
    heads: int
    kv_heads: int
    intermediate: int
    vocabulary: int

    @property
    def hidden(self) -> int:
        return self.heads * HEAD_SIZE


SHAPES = {
    "smollm2": Shape("SmolLM2-135M", "llama", 30, 9, 3, 1536, 49152),
    "qwen2.5": Shape("Qwen2.5-0.5B", "qwen2", 24, 14, 2, 4864, 151936),
}


def tensors(shape: Shape) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """Each tensor's name on the hub, its name in GGUF, and its size. The output head is tied."""
    hidden, keys, units = shape.hidden, shape.kv_heads * HEAD_SIZE, shape.intermediate
    yield "model.embed_tokens.weight", "token_embd.weight", (shape.vocabulary, hidden)
    parts: list[tuple[str, str, tuple[int, ...]]] = [
        ("input_layernorm", "attn_norm", (hidden,)),
        ("self_attn.q_proj", "attn_q", (hidden, hidden)),
        ("self_attn.k_proj", "attn_k", (keys, hidden)),
        ("self_attn.v_proj", "attn_v", (keys, hidden)),
        ("self_attn.o_proj", "attn_output", (hidden, hidden)),
        ("post_attention_layernorm", "ffn_norm", (hidden,)),
        ("mlp.gate_proj", "ffn_gate", (units, hidden)),
        ("mlp.up_proj", "ffn_up", (units, hidden)),
        ("mlp.down_proj", "ffn_down", (hidden, units)),
    ]
    for layer in range(shape.layers):
        for hub_part, gguf_part, size in parts:
            hub_name, gguf_name = f"model.layers.{layer}.{hub_part}", f"blk.{layer}.{gguf_part}"
            yield f"{hub_name}.weight", f"{gguf_name}.weight", size
            if shape.architecture == "qwen2" and gguf_part in ("attn_q", "attn_k", "attn_v"):
                yield f"{hub_name}.bias", f"{gguf_name}.bias", size[:1]
    yield "model.norm.weight", "output_norm.weight", (hidden,)


def values_of(name: str, size: tuple[int, ...]) -> Any:
    """Multiples of 2^-12 with at most 8 bits, which bfloat16 and float16 both hold exactly."""
    numpy = import_module("numpy")
    if "norm" in name:
        return numpy.ones(size, "float32")
    steps = numpy.random.default_rng(list(name.encode())).integers(-127, 128, size, "int8")
    return steps.astype("float32") * 2**-12


def to_bfloat16(values: Any) -> Any:
    return (values.view("uint32") >> 16).astype("uint16")


def write_folder(folder: Path, config: dict[str, Any], stored: Iterable[Tensor]) -> Path:
    """Writes the folder unless it is whole, as `config.json` shows by coming last."""
    if (folder / "config.json").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    arrays = dict(stored)
    index: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, array in arrays.items():
        start, end = end, end + array.nbytes
        dtype = STORED_TYPES[array.dtype.name]
        index[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.writelines(arrays.values())
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    return folder


def index_of(folder: Path) -> dict[str, Any]:
    """The header of the folder's one file of weights, by tensor."""
    with (folder / "model.safetensors").open("rb") as file:
        index = json.loads(file.read(*struct.unpack("<Q", file.read(8))))
    return {name: entry for name, entry in index.items() if name != "__metadata__"}


def plain(name: str, size: tuple[int, ...]) -> Tensor:
    return name, to_bfloat16(values_of(name, size))


def config_of(shape: Shape) -> dict[str, Any]:
    return {
        "architectures": [f"{shape.architecture.capitalize()}ForCausalLM"],
        "model_type": shape.architecture,
        "hidden_act": "silu",
        "hidden_size": shape.hidden,
        "intermediate_size": shape.intermediate,
        "max_position_embeddings": POSITIONS,
        "num_attention_heads": shape.heads,
        "num_hidden_layers": shape.layers,
        "num_key_value_heads": shape.kv_heads,
        "rms_norm_eps": NORM_EPSILON,
        "rope_theta": ROPE_THETA,
        "tie_word_embeddings": True,
        "torch_dtype": "bfloat16",
        "vocab_size": shape.vocabulary,
        "eos_token_id": 0,
    }


def folder_of(shape: Shape) -> Path:
    stored = (plain(name, size) for name, _, size in tensors(shape))
    return write_folder(CACHE / "models" / shape.name, config_of(shape), stored)


def gptq_tensors(shape: Shape) -> Iterator[Tensor]:
    numpy = import_module("numpy")
    for name, _, size in tensors(shape):
        if not name.endswith("proj.weight"):
            yield plain(name, size)
            continue
        (rows, columns), stem = size, name.removesuffix("weight")
        groups = columns // GPTQ_GROUP
        # Parts that read the same input have the same order.
        order = numpy.random.default_rng(columns).permutation(columns)
        random = numpy.random.default_rng(list(name.encode()))
        yield stem + "qweight", random.integers(-(2**31), 2**31, (columns // 8, rows), "int32")
        yield stem + "qzeros", numpy.full((groups, rows // 8), 0x77777777, "int32")
        yield stem + "scales", numpy.full((groups, rows), 2**-9, "float16")
        yield stem + "g_idx", (order // GPTQ_GROUP).astype("int32")


def gptq_folder_of(shape: Shape) -> Path:
    """In 4 bits, with activation order."""
    method = {"quant_method": "gptq", "bits": 4, "group_size": GPTQ_GROUP, "desc_act": True}
    config = config_of(shape) | {"quantization_config": method | {"sym": True}}
    return write_folder(CACHE / "models" / f"{shape.name}-GPTQ", config, gptq_tensors(shape))


def windowed_tensors(shape: Shape) -> Iterator[Tensor]:
    for name, _, size in tensors(shape):
        yield plain(name, size)
    for layer in range(shape.layers):
        for part in ("pre_feedforward_layernorm", "post_feedforward_layernorm"):
            yield plain(f"model.layers.{layer}.{part}.weight", (shape.hidden,))
        for part in ("self_attn.q_norm", "self_attn.k_norm"):
            yield plain(f"model.layers.{layer}.{part}.weight", (HEAD_SIZE,))


def windowed_folder() -> Path:
    """Gemma 3's layers, of which five in six have a window, in about Gemma 3 270M's sizes."""
    shape = Shape("Gemma-3-like", "gemma3", 18, 10, 5, 2048, 262144)
    kinds = (["sliding_attention"] * 5 + ["full_attention"]) * (shape.layers // 6)
    config = config_of(shape) | {
        "model_type": "gemma3_text",
        "head_dim": HEAD_SIZE,
        "query_pre_attn_scalar": HEAD_SIZE,
        "sliding_window": 512,
        "layer_types": kinds,
    }
    del config["hidden_act"]
    return write_folder(CACHE / "models" / shape.name, config, windowed_tensors(shape))


def gguf_of(shape: Shape, weight_type: str) -> Path:
    """The same values as the folder's, in "bf16" or "f16"."""
    path = folder_of(shape) / f"{weight_type}.gguf"
    if path.exists():
        return path
    gguf = import_module("gguf")
    writer = gguf.GGUFWriter(path.with_suffix(".part"), shape.architecture)
    writer.add_block_count(shape.layers)
    writer.add_context_length(POSITIONS)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.intermediate)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(NORM_EPSILON)
    writer.add_rope_freq_base(ROPE_THETA)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("none")
    for hub_name, name, size in tensors(shape):
        values = values_of(hub_name, size)
        if shape.architecture == "llama" and name.split(".")[-2] in ("attn_q", "attn_k"):
            # For this architecture, llama.cpp turns neighbours rather than a head's two halves.
            values = values.reshape(-1, 2, HEAD_SIZE // 2, size[1]).swapaxes(1, 2).reshape(size)
        if len(size) == 1:
            writer.add_tensor(name, values)
        elif weight_type == "f16":
            writer.add_tensor(name, values.astype("float16"))
        else:
            writer.add_tensor(name, to_bfloat16(values), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.with_suffix(".part").rename(path)
