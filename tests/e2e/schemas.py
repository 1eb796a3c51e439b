"""Seeded JSON schemas, each with a maker of instances that Lockstep must be able to write."""

import json
import random
import uuid

NAMES = [
    "id",
    "name",
    "na",
    "names",
    "type",
    "$ref",
    "größe",
    "名前",
    'a"b',
    "a/b",
    "a b",
    "",
    "😀",
]
CHARACTERS = 'ab z09,:{}[]"\\/\n\t\x01\x7féß名\u2028😀'
STRINGS = [
    ({"format": "date"}, ["2024-02-29", "1999-12-31", "2000-02-29"]),
    ({"format": "time"}, ["23:59:59Z", "08:30:00.25+05:30"]),
    ({"format": "date-time"}, ["2026-01-02T03:04:05.678Z"]),
    ({"format": "uuid"}, [str(uuid.UUID(int=7**45))]),
    ({"format": "email"}, ["first.last+tag@mail.example.org"]),
    ({"format": "email", "maxLength": 9}, ["a@b.de"]),
    ({"format": "ipv4"}, ["0.0.0.0", "192.168.255.10"]),
    ({"format": "ipv6"}, ["::", "fe80::1:2", "1:2:3:4:5:6:7:8"]),
    ({"pattern": r"^[A-Z]{2}-\d{3,5}$"}, ["AB-123", "ZZ-00000"]),
    ({"pattern": r"^(?:ab|c)*d?$", "minLength": 3, "maxLength": 4}, ["abd", "ccab"]),
    ({"pattern": r"^\w+@\w+$", "maxLength": 5}, ["a@b", "ab@_9"]),
    ({"pattern": r"^[^\s,]+(, \S+)?$"}, ['é"', "a, \\"]),
    ({"pattern": r"[,.]"}, [",", "a.b"]),
    ({"pattern": r'^"\n[é-ü😀]\\$'}, ['"\nñ\\', '"\n😀\\']),
]
LISTED = [
    "red",
    "re",
    "",
    'q"',
    "é😀",
    0,
    -7,
    2.5,
    1e-7,
    True,
    False,
    None,
    [1, "a"],
    {"k": [None]},
]


