"""Clients with different keys or salts share no cached prefix and no ban."""

import hashlib
import itertools
import json

import pytest
from anthropic_api import MESSAGES, request
from fake_engine import FakeEngine
from fake_worker import ENVELOPE, WIRE_PATH, Flag, Reason, healthy
from router_rig import Rig
from servers import COMPLETIONS, Call, Worker
from waiting import wait_until

KEYS = ["--api-key=ours", "--api-key=alice", "--api-key=bob"]
CACHED = "lockstep_cached_prompt_tokens_total"
first_tokens = itertools.count(100)


def new_prompt():
    return [next(first_tokens), *range(30, 69)]


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def start_worker(fleet, *flags):
    worker = fleet.start_worker(*KEYS, *flags, faulty=True)
    worker.headers = bearer("ours")
    return worker.ready()


def start_router(fleet, workers):
    router = fleet.start_router(workers, *KEYS)
    router.headers = bearer("ours")
    return router.wait_routable(len(workers))


def complete(server, key, prompt, headers=None, **fields):
    body = {"prompt": prompt, "max_tokens": 1, "ignore_eos": True} | fields
    return Call(server.port, COMPLETIONS, body, bearer(key) | (headers or {}))


@pytest.fixture(scope="module")
def worker(module_fleet):
    return start_worker(module_fleet, "--max-model-len=128")


@pytest.fixture(scope="module", params=["worker", "router"])
def server(request, module_fleet, worker):
    return worker if request.param == "worker" else start_router(module_fleet, [worker])


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    rig.headers = bearer("ours")
    yield rig
    rig.close()


def test_a_prefix_is_found_only_with_the_same_key_and_salt(worker, server):
    prompt = new_prompt()
    for expected in [0, 32]:
        for key, salt in itertools.product(["ours", "alice", "bob"], [None, "s", "t"]):
            before = worker.metric(CACHED)
            usage = complete(server, key, prompt, cache_salt=salt).json()["usage"]
            assert worker.metric(CACHED) - before == expected
            assert usage.get("prompt_tokens_details") == (salt and {"cached_tokens": expected})


def test_a_key_in_x_api_key_names_the_same_tenant(worker, server):
    body = request(f"{next(first_tokens)} " * 15, max_tokens=1)

    def is_cached(headers, **fields):
        before = worker.metric(CACHED)
        usage = Call(server.port, MESSAGES, body | fields, headers).json()["usage"]
        assert ("cache_read_input_tokens" in usage) == bool(fields)
        return worker.metric(CACHED) > before

    assert not is_cached({"x-api-key": "alice"})
    assert not is_cached({"x-api-key": "alice"}, cache_salt="s")
    assert is_cached(bearer("alice"))
    assert not is_cached({"x-api-key": "bob"})
    assert not is_cached({"x-api-key": "ours"})


def test_a_client_cannot_name_its_own_tenant(worker, server):
    prompt = new_prompt()
    complete(server, "alice", prompt).answer()
    digest = hashlib.sha256(bytes(17) + b"alice").digest()
    claim = {"x-lockstep-tenant": digest[15::-1].hex()}
    body = json.dumps({"prompt": prompt, "max_tokens": 1}).encode()
    envelope = ENVELOPE.pack(b"LKST", 1, 1, False, b"0" * 32, 1, 0, 0, 0, len(body)) + body

    before = worker.metric(CACHED)
    complete(server, "bob", prompt, claim).answer()
    assert b"usage" in Call(worker.port, WIRE_PATH, envelope, bearer("bob") | claim).body()
    assert worker.metric(CACHED) == before
    # The claim is the right one: with the router's key it finds what the router sent.
    Call(worker.port, WIRE_PATH, envelope, bearer("ours") | claim).body()
    assert worker.metric(CACHED) - before == (0 if server is worker else 32)


def test_a_sequence_that_is_computed_again_stays_with_its_tenant(fleet):
    """The worker has no keys, so a request with no salt finds what has lost its tenant."""
    worker = fleet.worker(fleet.kv_cache_size(tokens=160), "--max-model-len=160", faulty=True)
    prompt, hold = new_prompt(), fleet.hold(0)
    call = worker.complete(prompt, max_tokens=60, n=2, ignore_eos=True, cache_salt="s")
    worker.wait_for_sequences(2)
    hold.unlink()
    call.answer()
    assert worker.metric("lockstep_preemptions_total") > 0
    for salt, expected in [(None, 0), ("s", 32)]:
        before = worker.metric(CACHED)
        worker.complete(prompt, max_tokens=1, cache_salt=salt).answer()
        assert worker.metric(CACHED) - before == expected


