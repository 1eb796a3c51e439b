"""Quantised checkpoints: their values, their answers, and what is refused."""

import json
import shutil

import checkpoints
import pytest
import quantised
import torch
import weight_values
from fake_hub import FILES, WEIGHTS, FakeHub, User
from family_settings import FAMILIES
from safetensors.torch import load_file
from test_numerics import TOLERANCE, largest_error, random_prompt

release = pytest.mark.release
DOWN = "model.layers.1.mlp.down_proj"
NAN = float("nan")
DENSE = [name for name in quantised.FORMATS if name != "mxfp4"]
# Experts one by one, stacked, interleaved and transposed; and parts that share a tensor.
OTHER_FAMILIES = [
    ("gptq-ordered", "qwen3-moe"),
    ("modelopt-nvfp4", "mixtral"),
    ("fp8-block", "granite-moe"),
    ("ct-w4a16-ordered", "gemma4-moe"),
    ("mxfp4", "gpt-oss"),
    ("awq", "qwen3.5-moe"),
    ("fp8-block", "qwen3.5"),
]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folders = {}

    def get(form, name="llama3"):
        if (form, name) not in folders:
            # Each token takes every expert, since rounding decides between two that nearly tie.
            own = FAMILIES[name][3] if name in FAMILIES else {}
            chosen = {key: 7 for key in ("num_experts_per_tok", "top_k_experts") if key in own}
            folder = tmp_path_factory.mktemp(form)
            folders[form, name] = quantised.write(folder, form, name, 1, **chosen)
        return folders[form, name]

    return get


@pytest.fixture
def edited(checkpoint, tmp_path):
    """A copy of a checkpoint, after `edit` has had its tensors and its quantisation's config."""

    def get(form, edit, name="llama3"):
        folder = shutil.copytree(checkpoint(form, name), tmp_path / "edited")
        path = folder / quantised.FORMATS[form].file
        config, tensors = json.loads(path.read_text()), load_file(folder / "model.safetensors")
        edit(tensors, config.get("quantization_config", config))
        path.write_text(json.dumps(config, indent=1))
        quantised.save(tensors, folder)
        return folder

    return get


def stored_bytes(folder):
    return (folder / "model.safetensors").stat().st_size


@pytest.mark.parametrize(("form", "name"), [(form, "llama3") for form in DENSE] + OTHER_FAMILIES)
def test_every_value_is_read_and_stays_quantised(checkpoint, form, name):
    folder = checkpoint(form, name)
    parts = weight_values.assert_same(folder, quantised.reference(folder))
    if json.loads((folder / "config.json").read_text())["tie_word_embeddings"]:
        del parts["lm_head.weight"]
    assert sum(part.held_bytes for part in parts.values()) < 1.1 * stored_bytes(folder)


QUICK = {("ct-mixed", "llama3", 3), ("gptq-dynamic", "llama3", 2), ("mxfp4", "gpt-oss", 2)}
QUICK |= {("fp8-block", "granite-moe", 1), ("awq", "llama3", 3), ("gptq-ordered", "qwen3-moe", 3)}


@pytest.mark.parametrize(
    ("form", "name", "tp"),
    [
        pytest.param(form, name, tp, marks=() if (form, name, tp) in QUICK else release)
        for form, name in [(form, "llama3") for form in DENSE] + OTHER_FAMILIES
        for tp in (1, 2, 3)
    ],
)
def test_answers_match_the_dequantised_reference(fleet, checkpoint, form, name, tp):
    folder = checkpoint(form, name)
    worker = fleet.worker(f"--tp={tp}", "--max-num-batched-tokens=100", model=folder)
    reference = quantised.reference(folder)
    assert largest_error(worker, reference, random_prompt(), half_cache=True) < TOLERANCE


def test_the_fingerprint_covers_scales_zeros_and_groups_at_any_tp_size(fleet, edited, checkpoint):
    def fingerprint(folder, tp):
        worker = fleet.worker(f"--tp={tp}", "--served-model-name=m", model=folder)
        return worker.status()["fingerprint"]

    usual = fingerprint(checkpoint("gptq-ordered"), 1)
    assert fingerprint(checkpoint("gptq-ordered"), 3) == usual
    for name in [f"{DOWN}.{suffix}" for suffix in ("scales", "qzeros", "g_idx")]:
        folder = edited("gptq-ordered", lambda all, _, n=name: all.update({n: all[n].roll(1, 0)}))
        assert fingerprint(folder, 1) != usual
        shutil.rmtree(folder)


# Files as other versions of the tools write them


def _add(**tensors):
    return lambda stored, _: stored.update(tensors)


def _set(**members):
    return lambda _, config: config.update(members)


