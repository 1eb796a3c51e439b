"""/openapi.json is true of workers and routers. test_clients_libraries.py runs a validator."""

import collections
import json
import os
import re
import signal

import encoder_checkpoints
import pytest
import scripted
from fake_engine import FakeEngine
from jsonschema import Draft202012Validator
from openapi import (
    DOCUMENT,
    EVENTS,
    JSON,
    answer_schema,
    check,
    objects_in,
    operation,
    request_schema,
    resolve,
    schemas_in,
    with_member,
)
from openapi_samples import CUSTOM, FORMAT, FUNCTION, HELLO, NAMESPACE, REQUESTS
from paths import ROOT
from scripted import cue
from servers import CHAT, COMPLETIONS, Call
from tool_scripts import TOOLS, WEATHER
from waiting import wait_until

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
PATHS = DOCUMENT["paths"]
ANTHROPIC = {"anthropic-version": "2023-06-01"}


@pytest.fixture(scope="module")
def generator(module_fleet, scripted_model, tmp_path_factory):
    """Its prompts show every member of every message."""
    template = tmp_path_factory.mktemp("template") / "shows_all.jinja"
    shown = "{%- for m in messages %}{{ m.name }}{{ m.tool_call_id }}"
    shown += "{%- for call in m.tool_calls %}{{ call.id }}{{ call.type }}{% endfor %}{% endfor %}"
    template.write_text(shown + scripted.QWEN)
    flags = ["--threads=1", f"--chat-template={template}"]
    return module_fleet.worker(*flags, model=scripted_model)


@pytest.fixture(scope="module")
def embedder(module_fleet, tmp_path_factory):
    folder = encoder_checkpoints.write(tmp_path_factory.mktemp("embedder"))
    encoder_checkpoints.add_modules(folder)
    return module_fleet.worker("--threads=1", model=folder, name="embedder")


@pytest.fixture(scope="module")
def worker_for(generator, embedder):
    return lambda path: embedder if operation(path)["tags"] == ["Retrieval"] else generator


@pytest.fixture(scope="module")
def router(module_fleet, generator, embedder):
    return module_fleet.router([generator, embedder])


# The document and its routes


def test_all_serve_the_source_and_a_router_needs_no_worker_for_it(fleet, generator, router):
    alone = fleet.start_router([fleet.start_worker(model=fleet.folder / "absent")])
    for server in (generator, router, alone):
        assert server.call("/openapi.json").json() == DOCUMENT
    assert alone.probe() == 503
    assert DOCUMENT["info"]["version"] == router.call("/version").json()["version"]


def test_it_can_be_hidden(fleet):
    worker = fleet.worker("--disable-fastapi-docs")
    for server in (worker, fleet.router([worker], "--disable-openapi")):
        assert server.call("/openapi.json").error()["code"] == "unknown_url"
    assert "no effect" not in worker.log()


def documented_schemas(part):
    """Those of all requests, or of all answers."""
    for path in PATHS:
        found = operation(path)
        bodies = (
            found["responses"].values() if part == "answers" else [found.get("requestBody", {})]
        )
        for body in bodies:
            for content in resolve(body).get("content", {}).values():
                yield from schemas_in(content["schema"])


def test_its_schemas_are_valid_and_all_are_used():
    used = {id(each): each for part in ("requests", "answers") for each in documented_schemas(part)}
    named = DOCUMENT["components"]["schemas"]
    assert [name for name, schema in named.items() if id(schema) not in used] == []
    keywords = {*Draft202012Validator.VALIDATORS, "title", "description", "default", "examples"}
    # A comma in an unquoted description would start another keyword.
    assert {keyword for schema in used.values() for keyword in schema} <= keywords
    for schema in used.values():
        assert "default" not in schema or check(schema, schema["default"]) is None


def test_every_route_in_the_code_is_in_it():
    tables = ["common/wire/endpoint.c", "common/wire/openapi.h"]
    tables += ["worker/server/endpoints.c", "router/request/routes.c"]
    code = "".join((ROOT / table).read_text() for table in tables)
    routes = {path.replace("*", "{name}") for path in re.findall(r'"(/[\w/.*]*)"', code)}
    assert routes == set(PATHS)