class Maker:
    """Each method returns a schema, and a function that makes one of its instances."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.definitions = {}

    def text(self, low=0, high=6):
        return "".join(self.random.choices(CHARACTERS, k=self.random.randint(low, high)))

    def string(self, _depth):
        if self.random.random() < 0.4:
            keywords, examples = self.random.choice(STRINGS)
            return {"type": "string", **keywords}, lambda: self.random.choice(examples)
        low = self.random.choice([0, 0, 1, 3])
        high = low + self.random.choice([0, 2, 20])
        keywords = self.some(minLength=low, maxLength=high)
        return {"type": "string", **keywords}, lambda: self.text(low, high)

    def some(self, **keywords):
        return {name: value for name, value in keywords.items() if self.random.random() < 0.6}

    def integer(self, _depth):
        step = self.random.choice([1, 1, 1, 3, 10])
        low = step * self.random.randint(-(10 ** self.random.randrange(18)), 100)
        high = low + step * self.random.randint(0, 10 ** self.random.randrange(18))
        keywords = self.random.choice(
            [
                self.some(minimum=low, maximum=high),
                self.some(exclusiveMinimum=low - 1, exclusiveMaximum=high + 1),
            ]
        )
        keywords |= {"multipleOf": step} if step > 1 else {}
        values = [low, high, self.random.randrange(low, high + 1, step)]
        return {"type": "integer", **keywords}, lambda: self.random.choice(values)

    def number(self, _depth):
        low = round(self.random.uniform(-200, 100), self.random.randrange(3))
        high = round(low + self.random.choice([0, 0.01, 1, 1000]), 2)
        keywords = self.random.choice(
            [
                self.some(minimum=low, maximum=high),
                self.some(exclusiveMinimum=low - 0.001, exclusiveMaximum=high + 0.001),
            ]
        )
        values = [low, high, round((low + high) / 2, 5)]
        return {"type": "number", **keywords}, lambda: self.random.choice(values)

    def listed(self, _depth):
        values = self.random.sample(LISTED, self.random.randint(1, 5))
        schema = {"enum": values} if len(values) > 1 else {"const": values[0]}
        return schema, lambda: self.random.choice(values)

    def simple(self, _depth):
        schema, values = self.random.choice(
            [
                ({"type": "boolean"}, [True, False]),
                ({"type": ["string", "null"]}, [None, "x"]),
                ({"type": ["integer", "boolean"], "enum": [1, "a", False, 2.5]}, [1, False]),
                ({"description": "anything"}, [None, -1.5e-30, [[], {}], {"a": {"b": "c"}}]),
            ]
        )
        return schema, lambda: self.random.choice(values)

    def array(self, depth):
        prefix = [self.value(depth) for _ in range(self.random.choice([0, 0, 1, 2]))]
        item, make_item = self.value(depth)
        low = self.random.randrange(4)
        high = low + self.random.randrange(3)
        schema = {"type": "array", "items": item, **self.some(minItems=low, maxItems=high)}
        schema |= {"prefixItems": [each for each, _ in prefix]} if prefix else {}
        makers = [make for _, make in prefix] + [make_item] * high
        return schema, lambda: [make() for make in makers[: self.random.randint(low, high)]]

    def object(self, depth):
        names = self.random.sample(NAMES, self.random.randrange(5))
        members = {name: self.value(depth) for name in names}
        required = [name for name in names if self.random.random() < 0.6]
        most = len(required) + self.random.randrange(4)
        schema = {
            "type": "object",
            "properties": {name: each for name, (each, _) in members.items()},
            "required": required,
            **self.some(additionalProperties=False, title="T", maxProperties=most),
        }
        if self.random.random() < 0.3:
            schema["additionalProperties"], make_other = self.value(depth)
            members |= {name: (None, make_other) for name in ["nam", "idé"]}

        def make():
            optional = [name for name in members if name not in required]
            count = self.random.randint(0, min(len(optional), most - len(required)))
            chosen = required + self.random.sample(optional, count)
            return {name: each() for name, (_, each) in members.items() if name in chosen}

        return schema, make

    def union(self, depth):
        options = [self.value(depth) for _ in range(self.random.randint(1, 3))]
        keyword = "anyOf" if len(options) > 1 else "allOf"
        return {keyword: [each for each, _ in options]}, lambda: self.random.choice(options)[1]()

    def tagged_union(self, depth):
        options = {tag: self.value(depth) for tag in ["cat", "cats", "dog"]}
        alternatives = [
            self.define(
                {
                    "type": "object",
                    "properties": {"kind": {"const": tag}, "value": each},
                    "required": ["kind", "value"],
                }
            )
            for tag, (each, _) in options.items()
        ]

        def make():
            tag = self.random.choice(list(options))
            return {"kind": tag, "value": options[tag][1]()}

        return {"oneOf": alternatives}, make

    def define(self, schema):
        name = f"D{len(self.definitions)}"
        self.definitions[name] = schema
        return {"$ref": f"#/$defs/{name}"}

    def tree(self, depth):
        leaf, make_leaf = self.value(depth)
        node = {"type": "object", "required": ["leaf"]}
        reference = self.define(node)
        node["properties"] = {"leaf": leaf, "next": {"anyOf": [reference, {"type": "null"}]}}

        def make():
            return {"leaf": make_leaf(), "next": make() if self.random.random() < 0.4 else None}

        return reference, make

    def value(self, depth):
        kinds = [self.string, self.string, self.integer, self.number, self.listed, self.simple]
        if depth > 0:
            kinds += [
                self.array,
                self.object,
                self.object,
                self.union,
                self.tagged_union,
                self.tree,
            ]
        return self.random.choice(kinds)(depth - 1)


def generate(seed, depth=3):
    """A schema, and three valid texts in different styles."""
    maker = Maker(seed)
    schema, make = maker.value(depth)
    schema = {**schema, "$defs": maker.definitions}
    styles = [{}, {"separators": (",", ":")}, {"indent": 2}]
    return schema, [json.dumps(make(), ensure_ascii=False, **style) for style in styles]


def _refuse_constant(name):
    raise ValueError(f"{name} is not JSON")


def validate(text, schema):
    instance = json.loads(text, parse_constant=_refuse_constant)
    json.dumps(instance, ensure_ascii=False, allow_nan=False).encode()  # no infinity or half a pair
    import jsonschema  # A GPU host, which imports this module too, need not have it.

    validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    validator(schema, format_checker=validator.FORMAT_CHECKER).validate(instance)
