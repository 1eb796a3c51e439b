"""Every endpoint through the router, to scripted Lockstep workers, with its own API's errors."""

import json
import re
import threading
from pathlib import Path

import anthropic
import openai
import pytest
from fake_engine import FakeEngine
from fake_worker import Flag, Kind, Reason, frame
from router_rig import Call
from waiting import wait_until

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
RESPONSES, MESSAGES, EMBEDDINGS = "/v1/responses", "/v1/messages", "/v1/embeddings"
GENERATOR = ["/v1/chat/completions", "/v1/completions", RESPONSES, MESSAGES]
RERANKER = ["/v1/rerank", "/v1/score"]
EMBEDDER = [EMBEDDINGS, *RERANKER]
NUMBERS = {path: number for number, path in enumerate(GENERATOR + EMBEDDER)}
ALIASES = dict.fromkeys(["/rerank", "/v2/rerank", "/reranking", "/v1/reranking"], "/v1/rerank")
ALIASES["/score"] = "/v1/score"
PING = b'event: ping\ndata: {"type":"ping"}\n\n'
ASKING = {"model": "m", "max_tokens": 8, "messages": [{"role": "user", "content": "hi"}]}


def ask(rig, path, headers=None, **fields):
    return rig.post(path, json.dumps({"stream": False, "max_tokens": 4} | fields), headers)


def events_of(body):
    lines = body.decode().splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith("data:")]


def test_each_endpoint_finds_its_kind_of_worker_with_no_model_named(rig):
    old = rig.worker(model="m")
    generator = rig.worker(model="m", endpoints=GENERATOR)
    embedder = rig.worker(model="e", endpoints=EMBEDDER)
    reranker = rig.worker(model="r", endpoints=RERANKER)
    rig.start("--policy=round-robin")
    roles = [rig.entry(worker)["role"] for worker in rig.workers]
    assert roles == ["generator", "generator", "embedder", "other"]
    wanted = {RESPONSES: generator, MESSAGES: generator, EMBEDDINGS: embedder}
    for path, worker in (wanted | dict.fromkeys([*RERANKER, *ALIASES], reranker)).items():
        for _ in range(3):
            assert ask(rig, path + "?beta=true").result() == (200, worker.attempts[-1].answer())
            assert worker.attempts[-1].endpoint == NUMBERS[ALIASES.get(path, path)]
    assert old.attempts == [] and len(embedder.attempts) == 3
    assert rig.metric("requests_total", route="/v1/rerank", status="200") == 15
    assert rig.metric("requests_total", route=MESSAGES, status="200") == 3
    for _ in range(4):
        assert rig.chat().result()[0] == 200
    assert len(old.attempts) == 2
    assert ask(rig, "/v1/score", model="e").result() == (200, embedder.attempts[-1].answer())


def test_the_charts_autoscaler_counts_every_endpoint_as_work():
    template = Path(__file__).parents[2] / "helm/lockstep/templates/scaledobject.yaml"
    (pattern,) = re.findall(r'route=~"(.*)"', template.read_text())
    routes = [*NUMBERS, "/v1/models", MESSAGES + "/count_tokens", "other"]
    assert [route for route in routes if re.fullmatch(pattern, route)] == list(NUMBERS)


def test_the_wrong_kind_of_model_is_refused_with_what_it_serves(rig):
    rig.worker(model="old")
    rig.worker(model="e", endpoints=[EMBEDDINGS])
    rig.start()
    status, error = rig.chat(model="e").error()
    assert (status, error["code"], error["param"]) == (400, "unsupported_endpoint", "model")
    assert error["message"].endswith("serves /v1/chat/completions; they serve /v1/embeddings")
    for path, fields in [(RESPONSES, {"model": "old"}), (RESPONSES, {}), ("/rerank", {})]:
        assert ask(rig, path, **fields).error()[1]["code"] == "unsupported_endpoint"
    assert ask(rig, EMBEDDINGS, model="x").error()[1]["code"] == "model_not_found"
    assert ask(rig, MESSAGES + "/count_tokens").error()[0] == 400
    status, error = rig.get("/v1/responses/resp_1").error()
    assert status == 404 and "stores no responses" in error["message"]
    assert not any(worker.attempts or worker.plain_requests for worker in rig.workers)


def test_a_request_waits_for_its_kind_and_holds_up_no_other(rig):
    loading = rig.worker(model="m", state="loading")
    old = rig.worker(model="m")
    rig.start(routable=1)
    wait_until(lambda: rig.entry(loading)["state"] == "loading")
    waiting, in_vain = ask(rig, RESPONSES, model="m"), ask(rig, EMBEDDINGS, model="m")
    rig.wait_queued(2)
    assert rig.chat(model="m").result() == (200, old.attempts[0].answer())
    loading.status |= {"state": "ready", "endpoints": GENERATOR}
    assert waiting.result() == (200, loading.attempts[0].answer())
    assert in_vain.error()[1]["code"] == "unsupported_endpoint"