def test_every_route_in_it_is_served_with_its_method_and_security(fleet):
    worker = fleet.start_worker("--api-key=key").ready()
    for server in (worker, fleet.start_router([worker], "--api-key=key").ready()):
        for path in PATHS.keys() - ({"/"} if server is worker else set()):
            url, body = path.format(name="tiny"), {} if "post" in PATHS[path] else None
            key = {"x-api-key": "key"}
            answer = Call(server.port, url, body, key)
            assert answer.status == (200 if body is None else 400), (path, answer.body())
            assert Call(server.port, url, None if body == {} else {}, key).status == 405, path
            is_open = operation(path).get("security") == []
            assert Call(server.port, url, body).status == (200 if is_open else 401), path


def test_every_field_that_a_dialect_reads_is_in_it():
    reader = r'(?:fields_(?:bool|integer|float|string|typed)|messages_need_\w+)\([^"(]+, "(\w+)"'
    files = [*ROOT.glob("worker/dialects/**/*.c"), *ROOT.glob("worker/generation/**/*.c")]
    read = {name for file in files for name in re.findall(reader, file.read_text())}
    listed = {
        name for each in documented_schemas("requests") for name in each.get("properties", {})
    }
    assert len(read) > 100 and read - listed == set()


# Requests


def outcome(server, path, body):
    """The status, and what the answer says that is neither an id, a time nor the request again."""
    call = server.call(path, body)
    text = call.body().decode()
    if call.status != 200:
        return call.status, text
    if path == RESPONSES and not body.get("stream"):
        text = json.dumps([json.loads(text)[name] for name in ("output", "usage")])
    return 200, re.sub(r'"(id|call_id|created)": ?("[^"]*"|\d+)', "", text)


def properties_of(path):
    """Each documented property's name and schema, with all the samples that have room for it."""
    places = collections.defaultdict(list)
    schemas = {}
    for body in REQUESTS[path]:
        check(request_schema(path), body)
        for place, value, owner in objects_in(request_schema(path), body):
            for name, schema in owner["properties"].items():
                schemas[id(owner), name] = resolve(schema)
                places[id(owner), name].append((body, place, value.get(name)))
    owners = {id(each): each for each in schemas_in(request_schema(path)) if "properties" in each}
    assert [owners[each] for each in owners.keys() - {owner for owner, _ in places}] == []
    return [(name, schemas[owner, name], places[owner, name]) for owner, name in places]


@pytest.mark.parametrize("path", REQUESTS)
def test_each_property_is_read_unless_it_is_said_to_have_no_effect(worker_for, path):
    server = worker_for(path)
    usual = {id(body): outcome(server, path, body) for body in REQUESTS[path]}
    assert [text for status, text in usual.values() if status != 200] == []

    def matters(name, value, places):
        return any(
            outcome(server, path, with_member(body, place, name, value)) != usual[id(body)]
            for body, place, _ in places
        )

    untrue = []
    for name, schema, places in properties_of(path):
        if schema.get("description", "").startswith("No effect"):
            valid = {"string": "low", "boolean": True, "integer": 7, "object": {"a": "b"}}
            is_true = not matters(name, valid[schema["type"]], places[:1])
        else:
            is_true = matters(name, "wrong" if schema.get("type") == "number" else 0.5, places)
        untrue += [] if is_true else [(*places[0][1], name)]
    assert untrue == []


