"""Masks against jsonschema, Pydantic and Python's `re`, with no model: see follow_grammar.c."""

import datetime
import decimal
import enum
import fractions
import ipaddress
import itertools
import json
import math
import random
import re
import uuid
from typing import Annotated, Literal

import pydantic
import pytest
import schemas
from grammars import INTEGER, STRING, Follower, answers_of, part, record, value


@pytest.fixture(scope="module")
def follower(tmp_path_factory):
    return Follower(tmp_path_factory.mktemp("grammar"), "qwen2", "<|im_end|>")


@pytest.fixture(scope="module")
def sentencepiece(tmp_path_factory):
    return Follower(tmp_path_factory.mktemp("grammar"), "llama2", "</s>")


@pytest.mark.slow
def test_answers_validate_and_valid_instances_are_accepted(follower):
    cases = [schemas.generate(seed) for seed in range(1000)]
    requests = [{"part": value(schema), "texts": texts, "walks": 3} for schema, texts in cases]
    for (schema, texts), reply in zip(cases, follower.run(requests), strict=True):
        assert reply.get("accepted") == [True] * len(texts), (schema, texts, reply)
        for text in [texts[0], *answers_of(reply)]:
            schemas.validate(text, schema)


def test_a_damaged_instance_is_accepted_only_if_it_is_still_valid(follower):
    generator = random.Random(0)

    def damage(text):
        at = generator.randrange(len(text))
        return (
            text[:at]
            + generator.choice(["", *'0159-.,"]}a\\'])
            + text[at + generator.randrange(2) :]
        )

    cases = [schemas.generate(seed, depth=2) for seed in range(300)]
    cases = [(schema, [damage(texts[1]) for _ in range(10)]) for schema, texts in cases]
    replies = follower.run({"part": value(schema), "texts": texts} for schema, texts in cases)
    for (schema, texts), reply in zip(cases, replies, strict=True):
        for text in itertools.compress(texts, reply["accepted"]):
            schemas.validate(text, schema)
    assert 300 < sum(sum(reply["accepted"]) for reply in replies) < 2000


