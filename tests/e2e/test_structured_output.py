"""`response_format` on a model with random weights, which only the masks can keep to JSON."""

import concurrent.futures
import json
import re
import struct

import pytest
import schemas
from fake_worker import ENVELOPE
from servers import CHAT

# A quote, a comma and the closing brackets, which a random model would otherwise seldom pick.
CLOSERS = '",]}'
DATES = {"type": "array", "items": {"type": "string", "format": "date"}}
LONG = {**DATES, "minItems": 6, "maxItems": 6}


@pytest.fixture(scope="module")
def worker(module_fleet):
    return module_fleet.worker("--threads=1")


def asking(schema, **fields):
    response_format = {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
    messages = [{"role": "user", "content": "Hi"}]
    return {"messages": messages, "response_format": response_format, "seed": 1, **fields}


def answers_to(server, body):
    reply = server.call(CHAT, body).json()
    assert "choices" in reply, reply
    return [(each["message"]["content"], each["finish_reason"]) for each in reply["choices"]]


def token_of(worker, text):
    body = {"prompt": text, "add_special_tokens": False}
    [token] = worker.call("/tokenize", body).json()["tokens"]
    return token


def test_finished_answers_validate(worker):
    bias = {token_of(worker, closer): 10 for closer in CLOSERS}

    def finishes(seed):
        schema, _ = schemas.generate(seed, depth=2)
        body = asking(schema, seed=seed, temperature=1.5, max_tokens=400, logit_bias=bias)
        [(text, reason)] = answers_to(worker, body)
        if reason == "stop":
            schemas.validate(text, schema)
        return reason == "stop"

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        assert sum(pool.map(finishes, range(300))) > 270


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 0},
        {"top_k": 1, "repetition_penalty": 5},
        {"top_p": 0.01, "min_p": 0.9, "logprobs": True, "top_logprobs": 2},
        {"min_tokens": 150},
        {"n": 4, "temperature": 2},
    ],
    ids=lambda fields: "+".join(fields),
)
def test_sampling_chooses_among_what_the_mask_allows(worker, fields):
    schema = {**DATES, "minItems": 1, "maxItems": 1}
    answers = answers_to(worker, asking(schema, max_tokens=200, **fields))
    assert len(set(answers)) == fields.get("n", 1)
    for text, reason in answers:
        assert reason == "stop"
        schemas.validate(text, schema)


def test_a_bias_cannot_overrule_the_mask(worker):
    eos, wanted, forbidden = (token_of(worker, text) for text in ["<|eot_id|>", "7", "x"])
    for bias in [{eos: 100, forbidden: 100}, {eos: -100, wanted: -100}]:
        assert answers_to(worker, asking({"const": 77}, logit_bias=bias)) == [("77", "stop")]


def test_with_ignore_eos_the_text_still_ends_with_the_value(worker):
    body = asking({"const": "done"}, ignore_eos=True, max_tokens=30)
    assert answers_to(worker, body) == [('"done"', "length")]


def test_preemption_and_tensor_parallelism_keep_the_grammar(fleet):
    roomy = fleet.worker("--tp=2")
    cramped = fleet.worker("--tp=2", fleet.kv_cache_size(flags=["--tp=2"], tokens=400))
    body = asking(LONG, n=8, max_tokens=360)
    answers = answers_to(cramped, body)
    assert cramped.metric("lockstep_preemptions_total") > 0
    assert answers == answers_to(roomy, body)
    for text, _ in answers:
        schemas.validate(text, LONG)


def resume(worker, schema, texts):
    """As a router does, with the tokens that another worker has generated."""
    body = json.dumps(asking(schema, max_tokens=300)).encode()
    tokens = b"".join(struct.pack("<Ii", 0, token_of(worker, text)) for text in texts)
    head = ENVELOPE.pack(b"LKST", 1, 0, False, b"0" * 32, 1, 0, 0, len(texts), len(body))
    return worker.call("/internal/v1/generate", head + tokens + body).body()


def test_forged_tokens_are_refused(worker):
    assert b'"content":"77"' in resume(worker, {"const": 77}, "7")
    assert b"does not fit the format" in resume(worker, {"const": 77}, "8")
    assert worker.incidents() == []


def test_a_resumed_set_remembers_its_items(worker):
    schema = {"items": {"enum": [1, 2, 3]}, "uniqueItems": True, "minItems": 3}
    for start, last in [("[1,2,", b"3"), ("[3,1,", b"2"), ("[2,3,", b"1")]:
        content = re.search(rb'"content":"(.*?)"', resume(worker, schema, start))[1]
        assert re.findall(rb"\d", content)[2:] == [last]
    assert b"does not fit the format" in resume(worker, schema, "[1,2,1")


@pytest.mark.parametrize(
    "schema",
    [
        {"const": 12345678901234567890123},
        {"$defs": {"": {"type": "boolean"}}, "$ref": "#/$defs/"},
        {**LONG, "items": {"type": "string"}, "uniqueItems": True},
        {
            "type": "object",
            "properties": {"a": {"type": "string"}, "b": {"type": "string"}},
            "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
        },
    ],
)
def test_a_model_that_would_repeat_itself_keeps_to_the_schema(worker, schema):
    bias = {token_of(worker, closer): 100 if closer == '"' else 20 for closer in CLOSERS}
    for text, reason in answers_to(worker, asking(schema, n=4, max_tokens=300, logit_bias=bias)):
        assert reason == "stop", text
        schemas.validate(text, schema)
