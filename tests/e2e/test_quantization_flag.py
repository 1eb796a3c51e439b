"""--quantization, on plain checkpoints, on quantised ones and on dummy weights."""

import re
import shutil

import checkpoints
import numpy
import pytest
import quantised
import torch
import weight_values
from safetensors.torch import load_file
from test_numerics import TOLERANCE, largest_error, random_prompt

DOWN = "model.layers.1.mlp.down_proj.weight"
# For normally distributed weights. Scaling the extreme one to -8 would leave 4 bits 0.086.
RELATIVE_ERRORS = {"fp8": 0.027, "int8": 0.007, "int4": 0.082}
BITS = {"fp8": 8.2, "int8": 8.2, "int4": 4.6}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return checkpoints.write(tmp_path_factory.mktemp("plain"), "llama3", 1)


def with_weights(source, folder, **weights):
    shutil.copytree(source, folder)
    quantised.save(load_file(folder / "model.safetensors") | weights, folder)
    return folder


@pytest.mark.parametrize("flag", RELATIVE_ERRORS)
def test_the_layers_matrices_lose_little_and_the_rest_nothing(plain, flag):
    before, after = weight_values.read(plain), weight_values.read(plain, flag)
    for label, part in after.items():
        exact = before[label].values
        error = numpy.linalg.norm(part.values - exact) / numpy.linalg.norm(exact)
        assert 0 < error < RELATIVE_ERRORS[flag] * 1.03 if "_proj" in label else error == 0, label
    assert after[DOWN].held_bytes * 8 < BITS[flag] * after[DOWN].values.size


def test_fp8_rounds_as_pytorch_does(plain, tmp_path):
    """With a scale of 1, on every bfloat16 number up to 448, ties and subnormals included."""
    sizes = torch.arange(0x43E0 - 128 * 101, 0x43E0, dtype=torch.int16).view(torch.bfloat16)
    sizes = sizes.view(128, 101)
    weight = torch.cat([sizes, -sizes, torch.full_like(sizes[:, :1], 448)], 1)
    folder = with_weights(plain, tmp_path / "model", **{DOWN: weight})
    values = weight_values.read(folder, "fp8")[DOWN].values
    assert (values == weight.to(quantised.E4M3).float().numpy()).all()


@pytest.mark.parametrize("flag", RELATIVE_ERRORS)
def test_rows_of_any_size_are_quantised(plain, tmp_path, flag):
    weight = torch.randn(128, 203) * 2.0 ** torch.linspace(-150, 124, 128)[:, None]
    weight[60] = 0
    weight[61] = -1
    folder = with_weights(plain, tmp_path / "model", **{DOWN: weight})
    errors = numpy.abs(weight_values.read(folder, flag)[DOWN].values - weight.numpy()).max(1)
    assert (errors <= numpy.maximum(0.2 * weight.abs().amax(1).numpy(), 2.0**-100)).all()
    assert errors[60] == 0

    weight[5, 202] = float("inf")
    folder = with_weights(plain, tmp_path / "broken", **{DOWN: weight})
    assert f"{DOWN}: a weight is not finite" in weight_values.refusal(folder, flag)


def test_experts_are_quantised_and_their_router_is_not(tmp_path):
    folder = checkpoints.write(tmp_path, "gpt-oss")
    before, after = weight_values.read(folder), weight_values.read(folder, "int8")
    smaller = {label for label in after if after[label].held_bytes < before[label].held_bytes}
    assert len(smaller) == 3 * (4 + 3 * 7) and not any("router" in label for label in smaller)
    for label in smaller:
        assert numpy.allclose(after[label].values, before[label].values, rtol=0, atol=0.004)

    for label, part in weight_values.read(folder, "int4").items():
        is_expert = label in smaller and "expert" in label
        assert (part.held_bytes < 0.6 * after[label].held_bytes) == is_expert, label


