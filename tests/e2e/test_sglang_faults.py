"""Two real SGLang servers with a real model, one of which is frozen, killed or told to stop."""

import contextlib
import json
import os
import signal

import pytest
from jsonschema import validate
from real_sglang import MODEL, Sglang
from relay import Relay
from sglang_fleet import (
    SAMPLED,
    Answer,
    Fleet,
    chat,
    completion,
    post,
    undisturbed,
    wait_for_probes,
)
from waiting import wait_until

pytestmark = pytest.mark.release

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
ADMIN_KEY = "of-the-tests"
FLAGS = ["--enable-cache-report", f"--admin-api-key={ADMIN_KEY}"]
STORY = chat("Tell a story about a lighthouse.", max_tokens=16)
SMILES = completion("Smile: " + " 😀" * 8, max_tokens=8, logit_bias={"198": -100})


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sglang")
    with contextlib.ExitStack() as stack:
        engines = [
            stack.enter_context(contextlib.closing(Sglang(CHECKPOINT, folder / name, *FLAGS)))
            for name in ("survivor.log", "victim.log")
        ]
        yield [engine.ready() for engine in engines]


@pytest.fixture
def survivor(engines):
    return engines[0]


@pytest.fixture
def victim(engines):
    victim = engines[1]
    if victim.process.poll() is not None:
        victim.start()
    yield victim.ready()
    if victim.process.poll() is None:
        administer(victim, "/slow_down", forward_sleep_time=None)


def administer(engine, path, **body):
    post(engine.url + path, body, Authorization=f"Bearer {ADMIN_KEY}").close()


def begin_on_victim(rig, survivor, victim):
    """Returns a call that has had some text from the victim, with the survivor ready."""
    relays = [Relay(victim.url), Relay(survivor.url)]
    rig.workers += relays
    rig.start("--warm-up=0")
    wait_for_probes(rig, 2)
    relays[1].cut()
    rig.wait_routable(1)
    # So that its answer is still going on when the fault strikes.
    administer(victim, "/slow_down", forward_sleep_time=1)
    call = rig.post(STORY[0], json.dumps(STORY[1]))
    while call.received.count(b"data:") < 3:
        call.read_event()
    relays[1].restore()
    return call


def check_story(rig, call, survivor):
    Answer(call.result()[1]).check_equals(undisturbed(survivor.url, *STORY))
    assert rig.metric("resumes_total") == 1
    assert rig.metric("regenerations_total") == 0


@pytest.mark.parametrize("role", ["server", "scheduler", "detokenizer"])
def test_a_stream_leaves_a_frozen_process(rig, survivor, victim, role):
    pid = victim.process.pid if role == "server" else victim.pid_of(role)
    call = begin_on_victim(rig, survivor, victim)
    os.kill(pid, signal.SIGSTOP)
    try:
        check_story(rig, call, survivor)
    finally:
        os.kill(pid, signal.SIGCONT)
    rig.wait_routable(2)


def test_a_stream_that_the_server_aborts_goes_on(rig, survivor, victim):
    call = begin_on_victim(rig, survivor, victim)
    administer(victim, "/abort_request", abort_all=True)
    check_story(rig, call, survivor)


def test_a_stream_survives_the_death_of_the_scheduler(rig, survivor, victim):
    call = begin_on_victim(rig, survivor, victim)
    os.kill(victim.pid_of("scheduler"), signal.SIGKILL)
    check_story(rig, call, survivor)
    victim.kill()


def test_a_server_that_drains_gets_nothing_new_and_its_stream_survives_its_end(
    rig, survivor, victim
):
    call = begin_on_victim(rig, survivor, victim)
    victim.process.terminate()
    wait_until(lambda: rig.entry(rig.workers[0])["state"] == "unhealthy")
    victim.kill()
    check_story(rig, call, survivor)


def test_a_greedy_answer_is_the_same_after_a_loss(rig, survivor):
    fleet = Fleet(rig, survivor.url)
    for request, cuts in [(STORY, range(2, 16, 4)), (SMILES, range(1, 5))]:
        expected = undisturbed(survivor.url, *request)
        for cut in cuts:
            fleet.ask(*request, cut, 3).check_equals(expected)
    assert "😀" in expected.text()
    assert rig.metric("resumes_total") >= 8 and rig.metric("regenerations_total") == 0