def edges(name, schema, example):
    """Pairs of a value that is just allowed and one that is just not."""
    step = 0.001 if schema.get("type") == "number" else 1
    items = next((each for each in schema.get("anyOf", []) if "maxItems" in each), schema)

    def listed(count):
        item = 1 if items["items"].get("type") == "integer" else "a"
        text = json.dumps(example[0] if isinstance(example, list) else item)
        return [json.loads(text.replace('"now"', f'"t{i}"')) for i in range(count)]

    for bound, outwards, make in [
        (schema.get("minimum"), -step, lambda number: number),
        (schema.get("maximum"), step, lambda number: number),
        (schema.get("minLength"), -1, lambda length: "a" * length),
        (schema.get("maxLength"), 1, lambda length: "a" * length),
        (items.get("minItems"), -1, listed),
        (items.get("maxItems"), 1, listed),
        (schema.get("maxProperties"), 1, lambda count: dict.fromkeys(map(str, range(count)), 1)),
    ]:
        if bound is not None:
            yield make(bound), make(bound + outwards)
    # Those two choose which other properties an object has.
    if name not in ("type", "role"):
        yield from ((value, "other") for value in schema.get("enum", []))


@pytest.mark.parametrize("path", REQUESTS)
def test_the_bounds_are_the_servers(worker_for, path):
    def is_allowed(body):
        status, text = outcome(worker_for(path), path, body)
        assert status in (200, 400), text
        other_rules = ["context_length_exceeded", "prompt is too long", "one for each of the"]
        return status == 200 or any(rule in text for rule in other_rules)

    untrue = []
    for name, schema, places in properties_of(path):
        examples = (example for _, _, example in places if example is not None)
        for inside, outside in edges(name, schema, next(examples, None)):
            if not any(
                is_allowed(with_member(body, place, name, inside))
                and not is_allowed(with_member(body, place, name, outside))
                for body, place, _ in places
            ):
                untrue.append((*places[0][1], name, str(inside)[:40]))
    assert untrue == []


# Answers


class Witness:
    """Checks answers against closed schemas, and notes which properties they have had."""

    def __init__(self):
        self.seen = set()

    def check(self, path, call):
        kind = call.response.getheader("content-type").split(";")[0]
        schema, text = answer_schema(path, call.status, kind), call.body().decode()
        values = [json.loads(text) if kind == JSON else text]
        if kind == EVENTS:
            events = re.findall(r"^data: (.*)", text, re.MULTILINE)
            values = [data if data == "[DONE]" else json.loads(data) for data in events]
        for value in values:
            check(schema, value, closed=True)
            for _, found, owner in objects_in(schema, value):
                self.seen |= {(id(owner), name) for name in found}
        return values

    def unseen(self):
        """Less those of a request's objects, which an answer only repeats."""
        repeated = {id(each) for each in documented_schemas("requests")}
        return {
            name
            for owner in documented_schemas("answers")
            for name in owner.get("properties", {})
            if id(owner) not in repeated and (id(owner), name) not in self.seen
        }


def generations():
    """Requests whose answers have every kind of part."""
    said = {"seed": 1, "cache_salt": "s"}
    scored = {"return_token_ids": True, "stream_options": {"include_usage": True}, "stop": "ny"}
    scored |= said
    weather = {"type": "function", "name": "weather", "parameters": WEATHER}
    thoughts = {"include": ["reasoning.encrypted_content"], "reasoning": {"summary": "auto"}}
    yield COMPLETIONS, scored | {"prompt": cue("text") + "\n", "logprobs": 1, "echo": True}
    for script in ("thought", "call"):
        turns = said | {"messages": [{"role": "user", "content": cue(script)}], "max_tokens": 99}
        yield CHAT, turns | scored | {"tools": TOOLS, "logprobs": True, "top_logprobs": 1}
        yield MESSAGES, turns | {"tools": [{"name": "weather", "input_schema": WEATHER}]}
    yield RESPONSES, said | {"input": cue("thought"), "top_logprobs": 1}
    yield RESPONSES, said | thoughts | {"input": cue("thought_call"), "tools": [weather]}
    yield RESPONSES, said | {"input": "Hi", "text": {"format": FORMAT}, "max_output_tokens": 1}
    word = {"type": "grammar", "syntax": "regex", "definition": "a"}
    empty = {"type": "object", "properties": {}, "additionalProperties": False}
    for tool in (FUNCTION | {"parameters": empty}, CUSTOM | {"format": word}):
        forced = {"tools": [NAMESPACE | {"tools": [tool]}], "tool_choice": "required"}
        forced |= {"parallel_tool_calls": False, "reasoning": {"effort": "none"}}
        yield RESPONSES, said | forced | {"input": "Hi"}


