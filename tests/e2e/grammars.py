"""Drives tests/tools/worker/text/follow_grammar.c, which follows a grammar with no model."""

import itertools
import json
import subprocess

import tokenizer_files
from paths import tool
from waiting import DEADLINE_S

STRING = {"type": "string"}
INTEGER = {"type": "integer"}


class Follower:
    def __init__(self, folder, family, eos, more=(), special=()):
        tokenizer = tokenizer_files.build(family)
        tokenizer.add_tokens(['"}', '",', '":', '": "', '"]}', '{"', "},{", "null", "12", "x" * 40])
        tokenizer.add_tokens(["[1,1", "1,1]", '","', '"",""', "],[", ",true"])
        tokenizer.add_special_tokens(["<|call|>", *special])
        tokenizer.add_tokens(list(more))
        tokenizer.save(str(folder / "tokenizer.json"))
        size = tokenizer.get_vocab_size() + 7
        self.command = [tool("follow_grammar"), folder / "tokenizer.json", str(size), eos]

    def run(self, requests):
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        done = subprocess.run(
            self.command,
            input=lines.encode(),
            stdout=subprocess.PIPE,
            check=True,
            timeout=DEADLINE_S,
        )
        return [json.loads(line) for line in done.stdout.splitlines()]

    def ask(self, part, **request):
        (reply,) = self.run([{"part": part, **request}])
        assert "error" not in reply
        return reply

    def accepted(self, part, texts):
        return list(itertools.compress(texts, self.ask(part, texts=texts)["accepted"]))

    def answers(self, schema, count=50):
        return answers_of(self.ask(value(schema), walks=count))

    def error(self, schema, **options):
        return self.run([{"part": value(schema, **options)}])[0].get("error")


def answers_of(reply):
    """Those that ended, of which there must be some."""
    answers = [bytes.fromhex(walk).decode() for walk in reply["walks"] if walk is not None]
    assert answers
    return answers


def value(schema, **options):
    return {"kind": "json", "schema": schema, "name": "S", **options}


def part(kind, *parts, text=""):
    return {"kind": kind, "text": text, "parts": parts}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}
