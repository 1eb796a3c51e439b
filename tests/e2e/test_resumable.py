"""Streams that outlive their router: X-Resumable and Last-Event-ID, on real workers."""

import asyncio
import http.client
import json
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from paths import ROOT, tool
from scripted import cue
from servers import CHAT, COMPLETIONS, Call, Worker
from tool_scripts import TOOLS, WEATHER
from waiting import wait_until

ASK = {"X-Resumable": "1"}
PROMPT = list(range(30, 50))
USAGE = {"stream": True, "stream_options": {"include_usage": True}}
UNSEEDED = {"prompt": PROMPT, "temperature": 1.5, "max_tokens": 60, "ignore_eos": True, **USAGE}
BODY = UNSEEDED | {"seed": 4}
PATIENT = "--stall-timeout=60s"
WELL_FORMED_ID = "A" * 44


class Stream(Call):
    """With `after`, a request that claims a stream. `ids` and `data` are of the events read."""

    def __init__(self, server, body=BODY, after=None, path=COMPLETIONS, headers=None):
        headers = ASK | (headers or {}) | ({} if after is None else {"Last-Event-ID": after})
        super().__init__(server.port, path, body, headers)
        self.ids, self.data = [], []

    def read(self, count=None):
        """So many events, or else all."""
        assert self.status == 200, self.body()
        while len(self.ids) != count and (line := self.response.readline()):
            if line.startswith(b":") or (line == b"\n" and not self.ids):
                continue
            event = line + self.response.readline() + self.response.readline()
            match = re.fullmatch(rb"id: (\S{44})\n(data: .*\n\n)", event)
            assert match, event
            self.ids.append(match[1].decode())
            self.data.append(match[2])
        if count is None:
            self.leave()
        return self

    def refusal(self):
        return self.status, self.error()["code"]


def anonymous(events):
    """Less the answer's id and time, of which there must be only one."""
    first = json.loads(events[0].removeprefix(b"data: "))
    text = b"".join(events).replace(first["id"].encode(), b"")
    return text.replace(b":%d," % first["created"], b":0,")


def kill(server):
    server.process.kill()
    server.process.wait()
    server.socket.close()


def held_worker(workers):
    return wait_until(lambda: next(filter(Worker.is_held, workers), None))


@pytest.fixture(scope="module")
def routers(module_fleet, scripted_model):
    """Its batch is small, so choices interleave unevenly."""
    worker = module_fleet.worker("--threads=1", "--max-num-seqs=2", model=scripted_model)
    return [module_fleet.router([worker], PATIENT) for _ in range(2)]


def chat(content, **fields):
    return CHAT, {"messages": [{"role": "user", "content": content}], "max_tokens": 200, **fields}


def completion(prompt, **fields):
    return COMPLETIONS, {"prompt": prompt, "max_tokens": 8, **fields}


