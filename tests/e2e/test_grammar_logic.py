"""Negation, conditions, distinct items, references and exact numbers, against jsonschema."""

import base64
import itertools
import json
import random
import re

import jsonschema
import pytest
import schemas
from grammars import INTEGER, STRING, Follower, answers_of, record, value

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DRAFT_2020 = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
BOOLEAN = {"type": "boolean"}
A_AND_B = {"type": "object", "properties": {"a": INTEGER, "b": INTEGER}}
WIDE = 12345678901234567890123

SCALARS = [None, True, False, 0, 1, 2, 3, -1, 1.5, "", "a", "b", "ab", "abc"]
MEMBERS = [None, 1, 2, "a"]
ARRAYS = [list(each) for size in range(4) for each in itertools.product(MEMBERS[1:], repeat=size)]
OBJECTS = [
    dict(zip(names, members, strict=True))
    for names in ["", "a", "b", "ab"]
    for members in itertools.product(MEMBERS, repeat=len(names))
]
VALUES = SCALARS + ARRAYS + OBJECTS


@pytest.fixture(scope="module")
def follower(tmp_path_factory):
    return Follower(tmp_path_factory.mktemp("grammar"), "qwen2", "<|im_end|>")


def validator_of(schema):
    return jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)(schema)


def set_of(items, **more):
    return {"type": "array", "items": items, "uniqueItems": True, **more}


def tangle(generator, depth):
    """A schema of a few keywords, about the few names and values that VALUES are made of."""
    pick = generator.choice

    def inner():
        return tangle(generator, depth - 1)

    def some():
        return [inner() for _ in range(generator.randint(2, 3))]

    makers = [
        lambda: {
            "type": pick(["integer", "number", "string", "array", "object", ["null", "string"]])
        },
        lambda: {"enum": generator.sample(pick([SCALARS, VALUES]), 3)},
        lambda: {"const": pick(MEMBERS)},
        lambda: {pick(["minimum", "maximum", "multipleOf"]): pick([1, 2])},
        lambda: {pick(["minLength", "maxLength", "minItems", "maxItems"]): pick([1, 2])},
        lambda: {pick(["minProperties", "maxProperties"]): pick([1, 2])},
        lambda: {"pattern": pick(["^a", "b$", "^a?b?$"])},
        lambda: {"required": pick([["a"], ["b"], ["a", "b"]])},
        lambda: {"uniqueItems": True},
        lambda: {pick(["dependencies", "dependentRequired"]): pick([{"a": ["b"]}, {"b": ["a"]}])},
    ]
    nesting = [
        lambda: {"not": inner()},
        lambda: {"oneOf": some()},
        lambda: {"oneOf": some()},
        lambda: {pick(["anyOf", "allOf"]): some()},
        lambda: {"if": inner(), **{name: inner() for name in pick([["then"], ["else", "then"]])}},
        lambda: {"properties": {"a": inner(), "b": inner()}},
        lambda: {"properties": {"a": inner()}, "additionalProperties": pick([False, inner()])},
        lambda: {"patternProperties": {"^a": inner()}, "additionalProperties": inner()},
        lambda: {pick(["items", "contains", "propertyNames"]): inner()},
        lambda: {"prefixItems": some()},
        lambda: {pick(["dependencies", "dependentSchemas"]): {"a": inner()}},
        lambda: {"$ref": "#/definitions/shared"},
    ]
    schema = {}
    for _ in range(pick([1, 1, 2, 3])):
        schema |= pick(nesting if depth > 0 and generator.random() < 0.7 else makers)()
    return schema


def check_tangles(follower, seeds):
    cases = []
    for seed in seeds:
        generator = random.Random(seed)
        draft = generator.choice([{}, {}, DRAFT_7, DRAFT_4])
        schema = tangle(generator, generator.choice([1, 2, 2, 3]))
        cases.append({**draft, **schema, "definitions": {"shared": tangle(generator, 0)}})
    texts = [json.dumps(each) for each in VALUES]
    replies = follower.run({"part": value(each), "texts": texts, "walks": 4} for each in cases)
    compiled = 0
    for schema, reply in zip(cases, replies, strict=True):
        if "error" in reply:
            continue
        compiled += 1
        validator = validator_of(schema)
        walks = [bytes.fromhex(walk).decode() for walk in reply["walks"] if walk is not None]
        for text in [*itertools.compress(texts, reply["accepted"]), *walks]:
            assert validator.is_valid(json.loads(text)), (json.dumps(schema), text)
    assert compiled > 0.8 * len(cases)


