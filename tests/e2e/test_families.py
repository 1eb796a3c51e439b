"""Each family against transformers, in each of the ways that its checkpoints are stored."""

import functools
import json
import random
import re
import shutil
from unittest import mock

import checkpoints
import pytest
import torch
from family_settings import FAMILIES
from safetensors.torch import load_file, save_file
from stub_server import refusal, run_lockstep
from test_model_folders import edit, inspect
from test_numerics import TOLERANCE, largest_error, random_prompt
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return functools.cache(
        lambda name: checkpoints.write(tmp_path_factory.mktemp("model"), name, 1)
    )


def error_without_ties(worker, folder):
    """For the first prompt on which no router nearly ties, since rounding would decide that."""
    gaps, topk = [], torch.topk

    def watched(scores, k, dim=-1):
        best = topk(scores.log() if scores.min() >= 0 else scores, k + 1).values
        gaps.append((best[:, -2] - best[:, -1]).min())
        return topk(scores, k, dim)

    routed = any("expert" in key for key in checkpoints.load(folder).state_dict())
    with mock.patch("torch.topk", watched), mock.patch("torch.Tensor.topk", watched):
        for seed in range(100):
            gaps.clear()
            prompt = random.Random(seed).choices(range(1400), k=150)
            error = largest_error(worker, folder, prompt, half_cache=routed)
            assert bool(gaps) == routed
            if min(gaps, default=1) > 3e-4:
                return error
    pytest.fail("every prompt had a tie")


@pytest.mark.parametrize("tp", [1, pytest.param(2, marks=pytest.mark.release), 3])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_at_every_tp_size(fleet, checkpoint, name, tp):
    folder = checkpoint(name)
    worker = fleet.worker(f"--tp={tp}", "--max-num-batched-tokens=100", model=folder)
    assert error_without_ties(worker, folder) < TOLERANCE


MANY_EXPERTS = {"num_experts": 128, "moe_intermediate_size": 32}
PUBLISHED_SIZES = {
    "qwen3.5-moe": {
        **MANY_EXPERTS,
        "num_experts_per_tok": 8,
        "head_dim": 256,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
    },
    "gemma3": {"head_dim": 256, "query_pre_attn_scalar": 256, "num_key_value_heads": 1},
    "gemma4-e": {"head_dim": 256, "global_head_dim": 512, "hidden_size_per_layer_input": 256},
    "gemma4-moe": {**MANY_EXPERTS, "top_k_experts": 8, "head_dim": 256, "global_head_dim": 512},
    "gpt-oss": {"head_dim": 64, "num_attention_heads": 16, "sliding_window": 128},
}


@pytest.mark.release
@pytest.mark.parametrize("name", PUBLISHED_SIZES)
def test_heads_and_routers_as_large_as_the_published_ones(fleet, tmp_path, name):
    folder = checkpoints.write(tmp_path / "model", name, 1, **PUBLISHED_SIZES[name])
    worker = fleet.worker("--tp=2", "--max-num-batched-tokens=100", model=folder)
    assert error_without_ties(worker, folder) < TOLERANCE


@pytest.mark.release
@pytest.mark.parametrize("name", FAMILIES)
def test_the_comparison_sees_every_tensor(checkpoint, name):
    """With any one tensor's elements out of order, transformers itself is far off."""
    folder, prompt = checkpoint(name), random_prompt()
    expected = checkpoints.reference_logprobs(folder, prompt).topk(5)
    assert expected.values[:, 0].exp().median() > 0.2
    unseen = []
    for key, tensor in checkpoints.load(folder).state_dict().items():
        original = tensor.clone()
        tensor.copy_(original.flatten().roll(1).view_as(tensor) if tensor.numel() > 1 else 1.5)
        changed = checkpoints.reference_logprobs(folder, prompt).gather(1, expected.indices)
        tensor.copy_(original)
        if (changed - expected.values).abs().max() < 3 * TOLERANCE:
            unseen.append(key)
    # The final norm undoes the last layer's scale.
    last = checkpoints.load(folder).config.num_hidden_layers - 1
    assert set(unseen) <= {f"model.layers.{last}.layer_scalar"}


def weights_of(folder):
    """What Lockstep reads from the folder: each part's bytes, and the config's meaning."""
    return inspect("tensors", folder), inspect("config", folder)