def _drop(name):
    return lambda stored, _: stored.pop(name)


def _poke(name, value, view=None):
    def edit(stored, _):
        (stored[name].view(view) if view else stored[name]).view(-1)[-1] = value

    return edit


def _set_weights(**members):
    return lambda _, config: config["config_groups"]["group_0"]["weights"].update(members)


def _name_modules_as_in_memory(_, config):
    config["config_groups"]["group_2"]["targets"] = ["model.text.layers.2.self_attn.v_proj"]
    config["config_groups"]["group_1"]["targets"] = [r"re:.*q_proj", r"re:.*[01]\..*v_proj"]


def _store_zeros_as_qwen3_5_does(stored, config):
    del config["checkpoint_format"]
    for name in stored:
        if name.endswith(".qzeros"):
            stored[name] += 0x11111111


KV_SCALES = {f"model.layers.0.self_attn.{name}": torch.ones(1) for name in ("k_scale", "v_scale")}


@pytest.mark.parametrize(
    ("form", "edit"),
    [
        ("fp8-tensor", _add(**KV_SCALES)),
        ("fp8-block", _set(modules_to_not_convert=["mlp.gate", "model.layers.1.mlp.up", "norm"])),
        ("gptq", _add(**{f"{DOWN}.bias": torch.zeros(128)})),
        ("fp8-block", _set(ignored_layers=["model.layers.1.mlp", "layers.*.self_attn"])),
        ("ct-fp8", _set(ignore=["model.layers.1.mlp"])),  # as LLM Compressor lists Gemma 4's router
        ("gptq", _drop(f"{DOWN}.g_idx")),
        ("gptq", _store_zeros_as_qwen3_5_does),
        ("gptq", _set(desc_act=True, static_groups=True, bits="4", dynamic=None)),
        ("awq", _set(version="GEMM", group_size=None, q_group_size=32)),
        ("ct-w4a16", _set(sparsity_config={"format": "dense"}, transform_config={})),
        ("ct-mixed", _name_modules_as_in_memory),
    ],
)
def test_harmless_differences_change_no_value(edited, form, edit):
    folder = edited(form, edit)
    weight_values.assert_same(folder, quantised.reference(folder))


def test_transformers_reads_the_same_values_from_mxfp4(checkpoint):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    folder, name = checkpoint("mxfp4", "gpt-oss"), "model.layers.1.mlp.experts.gate_up_proj"
    stored = load_file(folder / "model.safetensors")
    values = convert_moe_packed_tensors(stored[f"{name}_blocks"], stored[f"{name}_scales"])
    assert values.float().equal(load_file(folder / "reference/model.safetensors")[name])


def test_a_gptq_zero_of_0_borrows_from_its_neighbour_only_if_its_writer_did(tmp_path):
    """A group with no negative weight has such a zero. GPTQModel borrows."""
    folder = checkpoints.write(tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    tensors[f"{DOWN}.weight"][::3].abs_()
    quantised.save(tensors, folder)
    weight_values.assert_same(quantised.convert(folder, "gptq-ordered"), folder / "reference")

    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith(".qzeros")]:
        zeros = (tensors[name] + 0x11111111)[..., None] >> torch.arange(0, 32, 4)
        tensors[name] = quantised.words((zeros.flatten(1) - 1) % 16, 4)
    quantised.save(tensors, folder)
    unsigned = quantised.FORMATS["gptq-ordered"].config | {"meta": None}
    _change_config(folder, quantization_config=unsigned)
    weight_values.assert_same(folder, folder / "reference")


# Refusals