def test_a_seeded_sample_is_the_same_after_a_loss(rig, survivor):
    fleet = Fleet(rig, survivor.url)
    # With no top_p, SGLang's sample for a seed would depend on the other requests in its batch.
    seeded = {"n": 2, "seed": 7, "top_p": 0.95, "max_tokens": 8} | SAMPLED
    for request in (chat("Name a fruit or a town.", **seeded), completion("My dog", **seeded)):
        expected = undisturbed(survivor.url, *request)
        assert expected.text(0) != expected.text(1)
        fleet.ask(*request, 7).check_equals(expected)
    assert rig.metric("resumes_total") == 2 and rig.metric("regenerations_total") == 0


def test_a_sample_with_default_settings_goes_on_from_what_was_shown(rig, survivor):
    fleet = Fleet(rig, survivor.url)
    path, body = chat("Tell a story.", temperature=None, max_tokens=12, min_tokens=12)
    for cut in (3, 6, 9):
        answer = fleet.ask(path, body, cut)
        [resumed] = [each for each in fleet.bodies() if "continue_final_message" in each]
        so_far = resumed["messages"][-1]["content"]
        assert so_far and answer.text().startswith(so_far) and "seed" not in resumed
        assert answer.counts()[:2] == [34, 12]


def test_a_sample_keeps_to_its_schema(rig, survivor):
    fleet = Fleet(rig, survivor.url)
    word = {"type": "string", "pattern": "^[a-z]{9}$"}
    schema = {"type": "array", "items": word, "minItems": 2, "maxItems": 2}
    layout = {"type": "json_schema", "json_schema": {"name": "words", "schema": schema}}
    request = chat("Two words, in JSON.", temperature=None, response_format=layout)
    for cut in (3, 5):
        validate(json.loads(fleet.ask(*request, cut).text()), schema)
        assert all(0 < body["min_p"] < 1e-20 for body in fleet.bodies())
    assert rig.metric("regenerations_total") == 2


def test_an_answer_that_is_refused_is_refused_to_the_client(rig, survivor):
    fleet = Fleet(rig, survivor.url)
    status, body = fleet.send(*chat("Hi", max_tokens=100_000)).result()
    assert status == 400 and b"too large" in body
    assert len(fleet.bodies()) == 1


def test_the_gauges_show_work_that_came_another_way(rig, survivor):
    rig.workers.append(Relay(survivor.url))
    rig.start()

    def load():
        return rig.entry(rig.workers[0])["status"]["load"]

    path, body = completion("Hi", n=6, max_tokens=400, ignore_eos=True)
    with post(survivor.url + path, body):
        wait_until(lambda: load()["running"] == 4 and load()["waiting"] >= 2 and load()["kv_usage"])
    wait_until(lambda: (load()["running"], load()["waiting"]) == (0, 0))


def test_keys_share_no_prefix(rig, survivor):
    rig.workers.append(Relay(survivor.url))
    rig.headers = {"Authorization": "Bearer first"}
    rig.start("--api-key=first", "--api-key=second")

    def cached_tokens(key, path, body):
        call = rig.post(path, json.dumps(body), {"Authorization": f"Bearer {key}"})
        return (Answer(call.result()[1]).usage.get("prompt_tokens_details") or {}).get(
            "cached_tokens", 0
        )

    for request in (chat("A secret.", max_tokens=1), completion("It is a secret.", max_tokens=1)):
        counts = [cached_tokens(key, *request) for key in ("first", "first", "second")]
        assert counts[0] == counts[2] == 0 < counts[1]


def test_scores_pass_through(rig, survivor):
    rig.workers.append(Relay(survivor.url))
    rig.start()
    body = {"model": MODEL, "query": "The sky is", "items": [" very"], "label_token_ids": [5, 6]}
    with post(survivor.url + "/v1/score", body) as response:
        [expected] = json.load(response)["scores"]
    [scores] = rig.post("/v1/score", json.dumps(body)).json()["scores"]
    assert scores == pytest.approx(expected, rel=1e-3, abs=0)


def test_reranking_passes_through(rig, tmp_path):
    flags = ["--is-embedding", "--context-length=512", "--disable-radix-cache"]
    with contextlib.closing(Sglang(CROSS_ENCODER, tmp_path / "sglang.log", *flags)) as engine:
        rig.workers.append(Relay(engine.ready().url))
        rig.start()
        documents = ["Cats sleep a lot.", "Oslo is the capital of Norway."]
        body = {"model": MODEL, "query": "What is Norway's capital?", "documents": documents}
        ranks = rig.post("/v1/rerank", json.dumps(body)).json()
        assert [rank["index"] for rank in ranks] == [1, 0]
