"""Rehearses tests/gpu/run on the emulator, from its bundle, as on a host with one GPU."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile

import pytest
from gpu_machines import machine, needs_emulator
from paths import BUILD, ROOT
from servers import is_alive
from waiting import wait_until

pytestmark = [needs_emulator, pytest.mark.slow]


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "bundle.tar.gz"
    subprocess.check_call([sys.executable, ROOT / "tests/gpu/bundle", "--emulated", BUILD, path])
    return path


@pytest.fixture
def bundle(archive, tmp_path):
    subprocess.check_call(["tar", "xf", archive], cwd=tmp_path)
    return tmp_path / "lockstep-gpu"


def start(bundle, *flags, **traits):
    tools = bundle.parent / "tools"
    tools.mkdir()
    # It finds a race, which is only a warning, in a program whose name says so.
    summary = 'case $2$5 in racecheck*racy) echo "SUMMARY: 1 hazard";; *) echo "SUMMARY: 0 errors"'
    write_script(tools / "compute-sanitizer", f'test -x "$5" && {summary};; esac')
    for name in ["openai.py", "jsonschema.py"]:
        (tools / name).write_text("raise ImportError('the GPU host has no such package')")
    environment = machine(LOCKSTEP_CUDA_MODULE=bundle / "bin" / "lockstep-cuda.so", **traits)
    environment |= {"PATH": f"{tools}:{os.environ['PATH']}", "PYTHONPATH": str(tools)}
    command = [sys.executable, bundle / "run", "--archive=out", *flags]
    return subprocess.Popen(
        command, env=environment, cwd=bundle.parent, stdout=subprocess.PIPE, text=True
    )


def read_table(text):
    """Returns the table as {check: (result, detail)}, and the last line."""
    print(text)
    *rows, _, summary = text.splitlines()
    table = {}
    for row in rows:
        check, _, detail = row[6:].partition("  ")
        table[check] = (row[:4], detail.strip())
    return table, summary


def rehearse(bundle, *flags, **traits):
    process = start(bundle, *flags, **traits)
    table, summary = read_table(process.communicate()[0])
    assert process.returncode == int(any(result != "pass" for result, _ in table.values()))
    assert read_table(archived(bundle)["table.txt"])[0] == table
    return table, summary


def archived(bundle):
    """The text of each file in the one archive, by its path among the logs."""
    [path] = (bundle.parent / "out").iterdir()
    with tarfile.open(path) as logs:
        return {
            each.name.partition("/")[2]: logs.extractfile(each).read().decode() for each in logs
        }


def replace_kernels(bundle, **scripts):
    for program in (bundle / "kernels").iterdir():
        program.unlink()
    for name, text in scripts.items():
        write_script(bundle / "kernels" / name, text)


def play_a_gpu(bundle, name, doctor="exit 1", sweep="exit 1"):
    """Puts a script in lockstep's place, as in a bundle that is not emulated."""
    figures = ["bandwidth_gb_per_s", "prefill_tokens_per_s", "fma_gflop_per_s"]
    report = dict.fromkeys(figures, 1) | {
        "device": f"cuda:0 ({name})",
        "prefill_percent_of_fma": 49,
    }
    report |= {"decode_tokens_per_s": 159, "decode_percent_of_bandwidth": 70}
    cases = f"doctor*) {doctor};; *--interactive) {sweep};; *) echo '{json.dumps(report)}';;"
    write_script(bundle / "lockstep", f'case "$*" in {cases} esac')
    (bundle / "emulated").unlink()


