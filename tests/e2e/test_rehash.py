"""A rank finds a bit that has changed in its weights, whether or not any step reads it."""

import re
from pathlib import Path

import checkpoints
import pytest
import quantised
from family_settings import FAMILIES
from waiting import wait_until

OFTEN = "--probe-interval=200ms"
CHANGED = "no longer holds what it loaded"
GREEDY = {"max_tokens": 8, "temperature": 0, "ignore_eos": True}
INFINITY = b"\x80\x7f"
HUGE_PAGE = 2 << 20


def coverage(worker):
    return [rank["weights"] for rank in worker.status()["ranks"]]


def wait_for_passes(worker, more):
    wanted = max(each["passes"] for each in coverage(worker)) + more
    wait_until(lambda: all(each["passes"] >= wanted for each in coverage(worker)))


def flip_bit_in(pid, pattern):
    """In the large mappings of a rank, one of which starts with its weights."""
    ranges = re.findall(
        r"^(\w+)-(\w+) rw-p 0+ 00:00 0 *$", Path(f"/proc/{pid}/maps").read_text(), re.M
    )
    with Path(f"/proc/{pid}/mem").open("r+b", buffering=0) as memory:
        for start, end in ((int(start, 16), int(end, 16)) for start, end in ranges):
            # Mappings that touch are listed as one, and a sanitizer's are of terabytes.
            first = start + -start % HUGE_PAGE
            is_arena = 128 << 20 <= end - start < 4 << 30
            for at in range(first, end - HUGE_PAGE, HUGE_PAGE) if is_arena else []:
                memory.seek(at)
                # An arena starts on a huge page, and this model fits in half of one.
                if (found := memory.read(1 << 20).find(pattern)) >= 0:
                    memory.seek(at + found)
                    memory.write(bytes([pattern[0] ^ 1]))
                    return
    pytest.fail("the rank does not hold those weights")


def hide_last_expert(model):
    """Ties go to the earlier expert. Any step that reached this one would give NaN."""
    for layer in model.model.layers:
        layer.mlp.gate.weight[:] = 0
    model.model.layers[1].mlp.experts.down_proj[-1] = float("inf")


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixture")
    return checkpoints.write(folder, "qwen3-moe", 1, adjust=hide_last_expert)


def test_a_write_to_an_expert_that_nothing_reads_is_found_while_idle(fleet, mixture):
    worker = fleet.worker("--tp=2", OFTEN, model=mixture)
    expected = worker.complete([5, 6, 7], **GREEDY).answer()
    wait_for_passes(worker, 2)
    assert worker.incidents() == []
    pids = worker.rank_pids()

    flip_bit_in(pids[1], INFINITY * 16)
    incident = worker.wait_for_incident()
    assert (incident["reason"], incident["rank"]) == ("wrong_values", 1)
    assert f"{CHANGED}: model.layers.1.mlp.experts.6.down_proj.weight has" in incident["message"]

    assert worker.ready().complete([5, 6, 7], **GREEDY).answer() == expected
    wait_for_passes(worker, 2)
    assert not {*pids} & {*worker.rank_pids()} and len(worker.incidents()) == 1


def test_memory_that_is_wrong_again_after_loading_sets_the_worker_aside(fleet):
    worker = fleet.worker("--tp=2", OFTEN, "--stall-timeout=500ms", faulty=True)
    stuck = fleet.inject("stuck_bit", rank=1)
    fleet.inject("flip_weight", rank=1, bit=0, once=True)
    wait_until(lambda: worker.status()["state"] == "set_aside")
    incident = worker.incidents()[-1]
    assert (incident["reason"], incident["rank"]) == ("wrong_values", 1)
    assert "holds other values than it did at first" in incident["message"]
    stuck.unlink()
    worker.ready()


def test_an_answer_from_weights_that_had_already_changed_is_forgotten(fleet):
    right = fleet.worker().status()["probe"]["answer"]
    fleet.inject("flip_weight", at=900, bit=7, once=True)
    worker = fleet.worker("--probe-interval=2s", faulty=True)
    assert CHANGED in worker.wait_for_incident()["message"]
    assert worker.ready().status()["probe"]["answer"] == right
    assert len(worker.incidents()) == 1


def test_a_rank_that_never_pauses_finds_it_too(fleet, mixture):
    worker = fleet.worker("--probe-interval=1s", model=mixture, faulty=True)
    fleet.inject("slow", phase="attention", layer=0, ms=20)
    call = worker.complete([5], max_tokens=4000, ignore_eos=True)
    worker.wait_for_sequences(1)
    flip_bit_in(worker.rank_pids()[0], INFINITY * 16)
    incident = worker.wait_for_incident()
    assert (incident["reason"], incident["rank"]) == ("wrong_values", 0)
    assert CHANGED in incident["message"]
    assert call.status == 503


def test_coverage_is_shown_and_its_age_grows_until_the_next_pass(fleet):
    worker = fleet.worker("--tp=2", "--probe-interval=1h")
    stored = (fleet.model / "model.safetensors").stat().st_size
    assert stored * 0.95 < sum(each["bytes"] for each in coverage(worker)) < stored * 1.5
    age = coverage(worker)[1]["age_s"]
    wait_until(lambda: worker.metric("lockstep_weights_check_age_seconds", rank="1") > age + 0.1)
    assert [each["passes"] for each in coverage(worker)] == [0, 0]

    worker = fleet.worker(OFTEN)
    wait_for_passes(worker, 1)
    ages = [0]
    wait_until(lambda: ages.append(coverage(worker)[0]["age_s"]) or ages[-1] < ages[-2])
    assert worker.metric("lockstep_check_seconds_total", check="weights") > 0


@pytest.mark.release
@pytest.mark.parametrize(
    ("name", "format_name"),
    [(name, None) for name in FAMILIES]
    + [("gpt-oss" if each == "mxfp4" else "tiny", each) for each in quantised.FORMATS],
)
def test_serving_changes_nothing_that_is_hashed_and_a_flip_does(fleet, tmp_path, name, format_name):
    folder = tmp_path / "model"
    if format_name:
        quantised.write(folder, format_name, name, 1)
    else:
        checkpoints.write(folder, name, 1)
    worker = fleet.worker("--tp=2", OFTEN, model=folder, faulty=True)
    worker.complete([5] * 40, **GREEDY).answer()
    wait_for_passes(worker, 2)
    assert worker.incidents() == []
    fleet.inject("flip_weight", rank=1, at=700, bit=0, once=True)
    assert worker.wait_for_incident()["reason"] == "wrong_values"
    assert len(worker.ready().incidents()) == 1