def other_requests():
    for path in PATHS:
        usual = "/v1/rerank" if "rerank" in path else "/v1/score" if "score" in path else path
        if "post" in PATHS[path]:
            yield path, REQUESTS[usual][0]
            yield path, {"model": "absent"}
    yield CHAT, REQUESTS[CHAT][0] | {"prompt_logprobs": 1}
    yield COMPLETIONS, REQUESTS[COMPLETIONS][0] | {"prompt_logprobs": 1}
    yield MESSAGES, REQUESTS[MESSAGES][0] | {"thread": {}}
    yield "/tokenize", {"prompt": "Hello", "return_token_strs": True}
    yield "/v1/embeddings", {"input": "a", "encoding_format": "base64"}
    yield "/v1/rerank", {"query": "a", "texts": ["b"], "return_text": True}


def witness_a_fault(witness, fleet):
    """Streams that lose their only worker, and the status of both servers on the way."""
    worker = fleet.worker("--threads=1", faulty=True)
    router = fleet.router([worker], "--resume-timeout=100ms")
    os.kill(worker.rank_pids()[0], signal.SIGKILL)
    worker.wait_for_incident()
    witness.check("/status", worker.ready().call("/status"))

    fleet.inject("slow", worker, phase="attention", layer=1, ms=50)
    long = {"stream": True, "max_tokens": 4000, "ignore_eos": True}
    given = {CHAT: {"messages": HELLO}, MESSAGES: {"messages": HELLO}}
    given |= {COMPLETIONS: {"prompt": "Hi"}, RESPONSES: {"input": "Hi"}}
    calls = {path: router.call(path, body | long) for path, body in given.items()}
    assert [call.status for call in calls.values()] == [200] * 4
    worker.close()
    for path, call in calls.items():
        assert "error" in json.dumps(witness.check(path, call)[-1])

    waiting = router.wait_routable(0).complete("Hi")
    wait_until(lambda: witness.check("/status", router.call("/status"))[0]["waiting"])
    witness.check("/readyz", router.call("/readyz"))
    waiting.leave()


def witness_another_engine(witness, rig):
    rig.workers.append(FakeEngine())
    rig.start()
    wait_until(lambda: "continues" in (rig.status()["workers"][0]["status"] or {}))
    witness.check("/status", Call(rig.port, "/status"))


def test_answers_hold_just_the_documented_properties(fleet, rig, worker_for, generator, router):
    witness = Witness()
    for path, body in generations():
        for stream in (False, True):
            call = router.call(path, body | {"stream": stream})
            assert call.status == 200, call.body()
            witness.check(path, call)
    for path, body in other_requests():
        for server in (worker_for(path), router):
            witness.check(path, server.call(path, body))
    for path in (path for path in PATHS if "get" in PATHS[path]):
        for server in (generator, router):
            for name, headers in [("tiny", {}), ("tiny", ANTHROPIC), ("absent", ANTHROPIC)]:
                witness.check(path, Call(server.port, path.format(name=name), None, headers))
    witness_a_fault(witness, fleet)
    witness_another_engine(witness, rig)
    needs_gpus = {"gpu", "name", "uuid", "pci_address", "transport", "transport_trials"}
    # test_cuda_nvml.py checks these against the document.
    needs_gpus |= {"gpus", "rank", "summary", "problem", "throttle_reasons", "temperature_c"}
    needs_gpus |= {"sm_clock_mhz", "max_sm_clock_mhz", "memory_clock_mhz", "xids", "xid", "time"}
    needs_gpus |= {"ecc_corrected", "ecc_uncorrected"}
    needs_gpus |= {"remapped_rows", "remap_pending", "remap_failed"}
    # test_slow_ranks.py checks `factor`.
    assert witness.unseen() == needs_gpus | {"commit", "factor"}


def test_an_undocumented_property_would_fail():
    with pytest.raises(AssertionError, match="'more' was unexpected"):
        check(answer_schema("/version", 200, JSON), {"version": "1", "more": 1}, closed=True)