@pytest.mark.release
def test_every_stage_passes_and_a_planted_failure_stops_none(bundle):
    write_script(bundle / "kernels" / "racy", "echo wrong sum >&2 && echo 1 failed >&2 && exit 3")
    # These stages have longer tests of their own.
    for stage in "blocks", "encoders":
        (bundle / "python" / f"test_gpu_{stage}.py").write_text("def test_reached(): pass")
    table, summary = rehearse(bundle, "--time-limit=3000", gpus=1, gpu_name="NVIDIA H100")

    failures = {check: detail for check, (result, detail) in table.items() if result != "pass"}
    assert failures == {
        "kernels: racy": "exit status 3; see kernels-racy.*: wrong sum",
        "racecheck: racy": "no clean summary: SUMMARY: 1 hazard",
    }
    assert {
        "doctor",
        "doctor: cuda:0 graph",
        "kernels: attention",
        "memcheck: attention",
        "racecheck: attention",
        "models: matches_transformers[qwen2-bfloat16]",
        "blocks: reached",
        "encoders: reached",
        "mixture, batch 1, int4",
        "wide: a_full_batch_matches_transformers",
        "nccl: tp2_matches_transformers",
        "nccl: a_rank_is_named_and_replaced[frozen]",
        "nccl: a_rank_is_named_and_replaced[killed]",
        "health: a_verdict_has_what_nvidia_smi_shows",
        "lengths",
    } <= table.keys()
    figures = [detail for check, (_, detail) in table.items() if check.startswith("8B shape")]
    assert set(figures) == {"emulated, so not measured"}
    assert summary.endswith("EMULATED: no GPU was used.")

    logs = archived(bundle)
    assert logs["kernels-racy.err"] == "wrong sum\n1 failed\n"
    assert any(name.endswith("worker-0.log") for name in logs)
    assert not any(name.endswith(".safetensors") for name in logs)


@pytest.mark.release
def test_a_gpu_that_is_wrong_only_in_decode_fails_the_stages_that_compare(bundle):
    table, _ = rehearse(bundle, "doctor", "wide", gpus=1, wrong="graph")
    assert table["doctor: cuda:0 eager"][0] == "pass"
    assert table["doctor: cuda:0 graph"][0] == "FAIL"
    result, detail = table["wide: a_full_batch_matches_transformers"]
    assert result == "FAIL" and detail.startswith("failed; see wide.out: assert tensor(")
    assert "decode, [ours, theirs]" in archived(bundle)["wide.out"]


@pytest.mark.release
def test_every_case_of_the_encoders_stage_passes(bundle):
    table, _ = rehearse(bundle, "encoders", "--time-limit=3000", gpus=1)
    assert "encoders: matches_transformers[heads-of-32]" in table
    assert list(table.values()) == [("pass", "")] * 4


@pytest.mark.release
def test_every_case_of_the_blocks_stage_passes(bundle):
    table, _ = rehearse(bundle, "blocks", "--time-limit=3000", gpus=1)
    assert "blocks: matches_transformers[heads-of-512-plain-experts]" in table
    assert list(table.values()) == [("pass", "")] * 6


@pytest.mark.release
def test_a_checkpoint_that_was_carried_along_is_served(bundle):
    from test_cuda_blocks import write

    folder, _ = write(bundle.parent / "carried", "granite-moe")
    table, _ = rehearse(bundle, "real", f"--model={folder}", "--time-limit=3000", gpus=1)
    assert table == {
        "real: matches_transformers": ("pass", ""),
        "real: answers_after_a_frozen_rank": ("pass", ""),
    }


def test_the_table_quotes_the_error_of_a_worker_that_does_not_start(bundle):
    log = r"0Z info  loading\n1Z error worker: out of memory\n"
    test = f"def test_a(): assert False, '{log}'\ndef test_b(): assert 1 < 0\n"
    (bundle / "python" / "test_gpu_models.py").write_text(test)
    table, _ = rehearse(bundle, "models")
    assert table["models: a"] == ("FAIL", "failed; see models.out: worker: out of memory")
    assert table["models: b"] == ("FAIL", "failed; see models.out: assert 1 < 0")


def test_stages_can_be_listed_and_an_unknown_one_is_refused(bundle):
    listing = subprocess.check_output([sys.executable, bundle / "run", "--list"], text=True)
    assert {"doctor", "wide", "racecheck"} <= {line.split()[0] for line in listing.splitlines()}
    result = subprocess.run([sys.executable, bundle / "run", "fast"], capture_output=True)
    assert result.returncode == 2 and b"there is no stage fast" in result.stderr
    result = subprocess.run([sys.executable, bundle / "run", "real"], capture_output=True)
    assert result.returncode == 2 and b"the stage real needs --model" in result.stderr