def test_no_tangle_of_keywords_yields_an_invalid_value_or_a_dead_end(follower):
    check_tangles(follower, range(200))


def tag(name):
    return {"properties": {"a": {"const": name}}}


@pytest.mark.parametrize(
    "schema",
    [
        {**A_AND_B, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {**A_AND_B, "not": {"required": ["a", "b"]}},
        {**A_AND_B, "not": {"anyOf": [{"required": ["b"]}, tag(1)]}},
        {**A_AND_B, "not": {"const": {"a": 1, "b": 2}}},
        {**A_AND_B, "dependentRequired": {"b": ["a"]}},
        {**A_AND_B, **DRAFT_7, "dependencies": {"a": ["b"], "b": tag(2)}},
        {**A_AND_B, "dependentSchemas": {"a": {"properties": {"b": {"maximum": 1}}}}},
        {**A_AND_B, "not": {"dependentRequired": {"a": ["b"]}}},
        {**A_AND_B, "if": tag(1), "then": {"required": ["b"]}, "else": {"maxProperties": 1}},
        {**A_AND_B, "not": {"if": tag(1), "then": {"required": ["b"]}}},
        {**A_AND_B, "minProperties": 2},
        {**A_AND_B, "not": {"minProperties": 1, "maxProperties": 1}},
        {**A_AND_B, "maxProperties": 1, "not": {"properties": {"b": {"const": 1}}}},
        {
            **A_AND_B,
            "oneOf": [{"properties": {n: {}}, "additionalProperties": False} for n in "ab"],
        },
        {
            "type": "object",
            "oneOf": [{"additionalProperties": each} for each in [STRING, INTEGER]],
            "maxProperties": 1,
        },
        {"type": "object", "minProperties": 2},
        {"oneOf": [INTEGER, {"type": "number"}]},
        {"oneOf": [{"enum": [1, 2]}, {"const": 2.0}]},
        {"oneOf": [{"type": ["string", "null"]}, {"type": ["integer", "null"]}]},
        {"type": "number", "oneOf": [{"multipleOf": 2}, {"minimum": 1.5}, {"enum": [0, -1]}]},
        {**STRING, "oneOf": [{"pattern": "^a"}, {"maxLength": 1}, {"const": "abc"}]},
        {"not": {"enum": [None, True, 1, "a", [1], [1, 2]]}, "type": ["array", "boolean", "null"]},
        {"not": {"not": {"type": ["string", "boolean"]}}},
        {"oneOf": [{"type": "array", "items": each} for each in [STRING, INTEGER, {"const": 1}]]},
        {"type": "array", "oneOf": [{"minItems": 2}, {"prefixItems": [{"const": 1}]}]},
        {"type": "array", "contains": STRING, "maxItems": 2},
        {"type": "array", "allOf": [{"contains": {"const": n}} for n in [1, 2]], "maxItems": 3},
        {"type": "array", "not": {"contains": {"const": 1}}},
        {
            "enum": [[1], [1, 1], [1, 2], {"a": 1}, {"a": "a"}],
            "uniqueItems": True,
            "minItems": 2,
            "properties": {"a": STRING},
        },
        set_of({}),
        set_of({"enum": [1, 2, "a", 1.0]}, minItems=3),
        set_of({}, contains={"const": 2}, maxItems=2),
        {"anyOf": [set_of({}), {"type": "array", "items": INTEGER}]},
    ],
)
def test_exactly_the_valid_values_are_accepted(follower, schema):
    validator = validator_of(schema)
    texts = [json.dumps(each) for each in VALUES]
    reply = follower.ask(value(schema), texts=texts, walks=5)
    valid = [text for text in texts if validator.is_valid(json.loads(text))]
    assert list(itertools.compress(texts, reply["accepted"])) == valid
    for text in answers_of(reply):
        schemas.validate(text, schema)


def test_an_object_has_exactly_one_of_two_properties(follower):
    schema = {
        "type": "object",
        "properties": {"a": STRING, "b": STRING},
        "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
    }
    assert {tuple(json.loads(text)) for text in follower.answers(schema)} == {("a",), ("b",)}


@pytest.mark.parametrize("demand", [{"required": ["a\0b"]}, {"dependentRequired": {"b": ["a\0b"]}}])
def test_a_name_with_a_nul_is_not_taken_for_its_beginning(follower, demand):
    assert "a property with U+0000" in follower.error(A_AND_B | demand)


def test_many_conditions_on_one_tag_do_not_multiply(follower):
    conditions = [{"if": tag(i), "then": {"required": [f"p{i}"]}} for i in range(40)]
    schema = {**record(a=INTEGER), "allOf": conditions}
    good = ['{"a":7,"p7":0}', '{"a":40}']
    assert follower.accepted(value(schema), [*good, '{"a":7}', '{"a":7,"p8":0}']) == good


def test_many_dependencies_do_not_multiply(follower):
    names = [f"p{i}" for i in range(60)]
    schema = {
        "properties": dict.fromkeys(names, INTEGER),
        "dependentRequired": {name: [after] for name, after in itertools.pairwise(names)},
    }
    good = ["{}", '{"p58":0,"p59":0}', json.dumps(dict.fromkeys(names, 0))]
    assert follower.accepted(value(schema), [*good, '{"p58":0}', '{"p57":0,"p59":0}']) == good


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        # A keyword that the draft lacks, or that a $ref hides, sets no alternatives apart.
        ({**DRAFT_4, "oneOf": [{"const": 1}, {"const": 2}, STRING]}, [], ["1", "2"]),
        (
            {
                **DRAFT_7,
                "definitions": {"i": INTEGER},
                "not": {"$ref": "#/definitions/i", "minimum": 5},
            },
            ["1.5"],
            ["1", "7"],
        ),
        ({**STRING, "not": {"pattern": r"^\d$"}}, ['"a"', '"12"'], ['"1"', '"٣"', '"1\\n"']),
        ({"type": "number", "not": INTEGER}, ["0.5", "-2.50"], ["2.0", "1e2", "0." + "9" * 20]),
        (
            {"type": "number", "not": {"enum": [0, 2.5]}},
            ["2", "0.1"],
            ["-0", "0.0", "2.50", "25e-1"],
        ),
        ({"oneOf": [STRING, {**INTEGER, "nullable": True}, {"type": "null"}]}, ["1"], ["null"]),
        (
            {**STRING, "oneOf": [{"format": "ipv4"}, {"format": "ipv6"}, {"format": "date"}]},
            ['"1.2.3.4"', '"::1"', '"2020-01-01"'],
            ['"a"'],
        ),
        (
            {"type": "object", "not": {"additionalProperties": INTEGER}},
            ['{"a":"","b":1}'],
            ['{"a":"","a":1}', '{"a":"","\\u0061":1}'],
        ),
    ],
)
def test_a_negation_holds_for_every_validator(follower, schema, good, bad):
    reply = follower.run([{"part": value(schema), "texts": good + bad}])[0]
    assert list(itertools.compress(good + bad, reply.get("accepted", []))) == good