@pytest.mark.parametrize(
    "flag", ["int4", *(pytest.param(flag, marks=pytest.mark.release) for flag in ("fp8", "int8"))]
)
def test_the_weights_are_the_same_at_every_tp_size(fleet, plain, tmp_path, flag):
    parts = weight_values.read(plain, flag)
    matrices = {name: torch.tensor(parts[name].values) for name in parts if "_proj" in name}
    reference = with_weights(plain, tmp_path / "reference", **matrices)
    fingerprints = set()
    for tp, threads in [(1, 3), (2, 1), (3, 1)]:
        flags = [f"--quantization={flag}", f"--tp={tp}", f"--threads={threads}"]
        worker = fleet.worker(*flags, model=plain)
        assert largest_error(worker, reference, random_prompt(), half_cache=True) < TOLERANCE
        assert worker.status()["quantization"] == flag
        fingerprints.add(worker.status()["fingerprint"])
    assert len(fingerprints) == 1


@pytest.mark.parametrize("load_format", ["auto", "dummy"])
def test_each_quantisation_has_its_own_fingerprint(fleet, tmp_path, load_format):
    config = tmp_path / "config.yaml"
    config.write_text("quantization: None\n")
    flags = [[f"--config={config}"], ["-q", "fp8"], ["-q", "int8"], ["-q", "int8", "--tp=2"]]
    workers = [fleet.start_worker(f"--load-format={load_format}", *more) for more in flags]
    statuses = [worker.ready().status() for worker in workers]
    assert [status["quantization"] for status in statuses] == [None, "fp8", "int8", "int8"]
    fingerprints = [status["fingerprint"] for status in statuses]
    assert len(set(fingerprints)) == 3 and fingerprints[2] == fingerprints[3]
    assert all(worker.complete([1, 2], max_tokens=2).status == 200 for worker in workers)


@pytest.mark.parametrize(
    ("form", "name"),
    [(form, "tiny") for form in ("awq", "gptq-dynamic", "ct-nvfp4", "modelopt-mixed", "fp8-block")]
    + [("mxfp4", "gpt-oss")],
)
def test_dummy_weights_take_the_memory_that_real_ones_would(tmp_path, form, name):
    folder = quantised.write(tmp_path, form, name)
    real = weight_values.read(folder)
    (folder / "model.safetensors").unlink()
    for label, part in weight_values.read(folder, "", "dummy").items():
        assert part.held_bytes == real[label].held_bytes, label
        assert not re.search("_proj.weight", label) or 0.005 < part.values.std() < 0.05, label


@pytest.mark.parametrize(
    ("form", "fitting", "other"),
    [
        ("awq", ["awq", "awq_marlin", "AWQ", "moe_wna16", "int4", "None"], "gptq"),
        ("gptq", ["gptq", "gptq_marlin", "moe_wna16"], "int8"),
        ("fp8-channel", ["fp8", "fbgemm_fp8"], "int4"),
        ("ct-fp8", ["compressed-tensors", "fp8"], "moe_wna16"),
        ("modelopt-nvfp4", ["modelopt", "modelopt_fp4"], "fp8"),
    ],
)
def test_on_a_quantised_checkpoint_the_flag_only_confirms(tmp_path, form, fitting, other):
    folder = quantised.write(tmp_path, form)
    expected = weight_values.read(folder)[DOWN].values
    for flag in fitting:
        assert (weight_values.read(folder, flag)[DOWN].values == expected).all()
    assert f"is {other}, but the checkpoint is already" in weight_values.refusal(folder, other)


def test_other_values_say_what_to_do(fleet, plain):
    assert "this one is not quantised; fp8, int8 and int4" in weight_values.refusal(plain, "awq")
    worker = fleet.start_worker("--quantization=bitsandbytes", model="no/such-model")
    assert worker.exit_code() == 2
    assert "--quantization bitsandbytes is not supported: fp8, int8 and int4" in worker.log()