@pytest.mark.parametrize(
    ("form", "edit", "cause"),
    [
        ("fp8-tensor", _set(quant_method="bitsandbytes"), 'quant_method is "bitsandbytes"; fp8,'),
        ("fp8-tensor", _set(quant_method=None), "quant_method is missing"),
        ("fp8-block", _set(fmt="e5m2"), 'fmt is "e5m2"'),
        ("fp8-block", _set(weight_block_size=[128]), "weight_block_size is [128]"),
        ("fp8-block", _set(weight_scale_semantics="inverse"), "GPTQModel's kind of FP8"),
        ("fp8-block", _set(ignored_layers="lm_head"), "it must be a list of strings"),
        ("awq", _set(version="gemv"), 'version is "gemv"'),
        ("awq", _set(version="marlin"), 'version is "marlin"'),
        ("awq", _set(bits=8), "AWQ is supported with 4 bits"),
        ("awq", _set(group_size=0), "group_size is 0"),
        ("gptq", _set(bits=3), "bits is 3; GPTQ is supported with 4 or 8"),
        ("gptq", _set(bits=None), "bits is missing"),
        ("gptq", _set(checkpoint_format="marlin"), 'checkpoint_format is "marlin"'),
        ("gptq", _set(is_marlin_format=True), "Marlin's packing is not supported"),
        ("gptq", _set(pack_dtype="int16"), 'pack_dtype is "int16"'),
        ("gptq", _set(rotation="hadamard"), "rotated weights are not supported"),
        ("gptq", _set(dynamic={".*mlp": {"bits": 2}}), "dynamic: .*mlp: bits is 2"),
        ("gptq", _set(dynamic={"-:(mlp": {}}), '"(mlp" is not a valid pattern'),
        ("gptq-rows", _set(bits=2), "quantize_config.json: line 4: bits is 2"),
        ("ct-w4a16", _set(format="marlin-24"), 'format is "marlin-24"'),
        ("ct-w4a16", _set(format="dense"), 'format is "dense"'),
        ("ct-w4a16", _set(sparsity_config={"format": "sparse-24-bitmask"}), "sparse packings"),
        ("ct-w4a16", _set(transform_config={"config_groups": {"R1": {}}}), "transforms"),
        ("ct-w4a16", _set_weights(num_bits=3), "group_0: weights: type int with 3 bits"),
        ("ct-w4a16", _set_weights(strategy="channel"), "group_size does not go with strategy"),
        ("ct-fp8", _set_weights(symmetric=False), "float weights with zero points"),
        ("ct-fp8", _set_weights(strategy="block"), "block_structure is missing"),
        ("modelopt-fp8", _set(quantization={"quant_algo": "W4A8_AWQ"}), 'quant_algo is "W4A8_AWQ"'),
        ("modelopt-mixed", _set(quantized_layers={"a": {"quant_algo": "INT8"}}), "a: quant_algo"),
    ],
)
def test_what_the_config_shows_is_refused_without_the_weights(edited, form, edit, cause):
    folder = edited(form, edit)
    (folder / "model.safetensors").unlink()
    assert cause in weight_values.refusal(folder)


@pytest.mark.parametrize(
    ("form", "edit", "cause"),
    [
        ("fp8-block", _set(weight_block_size=[32, 24]), "scale_inv is 6 by 4, but config.json"),
        ("fp8-block", _set(weight_block_size=None), "but config.json makes it 128"),
        ("fp8-block", _drop(f"{DOWN}.weight_scale_inv"), f"lack {DOWN}.weight_scale"),
        ("fp8-block", _add(**{f"{DOWN}.weight_scale": torch.ones(1)}), "has no use for"),
        ("fp8-block", _set(ignored_layers=[DOWN]), f"{DOWN} is quantised, but the config says"),
        ("ct-fp8", _set(ignore=["re:.*mlp"]), "gate_proj is quantised, but the config says"),
        ("fp8-block", lambda _, config: config.clear(), "no quantization_config"),
        ("fp8-block", _poke(f"{DOWN}.weight_scale_inv", NAN), f"{DOWN}.weight: a scale is not"),
        ("fp8-block", _poke(f"{DOWN}.weight", 0xFF, torch.uint8), "a weight is NaN"),
        ("fp8-e8m0", _poke(f"{DOWN}.weight_scale_inv", 255), "a scale is not finite"),
        ("fp8-tensor", _add(**{f"{DOWN}.weight": torch.ones(128, 203)}), "has no use for"),
        (
            "fp8-tensor",
            _add(**{f"{DOWN}.weight": torch.ones(128, 203).to(torch.float8_e5m2)}),
            "has dtype F8_E5M2, but config.json makes it F8_E4M3",
        ),
        ("awq", _set(quant_method="gptq"), "qweight is 128 by 16, but config.json makes it 16 by"),
        ("awq", _set(group_size=64), "scales is 4 by 128, but config.json makes it 2 by 128"),
        ("awq", _poke(f"{DOWN}.scales", float("inf")), "a scale is not finite"),
        ("gptq", _set(bits=8), "qweight is 16 by 128, but config.json makes it 32 by 128"),
        ("gptq", _set(checkpoint_format="gptq_v2"), "a zero point is not 8"),
        ("gptq", _poke(f"{DOWN}.qzeros", 0x78777777), "a zero point is not 8"),
        ("gptq-dynamic", _store_zeros_as_qwen3_5_does, "a zero point is not 8"),
        ("gptq", _add(**{f"{DOWN}.bias": torch.ones(128)}), f"hold {DOWN}.bias"),
        ("gptq-ordered", _set(sym=True), "says that it is symmetric"),
        ("gptq-ordered", _set(desc_act=False), "the config has no activation order"),
        ("gptq-ordered", _drop(f"{DOWN}.g_idx"), f"lack {DOWN}.g_idx"),
        ("gptq-ordered", _poke(f"{DOWN}.g_idx", 7), "column 202 in group 7, but it has 7 groups"),
        ("gptq-ordered", _poke(f"{DOWN}.g_idx", -1), "in group -1"),
        ("gptq-dynamic", _set(dynamic={".*up_proj": {}}), "up_proj.qweight is 32 by 203"),
        ("gptq", _set(dynamic={r"(.*)*(.*)*\d\d": {}}), "takes too long to match"),
        ("ct-w8a16", _set_weights(symmetric=True), "weight_zero_point is not all zeros"),
        ("ct-w4a16", _set_weights(symmetric=False), "weight_zero_point, which config.json calls"),
        ("ct-w4a8", _poke(f"{DOWN}.weight", 8), "does not fit in 4 bits"),
        ("ct-fp8", _set(config_groups={}), "in no way that the config describes"),
        ("ct-fp8", _poke(f"{DOWN}.weight_scale", NAN), "a scale is not finite"),
        ("ct-nvfp4", _poke(f"{DOWN}.weight_global_scale", 0), "its global scale is 0"),
        ("ct-nvfp4", _poke(f"{DOWN}.weight_scale", 0x7F, torch.uint8), "a scale is not finite"),
        ("modelopt-nvfp4", _poke(f"{DOWN}.weight_scale_2", NAN), "its global scale is nan"),
        ("modelopt-nvfp4", _add(**{f"{DOWN}.pre_quant_scale": torch.ones(203)}), "no use for"),
    ],
)
def test_tensors_that_disagree_are_refused(edited, form, edit, cause):
    assert cause in weight_values.refusal(edited(form, edit))