FORMAT = {"type": "json_schema", "json_schema": {"schema": WEATHER}}
EVERY_USAGE = {"include_usage": True, "continuous_usage_stats": True}
REQUESTS = {
    "choices": chat("Hi", n=3, max_tokens=6, temperature=2, logprobs=True, top_logprobs=2),
    "penalties": chat("Hi", max_tokens=9, frequency_penalty=1, logprobs=True, top_k=9),
    "calls": chat(cue("two"), tools=TOOLS, stream_options=EVERY_USAGE),
    "one call": chat(cue("two"), tools=TOOLS, parallel_tool_calls=False),
    "thought and call": chat(cue("thought_call"), tools=TOOLS, logprobs=True),
    "schema": chat("Hi", response_format=FORMAT, n=2, max_tokens=40),
    "thought and schema": chat(cue("thought_json"), response_format=FORMAT),
    "stop string": chat(cue("stop"), stop="END"),
    "one token": chat("Hi", max_tokens=1),
    "echo": completion([PROMPT, [9]], echo=True, logprobs=1),
    "half characters": completion(PROMPT, temperature=9, max_tokens=20, stop=["e e", " \0"]),
    "no tokens": completion([PROMPT, [9, 10]], echo=True, logprobs=1, max_tokens=0),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_another_router_goes_on_after_any_event(routers, name):
    """With no seed, so only what the worker has kept can make the same answer."""
    path, body = REQUESTS[name]
    body = USAGE | body
    whole = Stream(routers[0], body, path=path).read()
    assert whole.data[-1] == b"data: [DONE]\n\n" and len(set(whole.ids)) == len(whole.ids)
    for count, last_id in enumerate(whole.ids, 1):
        rest = Stream(routers[1], body, last_id, path).read()
        assert rest.response.headers["X-Resumed"] == "1"
        assert (rest.data, rest.ids) == (whole.data[count:], whole.ids[count:])


def test_the_header_adds_ids_and_nothing_else(routers):
    plain = routers[0].call(COMPLETIONS, BODY).answer()
    assert b"\nid: " not in plain
    assert anonymous(Stream(routers[0]).read().data) == plain
    assert Stream(routers[0], headers={"X-Resumable": "0"}).answer() == plain
    whole = BODY | {"stream": False}
    assert Stream(routers[0], whole).answer() == routers[0].call(COMPLETIONS, whole).answer()
    assert "must be 1 or 0" in Stream(routers[0], headers={"X-Resumable": "y"}).error()["message"]


def test_an_id_that_cannot_be_honoured_starts_no_answer(routers):
    router = routers[0]
    last_id = Stream(router).read().ids[3]
    for text in ["", "7", last_id[:-1], last_id + "A", last_id[:-1] + "=", "\xff" * 44]:
        assert Stream(router, after=text).refusal() == (400, "invalid_event_id")
    for i, character in enumerate(last_id):
        altered = last_id[:i] + "AB"[character == "A"] + last_id[i + 1 :]
        assert Stream(router, after=altered).refusal() == (410, "stream_gone")
    assert Stream(router, BODY | {"stream": False}, last_id).refusal() == (400, "not_resumable")
    assert Stream(router, BODY, last_id, "/tokenize").refusal() == (400, "not_resumable")


def test_only_the_same_key_route_and_body_can_claim(fleet):
    worker = fleet.worker("--api-key=one", "--api-key=two", faulty=True)
    one, two = ({"Authorization": f"Bearer {key}"} for key in ["one", "two"])
    routers = [
        fleet.start_router([worker], PATIENT, "--api-key", "one", "two", f"--worker-api-key={key}")
        for key in ["one", "two"]
    ]
    router, stranger = (each.ready() for each in routers)
    peer = fleet.start_router([worker], "--api-key", "three", "one", "--worker-api-key=one").ready()
    hold = fleet.hold(50)
    first = Stream(router, headers=one).read(5)
    last_id = first.ids[-1]
    refusals = [
        Stream(router, BODY, WELL_FORMED_ID, headers=one),
        Stream(router, BODY, last_id, headers=two),
        Stream(router, BODY | {"cache_salt": "s"}, last_id, headers=one),
        Stream(router, json.dumps(BODY).encode() + b" ", last_id, headers=one),
        Stream(router, BODY, last_id, CHAT, one),
        Stream(stranger, BODY, last_id, headers=one),
    ]
    [(status, _)] = {(call.status, call.body()) for call in refusals}
    assert status == 410
    hold.unlink()
    first.read()  # None of those has disturbed it.
    assert Stream(peer, BODY, last_id, headers=one).read().data == first.data[5:]


class Scene:
    """Two workers, two routers, and a stream whose client has read some of its first 30 tokens."""

    def __init__(self, fleet, *router_flags, worker_flags=()):
        self.workers = [fleet.worker("--threads=1", *worker_flags, faulty=True) for _ in range(2)]
        self.router = fleet.router(self.workers, PATIENT, *router_flags)
        self.replica = fleet.router(self.workers, PATIENT)
        self.expected = self.router.call(COMPLETIONS, BODY).answer()
        self.hold = fleet.hold(50)
        self.first = Stream(self.router).read(5)
        self.last_id = self.first.ids[-1]
        self.keeper = held_worker(self.workers)
        [self.other] = set(self.workers) - {self.keeper}

    def claim(self, router=None):
        return Stream(router or self.replica, after=self.last_id)

    def check(self, rest):
        assert anonymous(self.first.data[:5] + rest.read().data) == self.expected


@pytest.mark.parametrize("loss", ["router killed", "router restarted", "connection cut"])
def test_a_stream_goes_on_from_the_middle(fleet, loss):
    scene = Scene(fleet)
    if loss == "connection cut":
        scene.first.leave()
    else:
        scene.router.process.kill()
    wait_until(lambda: scene.keeper.metric("lockstep_requests_total", outcome="cancelled") == 1)
    scene.hold.unlink()
    if loss == "router restarted":
        scene.router.start()  # The claim waits in the socket, and so comes before any probe.
    scene.check(scene.claim(scene.replica if loss == "router killed" else scene.router))
    assert scene.keeper.metric("lockstep_resumable_claims_total") == 1


def test_a_claim_takes_the_stream_from_a_frozen_router_and_from_an_earlier_claim(fleet):
    scene = Scene(fleet)
    scene.router.process.send_signal(signal.SIGSTOP)
    claims = []
    for count in [1, 2]:
        claims.append(scene.claim())
        wait_until(lambda n=count: scene.keeper.metric("lockstep_resumed_requests_total") == n)
    scene.router.process.send_signal(signal.SIGCONT)
    assert scene.first.error()["code"] == claims[0].error()["code"] == "stream_claimed"
    scene.hold.unlink()
    scene.check(claims[1])
    assert scene.keeper.metric("lockstep_resumable_streams") == 1
    for worker in scene.workers:
        worker.wait_idle()


@pytest.mark.parametrize("fault", ["killed", "frozen", "drained", "rank killed"])
def test_the_id_names_a_worker_that_has_handed_the_stream_on(fleet, fault):
    scene = Scene(fleet, "--stall-timeout=2s", worker_flags=["--drain-timeout=0s"])
    replica = fleet.router(scene.workers)
    if fault == "killed":
        kill(scene.keeper)
    elif fault == "frozen":
        scene.keeper.signal_all(signal.SIGSTOP)
    elif fault == "drained":
        scene.keeper.process.terminate()
        assert scene.keeper.exit_code() == 0
        scene.keeper.socket.close()
    else:
        os.kill(scene.keeper.rank_pids()[0], signal.SIGKILL)
    wait_until(lambda: scene.other.metric("lockstep_resumed_requests_total") >= 1)
    kill(scene.router)
    scene.hold.unlink()
    scene.check(scene.claim(replica))


@pytest.mark.parametrize("has_caught_up", [False, True])
def test_a_claimed_stream_survives_its_worker_and_then_its_second_router(fleet, has_caught_up):
    scene = Scene(fleet)
    kill(scene.router)
    later, last = fleet.hold(60), fleet.hold(70)
    second = scene.claim()
    wait_until(lambda: scene.keeper.metric("lockstep_resumed_requests_total") == 1)
    if has_caught_up:
        scene.hold.unlink()
        second.read(25)
    kill(scene.keeper)
    scene.hold.unlink(missing_ok=True)
    later.unlink()
    second.read(35)
    kill(scene.replica)
    last.unlink()
    third = Stream(fleet.router([scene.other]), after=second.ids[-1]).read()
    assert anonymous(scene.first.data + second.data + third.data) == scene.expected


def test_a_router_that_shuts_down_breaks_the_connection_and_sends_no_error(fleet):
    scene = Scene(fleet, "--drain-timeout=0s")
    scene.router.process.terminate()
    with pytest.raises(http.client.IncompleteRead):
        scene.first.body()
    assert b"error" not in scene.first.received and scene.router.exit_code() == 0
    scene.hold.unlink()
    scene.check(scene.claim())


def test_a_draining_worker_gives_up_what_it_keeps(fleet):
    scene = Scene(fleet)
    scene.keeper.process.terminate()
    scene.replica.wait_routable(1)
    kill(scene.router)
    wait_until(lambda: scene.keeper.metric("lockstep_requests_total", outcome="cancelled") == 1)
    scene.hold.unlink()
    scene.check(scene.claim())
    scene.keeper.process.terminate()
    assert scene.keeper.exit_code() == 0


def test_a_frozen_keeper_is_worth_another_try_and_a_dead_one_is_not(fleet):
    workers = [fleet.worker() for _ in range(2)]
    whole = Stream(fleet.router(workers[:1])).read()
    router = fleet.router(workers, "--stall-timeout=1s")
    assert Stream(fleet.router(workers[1:]), after=whole.ids[0]).refusal() == (410, "stream_gone")
    workers[0].signal_all(signal.SIGSTOP)
    assert Stream(router, after=whole.ids[0]).refusal() == (503, "stream_unreachable")
    assert Stream(router, after=WELL_FORMED_ID).refusal() == (410, "stream_gone")
    kill(workers[0])
    assert Stream(router, after=whole.ids[0]).refusal() == (410, "stream_gone")


def test_what_is_kept_expires(fleet):
    worker = fleet.worker("--resumable-timeout=500ms")
    router = fleet.router([worker])
    last_id = Stream(router).read().ids[0]
    wait_until(lambda: worker.metric("lockstep_resumable_streams") == 0)
    assert worker.metric("lockstep_resumable_bytes") == 0
    assert Stream(router, after=last_id).refusal() == (410, "stream_gone")


def test_the_oldest_streams_make_way_and_none_is_harmed(fleet):
    worker = fleet.worker("--resumable-memory=2KiB")
    router = fleet.router([worker])
    router.call(COMPLETIONS, BODY).answer()
    assert worker.metric("lockstep_resumable_streams") == 0
    streams = [Stream(router).read() for _ in range(4)]
    assert 0 < worker.metric("lockstep_resumable_bytes") <= 2048
    assert worker.metric("lockstep_resumable_evictions_total") == 2
    assert Stream(router, after=streams[0].ids[0]).refusal() == (410, "stream_gone")
    assert Stream(router, after=streams[3].ids[0]).read().data == streams[3].data[1:]

    long = BODY | {"max_tokens": 400}
    whole = Stream(router, long).read()
    assert anonymous(whole.data) == router.call(COMPLETIONS, long).answer()
    assert Stream(router, long, whole.ids[-2]).refusal() == (410, "stream_gone")


def test_the_heap_stays_near_the_bound_under_many_short_streams():
    assert int(subprocess.check_output([tool("short_streams")])) < 5 * 2**20


def test_a_claim_goes_ahead_of_new_requests_but_not_again_and_again(fleet):
    worker = fleet.worker("--max-num-seqs=1", "--max-waiting-seqs=1", faulty=True)
    router = fleet.router([worker], PATIENT, "--max-queued-requests=1")
    whole = Stream(router).read()
    hold = fleet.hold(50)
    new = [router.call(COMPLETIONS, BODY) for _ in range(2)]
    worker.wait_for_sequences(2)
    first = Stream(router, after=whole.ids[0])
    worker.wait_for_sequences(3)
    assert worker.metric("lockstep_requests_total", outcome="refused") == 0

    # This takes the first one's place, which a full worker then gives to no new request.
    second = Stream(router, after=whole.ids[0])
    assert first.error()["code"] == "stream_claimed"
    wait_until(lambda: worker.metric("lockstep_requests_total", outcome="refused") > 0)
    assert worker.metric("lockstep_resumed_requests_total") == 1
    hold.unlink()
    assert second.read().data == whole.data[1:] and all(each.events() for each in new)


def test_no_log_shows_an_id(fleet):
    worker = fleet.worker("--access-log")
    router = fleet.router([worker], "--access-log")
    last_id = Stream(router).read().ids[0]
    Stream(router, after=last_id).read()
    assert Stream(router, UNSEEDED, last_id).refusal() == (410, "stream_gone")
    wait_until(lambda: re.search(r"status\W+410", router.log()))
    assert last_id[:20] not in router.log() + worker.log()


def test_a_worker_called_directly_gives_no_ids_and_takes_none(routers, module_fleet):
    worker = module_fleet.servers[0]
    assert Stream(worker).answer() == worker.call(COMPLETIONS, BODY).answer()
    last_id = Stream(routers[0]).read().ids[0]
    assert Stream(worker, after=last_id).refusal() == (400, "not_resumable")


@pytest.fixture(params=["sync", "async"])
def recipe(request, monkeypatch):
    """Runs the Python of the docs as it stands there, and returns a blocking create() for chats."""
    loop = asyncio.new_event_loop()

    def chunks_of(stream):
        while chunk := loop.run_until_complete(anext(stream, None)):
            yield chunk

    def run(port):
        page = (ROOT / "docs/resumable-streams.md").read_text()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})

        def create(**fields):
            reply = loop.run_until_complete(names["async_client"].chat.completions.create(**fields))
            return chunks_of(reply) if fields.get("stream") else reply

        return create if request.param == "async" else names["client"].chat.completions.create

    yield run
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()


