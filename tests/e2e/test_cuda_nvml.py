"""What NVML adds to a verdict, on emulated GPUs and a stand-in library (tests/nvml/standin.c)."""

import os
import signal

import pytest
from gpu_machines import SMALL, children, machine, needs_emulator, uuid
from openapi import JSON, answer_schema, check
from paths import BUILD
from waiting import wait_until

pytestmark = [needs_emulator, pytest.mark.slow]

FIGURES = ["throttle_reasons", "sm_clock_mhz", "temperature_c", "ecc_corrected", "remapped_rows"]


@pytest.fixture
def card(tmp_path):
    (tmp_path / "nvml").mkdir()
    return tmp_path / "nvml"


def start(fleet, card, *flags, library=BUILD / "tests" / "nvml" / "new", **traits):
    environment = machine(nvml=card, LD_LIBRARY_PATH=library, **traits)
    flags = ["--device=cuda", "--tp=2", "--enforce-eager", "--stall-timeout=60s", *SMALL, *flags]
    return fleet.worker(*flags, environment=environment)


def raise_xid(card, gpu, number):
    wait_until((card / f"listening-{gpu}").exists)
    (card / "xid").write_text(f"{gpu} {number}")
    wait_until(lambda: not (card / "xid").exists())


def kill_rank(worker, rank):
    """Returns the incident's index, when the worker is ready again."""
    count = len(worker.incidents())
    os.kill(worker.rank_pids()[rank], signal.SIGKILL)
    assert worker.wait_for_incident(count + 1)["reason"] == "rank_died"
    worker.ready()
    return count


def gpus_of(worker, index):
    return wait_until(lambda: worker.incidents()[index].get("gpus"))


def test_a_verdict_has_the_state_of_its_own_card_and_the_xids_from_before_it(fleet, card):
    worker = start(fleet, card)
    (card / "sick").touch()
    for gpu, number in (1, 48), (0, 13), (1, 63), (1, 48):
        raise_xid(card, gpu, number)
    [gpu] = gpus_of(worker, kill_rank(worker, 1))
    assert [each["xid"] for each in gpu.pop("xids")] == [63, 48]
    summary = (
        "throttled (hw_slowdown, hw_thermal); 420 of 1980 MHz; 91 C; uncorrected ECC errors: 2; "
        "corrected ECC errors: 17; remapped rows: 4; a remapping waits for a reset; Xid 63; Xid 48"
    )
    assert gpu == {
        "rank": 1,
        "uuid": uuid(1),
        "summary": summary,
        "problem": None,
        "throttle_reasons": ["hw_slowdown", "hw_thermal"],
        "sm_clock_mhz": 420,
        "max_sm_clock_mhz": 1980,
        "memory_clock_mhz": 2619,
        "temperature_c": 91,
        "ecc_corrected": 17,
        "ecc_uncorrected": 2,
        "remapped_rows": 4,
        "remap_pending": True,
        "remap_failed": False,
    }
    wait_until(lambda: f"the GPU of rank 1 ({uuid(1)}): {summary}\n" in worker.log())

    [gpu] = gpus_of(worker, kill_rank(worker, 0))
    assert gpu["summary"] == "not throttled; 1755 of 1980 MHz; 35 C; Xid 13"
    [listener] = children(worker) - {*worker.rank_pids()}
    (card / "listening-0").unlink()
    (card / "listening-1").unlink()
    os.kill(listener, signal.SIGKILL)
    wait_until((card / "listening-1").exists)
    (card / "lost").touch()
    raise_xid(card, 0, 79)
    [gpu] = gpus_of(worker, kill_rank(worker, 0))
    assert gpu["summary"] == "Xid 13; Xid 79; NVML says: GPU is lost"
    assert [gpu[name] for name in FIGURES] == [None] * len(FIGURES)
    check(answer_schema("/status", 200, JSON), worker.status(), closed=True)

    worker.process.terminate()
    assert worker.exit_code() == 0
    worker.assert_no_process_is_left()


@pytest.mark.release
def test_a_verdict_on_no_rank_has_every_card_and_ranks_may_share_one(fleet, card):
    (card / "mig").touch()
    worker = start(fleet, card, "--share-gpu", "--stall-timeout=4s", gpus=1)
    raise_xid(card, 0, 31)
    pids = worker.rank_pids()
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    call = worker.complete([5], max_tokens=2)
    assert worker.wait_for_incident()["rank"] is None
    call.leave()
    shown = [(gpu["rank"], gpu["uuid"], gpu["summary"]) for gpu in gpus_of(worker, 0)]
    summary = "not throttled; 1755 of 1980 MHz; 35 C; Xid 31"
    assert shown == [(0, uuid(0), summary), (1, uuid(0), summary)]


@pytest.mark.parametrize(
    ("state", "problem"),
    [
        ("hang", "NVML did not answer in 5 s"),
        pytest.param("crash", "the process that asks NVML has died", marks=pytest.mark.release),
    ],
)
def test_a_library_that_fails_costs_only_its_own_figures(fleet, card, state, problem):
    worker = start(fleet, card)
    raise_xid(card, 1, 119)
    (card / state).touch()
    os.kill(worker.rank_pids()[1], signal.SIGKILL)
    first_seen = worker.wait_for_incident()
    assert state != "hang" or "gpus" not in first_seen
    assert worker.ready().complete([5], max_tokens=2).status == 200
    assert gpus_of(worker, 0)[0]["summary"] == f"Xid 119; {problem}"

    (card / state).unlink()
    [gpu] = gpus_of(worker, kill_rank(worker, 1))
    assert (gpu["problem"], gpu["temperature_c"]) == (None, 35)
    assert len(children(worker) - {*worker.rank_pids()}) == 1


@pytest.mark.release
def test_an_old_library_gives_what_it_has(fleet, card):
    (card / "sick").touch()
    worker = start(fleet, card, library=BUILD / "tests" / "nvml" / "old")
    [gpu] = gpus_of(worker, kill_rank(worker, 1))
    assert gpu["summary"] == "throttled (sw_power_cap); 420 of 1980 MHz; 88 C"
    assert [gpu[key] for key in ("problem", "ecc_corrected", "remapped_rows", "xids")] == [None] * 4


@pytest.mark.release
@pytest.mark.parametrize("problem", ["cannot load NVML: ", "cannot start NVML: Driver Not Loaded"])
def test_a_library_that_does_not_start_is_named_as_the_problem(fleet, card, problem):
    # An empty file hides the real library of a machine that has one.
    (card / "libnvidia-ml.so.1").touch()
    (card / "no_driver").touch()
    worker = start(fleet, card, **({"library": card} if "load " in problem else {}))
    [gpu] = gpus_of(worker, kill_rank(worker, 1))
    assert gpu["problem"].startswith(problem) and gpu["summary"] == gpu["problem"]
    assert children(worker) == {*worker.rank_pids()}