def test_draft_4_tells_tags_apart_by_enum_and_says_why_not_by_const(follower):
    def tagged(tag_of):
        return {**DRAFT_4, "oneOf": [record(a=tag_of(name)) for name in "xy"]}

    good = ['{"a":"x"}', '{"a":"y"}']
    schema = tagged(lambda name: {"const": name, "enum": [name]})
    assert follower.accepted(value(schema), [*good, '{"a":"z"}']) == good
    assert "draft 4, where `const`" in follower.error(tagged(lambda name: {"const": name}))
    assert follower.error(tagged(lambda name: {"const": name, "enum": ["x", "y"]}))


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        (DRAFT_4, {**DRAFT_7, **INTEGER, "if": {"minimum": 0}, "then": {"const": 1}}),
        (DRAFT_7, {**DRAFT_2020, "not": {"prefixItems": [INTEGER], "items": STRING}}),
        (DRAFT_2020, {**DRAFT_4, "oneOf": [{"const": 1}, {"enum": [2]}]}),
        (DRAFT_2020, {**DRAFT_7, "not": {"$ref": "#/definitions/i", "minimum": 2}}),
    ],
)
def test_a_bundled_schema_is_read_in_its_own_draft(follower, outer, inner):
    schema = {**outer, "allOf": [inner], "definitions": {"i": INTEGER}}
    validator = validator_of(schema)
    texts = follower.accepted(value(schema), [json.dumps(each) for each in VALUES])
    assert texts
    assert [text for text in texts if not validator.is_valid(json.loads(text))] == []


