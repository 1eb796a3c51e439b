"""`lockstep bench latency --interactive`, and bench/engine's use of it."""

import json
import subprocess
from xml.etree import ElementTree

import checkpoints
import pytest
from paths import LOCKSTEP, ROOT


def answer_lines(model, *lines, flags=()):
    flags = [
        "--interactive",
        "--device=cpu",
        "--batch-size=2",
        "--threads=1",
        "--stall-timeout=60s",
        *flags,
    ]
    return subprocess.run(
        [LOCKSTEP, "bench", "latency", model, *flags],
        input="".join(f"{line}\n" for line in lines),
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_each_line_gets_its_own_round(tiny_model):
    result = answer_lines(tiny_model, "1 20 4 0", "2 40 3 7")
    assert result.returncode == 0, result.stderr
    rounds = [json.loads(line) for line in result.stdout.splitlines()]
    for figures, (batch, length) in zip(rounds, [(1, 20), (2, 40)], strict=True):
        prefilled = figures["prefill_tokens_per_s"] * figures["prefill_ms"] / 1000
        assert prefilled == pytest.approx(batch * length, rel=1e-4)
        decoded = figures["decode_tokens_per_s"] * figures["decode_step_ms"] / 1000
        assert decoded == pytest.approx(batch, rel=1e-4)
        assert figures["decode_percent_of_bandwidth"] is None, "no limits were measured"


def step_bytes(model, *lines, flags=()):
    result = answer_lines(model, *lines, flags=flags)
    assert result.returncode == 0, result.stderr
    return [json.loads(line)["decode_step_mb"] * 1e6 for line in result.stdout.splitlines()]


def test_a_step_is_charged_for_its_chosen_experts_as_they_are_held(tmp_path):
    model = checkpoints.write(tmp_path, "granite-moe", intermediate_size=64)
    vocabulary = json.loads((model / "config.json").read_text())["vocab_size"]
    precise = 2 * 96 * (vocabulary + 3 * 7)
    attention, experts = 3 * 96 * (96 + 32 + 32 + 96), 3 * 7 * 3 * 96 * 64
    cache = 3 * 22 * 2 * 32 * 2
    one, two = step_bytes(model, "1 20 4 0", "2 20 4 0")
    assert one == pytest.approx(precise + 2 * (attention + experts * 3 / 7) + cache, rel=1e-5)
    chosen = 1 - (4 / 7) ** 2
    assert two == pytest.approx(precise + 2 * (attention + experts * chosen) + 2 * cache, rel=1e-5)
    [narrow] = step_bytes(model, "1 20 4 0", flags=["--quantization=int4"])
    quantised = (1 + 2 / 96) * attention + (1 / 2 + 2 / 32) * experts * 3 / 7
    assert narrow == pytest.approx(precise + quantised + cache, rel=1e-5)


def test_a_windowed_layer_is_charged_for_its_window(tmp_path):
    short, long = step_bytes(checkpoints.write(tmp_path, "gemma3"), "1 50 2 0", "1 250 2 0")
    assert long - short == pytest.approx(200 * 2 * 48 * 2, abs=20), "one layer of three is full"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 20 4", "each line must be"),
        ("1 20 1 0", "each line must be"),
        ("-1 20 4 0", "each line must be"),
        ("1 20 4 0 junk", "each line must be"),
        ("3 20 4 0", "more than the 2 sequences"),
        ("1 999999999 4 0", "the context holds 4096"),
    ],
)
def test_a_bad_line_is_named(tiny_model, line, cause):
    result = answer_lines(tiny_model, line)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr.splitlines()[-1]


def test_the_benchmark_judges_and_draws_medians(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    from speed import chart, figures

    assert figures.judged([1.0, 1.1, 9.0], 1.2) == ["1.10 (1.00–9.00)", "≥ 1.2: missed"]
    assert figures.judged([1.0, 1.1, 9.0], 1.2, at_most=True)[1] == "≤ 1.2: met"
    rates = {"<shape>": {"case": {"Lockstep": [90, 100, 200], "llama.cpp": [10, 50, 60]}}}
    drawing = ElementTree.fromstring(chart.draw(rates, "R&D"))
    _, ours, theirs = (float(bar.get("width")) for bar in drawing.findall("{*}rect"))
    assert ours == 2 * theirs
    assert "<shape>" in drawing.itertext()
