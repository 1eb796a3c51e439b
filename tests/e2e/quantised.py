"""Tiny checkpoints in each quantised format, each with its exact values as a float32 checkpoint.

    folder = quantised.write(path, "gptq-ordered", "qwen3-moe")
    expected = checkpoints.reference_logprobs(quantised.reference(folder), tokens)

These writers are quick, and take any size. test_quantised_tools.py uses the formats' own tools.
"""

import json
import re
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import checkpoints
import torch
from safetensors.torch import load_file, save_file

E4M3 = torch.float8_e4m3fn
FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
LARGEST = {"fp8": 448, "fp4": 6, "int8": 127, "int4": 7}
# Embeddings, heads, routers and small gates, which tools leave in 16 bits unless told otherwise.
PRECISE = r"embed|lm_head|router|\.gate\.|expert_gate|conv1d|in_proj_[ab]\.|per_layer_model|bias"


@dataclass(frozen=True)
class Scheme:
    code: str
    group: int = 0  # columns that share a scale; 0 for all
    block: int = 1  # rows that share one; 0 for all
    scale: torch.dtype = torch.float32  # uint8 is a power of two; E4M3 comes with a global scale
    symmetric: bool = True
    ordered: bool = False

    @property
    def bits(self):
        return int(self.code[-1])


@dataclass
class Matrix:
    codes: torch.Tensor  # integers are unsigned
    scales: torch.Tensor
    zeros: torch.Tensor
    groups: torch.Tensor
    factor: torch.Tensor
    values: torch.Tensor


def _extremes(weight, blocks, groups, how):
    cells = (blocks[:, None] * (groups.max() + 1) + groups).flatten()
    found = torch.zeros(int(cells.max()) + 1).scatter_reduce(0, cells, weight.flatten(), how)
    return found.view(int(blocks.max()) + 1, -1)


