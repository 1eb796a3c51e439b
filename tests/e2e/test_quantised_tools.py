"""Checkpoints that the formats' own tools wrote, against what those tools read back from them."""

import os
import subprocess
from pathlib import Path

import checkpoints
import pytest
import quantising_tools
import weight_values
from real_engine import python_of
from test_numerics import TOLERANCE, largest_error, random_prompt

pytestmark = [pytest.mark.release, pytest.mark.timeout(1800)]

# Tools need whole groups. A third of these sizes is none, so shards still cut them.
SIZES = {
    "hidden_size": 256,
    "head_dim": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 640,
    "num_hidden_layers": 2,
}
# Each token takes every expert, since rounding decides between two that nearly tie.
EXPERTS = {"moe_intermediate_size": 128, "num_experts": 4, "num_experts_per_tok": 4}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("tools")
    checkpoints.write(root / "dense", "llama3", 1, **SIZES)
    checkpoints.write(root / "experts", "qwen3-moe", 1, **SIZES, **EXPERTS)

    def get(tool):
        if not (root / tool).exists():
            (root / tool).mkdir()
            # GPTQModel needs two workers, and would start one on a small machine.
            environment = os.environ | {"HF_HUB_OFFLINE": "1", "GPTQMODEL_CPU_WORKERS": "2"}
            command = [python_of("quantisers"), Path(quantising_tools.__file__), tool, root, tool]
            subprocess.run(command, cwd=root, env=environment, check=True)
        return root / tool

    return get


@pytest.mark.parametrize(
    ("tool", "name"),
    [(tool.__name__, name) for tool, names in quantising_tools.RECIPES.items() for name in names],
)
def test_values_and_answers_are_the_tools_own(fleet, results, tool, name):
    folder = results(tool) / name
    weight_values.assert_same(folder, folder / "reference")
    for tp in (1, 2, 3):
        worker = fleet.worker(f"--tp={tp}", model=folder)
        error = largest_error(worker, folder / "reference", random_prompt(), half_cache=True)
        assert error < TOLERANCE