@pytest.mark.parametrize("which", ["follower", "sentencepiece"])
def test_every_bit_of_a_mask_agrees_with_a_replay(request, which):
    cases = [
        None,
        STRING,
        {**STRING, "minLength": 2, "maxLength": 17},
        {**STRING, "pattern": "^a.*$"},
        {
            "properties": {"ab": {"const": 1}},
            "additionalProperties": {"const": 2},
            "minProperties": 1,
        },
    ]
    requests = [{"part": value(schema), "walks": 2, "audit": True} for schema in cases]
    for schema, reply in zip(cases, request.getfixturevalue(which).run(requests), strict=True):
        for text in answers_of(reply):
            schemas.validate(text, schema or {})


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: Annotated[int, pydantic.Field(gt=0, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["dog", "puppy"] = "dog"
    friends: list["Dog"] = []


class Everything(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    colour: Colour = pydantic.Field(description="a $ref with a sibling")
    share: Annotated[float, pydantic.Field(gt=0, lt=1)]
    quarters: Annotated[float, pydantic.Field(multiple_of=0.25, ge=-3, le=3)]
    day: datetime.date
    moment: datetime.datetime
    time: datetime.time
    key: uuid.UUID
    key4: pydantic.UUID4
    address: ipaddress.IPv6Address
    pair: tuple[int, str]
    counts: dict[Colour, int]
    codes: dict[Annotated[str, pydantic.Field(pattern="^[a-c]{2}$")], bool]
    note: str | None = None


def test_pydantic_parses_what_its_schema_yields(follower):
    schema = Everything.model_json_schema()
    for text in follower.answers(schema, 100):
        schemas.validate(text, schema)
        Everything.model_validate_json(text)


@pytest.mark.parametrize(
    "kind",
    [
        pydantic.UUID6,
        pydantic.UUID7,
        pydantic.UUID8,
        pydantic.Base64Bytes,
        pydantic.Base64UrlBytes,
        ipaddress.IPv4Network,
        ipaddress.IPv4Interface,
        fractions.Fraction,
        set[Colour],
        frozenset[Literal[1, "a"] | None],
        Annotated[set[int], pydantic.Field(max_length=1)],
        Annotated[str, pydantic.Field(pattern="(?i)^[a-f]{2}[^@]$")],
    ],
)
def test_pydantic_parses_its_rarer_types(follower, kind):
    adapter = pydantic.TypeAdapter(kind)
    for text in follower.answers(adapter.json_schema(), 30):
        schemas.validate(text, adapter.json_schema())
        adapter.validate_json(text)


def test_a_network_has_no_host_bits(follower):
    cases = {
        f'"{ipaddress.IPv4Address(octet << shift)}/{prefix}"': (octet << shift + prefix) % 2**32
        == 0
        for prefix in range(33)
        for shift in [(32 - max(prefix, 1)) // 8 * 8]
        for octet in range(256)
    }
    accepted = follower.accepted(value({**STRING, "format": "ipv4network"}), list(cases))
    assert accepted == [text for text, is_network in cases.items() if is_network]


def test_schemas_in_the_style_of_zod(follower):
    email = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"  # noqa: E501
    thing = record(
        email={**STRING, "format": "email", "pattern": email},
        slug={**STRING, "format": "cuid2", "pattern": "^[0-9a-z]+$"},
        count={**INTEGER, "minimum": -(2**53) + 1, "maximum": 2**53 - 1},
        same={"$ref": "#/definitions/a~1b%20c/properties/count"},
        maybe={"anyOf": [{"not": {}}, {"type": "boolean"}]},
        both={"allOf": [record(a=INTEGER), record(b=STRING, a={"minimum": 5})]},
        table={"type": "object", "propertyNames": STRING, "additionalProperties": {}},
    )
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$ref": "#/definitions/a~1b c",
        "definitions": {"a/b c": thing, "unused": {"if": {}}},
    }
    for text in follower.answers(schema):
        schemas.validate(text, schema)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({**STRING, "nullable": True}, ["null", '"a"'], ["1"]),
        ({**INTEGER, "minimum": 1, "exclusiveMinimum": True}, ["2"], ["1", "02", "2.5"]),
        ({**INTEGER, "minimum": -0.5, "maximum": 1.5}, ["0", "1"], ["-1", "2", "-0"]),
        ({**INTEGER, "maximum": 2**64 - 1}, [str(2**64 - 1)], [str(2**64)]),
        ({"items": [INTEGER], "additionalItems": False}, ["[]", "[1]"], ["[1,2]", '["a"]']),
        ({"enum": ["a", "bb", 1, 5], "minLength": 2, "maximum": 3}, ['"bb"', "1"], ['"a"', "5"]),
        ({"properties": {"a": False, "b": {}}}, ["{}", '{"b":1}'], ['{"a":1}', '{"c":1}', "1"]),
        ({"items": {"$ref": "#"}}, ["[" * 500 + "]" * 500], ["[[]", "[1]"]),
        (
            {"properties": {"é": INTEGER}, "additionalProperties": STRING},
            ['{"é":1,"éé":""}'],
            ['{"é":""}', '{"\\u00e9":""}', '{"é":1,"é":""}'],
        ),
        (
            {**STRING, "maxLength": 1},
            ['"\\ud83d\\ude00"', '"\\u00E9"', '"\\/"', '"\\u001f"', '"😀"'],
            ['"\\ud83d"', '"\\ude00"', '"\n"', '"\\x"', '"ab"'],
        ),
        (STRING, ['"<tool_call>"'], ['"<|call|>"', '"<|im_end|>"']),
        (
            None,
            ["[ 1,\n" + " " * 40 + "2\n]", "1e279", "9" * 20],
            [" 1", "1 ", "[  ]", "[\n\n]", "[\n" + " " * 41 + "]", "1e999", "9" * 21, "[1,]", ""],
        ),
        (
            {**STRING, "format": "date"},
            ['"2400-02-29"'],
            ['"2100-02-29"', '"2023-04-31"', '"0000-01-01"'],
        ),
        (
            {"pattern": r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)$"},
            ['"-123.4500"', '"7"'],
            ['"-."', '""', '"1.234"', '"1234"'],
        ),
        ({**STRING, "format": "duration"}, ['"P1Y2MT3S"', '"P4W"'], ['"P"', '"PT"', '"P1S"']),
        ({**STRING, "format": "uri"}, ['"https://a.b:80/c%20?d=e#f"'], ['"a.b"', '"x://a/%2"']),
        ({**STRING, "format": "uri-reference"}, ['"/a?b"', '"x://y"'], ['"/a b"']),
        ({**STRING, "format": "hostname"}, ['"a-b.c"'], ['"-a"', '"a..b"']),
        ({**STRING, "pattern": r"^\p{Lu}\P{L}\W$"}, ['"É1!"'], ['"é1!"', '"É名!"', '"É1é"']),
    ],
)
def test_keywords(follower, schema, good, bad):
    assert follower.accepted(value(schema), good + bad) == good


def test_numbers_stay_in_range_when_read_as_doubles(follower):
    bounds = [0, 1, -1, 0.1, -0.3, 1e-25, 99.99, 2.0**53, 1e19, 123456.789e-10]
    cases = []
    for bound, keyword in itertools.product(bounds, ["Minimum", "Maximum"]):
        near = [bound, math.nextafter(bound, math.inf), math.nextafter(bound, -math.inf)]
        texts = [
            f"{decimal.Decimal(each):.{digits}f}" for each in near for digits in [0, 3, 17, 20]
        ]
        texts += [f"{bound - 1:.2f}", f"{bound + 1:.2f}", f"{bound * 2:.0f}", f"{bound / 2:.0f}"]
        for name in [keyword.lower(), f"exclusive{keyword}"]:
            cases.append(({"type": "number", name: bound}, texts))
    replies = follower.run({"part": value(schema), "texts": texts} for schema, texts in cases)
    for (schema, texts), reply in zip(cases, replies, strict=True):
        assert any(reply["accepted"]), schema
        for text in itertools.compress(texts, reply["accepted"]):
            schemas.validate(text, schema)


def test_patterns_match_as_in_python(follower):
    generator = random.Random(0)

    def pattern(depth, in_loop=False):
        kind = generator.randrange(6 if depth else 1)
        if kind == 0:
            return generator.choice(["a", "b", "1", ".", "[ab]", "[^a]", r"\d", r"\D", "^", "$"])
        if kind == 1:
            return f"({pattern(depth - 1, in_loop)}|{pattern(depth - 1, in_loop)})"
        if kind == 2:
            quantifier = generator.choice(["*", "+", "?", "{2}", "{0,2}", "{2,}", "+?"])
            return f"(?:{pattern(depth - 1, True)}){quantifier}"
        if kind == 3 and not in_loop:
            return f"(?{generator.choice('=!')}{pattern(depth - 1)}){pattern(depth - 1)}"
        return pattern(depth - 1, in_loop) + pattern(depth - 1, in_loop)

    words = ["".join(word) for size in range(5) for word in itertools.product("ab1", repeat=size)]
    patterns = [generator.choice(["{}", "^{}$"]).format(pattern(3)) for _ in range(300)]
    lengths = [sorted(generator.choices([0, 0, 2, 3, 4, 4], k=2)) for _ in patterns]
    texts = [json.dumps(word) for word in words]
    replies = follower.run(
        {
            "part": value(
                {"type": ["string", "null"], "pattern": each, "minLength": low, "maxLength": high}
            ),
            "texts": texts,
            "walks": 3,
        }
        for each, (low, high) in zip(patterns, lengths, strict=True)
    )
    for each, (low, high), reply in zip(patterns, lengths, replies, strict=True):
        expected = [low <= len(word) <= high and bool(re.search(each, word)) for word in words]
        assert reply.get("accepted") == expected, (each, low, high)


@pytest.mark.parametrize(
    ("inner", "keyword"),
    [
        ({"items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3}, "uniqueItems"),
        ({"prefixItems": [{"const": 1}] * 2, "uniqueItems": True, "minItems": 2}, "uniqueItems"),
        *[({"pattern": f"(?i){each}"}, "pattern") for each in ["[^a]", "(?!a)", r"\P{Lu}"]],
        ({"patternProperties": {"(?i)a": INTEGER}}, "patternProperties"),
        ({"contains": INTEGER, "minContains": 2}, "minContains"),
        ({"dependentRequired": {"a": "b"}}, "dependentRequired"),
        ({"dependencies": {"a": [1]}}, "dependencies"),
        (
            {"dependentSchemas": {name: {"required": [name * 2]} for name in "abcdefghi"}},
            "dependentSchemas",
        ),
        ({"unevaluatedProperties": False}, "unevaluatedProperties"),
        ({"propertyNames": {"enum": ["a", "b"]}, "minProperties": 3}, "minProperties"),
        ({"$ref": "other.json"}, "$ref"),
        ({"$ref": "#/$defs/missing"}, "$ref"),
        ({"type": "dict"}, "type"),
        ({"minLength": -1}, "minLength"),
        ({"required": True}, "required"),
        ({"properties": {"b": "string"}}, "properties"),
        ({"maximum": math.inf}, "maximum"),
        ({"multipleOf": 0}, "multipleOf"),
        *[({"pattern": each}, "pattern") for each in [r"(a)\1", r"\bx", "(?<=a)", "(", "[b-a]"]],
        ({"pattern": "((?=a).)*"}, "pattern"),
    ],
)
def test_what_cannot_be_enforced_is_named_or_if_lenient_passed_over(follower, inner, keyword):
    schema = record(a={"items": inner})
    assert follower.error(schema).startswith(f"S: `{keyword}` at #/properties/a/items ")
    assert follower.error(schema, lenient=True) is None


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (False, "no value satisfies it"),
        (record(a={"$ref": "#"}), "no value satisfies it"),
        ({**INTEGER, "minimum": 0.2, "maximum": 0.8}, "no value satisfies it"),
        ({"type": "array", "items": False, "minItems": 1}, "no value satisfies it"),
        ({**STRING, "format": "date", "maxLength": 9}, "no value satisfies it"),
        ({"anyOf": [{"$ref": "#"}, STRING]}, "go round in a circle"),
        ({"description": "x" * 2**20}, "too large"),
        ({"pattern": "a.{40}$"}, "`pattern` at # is too complex"),
        ({"pattern": "((a{999}){999}){999}"}, "`pattern` at # is too complex"),
        ({"pattern": "(" * 999}, "nest too deeply"),
        ({"allOf": [{"anyOf": [STRING, INTEGER]}] * 40}, "too complex"),
    ],
)
def test_impossible_and_oversized_schemas(follower, schema, message):
    assert message in follower.error(schema)


def test_only_the_lenient_schemas_that_fail_are_given_up(follower):
    useless = [record(a={"pattern": f"^(.*a.{{{20 + i}}})$"}) for i in range(508)]
    useless += [record(a=False), {"$ref": "#"}]
    cases = [record(a=INTEGER), *useless, record(a=INTEGER)]
    tools = [
        part("sequence", part("text", text=f"{i}:"), value(schema, object_only=True, lenient=True))
        for i, schema in enumerate(cases)
    ]
    good = ['0:{"a":1}', '511:{"a":1}', '1:{"b":[]}', "508:{}", "509:{}", "510:{}"]
    assert follower.accepted(part("choice", *tools), [*good, "0:{}", "511:{}", "1:7"]) == good


def test_schemas_as_large_as_openai_allows(follower):
    wide = {"properties": {f"property_{i}": {**STRING, "maxLength": 9} for i in range(5000)}}
    values = [f"{i:x}" * 40 for i in range(1000)]
    assert follower.accepted(value(wide), ['{"property_7":"","property_4999":"a"}'])
    assert all(json.loads(text) in values for text in follower.answers({"enum": values}, 3))


def test_unions_whose_alternatives_are_apart(follower):
    for options in [
        [record(k={"const": f"k{i}"}) for i in range(2000)],
        [{"const": f"k{i}", "title": "a label"} for i in range(2000)],
        [record(k={"const": 1}), record(k={"const": 2}), record(k=STRING), STRING],
        [{**record(a=INTEGER), "additionalProperties": False}, record(b=INTEGER)],
        [{"oneOf": [INTEGER, {"const": "a"}]}, {"enum": ["b", 0.5]}],
    ]:
        for text in follower.answers({"oneOf": options}, 3):
            schemas.validate(text, {"oneOf": options})


def test_an_ambiguous_union_costs_no_more_for_being_nested(follower):
    inner = {"$ref": "#"}
    schema = {"anyOf": [record(a=inner, b=INTEGER), record(a=inner, c=INTEGER), {"type": "null"}]}
    text = '{"a":' * 200 + "null" + ',"b":1},"c":2}' * 100
    assert follower.accepted(value(schema), [text, text[:-1]]) == [text]


def test_parts_compose_into_tool_calls(follower):
    functions = [
        part("sequence", part("text", text=name), value(schema, object_only=True))
        for name, schema in [("f", record(x=INTEGER)), ("fg", None)]
    ]
    call = part("sequence", part("marker", text="<|call|>"), part("choice", *functions))
    thinking = part(
        "optional", part("marker", text="<t>"), part("until", text="<<t>"), part("space")
    )
    good = ['<|call|>f{"x":1}', '<t>a"<<<t>\n\n<|call|>fg{}<|call|>f{"x": 2}']
    bad = ["", "<|call|>f{}", "<|call|>fg1", "<t>a", "<t><<t>a<<t><|call|>fg{}"]
    assert follower.accepted(part("sequence", thinking, part("repeat", call)), good + bad) == good

    for marker in ["<|call|>", "<call>"]:
        good = ["", "so <", f"a{marker}fg{{}}b{marker}fg{{}}"]
        bad = [f"a{marker}", f"{marker}g"]
        trigger = part("trigger", part("choice", *functions), text=marker)
        assert follower.accepted(trigger, good + bad) == good


def test_a_sentencepiece_answer_may_start_with_its_dropped_space(sentencepiece):
    assert sentencepiece.accepted(value(record(a=STRING)), ['{"a": "é😀"}', "{}"]) == [
        '{"a": "é😀"}'
    ]