def test_draft_4_writes_a_listed_integer_without_its_point(follower):
    schema = {**DRAFT_4, **INTEGER, "enum": [1.0, 2.5, 3]}
    assert follower.accepted(value(schema), ["1", "3", "1.0", "2", "2.5"]) == ["1", "3"]


@pytest.mark.parametrize(
    ("keyword", "argument"),
    [("extends", {"maximum": 1}), ("disallow", "integer"), ("divisibleBy", 2)],
)
def test_a_keyword_of_draft_3_alone_is_refused_there(follower, keyword, argument):
    schema = {**INTEGER, keyword: argument}
    draft_3 = {"$schema": "http://json-schema.org/draft-03/schema#"}
    assert f"`{keyword}` at # is not supported" in follower.error(draft_3 | schema)
    assert follower.accepted(value(draft_3 | INTEGER), ["3"])
    assert follower.accepted(value(DRAFT_4 | schema), ["3"])


def test_a_lenient_one_of_is_an_any_of(follower):
    schema = {"oneOf": [{"properties": {name: INTEGER}} for name in "ab"]}
    assert follower.accepted(value(schema, lenient=True), ['{"a":1}', '{"a":""}']) == ['{"a":1}']


# Distinct items


@pytest.mark.parametrize(
    ("items", "same", "different"),
    [
        (
            STRING,
            ['"é😀/\\n"', '"\\u00E9\\ud83d\\ude00\\/\\u000a"'],
            ['"é😀/"', '"é😀/\\n "', '""'],
        ),
        ({"type": "number"}, ["10", "1e1", "10.00", "100E-1"], ["1", "100", "10.01", "-10"]),
        ({"type": "number"}, ["0", "-0", "0.0e5"], ["0.01"]),
        ({"type": "number"}, ["1", "0." + "9" * 20], ["0." + "9" * 15]),
        ({}, ["1", "1.0"], ["true", '"1"', "[1]", '{"1":1}']),
        ({}, ['{"a":1,"b":[2]}', '{ "b": [\n2.0], "a": 1 }'], ['{"a":[2],"b":1}', '{"a":1}']),
        ({}, ["[[1],2]", "[ [1], 2 ]"], ["[2,[1]]", "[[1,2]]", "[[1],2,2]", "[]"]),
        (set_of(INTEGER), ["[1,2]", "[1, 2]"], ["[2,1]", "[1]"]),
    ],
)
def test_items_are_compared_by_value(follower, items, same, different):
    good = [
        f"[{','.join(each)}]" for one in same for each in [[one, *different], [*different, one]]
    ]
    bad = [f"[{a},{different[0]}, {b} ]" for a, b in itertools.product(same, repeat=2)]
    assert follower.accepted(value(set_of(items)), good + bad) == good


def test_a_set_of_strings_has_distinct_strings(follower):
    for schema in [set_of(STRING), set_of({**STRING, "pattern": "^[ab]?$"})]:
        answers = [json.loads(text) for text in follower.answers(schema, 100)]
        assert all(len(set(answer)) == len(answer) for answer in answers)
        assert max(map(len, answers)) >= 3


