"""The OpenAPI document, and ways to compare requests and answers with it."""

import copy
import json

import yaml
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from paths import ROOT

SOURCE = (ROOT / "common/wire/openapi.yaml").read_text()
# Through JSON, so that what YAML's aliases share is apart again.
DOCUMENT = json.loads(json.dumps(yaml.load(SOURCE, yaml.CSafeLoader)))
JSON, EVENTS = "application/json", "text/event-stream"


def resolve(node):
    if "$ref" not in node:
        return node
    _, _, section, name = node["$ref"].split("/")
    return DOCUMENT["components"][section][name]


def operation(path):
    """The one operation at a path."""
    [found] = DOCUMENT["paths"][path].values()
    return found


def request_schema(path):
    return operation(path)["requestBody"]["content"][JSON]["schema"]


def answer_schema(path, status, kind):
    answers = operation(path)["responses"]
    return resolve(answers.get(str(status)) or answers["default"])["content"][kind]["schema"]


def _inline(node, closed):
    if isinstance(node, list):
        return [_inline(each, closed) for each in node]
    if not isinstance(node, dict):
        return node
    node = {key: _inline(value, closed) for key, value in resolve(node).items()}
    return {"additionalProperties": False} | node if closed and "properties" in node else node


_validators = {}


def validator(schema, closed=False):
    """If `closed`, an object may hold only the properties that are listed for it."""
    key = id(resolve(schema)), closed
    if key not in _validators:
        _validators[key] = Draft202012Validator(_inline(schema, closed))
    return _validators[key]


def check(schema, value, closed=False):
    error = best_match(validator(schema, closed).iter_errors(value))
    assert not error, f"{error.json_path}: {error.message}\nin {json.dumps(value)}"


def schemas_in(schema):
    """Every schema that can be reached from this one."""
    schema = resolve(schema)
    yield schema
    inner = [each for key in ("allOf", "oneOf", "anyOf") for each in schema.get(key, [])]
    inner += [schema[key] for key in ("items", "additionalProperties") if key in schema]
    for each in [*inner, *schema.get("properties", {}).values()]:
        yield from schemas_in(each)


def objects_in(schema, value, place=()):
    """Each object in a valid value: its place, itself, and a schema that lists properties of it."""
    schema = resolve(schema)
    alternatives = schema.get("oneOf", []) + schema.get("anyOf", [])
    if isinstance(value, dict | list):
        taken = (each for each in alternatives if validator(each).is_valid(value))
        for each in [*schema.get("allOf", []), *taken]:
            yield from objects_in(each, value, place)
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from objects_in(schema["items"], item, (*place, index))
    if isinstance(value, dict):
        if "properties" in schema:
            yield place, value, schema
        for name, member in value.items():
            if inner := schema.get("properties", {}).get(name, schema.get("additionalProperties")):
                yield from objects_in(inner, member, (*place, name))


def with_member(body, place, name, value):
    owner = body = copy.deepcopy(body)
    for step in place:
        owner = owner[step]
    owner[name] = value
    return body