def test_a_resumed_answer_stays_with_its_tenant(fleet):
    workers = [start_worker(fleet, "--enable-prompt-tokens-details") for _ in range(2)]
    router, prompt = start_router(fleet, workers), new_prompt()
    holds = [fleet.hold(45, worker) for worker in workers]
    call = complete(router, "alice", prompt, max_tokens=10)
    victim = wait_until(lambda: next(filter(Worker.is_held, workers), None))
    victim.process.kill()
    victim.socket.close()
    for hold in holds:
        hold.unlink()
    call.answer()
    assert router.metric("lockstep_router_resumes_total") == 1
    for key, expected in [("bob", 0), ("ours", 0), ("alice", 32)]:
        usage = complete(router, key, prompt).json()["usage"]
        assert usage["prompt_tokens_details"] == {"cached_tokens": expected}


def test_a_ban_is_for_one_tenant_and_workers_never_see_a_clients_key(rig):
    def crash(attempt):
        flags = Flag.SUSPECT | (Flag.FAILED_ALONE if attempt.alone else 0)
        attempt.accept().hand_back(Reason.GROUP_FAILED, flags)

    worker = rig.worker(crash)
    rig.start(*KEYS)
    rig.headers = bearer("alice")
    assert rig.chat().error()[1]["code"] == "poison_request"
    worker.script = healthy
    assert rig.chat().error()[1]["code"] == "poison_request"
    rig.headers = bearer("bob")
    assert rig.chat().result()[0] == 200
    *alices, bobs = worker.attempts
    assert not bobs.alone and len({attempt.tenant for attempt in alices} - {bobs.tenant}) == 1
    assert "bob" not in str(bobs.handler.headers)


@pytest.mark.parametrize("keys", [KEYS, KEYS[:1]], ids=["several keys", "one key"])
def test_a_worker_that_would_mix_keys_serves_only_a_router_with_one(rig, keys):
    older = rig.worker(separates_tenants=None)
    rig.start(*keys, routable=0 if keys == KEYS else 1)
    if keys == KEYS:
        wait_until(lambda: rig.entry(older)["state"] == "incompatible")
        assert not rig.entry(older)["routable"] and "API keys" in rig.entry(older)["message"]
    else:
        assert rig.chat().result()[0] == 200


def test_another_engine_gets_the_tenant_as_its_cache_salt(rig):
    engine = FakeEngine(has_metrics=False)
    llama = FakeEngine(models=["llama"], owner="llamacpp", has_metrics=False)
    rig.workers += [engine, llama]
    rig.start(*KEYS, "--foreign-stall-timeout=60s")

    def salt_for(key, path="/v1/chat/completions", **fields):
        body = {"model": "m", "input": ["é"]}
        assert rig.post(path, json.dumps(body | fields), bearer(key)).result()[0] == 200
        seen = engine.attempts[-1]
        assert seen.raw_body.count(b"cache_salt") == 1 and key.encode() not in seen.raw_body
        assert seen.body == body | {"cache_salt": seen.body["cache_salt"]}
        return seen.body["cache_salt"]

    alices = salt_for("alice")
    others = [
        salt_for("bob"),
        salt_for("bob", cache_salt=alices),
        salt_for("alice", cache_salt="s"),
    ]
    assert len({alices, *others}) == 4
    for path in ["completions", "responses", "messages", "embeddings", "some/new/route"]:
        assert salt_for("alice", f"/v1/{path}") == alices
    for path in ["chat/completions/batch", "systemone"]:
        assert rig.post(f"/v1/{path}", '{"model": "m"}', bearer("alice")).result()[0] == 200
        assert engine.attempts[-1].body["cache_salt"] == alices
    promptless = b'{"model": "m", "input_file_id": "a"}'
    assert rig.post("/v1/batches", promptless).result()[0] == 200
    assert engine.attempts[-1].raw_body == promptless
    assert rig.post("/v1/load_lora_adapter", '{"lora_name": "a"}').result()[0] == 403

    assert rig.chat(model="llama", cache_prompt=True).result()[0] == 200
    assert llama.attempts[-1].body["cache_prompt"] is False
    status, error = rig.post("/v1/completions", '{"model":"m"}'.encode("utf-16")).error()
    assert status == 400 and "UTF-8" in error["message"]


@pytest.mark.parametrize("keys", [KEYS[:1], []], ids=["one key", "no key"])
def test_without_several_keys_a_body_changes_only_where_its_salt_would_be_ignored(rig, keys):
    """vLLM's V0 engine, for one, refuses a request that has a salt."""
    owners = ["vllm", "sglang", "llamacpp", "somebody"]
    rig.workers += [FakeEngine(models=[name], owner=name, has_metrics=False) for name in owners]
    rig.start(*keys, "--foreign-stall-timeout=60s")
    for engine, fields in itertools.product(rig.workers, [{}, {"cache_salt": "s"}]):
        body = json.dumps({"model": engine.owner, "prompt": "Hi"} | fields).encode()
        assert rig.post("/v1/completions", body).result()[0] == 200
        if fields and engine.owner == "llamacpp":
            assert engine.attempts[-1].body["cache_prompt"] is False
        else:
            assert engine.attempts[-1].raw_body == body
