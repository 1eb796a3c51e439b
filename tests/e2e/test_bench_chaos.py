"""bench/chaos runs, and notices each way in which a continued answer can be wrong."""

import json
import signal
import subprocess
import sys

import pytest
from paths import BUILD, ROOT

sys.path.append(str(ROOT / "bench"))
from faults.foreign.answers import Answer
from faults.polling import wait_for


def event(delta, finish_reason=None, logprob=-1.0):
    logprobs = {"content": [{"token": delta["content"], "logprob": logprob}]}
    choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": finish_reason}
    return {"id": "one", "choices": [choice]}


OPENING = {"id": "one", "choices": [{"index": 0, "delta": {"role": "assistant"}}]}
A, B = event({"content": "a"}), event({"content": "b"}, "length")
USAGE = {"id": "one", "choices": [], "usage": {"completion_tokens": 2}}


def read(events, ending=b"data: [DONE]"):
    answer = Answer()
    answer.read_events([b"data: " + json.dumps(each).encode() for each in events] + [ending])
    return answer


WHOLE = read([OPENING, A, B, USAGE])


@pytest.mark.parametrize(
    ("events", "difference", "shows_when_sampled"),
    [
        ([OPENING, B, USAGE], "text", True),
        ([OPENING, A, A, B, USAGE], "text", True),
        ([OPENING, event({"content": "c"}), B, USAGE], "text", False),
        ([OPENING, event({"content": "a"}, logprob=-1.1), B, USAGE], "a log-probability", False),
        ([OPENING, A, OPENING, B, USAGE], "roles", True),
        ([OPENING, A, event({"content": "b"}, "stop"), USAGE], "endings", True),
        ([OPENING, A, B | {"id": "two"}, USAGE], "ids", True),
        ([OPENING, A, B, USAGE | {"usage": {"completion_tokens": 1}}], "usage", True),
        ([OPENING, A, B], "usage", True),
        ([OPENING, A, B | {"prompt_token_ids": [1]}, USAGE], "added fields", True),
    ],
)
def test_a_change_is_named(events, difference, shows_when_sampled):
    assert next(read(events).differences(WHOLE, is_greedy=True)).startswith(difference)
    assert any(read(events).differences(WHOLE, is_greedy=False)) == shows_when_sampled


def test_an_answer_is_right_only_if_it_ends_well():
    assert not any(read([OPENING, A, B, USAGE]).differences(WHOLE, is_greedy=True))
    assert "lost" in read([OPENING, A], b'data: {"error": "lost"}').error
    with pytest.raises(ValueError, match="no \\[DONE\\]"):
        read([OPENING, A, B, USAGE], b"")


def start_chaos(model, logs, *flags):
    command = [sys.executable, ROOT / "bench/chaos", "--model", model, "--build", BUILD]
    command += ["--logs", logs, "--margin=20", "--rest=0", *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_a_short_run_passes(tiny_model, tmp_path):
    quick = ["rank killed", "rank crashes", "rank skips a collective", "rank frozen, then thawed"]
    quick += ["worker killed", "worker drained", "router killed"]
    flags = ["--faults=12", "--tp=2", "--dp=3", "--tokens=8", "--only", *quick]
    with start_chaos(tiny_model, tmp_path / "logs", *flags) as chaos:
        output = chaos.communicate()[0]
    assert chaos.returncode == 0 and "\n12 faults in " in output, output


@pytest.mark.release
def test_a_run_of_every_kind_passes(tiny_model, tmp_path):
    with start_chaos(tiny_model, tmp_path / "logs", "--short-timeouts", "--rest=4") as chaos:
        output = chaos.communicate()[0]
    assert chaos.returncode == 0, output


def test_a_verdict_that_is_not_in_the_ledger_fails_the_run(tiny_model, tmp_path):
    logs = tmp_path / "logs"
    flags = ["--faults=10000", "--tp=1", "--dp=1", "--tokens=8", "--only", "worker killed"]

    def log():
        return (logs / "log").read_text() if (logs / "log").exists() else ""

    with start_chaos(tiny_model, logs, *flags) as chaos:
        try:
            wait_for("a fault", lambda: "FAULT" in log())
            # Not just once, since a worker may be killed before it can report the crash.
            rule = {"action": "crash", "phase": "mlp", "probes": False}
            (logs / "worker-0/stranger.fault").write_text(json.dumps(rule))
            wait_for("that worker's end", lambda: "has ended" in log().partition("SIGSEGV")[2])
        finally:
            chaos.send_signal(signal.SIGINT)
        output = chaos.communicate()[0]
    assert chaos.returncode == 1 and "FALSE VERDICT" in output and "interrupted" in output, output
    assert "SIGSEGV" in (logs / "failures").read_text()
    assert '"rank_died"' in (logs / "ledger.jsonl").read_text()
    assert log().count(" starts at ") == log().count(" has ended ")