@pytest.mark.parametrize(
    ("items", "count"),
    [
        (BOOLEAN, 2),
        ({**INTEGER, "minimum": 1, "maximum": 12}, 12),
        ({"type": "number", "minimum": 0, "maximum": 1, "multipleOf": 0.25}, 5),
        ({**STRING, "pattern": "^[aé\n]{1,2}$"}, 12),
        (record(a={"enum": ["\n" * 30, "b"]}, b=BOOLEAN), 4),
        ({"type": "object", "properties": {"a": BOOLEAN, "b": {"const": 1.0}}}, 6),
        ({"type": "array", "items": BOOLEAN, "minItems": 3, "maxItems": 3}, 8),
    ],
)
def test_a_set_can_use_up_its_values_and_never_meets_a_dead_end(follower, items, count):
    schema = set_of(items, minItems=count)
    for text in follower.answers(schema, 8):
        schemas.validate(text, schema)
    assert "`uniqueItems`" in follower.error(set_of(items, minItems=count + 1))


def test_a_long_set_of_numbers_is_not_searched_to_its_end_for_each_token(follower):
    text = json.dumps(list(range(2000)))
    assert follower.accepted(value(set_of(INTEGER, minItems=2000)), [text]) == [text]


@pytest.mark.parametrize(
    "items",
    [
        {"enum": ["a", 1, 1.0]},
        {**STRING, "enum": ["a", "b", 1]},
        {"anyOf": [{"const": "a"}, {"enum": ["a", None]}, {"type": "null"}]},
        {"enum": [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}, {"a": 2, "b": 1}]},
    ],
)
def test_a_set_with_too_few_listed_values_is_left_out(follower, items):
    for text in follower.answers(set_of(items, minItems=2), 8):
        schemas.validate(text, set_of(items, minItems=2))
    short = set_of(items, minItems=3)
    assert {len(json.loads(text)) for text in follower.answers({"properties": {"a": short}})} == {0}
    assert "no value satisfies it" in follower.error(short)


def test_a_set_cannot_spend_a_value_that_it_must_contain(follower):
    schema = set_of({}, contains={"const": 1}, maxItems=3)
    assert follower.accepted(value(schema), ["[2,1]", "[1.0,1]", "[2]"]) == ["[2,1]"]
    schema = set_of({"type": "number", "minimum": 1, "maximum": 2, "multipleOf": 0.5})
    for text in follower.answers({**schema, "contains": {"const": 1}}):
        assert 1 in json.loads(text)


def test_every_bit_of_a_sifted_mask_agrees_with_a_replay(follower):
    for schema in [
        set_of({"enum": [1, 12, "", True]}, minItems=3),
        set_of(set_of({"enum": [1, 2]})),
        {
            "propertyNames": {"enum": ["", "a"]},
            "additionalProperties": {"const": 1},
            "minProperties": 2,
        },
    ]:
        for text in answers_of(follower.ask(value(schema), walks=3, audit=True)):
            schemas.validate(text, schema)


def test_free_text_that_looks_like_a_set_does_not_hide_a_real_one(follower):
    thought = {"kind": "optional", "parts": [{"kind": "until", "text": "</t>"}]}
    grammar = {"kind": "sequence", "parts": [thought, value(set_of(STRING))]}
    starts = ['["a', '["a","a"', '[{"', '["a" x "']
    good = [f'{start}</t>["a","b"]' for start in starts]
    assert follower.accepted(grammar, good + [each.replace("b", "a") for each in good]) == good


# References


def defined(reference, **definitions):
    return {"$defs": definitions, "$ref": reference}