def test_an_embedder_does_not_stand_in_for_a_reranker_that_is_loading(rig):
    embedder = rig.worker(model="e", endpoints=EMBEDDER)
    reranker = rig.worker(model="r", state="loading")
    rig.start(routable=1)
    for role in [None, "other"]:
        wait_until(lambda: rig.entry(reranker)["state"] == "loading")
        assert rig.entry(reranker)["role"] == role
        call = ask(rig, "/rerank")
        rig.wait_queued(1)
        reranker.status |= {"state": "ready", "endpoints": RERANKER}
        assert call.result() == (200, reranker.attempts[-1].answer())
        reranker.status |= {"state": "loading", "endpoints": None}
    assert embedder.attempts == []


def test_no_other_model_describes_the_tokenizer(rig):
    def lack_it(handler, _):
        handler.wfile.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")

    rig.worker(model="m", endpoints=GENERATOR).plain_script = lack_it
    embedder = rig.worker(model="e", endpoints=EMBEDDER)
    rig.start()
    assert rig.get("/tokenizer_info").result()[0] == 404 and not embedder.plain_requests


@pytest.mark.parametrize("path", [RESPONSES, MESSAGES, EMBEDDINGS, "/rerank"])
def test_it_survives_a_lost_worker_and_never_moves_to_one_that_lacks_it(rig, path):
    stream, lost = path in GENERATOR, []

    def script(attempt):
        attempt.accept()
        if lost:
            return attempt.finish()
        lost.append(attempt)
        return attempt.emit(2 * stream).cut()

    old = rig.worker(model="m")
    for _ in range(2):
        rig.worker(script, model="m", endpoints=GENERATOR + EMBEDDER)
    rig.start()
    assert ask(rig, path, stream=stream).result() == (200, lost[0].answer())
    assert rig.metric("resumes_total") == 1 and old.attempts == []


def test_an_input_that_fails_its_workers_is_poison(rig):
    def crash(attempt):
        alone = Flag.FAILED_ALONE if attempt.alone else 0
        attempt.accept().hand_back(Reason.GROUP_FAILED, Flag.SUSPECT | alone)

    workers = [rig.worker(crash, endpoints=EMBEDDER) for _ in range(4)]
    rig.start()
    for _ in range(2):
        assert ask(rig, EMBEDDINGS).error()[1]["code"] == "poison_request"
        assert sum(len(worker.attempts) for worker in workers) == 3


def test_all_of_1024_choices_move(rig):
    def script(attempt):
        return attempt.accept().finish() if attempt.tokens else attempt.accept().emit(1100).cut()

    workers = [rig.worker(script), rig.worker(script)]
    rig.start()
    assert rig.chat(n=1024, max_tokens=1200).result() == (200, workers[0].attempts[0].answer())


def test_state_and_hosted_tools_go_to_an_engine_that_has_them(rig):
    ours = rig.worker(model="m", endpoints=GENERATOR)
    rig.workers.append(theirs := FakeEngine())
    rig.start("--policy=round-robin", "--warm-up=0")
    hosted = [{"type": "function"}, {"type": "web_search"}]
    wishes = [{"previous_response_id": "r"}, {"store": True}, {"background": True}]
    for fields in [*wishes, {"tools": hosted}] * 2:
        assert ask(rig, RESPONSES, model="m", **fields).json() == {"from": theirs.url}
    for method, path in [("GET", "/v1/responses/r"), ("DELETE", "/v1/responses/r")] * 2:
        assert Call(rig.port, method, path).json() == {"from": theirs.url}
    for _ in range(4):
        ask(rig, RESPONSES, model="m", store=False, tools=hosted[:1]).result()
    assert len(ours.attempts) == 2


def test_questions_about_the_model_are_passed_on(rig):
    rig.worker(model="m")
    worker = rig.worker(model="m", endpoints=GENERATOR)
    rig.start()
    for path in ["/v1/messages/count_tokens?beta=true", "/v1/responses/input_tokens"] * 2:
        assert rig.post(path, "{}").json()["path"] == path
    assert len(worker.plain_requests) == 4
    assert rig.get("/tokenizer_info").json()["path"] == "/tokenizer_info"
    assert rig.metric("requests_total", route="/tokenizer_info") == 1
    assert rig.get("/openapi.json").json()["info"]["title"] == "Lockstep"
    assert rig.get("/version").json()["version"][0].isdigit()


