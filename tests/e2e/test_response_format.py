"""`response_format` and its other names, on a model with random weights."""

import enum
import json
import re
from typing import Annotated, Literal

import jsonschema
import openai
import pydantic
import pytest
from tool_scripts import WEATHER, ask, ask_all

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def server(module_fleet):
    return module_fleet.router([module_fleet.worker("--threads=1")])


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def with_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def test_every_choice_follows_the_schema(server):
    choices = ask_all(server, "Hi", n=8, **with_schema(WEATHER))
    for choice in choices:
        jsonschema.validate(json.loads(choice["content"]), WEATHER)
        assert choice["finish"] == "stop"
    assert len({choice["content"] for choice in choices}) > 1


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_schema", "schema": WEATHER}},
        {"response_format": {"type": "json_object", "schema": WEATHER}},
        {"structured_outputs": {"json": WEATHER, "regex": None}},
        {"structured_outputs": {"json": json.dumps(WEATHER)}},
        {"guided_json": WEATHER},
        {"json_schema": json.dumps(WEATHER)},
    ],
)
def test_other_servers_names_for_a_schema(server, fields):
    assert ask(server, "Hi", **fields) == ask(server, "Hi", **with_schema(WEATHER))
    text = server.complete("Hi", seed=1, max_tokens=200, **fields).json()["choices"][0]["text"]
    jsonschema.validate(json.loads(text), WEATHER)


@pytest.mark.parametrize(
    "fields",
    [{"response_format": {"type": "json_object"}}, {"structured_outputs": {"json_object": True}}],
)
def test_any_object(server, fields):
    closers = server.call("/tokenize", {"prompt": '" }', "add_special_tokens": False}).json()
    bias = {closers["tokens"][0]: 12, closers["tokens"][-1]: 10}
    choices = ask_all(server, "Hi", n=8, logit_bias=bias, **fields)
    finished = [json.loads(choice["content"]) for choice in choices if choice["finish"] == "stop"]
    assert any(finished) and all(isinstance(value, dict) for value in finished)


def test_one_of_several_strings(server):
    options = ["yes", "yes, but", "nö"]
    for fields in ({"guided_choice": options}, {"structured_outputs": {"choice": options}}):
        choices = ask_all(server, "Hi", n=48, temperature=100, **fields)
        assert {choice["content"] for choice in choices} == set(options)


PHONE = r"\(\d{3}\) [é-ë]{2}\n"
PHONE_GBNF = 'root ::= "(" digit{3} ") " [é-ë]{2} "\\n"\r\ndigit ::= [0-9]'
PHONE_LARK = 'start: "(" DIGIT~3 ") " /[é-ë]{2}/ LF\n%import common (DIGIT, LF)'


@pytest.mark.parametrize(
    "fields",
    [
        {"structured_outputs": {"regex": PHONE, "grammar": None}},
        {"structured_outputs": {"grammar": PHONE_GBNF}},
        {"structured_outputs": {"grammar": PHONE_LARK}},
        {"guided_regex": PHONE},
        {"guided_grammar": PHONE_LARK},
        {"regex": PHONE, "ebnf": ""},
        {"ebnf": PHONE_GBNF},
    ],
)
def test_a_regex_or_a_grammar_under_each_name(server, fields):
    choices = ask_all(server, "Hi", n=3, **fields)
    assert choices == ask_all(server, "Hi", n=3, regex=PHONE)
    completions = server.complete("Hi", seed=1, n=3, max_tokens=50, **fields).json()["choices"]
    texts = [choice["content"] for choice in choices] + [choice["text"] for choice in completions]
    assert all(re.fullmatch(PHONE, text) for text in texts) and len(set(texts)) > 2
    assert {choice["finish"] for choice in choices} == {"stop"}


def test_the_cap_cuts_and_min_tokens_cannot_prolong(server):
    whole = ask(server, "Hi", **with_schema(WEATHER))
    cut = ask(server, "Hi", max_tokens=3, **with_schema(WEATHER))
    assert cut["finish"] == "length" and whole["content"].startswith(cut["content"])
    assert ask(server, "Hi", min_tokens=200, **with_schema(WEATHER)) == whole