def _change_config(folder, **members):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | members))


def test_plain_weights_under_a_quantised_config_are_refused(tmp_path):
    folder = checkpoints.write(tmp_path, quantization_config={"quant_method": "fp8"})
    assert "quantised, as fp8, but no weight is" in weight_values.refusal(folder)


def test_mlxs_weights_are_refused(tmp_path):
    folder = checkpoints.write(tmp_path, quantization={"bits": 4})
    assert "MLX's quantised weights are not supported" in weight_values.refusal(folder)


@pytest.mark.parametrize("key", ["compression_config", "text_config"])
def test_the_section_may_be_elsewhere(edited, key):
    folder = edited("ct-fp8", _set())
    section = quantised.FORMATS["ct-fp8"].config
    moved = {"quantization_config": section} if key == "text_config" else section
    _change_config(folder, quantization_config=None, **{key: moved})
    weight_values.assert_same(folder, quantised.reference(folder))


def test_a_quantised_head_cannot_be_tied(edited):
    folder = edited("gptq-dynamic", _set())
    _change_config(folder, tie_word_embeddings=True)
    assert "set tie_word_embeddings to false" in weight_values.refusal(folder)


def test_gptqs_two_files_must_agree_about_the_zeros(edited):
    folder = edited("gptq-ordered", _set())
    (folder / "quantize_config.json").write_text('{"bits": 4, "format": "gptq_v2"}')
    assert "differ in checkpoint_format" in weight_values.refusal(folder)


def test_transposed_experts_are_quantised_only_as_mxfp4(edited):
    """They may be square, so that nothing would show which way round they are."""
    name = "model.layers.0.mlp.experts.down_proj"

    def edit(tensors, _):
        tensors[name] = tensors[name].to(quantised.E4M3)
        tensors[f"{name}_scale"] = torch.ones(7)

    folder = edited("fp8-tensor", edit, "gpt-oss")
    assert f"{name} is quantised with a column for each output" in weight_values.refusal(folder)


def test_a_rank_that_finds_a_bad_scale_stops_the_start(fleet, edited):
    worker = fleet.start_worker("--tp=2", model=edited("awq", _poke(f"{DOWN}.scales", NAN)))
    assert worker.exit_code() != 0
    assert f"{DOWN}.weight: a scale is not finite" in worker.log()


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("hf_quant_config.json", {"quant_algo": "NVFP4"}, {"quant_algo": "INT4_AWQ"}),
        ("quantize_config.json", {"bits": 4}, {"bits": 3}),
        ("quant_config.json", {"w_bit": 4}, {"w_bit": 3}),
    ],
)
def test_a_formats_own_file_is_fetched_and_checked_before_the_weights(tmp_path, name, good, bad):
    with FakeHub(FILES | {name: json.dumps(bad).encode()}) as hub:
        user = User(tmp_path, hub)
        assert f"{name}: line 1: {next(iter(bad))} is" in user.refusal()
        assert not hub.downloads(WEIGHTS)
        hub.push(FILES | {name: json.dumps(good).encode()})
        assert json.loads(user.gets()[name]) == good