def test_a_stage_that_hangs_is_killed_with_its_children_and_the_table_is_still_printed(bundle):
    replace_kernels(bundle, hangs="echo so far; setsid sleep 600 & echo $! > child && wait")
    table, _ = rehearse(bundle, "kernels", "speed", "--time-limit=15", driver="none")
    assert table["kernels: hangs"][1].startswith("not done in")
    assert table["8B shape, batch 64"][0] == "FAIL" and "doctor" not in table
    assert archived(bundle)["kernels-hangs.out"] == "so far\n"
    wait_until(lambda: not is_alive(int((bundle.parent / "child").read_text())))


@pytest.mark.parametrize(
    ("number", "detail"), [(signal.SIGTERM, "interrupted"), (signal.SIGKILL, "not finished")]
)
def test_a_run_that_is_ended_leaves_its_archive(bundle, number, detail):
    replace_kernels(bundle, waits="echo $$ > child && while kill -0 $PPID; do sleep 0.1; done")
    process = start(bundle, "memcheck", "kernels")
    wait_until((bundle.parent / "child").exists)
    process.send_signal(number)
    process.communicate()
    table, _ = read_table(archived(bundle)["table.txt"])
    assert table == {"memcheck: waits": ("pass", ""), "kernels": ("FAIL", detail)}


def test_a_long_log_is_archived_by_its_start_and_its_end(bundle):
    replace_kernels(bundle, talks="seq 1000000")
    rehearse(bundle, "kernels")
    log = archived(bundle)["kernels-talks.out"]
    assert log.startswith("1\n2\n") and log.endswith("\n1000000\n") and len(log) < 2 << 20


def test_an_h100_is_held_to_its_targets_even_if_doctor_overruns(bundle):
    play_a_gpu(bundle, "NVIDIA H100", doctor="sleep 600")
    table, _ = rehearse(bundle, "doctor", "speed", "--time-limit=10")
    assert table["doctor"][1].startswith("not done in")
    assert table["8B shape, batch 1: decode_tokens_per_s"] == ("FAIL", "159; target 160")
    assert table["8B shape, batch 64: decode_percent_of_bandwidth"] == ("pass", "70; target 70")
    assert table["8B shape, batch 64: prefill_percent_of_fma"] == ("FAIL", "49; target 50")


def test_another_card_has_no_targets_and_a_stage_that_cannot_start_fails(bundle):
    play_a_gpu(bundle, "NVIDIA L4")
    for folder in "kernels", "python":
        shutil.rmtree(bundle / folder)
    table, _ = rehearse(bundle, "kernels", "models", "speed")
    detail = "159; no target for cuda:0 (NVIDIA L4)"
    assert table["8B shape, batch 1: decode_tokens_per_s"] == ("pass", detail)
    assert table["models"][0] == table["kernels"][0] == "FAIL"


def test_the_sweep_keeps_the_default_timeout_and_names_the_length_that_stalls(bundle):
    stall = "test $length = 16382 && echo rank 0 made no progress >&2 && exit 1"
    answer = """echo '{"prefill_ms": 1}'"""
    sweep = f'echo "$*" >&2; while read -r _ length _; do {stall}; {answer}; done'
    play_a_gpu(bundle, "NVIDIA H100", sweep=sweep)
    result, detail = rehearse(bundle, "lengths")[0]["lengths"]
    assert result == "FAIL"
    assert detail.startswith("at 1 x 16382 tokens") and detail.endswith("made no progress")
    assert "timeout" not in archived(bundle)["lengths.err"].replace(str(bundle.parent), "")


def test_the_bundle_brings_every_library_but_the_c_and_cxx_runtimes(bundle):
    for program in [*(bundle / "bin").iterdir(), *(bundle / "kernels").iterdir()]:
        listing = subprocess.check_output(
            ["ldd", program], env={**os.environ, "LD_LIBRARY_PATH": str(bundle / "lib")}, text=True
        )
        found = [line.split() for line in listing.splitlines() if "=>" in line]
        hosts = {name.split(".")[0] for name, _, path, *_ in found if str(bundle) not in path}
        assert hosts <= {"libc", "libm", "libresolv", "libstdc++", "libgcc_s"}