@pytest.mark.parametrize(
    "schema",
    [
        {"$defs": {"": BOOLEAN}, "$ref": "#/$defs/"},
        {"$defs": {"": {"$defs": {"": BOOLEAN}}}, "$ref": "#/$defs//$defs/"},
        {"": BOOLEAN, "$ref": "#/"},
        {"$defs": {"~1": BOOLEAN, "/": STRING}, "$ref": "#/$defs/~01"},
        {"$defs": {"é %": BOOLEAN}, "$ref": "#/%24defs/%C3%A9%20%25"},
        {"$defs": {"a": {"not": BOOLEAN}, "a/not": STRING}, "$ref": "#/$defs/a%2Fnot"},
        {"$defs": {"a": {"anyOf": [STRING, BOOLEAN]}}, "$ref": "#/$defs/a/anyOf/1"},
        defined("#flag", a={**BOOLEAN, "$anchor": "flag"}, b={"const": {"$anchor": "flag"}}),
        defined("urn:x:flag", a={**BOOLEAN, "$id": "urn:x:flag"}),
        {
            "$id": "https://a.example/b/c.json",
            **defined("https://a.example/b/c.json#/$defs/a", a=BOOLEAN),
        },
        {
            "$id": "https://a.example/b/c",
            **defined("./../d", a={**BOOLEAN, "$id": "/d"}, b={"$id": "d"}),
        },
        {"$id": "https://a.example", **defined("https://a.example/d", a={**BOOLEAN, "$id": "d"})},
        defined("#/$defs/b", a=STRING, b={"$id": "b.json", **defined("#/$defs/a", a=BOOLEAN)}),
        defined(
            "b#x", a={"$anchor": "x"}, b={"$id": "b", "$defs": {"c": {**BOOLEAN, "$anchor": "x"}}}
        ),
        {
            **DRAFT_7,
            "allOf": [{"$ref": "#flag"}],
            "definitions": {"a": {**BOOLEAN, "$id": "#flag"}},
        },
        {**DRAFT_4, "allOf": [{"$ref": "flag"}], "definitions": {"a": {**BOOLEAN, "id": "flag"}}},
        {
            **DRAFT_7,
            "definitions": {"a": BOOLEAN},
            "allOf": [{"$id": "b", "$ref": "#/definitions/a", "definitions": {"a": STRING}}],
        },
    ],
)
def test_a_reference_leads_where_jsonschema_says(follower, schema):
    texts = ["true", "false", '"a"', "1", "{}"]
    validator = validator_of(schema)
    assert [text for text in texts if validator.is_valid(json.loads(text))] == texts[:2]
    assert follower.accepted(value(schema), texts) == texts[:2]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (defined("#/$defs/", a=BOOLEAN), "points to no schema"),
        (defined("#/$defs/a/", a=BOOLEAN), "points to no schema"),
        (defined("#/$defs/a%00b", a=BOOLEAN), "points to no schema"),
        (defined("#/$defs/a/anyOf/00", a={"anyOf": [BOOLEAN]}), "points to no schema"),
        (defined("#flag", a={"$id": "a", "$anchor": "flag"}), "points to no schema"),
        (defined("a", a={**BOOLEAN, "$id": "a"}, b={"$id": "a"}), "names more than one schema"),
        (defined("https://a.example/a", a=BOOLEAN), "must point into this schema"),
    ],
)
def test_a_reference_that_leads_nowhere_is_refused(follower, schema, message):
    assert f"`$ref` at # {message}" in follower.error(schema)


# Formats and numbers


def test_byte_is_base64_and_an_unknown_format_is_an_annotation(follower):
    for text in follower.answers({**STRING, "format": "byte"}):
        base64.b64decode(json.loads(text), validate=True)
    assert not follower.accepted(value({**STRING, "format": "byte"}), ['"a"', '"a b="'])
    for name in ["url", "int64", "our-own"]:
        assert follower.accepted(value({**STRING, "format": name}), ['"a b"', "1"]) == ['"a b"']


@pytest.mark.filterwarnings("error")
def test_a_regex_compiles(follower):
    schema = {**STRING, "format": "regex"}
    for text in follower.answers(schema, 200):
        re.compile(json.loads(text))
    good = [json.dumps(each) for each in [r"^[a-z0-9_-]+(\.(?:js|ts)){1,2}$", r"\d{3}-.*?"]]
    bad = [json.dumps(each) for each in ["(", "a**", "[z-a]", "a{2,1}", "\\", "^*"]]
    assert follower.accepted(value(schema), good + bad) == good


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("uri-template", ["https://a.b/{c}{?d,e*}"], ["{", "{a b}"]),
        ("json-pointer", ["", "/a~1b//é"], ["a", "/~"]),
        ("relative-json-pointer", ["0#", "12/a"], ["/a", "01"]),
        ("iri", ["https://a.b/c"], ["a b"]),
        ("idn-email", ["a@b.de"], ["a"]),
        ("idn-hostname", ["a-b.c"], ["xn--a", "a..b"]),
    ],
)
def test_the_other_standard_formats(follower, name, good, bad):
    texts = [json.dumps(each, ensure_ascii=False) for each in good + bad]
    assert follower.accepted(value({**STRING, "format": name}), texts) == texts[: len(good)]


