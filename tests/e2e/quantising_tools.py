"""quantising_tools.py TOOL SOURCES RESULTS

Has a format's own tool quantise models from the folder SOURCES, each into a folder under RESULTS.
Each of those gets a `reference`: what the same tool makes of the saved tensors, in float32.
This runs in the environment of tests/quantisers-requirements.txt.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

SAMPLES = torch.randint(1400, (16, 128), generator=torch.Generator().manual_seed(0))


def add_reference(source, result, dequantise):
    """`dequantise` takes a module's name and tensors, and gives its weight."""
    reference = result / "reference"
    reference.mkdir()
    shutil.copy(source / "config.json", reference)
    for name in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]:
        shutil.copy(source / name, result)
    modules = {}
    for path in result.glob("*.safetensors"):
        for name, tensor in load_file(path).items():
            module, _, key = name.rpartition(".")
            modules.setdefault(module, {})[key] = tensor
    exact = {}
    for name in load_file(source / "model.safetensors"):
        module, _, key = name.rpartition(".")
        stored = modules[module].get(key)
        is_plain = stored is not None and stored.element_size() > 1
        exact[name] = (stored if is_plain else dequantise(module, modules[module])).float()
    save_file(
        {name: one.contiguous() for name, one in exact.items()}, reference / "model.safetensors"
    )


def llmcompressor(source, result, scheme):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.quantization import QuantizationConfig, dequantize
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    model = AutoModelForCausalLM.from_pretrained(source)
    options = {"kv_cache_scheme": {"num_bits": 8, "type": "float"}} if scheme == "FP8" else {}
    oneshot(
        model=model,
        processor=AutoTokenizer.from_pretrained(source),
        recipe=QuantizationModifier(
            targets="Linear", scheme=scheme, ignore=["lm_head", "re:.*mlp.gate$"], **options
        ),
        dataset=torch.utils.data.DataLoader([{"input_ids": row} for row in SAMPLES[:2]]),
    )
    model.save_pretrained(result, save_compressed=True)
    written = json.loads((result / "config.json").read_text())["quantization_config"]
    (group,) = QuantizationConfig.model_validate(written).config_groups.values()
    compressor = BaseCompressor.get_value_from_registry(written["format"])

    def dequantise(_, tensors):
        if tensors["weight_scale"].is_floating_point():
            tensors["weight_scale"] = tensors["weight_scale"].float()
        if "weight_global_scale" not in tensors:
            return compressor.decompress(tensors, group)["weight"]
        # decompress() would round these to bfloat16.
        rows, pairs = tensors["weight_packed"].shape
        return dequantize(
            unpack_fp4_from_uint8(tensors["weight_packed"], rows, 2 * pairs, torch.float32),
            tensors["weight_scale"],
            args=group.weights,
            global_scale=tensors["weight_global_scale"],
        )

    add_reference(source, result, dequantise)


