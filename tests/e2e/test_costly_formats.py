"""Small bodies that are costly to prepare hold up only one another."""

import select
import signal
import time

import pytest
from waiting import wait_until

PAUSED = "lockstep_preparing_paused_requests"


def pattern(width, tail=0):
    """Its automaton has 2 ** width states. At 24 it is refused."""
    return f"^(a|b)*a(a|b){{{width}}}" + "c" * tail + "$"


def as_schema(text):
    schema = {"type": "string", "pattern": text}
    described = {"name": "text", "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def as_regex(text):
    return {"structured_outputs": {"regex": f"(?={text}).*"}}


def as_ebnf(tail):
    return {"structured_outputs": {"grammar": f"start: /(a|b)*?a(a|b){{24}}{'c' * tail}/"}}


def compiled(worker):
    return worker.metric("lockstep_grammars_total", source="compiled")


def is_answered(call):
    return bool(call._response or select.select([call.connection.sock], [], [], 0)[0])


@pytest.fixture(scope="module")
def worker(module_fleet):
    return module_fleet.worker()


@pytest.mark.parametrize(("width", "status"), [(24, 400), (13, 200)])
def test_equal_schemas_are_compiled_once(worker, width, status):
    before = compiled(worker)
    calls = [worker.chat("Hi", max_tokens=1, **as_schema(pattern(width))) for _ in range(60)]
    assert {call.status for call in calls} == {status}
    bodies = {call.body() for call in calls}
    later = worker.chat("Other", max_tokens=1, **as_schema(pattern(width)))
    assert later.status == status
    assert compiled(worker) == before + 1
    if status == 400:
        assert bodies == {later.body()}
        assert b"too complex" in bodies.pop()


def test_small_requests_pass_costly_ones_whose_work_ends_when_their_clients_leave(worker):
    cached = as_schema("^cached$")
    worker.chat("Hi", max_tokens=1, **cached).answer()
    before = compiled(worker)
    formats = [
        each
        for tail in range(1, 21)
        for each in (as_schema(pattern(24, tail)), as_regex(pattern(24, tail)), as_ebnf(tail))
    ]
    costly = [worker.chat("Hi", max_tokens=1, **each) for each in formats]
    wait_until(lambda: worker.metric(PAUSED) >= 30)
    for small in ({}, cached, as_schema("^new$")):
        worker.chat("Hi", max_tokens=1, **small).answer()
    assert sum(map(is_answered, costly)) < 30

    for call in costly:
        call.leave()
    wait_until(lambda: worker.metric(PAUSED) == 0)
    assert compiled(worker) < before + 40


def test_a_request_takes_over_the_compiling_of_one_whose_client_left(worker):
    blockers = [worker.chat("Hi", **as_regex(pattern(25, tail))) for tail in range(20)]
    wait_until(lambda: worker.metric(PAUSED) >= 10)
    first = worker.chat("Hi", max_tokens=1, **as_schema(pattern(13, 1)))
    worker.chat("Hi", max_tokens=1).answer()
    second = worker.chat("Hi", max_tokens=1, **as_schema(pattern(13, 1)))
    worker.chat("Hi", max_tokens=1).answer()
    for call in (first, *blockers):
        call.leave()
    second.answer()


def test_one_tenants_costly_requests_do_not_shut_out_anothers(fleet):
    worker = fleet.worker("--api-key=many", "--api-key=one")
    worker.headers = {"Authorization": "Bearer many"}
    calls = [worker.chat("Hi", **as_regex(pattern(24, tail))) for tail in range(300)]
    wait_until(lambda: any(is_answered(call) and call.status == 429 for call in calls))
    worker.headers = {"Authorization": "Bearer one"}
    worker.chat("Hi", max_tokens=1, **as_schema(pattern(13))).answer()
    assert worker.metric(PAUSED) > 128
    for call in calls:
        call.leave()


@pytest.mark.release
def test_costly_requests_that_wait_past_their_deadline_get_a_429(fleet):
    worker = fleet.worker()
    calls = [worker.chat("Hi", **as_regex(pattern(24, tail))) for tail in range(40)]
    wait_until(lambda: worker.metric(PAUSED) >= 30)
    worker.signal_all(signal.SIGSTOP)
    time.sleep(30)
    worker.signal_all(signal.SIGCONT)
    refused = [call for call in calls if call.status == 429]
    assert len(refused) >= 10 and all("waited too long" in c.error()["message"] for c in refused)
    worker.ready().chat("Hi", max_tokens=1, **as_schema(pattern(13))).answer()


def test_too_many_costly_requests_get_a_429_and_the_worker_still_stops(fleet):
    worker = fleet.worker("--max-waiting-seqs=1000")
    cached = as_schema("^cached$")
    worker.chat("Hi", max_tokens=1, **cached).answer()
    calls = [worker.chat("Hi", **as_regex(pattern(24, tail))) for tail in range(330)]
    wait_until(lambda: worker.metric("lockstep_preparing_refusals_total") > 0)
    refused = wait_until(lambda: [c for c in calls if is_answered(c) and c.status == 429])[0]
    assert "costly to prepare" in refused.error()["message"]
    assert worker.metric(PAUSED) <= 256
    worker.chat("Hi", max_tokens=1, **cached).answer()
    for call in calls:
        call.leave()
    worker.process.terminate()
    assert worker.exit_code() == 0