@pytest.mark.parametrize("stream", [False, True])
def test_an_unsupported_keyword_is_a_400_that_names_it(server, stream):
    schema = {"type": "object", "properties": {"a": {"unevaluatedProperties": WEATHER}}}
    call = server.chat("Hi", stream=stream, **with_schema(schema))
    error = call.error()
    assert (call.status, error["param"]) == (400, "response_format.json_schema.schema")
    assert "unevaluatedProperties" in error["message"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"response_format": "json"}, "response_format"),
        ({"response_format": {"type": "structural_tag"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema.schema"),
        ({"response_format": {"type": None, "json_schema": {}}}, "response_format.type"),
        (with_schema(7), "response_format.json_schema.schema"),
        (with_schema({"$ref": "#/nowhere"}), "response_format.json_schema.schema"),
        ({"guided_json": "{"}, "guided_json"),
        ({"guided_json": {"type": "whole"}}, "guided_json"),
        ({"guided_json": {}, "json_schema": "{}"}, "json_schema"),
        ({"guided_choice": ["a", 1]}, "guided_choice"),
        ({"guided_choice": ["a"] * 1025}, "guided_choice"),
        ({"structured_outputs": {"regex": "a+)"}}, "structured_outputs.regex"),
        ({"structured_outputs": {"grammar": "root ::= a"}}, "structured_outputs.grammar"),
        ({"guided_regex": ["a"]}, "guided_regex"),
        ({"guided_grammar": "a" * (2**20 + 1)}, "guided_grammar"),
        ({"regex": "a", "ebnf": 'root ::= "a"'}, "ebnf"),
        ({"regex": "a", **with_schema(WEATHER)}, "regex"),
    ],
)
def test_a_bad_format_is_a_400_that_names_it(server, fields, param):
    call = server.chat("Hi", **fields)
    error = call.error()
    assert (call.status, error["param"]) == (400, param) and param in error["message"]


@pytest.mark.parametrize("wrap", [lambda inner: inner, lambda inner: {"properties": {"a": inner}}])
def test_choices_times_the_width_of_a_schema_is_limited(server, wrap):
    def call(values, n):
        schema = wrap({"enum": list(range(values))})
        return server.chat("Hi", n=n, max_tokens=1, **with_schema(schema))

    error = call(30_000, 128).error()
    assert error["param"] == "n" and "32 MiB" in error["message"]
    assert len(call(30_000, 2).json()["choices"]) == 2
    assert len(call(20_000, 128).json()["choices"]) == 128


def test_an_answer_that_outgrows_its_format_is_a_400_and_blames_no_worker(server):
    # Each a opens 900 rules.
    chain = "".join(f'r{i} ::= r{i + 1} "b"\n' for i in range(900))
    grammar = f'root ::= r0\n{chain}r900 ::= "a" r0 | "z"'
    (end,) = server.call("/tokenize", {"prompt": "z", "add_special_tokens": False}).json()["tokens"]
    call = server.complete("Hi", ebnf=grammar, logit_bias={end: -100}, max_tokens=250)
    assert call.status == 400 and "outgrew the memory" in call.error()["message"]
    assert server.metric("lockstep_router_bad_logits_total") == 0


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    colour: Colour


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    good: bool | None


class Household(pydantic.BaseModel):
    name: Annotated[str, pydantic.Field(max_length=8)]
    pets: Annotated[list[Cat | Dog], pydantic.Field(min_length=1, max_length=3)]


def test_the_openai_client_parses_the_same_value_streamed_and_not(client):
    request = {"model": "tiny", "messages": HELLO, "response_format": Household, "seed": 2}
    parsed = client.chat.completions.parse(**request).choices[0].message.parsed
    assert isinstance(parsed, Household)
    with client.chat.completions.stream(**request) as stream:
        assert [event.parsed for event in stream if event.type == "content.done"] == [parsed]
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(**request, max_tokens=2)
