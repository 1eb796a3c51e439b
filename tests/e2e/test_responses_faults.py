"""Answers from /v1/responses whose ranks fail, or whose clients come back."""

import os
import re
import signal

import openai
import pytest
import scripted
from responses_api import RESPONSES, anonymous, events_of, of_body
from scripted import cue
from servers import Call, Worker
from test_responses import CUSTOM, FUNCTION, OWN_SCRIPTS
from waiting import wait_until


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted.write(tmp_path_factory.mktemp("responses"), OWN_SCRIPTS)


def start_pair(fleet, model):
    flags = ["--threads=1", "--max-restarts=100", "--stall-timeout=1s", "--restart-after=2s"]
    started = [fleet.start_worker(*flags, model=model, faulty=True) for _ in range(2)]
    return [worker.ready() for worker in started]


@pytest.fixture(scope="module")
def workers(module_fleet, model):
    return start_pair(module_fleet, model)


@pytest.fixture(scope="module")
def server(module_fleet, workers):
    return module_fleet.router(workers, "--max-attempts=100")


EVERYTHING = {
    "input": cue("everything"),
    "tools": [FUNCTION, CUSTOM],
    "include": ["message.output_text.logprobs", "reasoning.encrypted_content"],
    "top_logprobs": 2,
    "seed": 1,
    "stream": True,
}


def strike(fleet, server, workers, body, offsets, fault):
    """Sends the signal `fault` to the rank that is about to compute each of these tokens."""
    usage = of_body(server.call(RESPONSES, body | {"stream": False}))["usage"]
    offsets = range(usage["output_tokens"] - 1)[offsets]
    expected = server.call(RESPONSES, body).body()
    before = sum(worker.metric("lockstep_resumed_requests_total") for worker in workers)
    holds = [fleet.hold(usage["input_tokens"] + offset) for offset in offsets]
    call = server.call(RESPONSES, body)
    for hold in holds:
        victim = wait_until(lambda: next(filter(Worker.is_held, workers), None))
        [rank] = victim.rank_pids()
        # Stopped first, so that it is not the end of the hold that lets the answer go on.
        os.kill(rank, signal.SIGSTOP)
        hold.unlink()
        os.kill(rank, fault)
        wait_until(lambda victim=victim, rank=rank: rank not in victim.rank_pids())
    assert anonymous(call.body().decode()) == anonymous(expected.decode())
    resumed = sum(worker.ready().metric("lockstep_resumed_requests_total") for worker in workers)
    assert resumed - before >= len(holds) > 0
    server.wait_routable(len(workers))


@pytest.mark.parametrize(
    ("fault", "stream", "offsets"),
    [
        pytest.param(signal.SIGKILL, True, slice(2, None, 19), id="killed"),
        pytest.param(
            signal.SIGKILL, False, slice(20, 21), id="killed-whole", marks=pytest.mark.release
        ),
        pytest.param(signal.SIGSTOP, True, slice(30, 31), id="frozen", marks=pytest.mark.release),
    ],
)
def test_an_answer_survives_faults_with_the_same_bytes(
    module_fleet, server, workers, fault, stream, offsets
):
    strike(module_fleet, server, workers, EVERYTHING | {"stream": stream}, offsets, fault)


@pytest.mark.release
@pytest.mark.parametrize(
    ("fault", "first"),
    [(signal.SIGKILL, first) for first in range(12)] + [(signal.SIGSTOP, at) for at in (0, 4, 8)],
)
def test_a_stream_survives_a_fault_at_any_token(fleet, model, fault, first):
    """Each part has new workers, since restarts come later and later."""
    workers = start_pair(fleet, model)
    router = fleet.router(workers, "--max-attempts=100")
    strike(fleet, router, workers, EVERYTHING, slice(first, None, 12), fault)


def test_an_answer_that_fails_says_so_in_sequence(fleet, model):
    worker = fleet.worker("--threads=1", model=model, faulty=True)
    [choice] = worker.chat(cue("everything"), seed=1, return_token_ids=True).json()["choices"]
    fleet.inject("nan", nan_token=choice["token_ids"][-8])
    *_, delta, error, failed = events_of(worker.call(RESPONSES, EVERYTHING))
    assert delta["type"] == "response.custom_tool_call_input.delta"
    assert (error["type"], failed["type"]) == ("error", "response.failed")
    assert (failed["response"]["status"], failed["response"]["output"]) == ("failed", [])
    client = openai.OpenAI(base_url=f"{worker.ready().url}/v1", api_key="none", max_retries=0)
    with pytest.raises(openai.APIError, match="no token could be chosen"):
        list(
            client.responses.create(input=cue("everything"), tools=[FUNCTION, CUSTOM], stream=True)
        )


def test_another_router_goes_on_after_any_event(module_fleet, server, workers):
    def read(router, headers):
        call = Call(router.port, RESPONSES, EVERYTHING, {"X-Resumable": "1"} | headers)
        body = call.body()
        assert call.status == 200, body
        return re.findall(rb"^id: (\S+)\n(event: .*\ndata: .*\n\n)", body, re.MULTILINE)

    other = module_fleet.router(workers)
    expected = anonymous(server.call(RESPONSES, EVERYTHING).body().decode())
    events = read(server, {})
    assert anonymous(b"".join(data for _, data in events).decode()) == expected
    for count, (event_id, _) in enumerate(events[:-1], 1):
        rest = read(other, {"Last-Event-ID": event_id.decode()})
        assert rest == events[count:], count