@pytest.mark.parametrize(
    ("name", "pattern", "good", "bad"),
    [
        ("uri", "^urn:isbn:", "urn:isbn:0-486", "urn:isbn:0 4"),
        ("uri", "^file:///", "file:///a/b%20c", "file:///a%"),
        ("iri", "^mailto:[^/]", "mailto:a@b.de?subject=c", "mailto:<a>"),
        ("uri", r"^http://\[", "http://[::1]:80/a", "http://[::1/a"),
        ("uri-reference", r"^\w+\.html#", "a.html#b", "a.html#b c"),
        ("email", "@localhost$", "a.b@localhost", "a b@localhost"),
    ],
)
def test_a_format_holds_where_a_pattern_or_a_list_needs_a_rare_form(
    follower, name, pattern, good, bad
):
    texts = [json.dumps(good), json.dumps(bad)]
    formatted = {**STRING, "format": name}
    assert follower.accepted(value(formatted), texts) == []
    for more in [{"pattern": pattern}, {"allOf": [{"pattern": pattern}]}, {"enum": [good, bad]}]:
        assert follower.accepted(value(formatted | more), texts) == texts[:1]
    nested = {"items": formatted, "enum": [[good], [bad]]}
    assert follower.accepted(value(nested), [f"[{text}]" for text in texts]) == [f"[{texts[0]}]"]


def test_a_list_does_not_let_a_pattern_overrule_a_format(follower):
    schema = {**STRING, "format": "date", "pattern": "-", "enum": ["a-b"]}
    assert "no value satisfies it" in follower.error(schema)


@pytest.mark.parametrize(
    ("schema", "numbers"),
    [
        ({"const": WIDE}, [WIDE]),
        ({**INTEGER, "const": -(10**400)}, [-(10**400)]),
        ({"enum": [WIDE, WIDE + 1, WIDE + 2], "not": {"const": WIDE + 1}}, [WIDE, WIDE + 2]),
        ({"enum": [WIDE, WIDE + 1, 1], "exclusiveMinimum": WIDE}, [WIDE + 1]),
        ({"enum": [WIDE, WIDE + 1], "multipleOf": 2}, [WIDE + 1]),
        ({"oneOf": [{"const": WIDE}, {"const": WIDE + 1}]}, [WIDE, WIDE + 1]),
        ({**INTEGER, "minimum": 2**65 + 1, "exclusiveMaximum": 2**65 + 3}, [2**65 + 1, 2**65 + 2]),
        ({"enum": [2**64 - 1, 2**64, 2**64 + 1], "maximum": 2**64}, [2**64 - 1, 2**64]),
        ({**INTEGER, "minimum": -(2**63) - 1, "maximum": -(2**63)}, [-(2**63) - 1, -(2**63)]),
        ({"const": 0.5, "exclusiveMaximum": 10**400}, [0.5]),
        ({**INTEGER, "minimum": 2 - 10**20, "maximum": 2 - 10**20}, [2 - 10**20]),
    ],
)
def test_integers_beyond_64_bits_are_exact(follower, schema, numbers):
    assert set(follower.answers(schema, 30)) == set(map(str, numbers))


def test_a_range_of_integers_with_too_many_digits_is_refused(follower):
    assert "no value satisfies it" in follower.error({**INTEGER, "minimum": WIDE})
    for bound in [{"minimum": WIDE}, {"maximum": -1e20}]:
        assert "up to 20 digits" in follower.error({**INTEGER, **bound})
    assert "up to 1000 characters" in follower.error({"const": 10**1000})
