"""Verdicts on ranks in the kinds of layer that a Llama does not have."""

import functools

import checkpoints
import pytest
from test_watchdog import QUICK, SEEDED, named

SITE_MLP, SITE_EXPERTS = 2, 4
release = pytest.mark.release


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return functools.cache(lambda name: checkpoints.write(tmp_path_factory.mktemp("model"), name))


def incident_after(fleet, folder, action, **where):
    """The fault strikes rank 1 in mid-answer, and must not show in that answer."""
    worker = fleet.worker("--tp=3", *QUICK, model=folder, faulty=True)
    expected = worker.complete("Hi", logprobs=1, **SEEDED).answer()
    fleet.inject(action, rank=1, position=10, once=True, **where)
    assert worker.complete("Hi", logprobs=1, **SEEDED).answer() == expected
    [incident] = worker.incidents()
    return incident


@pytest.mark.parametrize(
    ("name", "phase", "layer"),
    [
        pytest.param("qwen3.5-moe", "attention", 2, id="DeltaNet"),
        pytest.param("qwen3.5-moe", "mlp", 1, id="experts", marks=release),
        pytest.param("gpt-oss", "attention", 0, id="window", marks=release),
        pytest.param("gemma4-e", "attention", 4, id="borrowed cache", marks=release),
        pytest.param("gemma4-moe", "mlp", 2, id="experts apart", marks=release),
    ],
)
def test_a_stuck_rank_is_named_with_its_layer(fleet, checkpoint, name, phase, layer):
    incident = incident_after(fleet, checkpoint(name), "block", phase=phase, layer=layer)
    assert named(incident) == ("rank_stalled", 1)
    assert f" in {phase}, layer {layer}, " in incident["message"]
    assert incident["message"].endswith("ranks 0 and 2 wait for it")


@pytest.mark.parametrize(
    "action", ["skip", *(pytest.param(action, marks=release) for action in ("repeat", "resize"))]
)
@pytest.mark.parametrize(
    ("name", "where"),
    [
        pytest.param("qwen3.5-moe", {"layer": 0}, id="DeltaNet"),
        pytest.param("gemma4-moe", {"layer": 1, "site": SITE_MLP}, id="MLP before experts"),
        pytest.param("gemma4-moe", {"layer": 2, "site": SITE_EXPERTS}, id="experts apart"),
        pytest.param("gemma4-e", {"layer": -1}, id="two embeddings"),
    ],
)
def test_an_odd_collective_is_named(fleet, checkpoint, name, where, action):
    incident = incident_after(fleet, checkpoint(name), action, **where)
    assert named(incident) == ("collective_mismatch", 1)