def ask_sdk(create, **fields):
    return create(
        model="tiny",
        messages=[{"role": "user", "content": "Hi"}],
        max_tokens=80,
        seed=4,
        extra_body={"ignore_eos": True},
        **fields,
    )


def test_the_sdk_reconnects_by_the_recipe_in_the_docs(fleet, recipe):
    worker = fleet.worker(faulty=True)
    router = fleet.router([worker], PATIENT, "--drain-timeout=0s")
    create = recipe(router.port)
    expected = ask_sdk(create)
    holds = [fleet.hold(expected.usage.prompt_tokens + count) for count in [30, 60]]
    stream = ask_sdk(create, **USAGE)
    chunks = []
    for hold, count, number in zip(holds, [5, 35], [signal.SIGKILL, signal.SIGTERM], strict=True):
        chunks += [next(stream) for _ in range(count)]
        router.process.send_signal(number)
        router.exit_code()
        router.start()
        hold.unlink()
    chunks += stream
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1])
    assert (text, chunks[-1].usage) == (expected.choices[0].message.content, expected.usage)
    assert len({(chunk.id, chunk.created) for chunk in chunks}) == 1
    assert worker.metric("lockstep_resumable_claims_total") == 2


def test_the_recipe_raises_if_the_stream_is_gone(fleet, recipe):
    worker = fleet.worker("--resumable-memory=0", faulty=True)
    router = fleet.router([worker], PATIENT)
    create = recipe(router.port)
    fleet.hold(ask_sdk(create).usage.prompt_tokens + 30)
    stream = ask_sdk(create, stream=True)
    next(stream)
    router.process.kill()
    router.start()
    with pytest.raises(openai.APIConnectionError):
        list(stream)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_the_recipe_starts_again_if_it_has_had_only_comments(fleet, recipe, number):
    """A request that has lost its worker gets comments sooner than one in a long prefill."""
    worker = fleet.worker(faulty=True)
    router = fleet.router([worker], PATIENT, "--drain-timeout=0s")
    create = recipe(router.port)
    hold = fleet.hold(1)
    with ThreadPoolExecutor() as pool:
        opening = pool.submit(ask_sdk, create, stream=True)
        held_worker([worker]).signal_all(signal.SIGKILL)
        stream = opening.result()
    router.process.send_signal(number)
    router.exit_code()
    worker.exit_code()
    hold.unlink()
    worker.start()
    router.start()
    text = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
    assert text == ask_sdk(create).choices[0].message.content