def quantise(weight, scheme):
    rows, columns = weight.shape
    blocks = torch.arange(rows) // (scheme.block or rows)
    groups = torch.arange(columns) // (scheme.group or columns)
    if scheme.ordered:
        groups = groups[torch.randperm(columns)]
    low, high = (_extremes(weight, blocks, groups, how) for how in ("amin", "amax"))
    top = 2**scheme.bits - 1
    steps = torch.maximum(-low, high) / LARGEST[scheme.code]
    if not scheme.symmetric:
        steps = (high - low) / top
    # No two groups are alike, so that a scale in the wrong place shows.
    steps *= torch.empty_like(steps).uniform_(1, 1.3)
    factor = steps.max() / 400 if scheme.scale == E4M3 else torch.tensor(1.0)
    if scheme.scale == torch.uint8:
        scales = (steps.log2().ceil() + 127).to(torch.uint8)
        steps = (scales.float() - 127).exp2()
    else:
        scales = (steps / factor).to(scheme.scale)
        steps = scales.float() * factor
    zeros = torch.full_like(steps, (top + 1) // 2) if scheme.symmetric else (-low / steps).round()
    zeros = zeros.clamp(0, top)

    step, zero = steps[blocks][:, groups], zeros[blocks][:, groups]
    if scheme.code == "fp8":
        codes = (weight / step).clamp(-448, 448).to(E4M3)
        values = codes.float()
    elif scheme.code == "fp4":
        codes = ((weight / step)[..., None] - FP4_VALUES).abs().argmin(-1)
        values = FP4_VALUES[codes]
    else:
        codes = ((weight / step).round() + zero).clamp(0, top).long()
        values = codes - zero
    return Matrix(codes, scales, zeros.long(), groups.int(), factor, values * step)


def _in_runs(codes, length):
    padded = torch.nn.functional.pad(codes, (0, -codes.shape[-1] % length))
    return padded.reshape(*codes.shape[:-1], -1, length)


def words(codes, bits, order=None):
    """Packs the last dimension into int32, the first code in the lowest bits."""
    runs = _in_runs(codes, 32 // bits)
    return ((runs[..., order] if order else runs) << torch.arange(0, 32, bits)).sum(-1).int()


def nibbles(codes):
    pairs = _in_runs(codes, 2)
    return (pairs[..., 0] | pairs[..., 1] << 4).to(torch.uint8)


# Each of these gives a module's tensors by suffix. One with a dot takes the place of ".weight".


def _fp8(matrix, scheme):
    if scheme.group:
        return {"": matrix.codes, "_scale_inv": matrix.scales}
    scales = matrix.scales if scheme.block else matrix.scales[0, 0]
    return {"": matrix.codes, "_scale": scales, ".input_scale": torch.tensor(0.02)}


def _awq(matrix, scheme):
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    return {
        ".qweight": words(matrix.codes.T, 4, order),
        ".qzeros": words(matrix.zeros.T, 4, order),
        ".scales": matrix.scales.T,
    }


def _gptq_v2(matrix, scheme):
    return {
        ".qweight": words(matrix.codes, scheme.bits).T,
        ".qzeros": words(matrix.zeros.T, scheme.bits),
        ".scales": matrix.scales.T,
        ".g_idx": matrix.groups,
    }


def _gptq(matrix, scheme):
    tensors = _gptq_v2(matrix, scheme)
    tensors[".qzeros"] -= 0x11111111 if scheme.bits == 4 else 0x01010101
    return tensors


def _mxfp4(matrix, scheme):
    return {"_blocks": _in_runs(nibbles(matrix.codes), 16), "_scales": matrix.scales}


def _modelopt(matrix, scheme):
    tensors = {"": matrix.codes, "_scale": matrix.scales, ".input_scale": torch.tensor(0.02)}
    if scheme.code == "fp4":
        tensors |= {"": nibbles(matrix.codes), "_scale_2": matrix.factor}
    elif scheme.block > 1:
        tensors["_scale"] = matrix.scales[:, None, :, None]
    return tensors


def _compressed(matrix, scheme):
    tensors = {"_scale": matrix.scales}
    if scheme.code == "fp8":
        tensors[""] = matrix.codes
    elif scheme.code == "fp4":
        tensors["_packed"] = nibbles(matrix.codes)
    else:
        tensors["_packed"] = words(matrix.codes, scheme.bits)
        tensors["_shape"] = torch.tensor(matrix.codes.shape)
    if scheme.scale == E4M3:
        tensors |= {"_global_scale": 1 / matrix.factor[None], ".input_global_scale": torch.ones(1)}
    if not scheme.symmetric:
        tensors["_zero_point"] = words(matrix.zeros.T, scheme.bits).T
    if scheme.ordered:
        tensors["_g_idx"] = matrix.groups
    return tensors


def _compressed_bytes(matrix, scheme):
    middle = 2 ** (scheme.bits - 1)
    return {
        "": (matrix.codes - middle).to(torch.int8),
        "_scale": matrix.scales,
        "_zero_point": (matrix.zeros - middle).to(torch.int8),
        ".input_scale": torch.ones(1),
        ".input_zero_point": torch.ones(1, dtype=torch.int8),
    }


@dataclass
class Format:
    pack: object
    schemes: dict  # from a pattern of tensors' names, where the first that is found counts
    config: dict
    file: str = "config.json"


def _everywhere(pack, scheme, config, file="config.json"):
    return Format(pack, {PRECISE: None, "": scheme}, config, file)


def _gptq_format(scheme, packing="gptq", file="config.json"):
    config = {
        "quant_method": "gptq",
        "checkpoint_format": packing,
        "bits": scheme.bits,
        "group_size": scheme.group or -1,
        "sym": scheme.symmetric,
        "desc_act": scheme.ordered,
        "meta": {"quantizer": ["gptqmodel:7.7.0"]},
    }
    return _everywhere(_gptq if packing == "gptq" else _gptq_v2, scheme, config, file)


def _compressed_group(scheme, *targets):
    weights = {
        "num_bits": scheme.bits,
        "type": "float" if scheme.code.startswith("fp") else "int",
        "symmetric": scheme.symmetric,
        "actorder": "group" if scheme.ordered else None,
        "scale_dtype": str(scheme.scale),
    }
    if scheme.block > 1:
        weights |= {"strategy": "block", "block_structure": [scheme.block, scheme.group]}
    elif scheme.group:
        strategy = "tensor_group" if scheme.scale == E4M3 else "group"
        weights |= {"strategy": strategy, "group_size": scheme.group}
    else:
        weights["strategy"] = "channel" if scheme.block else "tensor"
    return {"targets": list(targets), "weights": weights}


def _compressed_config(packing, *groups, ignore=("lm_head",)):
    return {
        "quant_method": "compressed-tensors",
        "format": packing,
        "quantization_status": "compressed",
        "config_groups": {f"group_{i}": group for i, group in enumerate(groups)},
        "ignore": list(ignore),
    }


def _compressed_format(packing, scheme):
    pack = _compressed_bytes if packing == "int-quantized" else _compressed
    return _everywhere(
        pack, scheme, _compressed_config(packing, _compressed_group(scheme, "Linear"))
    )


def _modelopt_format(algorithm, scheme):
    config = {"quantization": {"quant_algo": algorithm, "exclude_modules": ["lm_head"]}}
    return _everywhere(_modelopt, scheme, config, "hf_quant_config.json")


FP8_TENSOR, FP8_CHANNEL = Scheme("fp8", block=0), Scheme("fp8")
FP8_BLOCK = Scheme("fp8", group=32, block=24)
INT4 = Scheme("int4", 32, scale=torch.float16)
INT4_ZEROS = replace(INT4, symmetric=False)
INT4_ORDERED = replace(INT4_ZEROS, ordered=True)
INT8_CHANNEL = Scheme("int8", scale=torch.bfloat16)
INT8_ZEROS = Scheme("int8", 64, scale=torch.float16, symmetric=False)
MXFP4, MXFP8 = Scheme("fp4", 32, scale=torch.uint8), Scheme("fp8", 32, scale=torch.uint8)
NVFP4 = Scheme("fp4", 16, scale=E4M3)
BLOCKS = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [24, 32]}

FORMATS = {
    "fp8-tensor": _everywhere(_fp8, FP8_TENSOR, {"quant_method": "fp8"}),
    "fp8-channel": _everywhere(_fp8, FP8_CHANNEL, {"quant_method": "fbgemm_fp8"}),
    "fp8-block": _everywhere(_fp8, FP8_BLOCK, BLOCKS),
    "fp8-e8m0": _everywhere(_fp8, replace(FP8_BLOCK, scale=torch.uint8), BLOCKS),
    "awq": _everywhere(
        _awq, INT4_ZEROS, {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm"}
    ),
    "gptq": _gptq_format(INT4),
    "gptq-ordered": _gptq_format(INT4_ORDERED),
    "gptq-v2": _gptq_format(INT4_ZEROS, "gptq_v2"),
    "gptq-8": _gptq_format(INT8_ZEROS),
    "gptq-rows": _gptq_format(replace(INT4, group=0), file="quantize_config.json"),
    "gptq-dynamic": Format(
        _gptq,
        {"lm_head": INT4, PRECISE: None, r"\.1\..*k_proj": None, "up_proj": INT8_ZEROS, "": INT4},
        _gptq_format(INT4).config
        | {
            "lm_head": True,
            "dynamic": {
                r"-:.*\.1\..*k_proj": {},
                r"+:.*up_proj": {"bits": 8, "group_size": 64, "sym": False},
            },
        },
    ),
    "ct-fp8": _compressed_format("float-quantized", replace(FP8_CHANNEL, scale=torch.bfloat16)),
    "ct-fp8-tensor": _compressed_format("float-quantized", FP8_TENSOR),
    "ct-fp8-block": _compressed_format("float-quantized", FP8_BLOCK),
    "ct-mxfp8": _compressed_format("mxfp8-quantized", MXFP8),
    "ct-w8a8": _compressed_format("int-quantized", INT8_CHANNEL),
    "ct-w4a8": _compressed_format("int-quantized", INT4_ZEROS),
    "ct-w8a16": _compressed_format("pack-quantized", INT8_ZEROS),
    "ct-w4a16": _compressed_format("pack-quantized", replace(INT4, scale=torch.bfloat16)),
    "ct-w4a16-ordered": _compressed_format("pack-quantized", INT4_ORDERED),
    "ct-nvfp4": _compressed_format("nvfp4-pack-quantized", NVFP4),
    "ct-mxfp4": _compressed_format("mxfp4-pack-quantized", MXFP4),
    "ct-mixed": Format(
        _compressed,
        {
            "embed_tokens.weight": INT8_ZEROS,
            PRECISE: None,
            r"\.0\..*o_proj": None,
            r"\.2\.self_attn.v_proj": NVFP4,
            "[qv]_proj": FP8_CHANNEL,
            "": INT4_ORDERED,
        },
        _compressed_config(
            "mixed-precision",
            _compressed_group(INT4_ORDERED, "Linear"),
            _compressed_group(FP8_CHANNEL, "re:.*[qv]_proj$"),
            _compressed_group(NVFP4, "model.layers.2.self_attn.v_proj"),
            _compressed_group(INT8_ZEROS, "Embedding"),
            ignore=["lm_head", r"re:.*\.0\..*o_proj"],
        ),
    ),
    "mxfp4": Format(
        _mxfp4,
        {PRECISE: None, r"\.experts\.": MXFP4, "": None},
        {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]},
    ),
    "modelopt-fp8": _modelopt_format("FP8", FP8_TENSOR),
    "modelopt-fp8-block": _modelopt_format("fp8_pb_wo", Scheme("fp8", 128, 128)),
    "modelopt-nvfp4": _modelopt_format("NVFP4", NVFP4),
    "modelopt-mixed": Format(
        _modelopt,
        {"lm_head": NVFP4, PRECISE: None, r"\.0\.mlp": MXFP8, r"\.1\.mlp": FP8_CHANNEL, "": None},
        {
            "quant_method": "modelopt",
            "quant_algo": "MIXED_PRECISION",
            "quantized_layers": {
                "lm_head": {"quant_algo": "W4A16_NVFP4", "group_size": 16},
                "model.layers.0.mlp": {"quant_algo": "MXFP8"},
                "model.layers.1.mlp": {"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"},
            },
        },
    ),
}


def _quantise_tensor(weight, scheme, pack):
    """The tensors by suffix, and their values. A stack of experts stays one."""
    if weight.dim() == 2:
        matrix = quantise(weight.float(), scheme)
        return pack(matrix, scheme), matrix.values
    tensors, values = zip(*(_quantise_tensor(one, scheme, pack) for one in weight), strict=True)
    stacks = {suffix: torch.stack([one[suffix] for one in tensors]) for suffix in tensors[0]}
    return stacks, torch.stack(values)


def reference(folder):
    return Path(folder) / "reference"


def save(tensors, folder):
    tensors = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def convert(folder, format_name):
    """Quantises a folder that has one model.safetensors, in place."""
    folder, form = Path(folder), FORMATS[format_name]
    shutil.copytree(folder, reference(folder))
    config = json.loads((folder / "config.json").read_text())
    stored, exact = {}, {}
    for name, weight in load_file(folder / "model.safetensors").items():
        scheme = next(one for pattern, one in form.schemes.items() if re.search(pattern, name))
        transposed = config["model_type"] == "gpt_oss" and weight.dim() == 3
        if not scheme or weight.dim() < 2 or (transposed and form.pack is not _mxfp4):
            stored[name], exact[name] = weight, weight.float()
            continue
        tensors, values = _quantise_tensor(weight.mT if transposed else weight, scheme, form.pack)
        exact[name] = values.mT if transposed else values
        for suffix, tensor in tensors.items():
            stored[(name.removesuffix(".weight") if suffix[:1] == "." else name) + suffix] = tensor
    save(stored, folder)
    save(exact, reference(folder))
    own = (
        config | {"quantization_config": form.config} if form.file == "config.json" else form.config
    )
    (folder / form.file).write_text(json.dumps(own, indent=1))
    return folder


def write(folder, format_name, name="tiny", seed=0, **settings):
    """As checkpoints.write(), in one of FORMATS. "mxfp4" needs a model with experts."""
    return convert(checkpoints.write(folder, name, seed, **settings), format_name)


if __name__ == "__main__":
    write(*sys.argv[1:])