def copy_with(source, folder, tensors):
    shutil.copytree(source, folder)
    tensors = {key: tensor.contiguous().clone() for key, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors")
    return folder


def in_memory(folder):
    """The tensors under the names that transformers 5 uses, with the experts stacked."""
    return {key: value.bfloat16() for key, value in checkpoints.load(folder).state_dict().items()}


def unstacked(tensors, module):
    """As the quantising tools store experts, in a layer's `module`."""
    result = {}
    for key, tensor in tensors.items():
        match = re.fullmatch(r"(.*layers\.\d+)\..*experts\.(gate_up|down)_proj", key)
        if not match:
            result[key] = tensor
            continue
        for expert, matrix in enumerate(tensor):
            parts = match[2].split("_")
            for part, rows in zip(parts, matrix.chunk(len(parts)), strict=True):
                result[f"{match[1]}.{module}.{expert}.{part}_proj.weight"] = rows
    return result


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("granite-shared", "block_sparse_moe.experts"),
        ("mixtral", "mlp.experts"),
        ("mixtral", "block_sparse_moe.experts"),
        ("qwen3-moe", "mlp.experts"),
        ("qwen3.5-moe", "mlp.experts"),
        ("gemma4-moe", "experts"),
        ("gemma4-moe", "moe.experts"),
    ],
)
def test_experts_may_be_stacked_or_apart(checkpoint, tmp_path, name, module):
    source = checkpoint(name)
    stacked = in_memory(source)
    apart = unstacked(stacked, module)
    assert len(apart) > len(stacked)
    assert weights_of(copy_with(source, tmp_path / "stacked", stacked)) == weights_of(source)
    assert weights_of(copy_with(source, tmp_path / "apart", apart)) == weights_of(source)


def test_granites_experts_may_be_apart_under_their_old_names(checkpoint, tmp_path):
    source, tensors = checkpoint("granite-moe"), {}
    for key, tensor in load_file(source / "model.safetensors").items():
        if tensor.dim() == 3:
            module = key.removesuffix("weight")
            tensors |= {f"{module}experts.{i}.weight": one for i, one in enumerate(tensor)}
        else:
            tensors[key] = tensor
    assert weights_of(copy_with(source, tmp_path / "apart", tensors)) == weights_of(source)


def test_gpt_oss_experts_are_taken_apart_only_as_gates_and_ups(checkpoint, tmp_path):
    source = checkpoint("gpt-oss")

    def store(module, split):
        tensors = {}
        for key, tensor in load_file(source / "model.safetensors").items():
            match = re.fullmatch(r"(.*mlp)\.experts\.(gate_up|down)_proj(_bias)?", key)
            if not match:
                tensors[key] = tensor
            for expert, one in enumerate(tensor if match else []):
                pieces = split(one.t()) if match[2] == "gate_up" else [one.t()]
                for part, rows in zip(match[2].split("_"), pieces, strict=True):
                    end = "bias" if match[3] else "weight"
                    tensors[f"{match[1]}.{module}.{expert}.{part}_proj.{end}"] = rows
        return copy_with(source, tmp_path / module, tensors)

    apart = store("experts.experts", lambda rows: (rows[0::2], rows[1::2]))
    assert weights_of(apart) == weights_of(source)
    halves = store("experts", lambda rows: rows.chunk(2))
    assert "mlp.experts.gate_up_proj" in refusal(run_lockstep("worker", "--port=0", halves))


TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2}
GEMMA_TOWERS = {
    "vision_config": {**TOWER, "num_key_value_heads": 2, "position_embedding_size": 16},
    "audio_config": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2},
}
WRAPPERS = {
    "granite": ("llava_next", {"vision_config": {**TOWER, "model_type": "siglip_vision_model"}}),
    "mistral": ("mistral3", {"vision_config": {**TOWER, "head_dim": 8}}),
    "qwen3.5": ("qwen3_5", {"vision_config": {**QWEN_TOWER, "out_hidden_size": 96}}),
    "qwen3.5-moe": ("qwen3_5_moe", {"vision_config": {**QWEN_TOWER, "out_hidden_size": 96}}),
    "gemma3": ("gemma3", {"vision_config": TOWER}),
    "gemma4-e": ("gemma4", GEMMA_TOWERS),
    "gemma4-unified": ("gemma4_unified", {"vision_config": {"mm_embed_dim": 16}}),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_text_model_is_found_inside_a_wrapper(checkpoint, tmp_path, name):
    source = checkpoint(name)
    text = checkpoints.load(source)
    model_type, towers = WRAPPERS[name]
    config = AutoConfig.for_model(
        model_type,
        text_config=json.loads((source / "config.json").read_text()),
        tie_word_embeddings=text.config.tie_word_embeddings,
        **towers,
    )
    model = AutoModelForImageTextToText.from_config(config, experts_implementation="eager").float()
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.lm_head.load_state_dict(text.lm_head.state_dict())
    model.bfloat16().save_pretrained(tmp_path / "saved")
    assert weights_of(tmp_path / "saved") == weights_of(source)

    # As transformers 4.52 and later hold them, and as earlier versions did.
    newer = model.state_dict()
    assert any("language_model" not in key for key in newer.keys() - {"lm_head.weight"})
    older = {
        re.sub(r"^model\.", "", key)
        .replace("language_model.", "language_model.model.")
        .replace("lm_head", "language_model.lm_head"): tensor
        for key, tensor in newer.items()
    }
    versions = {"newer": newer, "older": older}
    if name.startswith("qwen3.5"):
        versions["nested"] = {
            key.replace("language_model.", "language_model." * 3).replace(
                "visual.", "language_model.visual."
            ): tensor
            for key, tensor in newer.items()
        }
    for version, tensors in versions.items():
        folder = copy_with(tmp_path / "saved", tmp_path / version, tensors)
        assert weights_of(folder) == weights_of(source)


@pytest.mark.parametrize(
    ("name", "model_type"), [("qwen3", "qwen3_vl"), ("qwen3-moe", "qwen3_vl_moe")]
)
def test_qwen3_is_found_inside_qwen3_vl(fleet, checkpoint, tmp_path, name, model_type):
    source = checkpoint(name)
    text = checkpoints.load(source)
    settings = json.loads((source / "config.json").read_text())
    del settings["model_type"]
    settings["rope_parameters"] |= {"mrope_section": [6, 5, 5], "mrope_interleaved": True}
    tower = {**QWEN_TOWER, "out_hidden_size": 96, "deepstack_visual_indexes": [0]}
    config = AutoConfig.for_model(model_type, text_config=settings, vision_config=tower)
    model = AutoModelForImageTextToText.from_config(config, experts_implementation="eager").float()
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.lm_head.load_state_dict(text.lm_head.state_dict())
    saved = shutil.copytree(source, tmp_path / "saved")
    model.save_pretrained(saved)
    with mock.patch.object(checkpoints, "load", lambda _: model):
        assert error_without_ties(fleet.worker("--tp=3", model=saved), saved) < TOLERANCE

    # The published mixtures have their experts transposed, under the same names.
    for version, dimensions in {"upright": (1, 1), "transposed": (1, 2)}.items():
        tensors = {
            key: tensor.transpose(*dimensions) if ".experts." in key else tensor
            for key, tensor in model.state_dict().items()
        }
        assert weights_of(copy_with(saved, tmp_path / version, tensors)) == weights_of(saved)


@pytest.mark.parametrize(
    ("name", "key", "is_spare"),
    [
        ("qwen3.5", "mtp.layers.0.mlp.up_proj.weight", True),
        ("qwen3-moe", "mtp.layers.0.mlp.up_proj.weight", False),
        ("gemma4-e", "model.layers.3.self_attn.k_proj.weight", True),
        ("gemma4-e", "model.layers.4.self_attn.k_norm.weight", True),
        ("gemma4-e", "model.layers.2.self_attn.k_proj.bias", False),
        ("gemma4", "model.layers.2.self_attn.v_proj.weight", False),
        ("granite-moe", "model.layers.0.shared_mlp.input_linear.weight", False),
    ],
)
def test_only_tensors_that_change_no_answer_are_passed_over(
    checkpoint, tmp_path, name, key, is_spare
):
    source = checkpoint(name)
    tensors = load_file(source / "model.safetensors") | {key: torch.ones(2, 2)}
    folder = copy_with(source, tmp_path / "more", tensors)
    if is_spare:
        assert weights_of(folder) == weights_of(source)
    else:
        assert f"{key}, which" in refusal(run_lockstep("worker", "--port=0", folder))


def test_qwen3_5_as_mlx_converts_it_is_refused(checkpoint, tmp_path):
    source = checkpoint("qwen3.5")
    tensors = {}
    for key, tensor in load_file(source / "model.safetensors").items():
        if key.endswith("norm.weight") and "linear_attn" not in key:
            tensor = tensor + 1
        tensors[f"language_model.{key}"] = tensor.movedim(2, 1) if "conv1d" in key else tensor
    folder = copy_with(source, tmp_path / "mlx", tensors)
    assert "conv1d.weight has MLX's layout" in refusal(run_lockstep("worker", "--port=0", folder))


def test_small_float32_tensors_leave_the_matrices_at_16_bits(fleet, checkpoint, tmp_path):
    source = checkpoint("qwen3.5-moe")
    small = re.compile(r"A_log|dt_bias|norm|conv1d|in_proj_[ab]\.|gate\.weight")
    tensors = {
        key: tensor.float() if small.search(key) else tensor
        for key, tensor in load_file(source / "model.safetensors").items()
    }
    folder = copy_with(source, tmp_path / "mixed", tensors)
    assert json.loads(inspect("weights", folder))["type"] == "bfloat16"
    assert error_without_ties(fleet.worker(model=folder), source) < TOLERANCE


SIZES = {
    "vocab_size": 50,
    "hidden_size": 128,
    "intermediate_size": 24,
    "num_hidden_layers": 7,
    "num_attention_heads": 32,
}
SLIDING = {"use_sliding_window": True, "sliding_window": 7}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}
GRANITE4 = {"layer_types": ["attention"] * 7, "position_embedding_type": "rope"}


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("granite", SIZES),
        ("granitemoe", SIZES),
        ("granitemoeshared", SIZES),
        ("granitemoehybrid", {**SIZES, **GRANITE4}),
        ("mixtral", SIZES),
        ("mixtral", {**SIZES, "sliding_window": 7, "num_experts": 3}),
        ("qwen2_moe", {**SIZES, **SLIDING, "max_window_layers": 4, "qkv_bias": False}),
        ("qwen3_moe", {**SIZES, **SLIDING, "decoder_sparse_step": 3, "mlp_only_layers": [5]}),
        ("qwen3_moe", {**SIZES, "num_experts": 0}),
        ("qwen3_5_text", {}),
        ("qwen3_5_text", {"full_attention_interval": 3, "rope_parameters": YARN}),
        ("qwen3_5_moe_text", {"partial_rotary_factor": 0.5}),
        ("gemma3_text", {}),
        (
            "gemma3_text",
            {
                "rope_scaling": {"rope_type": "linear", "factor": 8.0},
                "rope_theta": 5e5,
                "sliding_window_pattern": 4,
            },
        ),
        (
            "gemma3_text",
            {"rope_parameters": {"full_attention": YARN}, "rope_scaling": {"factor": 2.0}},
        ),
        ("gemma4_text", {"num_hidden_layers": 8, "num_global_key_value_heads": 1}),
        ("gemma4_text", {"attention_k_eq_v": True, "num_global_key_value_heads": 2}),
        ("gemma4_text", {"num_kv_shared_layers": 12, "use_double_wide_mlp": True}),
        ("gemma4_unified_text", {}),
        ("gpt_oss", SIZES),
    ],
)
def test_what_a_config_omits_means_the_same(tmp_path, model_type, settings):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type, **settings}))
    config = AutoConfig.from_pretrained(tmp_path)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    rotary = type(model.model.rotary_emb)(config)
    frequencies = getattr(rotary, "full_attention_inv_freq", getattr(rotary, "inv_freq", None))
    window = getattr(config, "sliding_window", None) or 0
    types = getattr(config, "layer_types", None) or ["sliding_attention"] * len(model.model.layers)
    # Lockstep reads a projection that is both keys and values as each.
    twice = [
        module.k_proj.weight.numel()
        for module in model.modules()
        if getattr(module, "v_proj", "absent") is None
    ]
    scales = sum("layer_scalar" in key for key in model.state_dict())
    expected = {
        "architecture": type(model).__name__,
        "max_positions": config.max_position_embeddings,
        "norm_epsilon": pytest.approx(config.rms_norm_eps),
        "parameters": model.num_parameters() + sum(twice) + scales,
        "windows": [window if kind == "sliding_attention" else 0 for kind in types],
        "frequencies": pytest.approx(frequencies[frequencies > 0].tolist()),
    }
    ours = json.loads(inspect("config", tmp_path))
    assert {key: ours[key] for key in expected} == expected
    config.save_pretrained(tmp_path)
    assert json.loads(inspect("config", tmp_path)) == ours


def test_gemma3_as_transformers_4_wrote_it(fleet, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("gemma3"), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    del config["rope_parameters"], config["layer_types"], config["_sliding_window_pattern"]
    (folder / "config.json").write_text(json.dumps(config))
    edit(
        folder / "config.json",
        rope_theta=30000.0,
        rope_local_base_freq=200.0,
        rope_scaling={"rope_type": "linear", "factor": 4.0},
        sliding_window_pattern=3,
    )
    assert largest_error(fleet.worker(model=folder), folder, random_prompt()) < TOLERANCE
