"""Arguments in Gemma's and Qwen's notations: whatever a grammar allows is read back as valid."""

import json

import jsonschema
import pytest
import schemas
from grammars import INTEGER, STRING, Follower, answers_of, part, record, value

GEMMA, XML = 1, 2
QUOTE = '<|"|>'
# Tokens that would end a string early, or make it read as something else.
TRAPS = [
    "\n</parameter>",
    "</parameter>",
    "\n<parameter=",
    "\n</function>\n</tool_call>",
    '<|"',
    "|>",
]
TRAPS += ["</parameter></function>", "None", "True", "false", "1.5", " 7 ", "[]", "{}"]
SHORT = STRING | {"maxLength": 5}


def either(*options):
    return {"anyOf": list(options)}


SCHEMAS = [
    None,
    record(a=STRING, b=STRING | {"minLength": 3}, c=SHORT),
    record(n=INTEGER, x={"type": "number"}, t={"type": "boolean"}, z={"type": "null"}),
    record(a=either(SHORT | {"pattern": "^[0-9]{1,2}$|^x$"}, INTEGER | {"minimum": 500})),
    record(a={"enum": ["1", "1.5", "null", "None", "true", "[]", " 2", "", "\n", 3, 2.0, [1]]}),
    record(a={"enum": ["1", "1.5", "null", "True", '"q"', "{}"]}),
    record(a={"type": ["string", "null", "boolean"], "maxLength": 5}),
    record(a={"type": "array", "items": record(b=SHORT, c={"enum": [1, "1"]}), "maxItems": 2}),
    record(a={"type": "array", "items": {"enum": ["x", "y", "z"]}, "uniqueItems": True}, b=SHORT),
    record(**{"a b": SHORT, "c[0]": INTEGER, "d:e": SHORT, "ō": SHORT}),
    record(**{"a>b": SHORT, " ": INTEGER, "": SHORT}),
    record(**{"a\n": SHORT}) | {"additionalProperties": False},
    record(a={"$ref": "#/$defs/id"}) | {"$defs": {"id": STRING | {"pattern": "^[0-9]{3}$"}}},
    either(record(a={"const": "7"}, b=INTEGER), record(a=INTEGER, c={"const": "8"})),
    {
        "additionalProperties": {"const": "12"},
        "propertyNames": {"maxLength": 3},
        "maxProperties": 2,
    },
    {"additionalProperties": INTEGER, "propertyNames": {"enum": list("abc")}, "minProperties": 2},
    {"enum": [{"a": "1"}, {"b": [None]}]},
    {"properties": {"a": SHORT, "b": INTEGER}, "not": {"required": ["a", "b"]}},
]


@pytest.fixture(scope="module")
def follower(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notations")
    return Follower(folder, "qwen2", "<|im_end|>", more=TRAPS, special=[QUOTE])


def arguments(schema, notation):
    return value(schema, object_only=True, notation=notation)


@pytest.mark.parametrize("notation", [GEMMA, XML])
def test_what_a_grammar_allows_is_read_as_valid_json(follower, notation):
    requests = [{"part": arguments(schema, notation), "walks": 25} for schema in SCHEMAS]
    for schema, reply in zip(SCHEMAS, follower.run(requests), strict=True):
        assert "error" not in reply, schema
        validator = jsonschema.Draft202012Validator(schema or {"type": "object"})
        for answer in answers_of(reply):
            validator.validate(json.loads(answer))


@pytest.mark.parametrize("notation", [GEMMA, XML])
@pytest.mark.parametrize("count", [25, pytest.param(1500, marks=pytest.mark.release)])
def test_generated_schemas(follower, notation, count):
    def as_parameter(seed):
        schema, _ = schemas.generate(seed, depth=2)
        return {"$defs": schema.pop("$defs"), **record(p=schema)}

    for first in range(0, count, 25):
        batch = [as_parameter(seed) for seed in range(first, first + 25)]
        replies = follower.run({"part": arguments(each, notation), "walks": 4} for each in batch)
        for schema, reply in zip(batch, replies, strict=True):
            assert "error" not in reply, schema
            for walk in filter(None, reply["walks"]):
                schemas.validate(bytes.fromhex(walk).decode(), schema)


def xml(**values):
    return "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in values.items())


def test_xml_is_spelled_as_the_template_spells_it(follower):
    schema = record(code=STRING, n=INTEGER) | {"required": ["code"]}
    schema["properties"] |= {"tags": {"items": STRING}, "note": {"type": ["string", "null"]}}
    good = [
        xml(code='say("<b>\\n</b>")\n\t🍵\n', n=3, tags='["a", "b"]', note="null"),
        xml(code="", note="nullable"),
        xml(code="12", note="12"),
    ]
    bad = [xml(n=3), xml(code="a", n="x"), xml(code="a</parameter>b"), '{"code": "a"}']
    assert follower.accepted(arguments(schema, XML), good + bad) == good


def test_gemma_writes_properties_in_the_order_of_their_names(follower):
    schema = record(zone=STRING, Days={"items": record(b=INTEGER, a=STRING)}, at=INTEGER)
    good = [f'{{at:1,Days:[{{a:{QUOTE}{QUOTE},b:2}}],zone:{QUOTE}"x"\\\n{QUOTE}}}']
    bad = [f"{{zone:{QUOTE}x{QUOTE},Days:[],at:1}}", f"{{at:x,Days:[],zone:{QUOTE}x{QUOTE}}}"]
    assert follower.accepted(arguments(schema, GEMMA), good + bad) == good


def test_free_text_with_several_markers(follower):
    first, second = (
        part("trigger", part("text", text=t), text=m) for m, t in [("<a>", "1"), ("<ab>", "2")]
    )
    good = ["", "<a", "x<<a>1<a<ab>2y"]
    assert follower.accepted(part("triggers", first, second), [*good, "<a>2", "<a<ab>1"]) == good
    until = part("until", part("marker", text="b."), text="a.")
    assert follower.accepted(until, ["xa.", "ab.", "x", "b.a."]) == ["xa.", "ab."]
