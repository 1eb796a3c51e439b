"""Which routes reach other engines, and which worker gets a request that names no model."""

import json

import pytest
from fake_engine import FakeEngine, Handler, Request
from router_rig import Call
from waiting import wait_until

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
CHAT = ["/v1/completions", "/v1/chat/completions", "/v1/responses", "/tokenize"]
EMBEDDING = ["/v1/embeddings", "/tokenize"]
SALTED = [
    *["/rerank", "/v2/rerank", "/reranking", "/score", "/pooling", "/classify", "/encode"],
    *["/embedding", "/embeddings", "/generate", "/generative_scoring", "/inference/v1/generate"],
    *["/completion", "/infill"],
]
UNSALTED = ["/v2/embed", "/cohere/v2/chat"]


class EveryPathHandler(Handler):
    def do_POST(self):
        engine = self.server.worker
        request = Request(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
        if not self.headers["x-lockstep-canary"]:
            engine.attempts.append(request)
        if engine.paths is not None and self.path not in engine.paths:
            self.reply(404, {"detail": "Not Found"})
        else:
            self.reply(engine.reply_status, {"from": engine.models[0]})


class Engine(FakeEngine):
    """It serves `paths`, or any path, and says who it is."""

    handler = EveryPathHandler
    reply_status = 200


def add(rig, name, paths=None, **settings):
    rig.workers.append(Engine(models=[name], paths=paths, **settings))
    return rig.workers[-1]


def start(rig, *flags, **options):
    rig.start("--policy=round-robin", "--warm-up=0", *flags, **options)


def wait_for_canaries(rig):
    wait_until(lambda: all(entry["role"] for entry in rig.status()["workers"] if entry["routable"]))


def who(rig, path, **body):
    return rig.post(path, json.dumps(body)).json().get("from")


def test_a_request_with_no_model_goes_to_a_worker_that_serves_its_route(rig):
    chat, embedder = add(rig, "z", CHAT), add(rig, "a", EMBEDDING)
    add(rig, "b", ["/classify"])
    add(rig, "c", ["/rerank"])
    start(rig)
    wanted = {path: "z" for path in CHAT} | {"/v1/embeddings": "a", "/rerank": "c"}
    # Also before their canaries have told the workers' roles.
    assert who(rig, "/v1/chat/completions") == "z"
    wait_for_canaries(rig)
    embedder.attempts.clear()
    for _ in range(4):
        assert {path: who(rig, path) for path in wanted} == wanted
    assert {request.path for request in embedder.attempts} == {"/v1/embeddings"}
    assert {request.path for request in chat.attempts} == set(CHAT)
    assert rig.post("/score", "{}").result() == (404, b'{"detail": "Not Found"}')
    assert rig.metric("workers_penalised") == 0


def test_that_holds_among_workers_with_one_name(rig):
    add(rig, "m", CHAT)
    add(rig, "m", EMBEDDING)
    start(rig)
    wait_for_canaries(rig)
    for path in ["/v1/chat/completions"] * 4 + ["/v1/embeddings"] * 4:
        assert who(rig, path) == "m"


def test_a_llama_cpp_that_embeds_gets_no_such_chat_although_it_would_answer(rig):
    add(rig, "a", CHAT + EMBEDDING, owner="llamacpp", has_metrics=False)
    add(rig, "z", CHAT, owner="llamacpp", has_metrics=False)
    start(rig)
    wait_for_canaries(rig)
    assert [rig.entry(engine)["role"] for engine in rig.workers] == ["both", "generator"]
    assert (who(rig, "/v1/chat/completions"), who(rig, "/v1/embeddings")) == ("z", "a")


@pytest.mark.parametrize("is_down_at_start", [False, True])
def test_it_waits_for_such_a_worker_beside_one_that_would_refuse_it(rig, is_down_at_start):
    ours, embedder = rig.worker(model="z"), add(rig, "a", EMBEDDING)
    if is_down_at_start:
        ours.kill()
    start(rig, routable=2 - is_down_at_start)
    wait_for_canaries(rig)
    ours.kill()
    call = rig.chat()
    rig.wait_queued(1)
    ours.start()
    assert call.result() == (200, ours.attempts[0].answer())
    assert embedder.attempts == []


@pytest.mark.parametrize(
    "names", [["/a/m.gguf", "/b/m.gguf", "/b/m.gguf"], [None] * 3, ["m", None, "n"]]
)
def test_replicas_share_such_requests_and_fail_over_whatever_names_they_list(rig, names):
    engines = [add(rig, name, CHAT, owner="llamacpp", has_metrics=False) for name in names]
    embedder = add(rig, "a", EMBEDDING)
    start(rig)
    wait_for_canaries(rig)
    for _ in range(9):
        assert rig.post("/v1/chat/completions", "{}").result()[0] == 200
    assert [len(engine.attempts) for engine in engines] == [3, 3, 3]
    engines[1].kill()
    engines[2].kill()
    for _ in range(4):
        assert rig.post("/v1/chat/completions", "{}").result()[0] == 200
    assert (len(engines[0].attempts), embedder.attempts) == (7, [])


def test_inference_outside_v1_goes_by_model_and_is_retried(rig):
    other, broken, sound = add(rig, "a"), add(rig, "b"), add(rig, "b")
    start(rig, "--retry-budget=1")
    wait_for_canaries(rig)
    assert {who(rig, path, model="b") for path in SALTED + UNSALTED} == {"b"}
    assert sorted(r.path for r in broken.attempts + sound.attempts) == sorted(SALTED + UNSALTED)
    assert rig.post("/rerank", '{"model": "c"}').error()[1]["code"] == "model_not_found"
    broken.reply_status = 500
    assert [rig.post("/score", '{"model": "b"}').result()[0] for _ in range(2)] == [200] * 2
    assert rig.metric("retries_total", reason="bad_reply") >= 1
    assert other.attempts == []


def test_inference_outside_v1_needs_a_key_and_gets_its_tenants_salt(rig):
    engine = add(rig, "m")
    rig.headers = {"Authorization": "Bearer one"}
    start(rig, "--api-key=one", "--api-key=two")
    for path in SALTED:
        assert Call(rig.port, "POST", path, "{}").error()[0] == 401
        for key in ["one", "two"]:
            call = rig.post(path, '{"cache_salt": "s"}', {"Authorization": f"Bearer {key}"})
            assert call.result()[0] == 200
        assert len({"s", *(request.body["cache_salt"] for request in engine.attempts[-2:])}) == 3
    for path in UNSALTED:
        status, error = rig.post(path, "{}").error()
        assert status == 400 and "would share cached prompts" in error["message"]
    assert len(engine.attempts) == 2 * len(SALTED)


@pytest.mark.parametrize("keys", [[], ["one"], ["one", "two"]], ids=len)
def test_an_engine_is_administered_only_under_v1_and_never_by_one_of_several_tenants(rig, keys):
    engine = add(rig, "m")
    rig.headers = {"Authorization": "Bearer one"}
    start(rig, *(f"--api-key={key}" for key in keys))
    unknown = [
        *["/sleep", "/reset_prefix_cache", "/collective_rpc", "/flush_cache", "/slots/0"],
        *["/update_weights_from_disk", "/load_lora_adapter", "/lora-adapters", "/invocations"],
        *["/rerank/../sleep", "/rerank/%2e%2e/sleep", "/rerank%2f..%2fsleep", "/v2/../sleep"],
        *["/rerank;/../sleep", "/rerank%3f/../sleep", "//sleep", "/v1/x/..%2f..%2fsleep"],
    ]
    escaping = [
        *["/v1/x/%252e%252e/%252e%252e/sleep", "/v1/x/..;/..;/sleep", "/v1/x%5c..%5c..%5csleep"],
        *["/v1/%256coad_%256cora_adapter", "/v1/.%09./sleep", "/v1/..%20/sleep"],
    ]
    administering = [
        *["/v1/load_lora_adapter", "/v1/unload_lora_adapter", "/v1/load_lora_adapter/"],
        *["/v1//load_lora_adapter", "/v1/./load_lora_adapter", "/v1/x/../load_lora_adapter"],
        *["/v1/%6coad_%6cora_adapter", "/v1/LOAD_LORA_ADAPTER", "/v1/.;/load_lora_adapter"],
        *["/v1/load_lora_adapter?x=/v1/embeddings", "/v1/set_lora", "/v1/model/unload"],
    ]
    passing = ["/v1/files/my-lora-weights", "/v1/uploads", "/v1/files/a..b"]
    if len(keys) < 2:
        passing += [*administering, "/v1/files/100%25;a"]
    wanted = dict.fromkeys(unknown, 404) | dict.fromkeys(escaping + administering, 403)
    wanted |= dict.fromkeys(passing, 200)
    assert {path: rig.post(path, "{}").result()[0] for path in wanted} == wanted
    assert rig.post(escaping[0], "{}").error()[1]["code"] == "route_not_allowed"
    assert len(engine.attempts) == len(passing)


def test_lockstep_workers_alone_have_none_of_these_routes(rig):
    worker = rig.worker(model="m")
    start(rig)
    for path in ["/pooling", "/embeddings", "/v1/load_lora_adapter"]:
        assert rig.post(path, "{}").error()[1]["code"] == "unknown_url"
    for path in ["/rerank", "/v1/embeddings"]:
        assert rig.post(path, "{}").error()[1]["code"] == "unsupported_endpoint"
    assert worker.plain_requests == []


def test_an_inference_route_waits_while_its_engine_is_replaced(rig, tmp_path):
    old, new = add(rig, "m"), add(rig, "m")
    ours = rig.worker(model="z")
    path = tmp_path / "router.yaml"
    path.write_text(json.dumps({"worker": [old.url, ours.url]}))
    start(rig, f"--config={path}", discover=True, routable=2)
    path.write_text(json.dumps({"worker": [ours.url]}))
    wait_until(lambda: len(rig.status()["workers"]) == 1)
    calls = [rig.post("/v1/embeddings", body) for body in ['{"model": "m"}', "{}"]]
    rig.wait_queued(2)
    path.write_text(json.dumps({"worker": [new.url, ours.url]}))
    assert [call.json() for call in calls] == [{"from": "m"}] * 2
