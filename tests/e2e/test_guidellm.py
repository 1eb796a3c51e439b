"""guidellm can measure Lockstep, and counts what `lockstep bench serve` and the worker count."""

import json
import subprocess

import pytest
from paths import LOCKSTEP, ROOT


@pytest.mark.release
def test_guidellm_and_bench_serve_count_the_same(fleet):
    worker = fleet.worker("--stall-timeout=1m")
    load = ["--requests=12", "--concurrency=3", "--input=64", "--output=16", "--rounds=1"]
    command = [ROOT / "bench/guidellm", fleet.router([worker]).url, f"--tokenizer={fleet.model}"]
    rows = json.loads(
        subprocess.check_output([*command, *load, f"--lockstep={LOCKSTEP}", "--json"])
    )

    assert rows["requests"] == {"lockstep": 12, "guidellm": 12, "ratio": 1}
    assert rows["output_tokens"] == {"lockstep": 12 * 16, "guidellm": 12 * 16, "ratio": 1}
    # Each makes up its own prompts, of about the length that was asked for.
    prompt_tokens = [rows["prompt_tokens"][tool] for tool in ("lockstep", "guidellm")]
    assert prompt_tokens == pytest.approx([12 * 64] * 2, rel=0.1)
    assert worker.metric("lockstep_prompt_tokens_total") == sum(prompt_tokens)
    assert worker.metric("lockstep_generated_tokens_total") == 2 * 12 * 16