def test_a_key_is_the_same_tenant_in_either_header_and_goes_no_further(rig):
    worker = rig.worker(endpoints=GENERATOR)
    rig.headers = {"x-api-key": "key-one"}
    rig.start("--api-key=key-one", "--api-key=key-two", "--worker-api-key=w", "--access-log")
    rig.headers = {}

    def tenant(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        status = ask(rig, RESPONSES, headers).result()[0]
        return worker.attempts[-1].tenant if status == 200 else status

    one, two = tenant(authorization="Bearer key-one"), tenant(authorization="Bearer key-two")
    assert len({one, two, 401}) == 3
    assert tenant(x_api_key="key-one") == one
    assert tenant(x_api_key="key-one", authorization="Bearer none") == one
    assert tenant(x_api_key="none", authorization="Bearer key-two") == two
    assert tenant(x_api_key="key-one", authorization="Bearer key-two") == two
    assert tenant(x_api_key="key-on") == tenant(x_api_key="") == tenant() == 401
    passed = rig.post("/v1/messages/count_tokens", "{}", {"X-Api-Key": "key-one"}).json()
    assert "x-api-key" not in passed["headers"] and "key-one" not in rig.log()


def test_every_refusal_of_messages_has_anthropics_shape(rig):
    worker = rig.worker(lambda it: it.error(400, "too long"), model="m", endpoints=GENERATOR)
    rig.worker(model="other")
    rig.headers = {"x-api-key": "k"}
    rig.start("--api-key=k", "--worker-api-key=w", "--max-body-size=4096", "--queue-timeout=0.1s")

    def refusal(call):
        status, body = call.result()
        body = json.loads(body)
        assert (body["type"], set(body["error"])) == ("error", {"type", "message"})
        assert body["request_id"] == call.response.headers["request-id"]
        return status, body["error"]["type"]

    assert refusal(Call(rig.port, "POST", MESSAGES, "{}")) == (401, "authentication_error")
    assert refusal(rig.get(MESSAGES)) == (405, "invalid_request_error")
    assert refusal(rig.post(MESSAGES + "/batches", "{}")) == (404, "not_found_error")
    assert refusal(ask(rig, MESSAGES + "/count_tokens", model="x")) == (404, "not_found_error")
    assert refusal(rig.post(MESSAGES, "x" * 5000)) == (413, "request_too_large")
    huge = {"Content-Length": str(1 << 30)}
    assert refusal(rig.post(MESSAGES, None, huge)) == (413, "request_too_large")
    assert refusal(ask(rig, MESSAGES)) == (400, "invalid_request_error")
    assert ask(rig, MESSAGES).error()[1]["message"] == "too long"
    worker.script = lambda attempt: attempt.hand_back(Reason.FULL)
    assert refusal(ask(rig, MESSAGES)) == (429, "rate_limit_error")
    worker.kill()
    rig.wait_routable(1)
    assert refusal(ask(rig, MESSAGES)) == (503, "overloaded_error")
    assert "request-id" not in rig.post(RESPONSES, "x" * 5000).response.headers


def failing_after(*events):
    def script(attempt):
        data = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
        attempt.accept().send(frame(Kind.DATA, data.encode(), [1]))
        attempt.error(500, "it broke")

    return script


def test_a_responses_stream_fails_as_its_clients_expect(rig):
    response = {"id": "resp_1", "status": "in_progress", "error": None, "output": [], "model": "m"}
    response["metadata"] = {"sequence_number": 70}
    created = {"type": "response.created", "sequence_number": 0, "response": response}
    progress = created | {"type": "response.in_progress", "sequence_number": 1}
    rig.worker(failing_after(created, progress), endpoints=GENERATOR)
    rig.start()
    for headers in [{}, {"X-Resumable": "1"}]:
        events = events_of(ask(rig, RESPONSES, headers, stream=True).result()[1])
        assert [event["sequence_number"] for event in events] == [0, 1, 2, 3]
        openai.types.responses.ResponseErrorEvent.model_validate(events[2])
        error = {"code": "server_error", "message": "it broke"}
        failed = response | {"object": "response", "status": "failed", "error": error}
        assert (events[3]["type"], events[3]["response"]) == ("response.failed", failed)
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{rig.port}/v1", api_key="k", max_retries=0)
    with client, pytest.raises(openai.APIError, match="it broke"):
        list(client.responses.create(model="m", input="hi", stream=True))


def test_a_messages_stream_fails_as_its_clients_expect(rig):
    rig.worker(failing_after({"type": "message_start"}), endpoints=GENERATOR)
    rig.start()
    client = anthropic.Anthropic(base_url=f"http://127.0.0.1:{rig.port}", api_key="k")
    with client, pytest.raises(anthropic.APIStatusError, match="it broke") as caught:
        list(client.messages.create(**ASKING, stream=True))
    assert caught.value.body["error"]["type"] == "api_error"
    assert caught.value.request_id == caught.value.body["request_id"]


def test_messages_are_kept_alive_with_pings(rig):
    release = threading.Event()

    def script(attempt):
        if not attempt.tokens:
            return attempt.accept().emit(1).hand_back(Reason.DRAINED)
        attempt.hold(release)
        return attempt.accept().finish()

    workers = [rig.worker(script, endpoints=GENERATOR) for _ in range(2)]
    rig.start()
    call = ask(rig, MESSAGES, stream=True)
    call.read_event()
    assert call.read_event() + call.response.readline() == PING
    release.set()
    rest = call.response.read().replace(PING, b"")
    assert workers[0].attempts[0].answer() == call.received.split(b"event: ping")[0] + rest