def _dequantise_awq(_, tensors):
    from awq.utils.packing_utils import dequantize_gemm

    codes, scales = tensors["qweight"], tensors["scales"].float()
    return dequantize_gemm(codes, tensors["qzeros"], scales, 4, len(codes) // len(scales)).T


def autoawq(source, result, settings):
    from awq import AutoAWQForCausalLM

    model = AutoAWQForCausalLM.from_pretrained(str(source), device_map="cpu")
    tokenizer = AutoTokenizer.from_pretrained(source)
    model.quantize(tokenizer, settings, calib_data=SAMPLES[:4].tolist(), max_calib_seq_len=128)
    model.save_quantized(str(result))
    add_reference(source, result, _dequantise_awq)


def gptqmodel(source, result, settings):
    from gptqmodel import BACKEND, GPTQModel, QuantizeConfig

    # The usual packer takes minutes to compile.
    config = QuantizeConfig(**settings, offload_to_disk=False, pack_impl="original")
    model = GPTQModel.load(str(source), config, device="cpu")
    model.quantize([{"input_ids": row, "attention_mask": torch.ones_like(row)} for row in SAMPLES])
    model.save(str(result))
    loaded = GPTQModel.load(str(result), device="cpu", backend=BACKEND.TORCH, dtype=torch.float16)

    def dequantise(name, tensors):
        module = loaded.model.get_submodule(name)
        module.scales = tensors["scales"].float()
        return module.dequantize_weight().T

    add_reference(source, result, dequantise)


def modelopt(source, result, settings):
    import modelopt.torch.quantization as quantization
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    model = AutoModelForCausalLM.from_pretrained(source)
    quantization.quantize(model, getattr(quantization, settings), lambda one: one(SAMPLES[:2]))
    export_hf_checkpoint(model, export_dir=result)

    def dequantise(_, tensors):
        codes, scales = tensors["weight"], tensors["weight_scale"]
        if "weight_scale_2" in tensors:
            shape = torch.Size([len(codes), 2 * codes.shape[1]])
            return NVFP4QTensor(shape, torch.float32, codes).dequantize(
                scale=scales, double_scale=tensors["weight_scale_2"], block_sizes={-1: 16}
            )
        matrix = FP8QTensor(codes.shape, torch.float32, codes)
        if scales.dim() < 2:
            return matrix.dequantize(scale=scales.reshape(-1, 1))
        scales = scales.reshape(len(codes) // 128, -1)
        return matrix.dequantize(scale=scales, block_sizes={-1: 128, -2: 128})

    add_reference(source, result, dequantise)


def transformers(source, result, settings):
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    # Loading with this config needs a GPU, but the two conversions do not.
    class Quantizer:
        quantization_config = FineGrainedFP8Config(**settings)

    stored = {}
    for name, weight in load_file(source / "model.safetensors").items():
        is_linear = name.endswith("_proj.weight")
        stored |= Fp8Quantize(Quantizer).convert({name: [weight]}) if is_linear else {name: weight}
    result.mkdir()
    save_file(stored, result / "model.safetensors")
    config = json.loads((source / "config.json").read_text())
    config["quantization_config"] = Quantizer.quantization_config.to_dict()
    (result / "config.json").write_text(json.dumps(config))
    add_reference(
        source,
        result,
        lambda _, tensors: Fp8Dequantize(None)._dequantize_one(
            tensors["weight"], tensors["weight_scale_inv"], torch.float32
        ),
    )


GPTQ = {"bits": 4, "group_size": 32}
WHOLE_ROWS = {"group_size": -1, "act_group_aware": False}
DYNAMIC = {r"-:.*\.1\..*k_proj": {}, r"+:.*up_proj": {"bits": 8, "group_size": 64}}
SCHEMES = "FP8 FP8_DYNAMIC FP8_BLOCK W8A8 W8A16 W4A16 W4A16_ASYM W4A8 NVFP4 MXFP4A16 MXFP8A16"

# tool: {result: (source, settings)}
RECIPES = {
    llmcompressor: {scheme: ("dense", scheme) for scheme in SCHEMES.split()}
    | {"experts": ("experts", "W4A16"), "experts-fp8": ("experts", "FP8_DYNAMIC")},
    autoawq: {"gemm": ("dense", {"q_group_size": 64})},
    gptqmodel: {
        "symmetric": ("dense", GPTQ | {"dynamic": DYNAMIC}),
        "ordered": ("dense", GPTQ | {"sym": False, "desc_act": True}),
        "v2": ("dense", WHOLE_ROWS | {"bits": 8, "sym": False, "format": "gptq_v2"}),
        "experts": ("experts", GPTQ),
    },
    modelopt: {
        "fp8": ("dense", "FP8_DEFAULT_CFG"),
        "fp8-channel": ("dense", "FP8_PER_CHANNEL_PER_TOKEN_CFG"),
        "fp8-block": ("dense", "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG"),
        "nvfp4": ("dense", "NVFP4_DEFAULT_CFG"),
        "experts": ("experts", "NVFP4_DEFAULT_CFG"),
    },
    transformers: {
        "block": ("dense", {"weight_block_size": (64, 128)}),
        "e8m0": ("dense", {"weight_block_size": (128, 128), "scale_fmt": "ue8m0"}),
    },
}

if __name__ == "__main__":
    tool = globals()[sys.argv[1]]
    for name, (source, settings) in RECIPES[tool].items():
        tool(Path(sys.argv[2]) / source, Path(sys.argv[3]) / name, settings)
