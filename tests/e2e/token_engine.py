"""A stand-in for vLLM that has tokens, written from the source of its release 0.32.

A token is three bytes of a script, or a marker. As in vLLM, text is held back for stop strings and
unfinished characters while ids go out at once, and the parser, the grammar and the penalties know
only the tokens that this request has generated.
"""

import codecs
import json
import random
import re
import zlib

from fake_engine import DONE, FakeEngine
from fake_engine import Handler as EngineHandler
from fake_engine import Request as Exchange
from scripted_texts import SCRIPTS, cue

END, THINK, THOUGHT, CALL, CALLED = "<|end|>", "<think>", "</think>", "<tool_call>", "</tool_call>"
MARKERS = [END, THINK, THOUGHT, CALL, CALLED, *map(cue, SCRIPTS)]
MARKER = re.compile("(" + "|".join(map(re.escape, MARKERS)) + ")")
CONTEXT_TOKENS = 400
LAST = {"system_fingerprint": "vllm-0.32.0-1a2b3c4d"}


def pieces_of(text, size):
    for part in MARKER.split(text):
        data = part.encode()
        step = len(data) if part in MARKERS else size
        yield from (data[at : at + step] for at in range(0, len(data), step or 1))


VOCABULARY = [bytes([byte]) for byte in range(256)] + [marker.encode() for marker in MARKERS]
VOCABULARY += [b" \xc3"]
VOCABULARY += sorted({p for s in SCRIPTS.values() for p in pieces_of(s, 3)} - set(VOCABULARY))
IDS = {piece: number for number, piece in enumerate(VOCABULARY)}


def encode(text, size=1):
    return [IDS[piece] for piece in pieces_of(text, size)]


def decode(ids):
    return b"".join(VOCABULARY[token] for token in ids).decode(errors="replace")


def next_token(prompt, made, body, generator):
    """Recites the script that was cued. With no cue it babbles, by chance or by a hash."""
    context = prompt + made
    for name, text in SCRIPTS.items():
        if IDS[cue(name).encode()] in prompt:
            script = encode(text + END, 3)
            if "response_format" in body and IDS[THOUGHT.encode()] in prompt:
                # A grammar that starts afresh opens the object again.
                return script[script.index(IDS[THOUGHT.encode()]) + 1 + len(made)]
            done = max(n for n in range(len(script)) if context[len(context) - n :] == script[:n])
            return script[done]
    if body.get("user") == "Markup":
        return IDS[generator.choice([b"a <", b"b"])]
    if body.get("user") == "Stutter":
        return [*b"ab", *[0x80] * 70, *b"c" * 400][len(context) - context.index(ord("]")) - 1]
    if body.get("temperature") == 0:
        penalty = len(made) if body.get("frequency_penalty") else 0
        generator = random.Random(zlib.crc32(repr(context).encode()) + penalty)
    if VOCABULARY[context[-1]].endswith(b"\xc3"):
        return 0xA9
    if body.get("user") == "Indent":
        return IDS[b" \xc3" if len(context) - context.index(ord("]")) == 21 else b" "]
    return generator.choice(b"abc\xc3" if body.get("user") == "French" else b"abcdefgh")


class Parser:
    def __init__(self, prompt, knows_prompt, has_tools):
        self.has_tools = has_tools
        self.is_in_content = False
        opened, closed = (decode(prompt).rfind(marker) for marker in (THINK, THOUGHT))
        self.state = THINK if knows_prompt and opened > closed else None
        self.text = ""
        self.call_count = 0

    def take(self, text):
        """Returns a delta. What may be the start of a marker waits, even at the answer's end."""
        self.text += text
        delta = {}
        while self.text:
            before, marker, after = [*MARKER.split(self.text, 1), "", ""][:3]
            if not marker and (self.has_tools or not self.is_in_content):
                starts = (
                    at
                    for at in range(len(before))
                    if any(m.startswith(before[at:]) for m in MARKERS)
                )
                at = next(starts, len(before))
                before, after = before[:at], before[at:]
            if self.state == CALL and not marker:
                break
            self.add(delta, before)
            self.text = after
            if not marker:
                break
            self.state = marker if marker in (THINK, CALL) else None
        return delta

    def add(self, delta, text):
        if self.state == CALL:
            call = json.loads(text)
            function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
            entry = {
                "index": self.call_count,
                "id": f"call-{random.random()}",
                "function": function,
            }
            delta.setdefault("tool_calls", []).append(entry)
            self.call_count += 1
        elif text:
            name = "reasoning" if self.state == THINK else "content"
            self.is_in_content = name == "content"
            delta[name] = delta.get(name, "") + text


def limit_of(engine, body, prompt):
    default = engine.default_chat_tokens if "messages" in body else 16
    limit = body.get("max_completion_tokens") or body.get("max_tokens") or default
    return min(limit, engine.max_new_tokens, CONTEXT_TOKENS - len(prompt))


class Choice:
    def __init__(self, engine, body, prompt, index, is_chat):
        self.engine, self.body, self.prompt, self.index = engine, body, prompt, index
        self.parser = (
            Parser(prompt, engine.parser_knows_prompt, "tools" in body) if is_chat else None
        )
        seed = body.get("seed") if engine.obeys_seed else None
        self.generator = random.Random(None if seed is None else seed + index % body.get("n", 1))
        self.limit = limit_of(engine, body, prompt)
        stops = body.get("stop") or []
        self.stops = [stops] if isinstance(stops, str) else stops
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.made, self.text, self.sent, self.offset = [], "", 0, 0
        # After a prompt that ends inside a character, vLLM's first text holds that whole prompt.
        before = self.decoder.decode(b"".join(VOCABULARY[token] for token in prompt))
        self.unfinished = before if self.decoder.getstate()[0] else ""
        self.finish = self.stop = None

    def generate(self):
        token = next_token(self.prompt, self.made, self.body, self.generator)
        self.made.append(token)
        if VOCABULARY[token] == END.encode():
            self.finish = "stop"
            return
        self.unfinished += self.decoder.decode(VOCABULARY[token])
        is_whole = not self.decoder.getstate()[0] and not self.unfinished.endswith("\ufffd")
        if is_whole or self.engine.splits_tokens:
            self.text, self.unfinished = self.text + self.unfinished, ""
        self.finish = "length" if len(self.made) == self.limit else None
        for stop in self.stops:
            if stop in self.text and not self.stop:
                kept = len(stop) if self.body.get("include_stop_str_in_output") else 0
                self.text = self.text[: self.text.index(stop) + kept]
                self.finish, self.stop = "stop", stop

    def step(self):
        before = len(self.made)
        while not self.finish and len(self.made) < before + self.engine.tokens_per_event:
            self.generate()
        ids = self.made[before:]
        holds = self.stops and not self.finish and not self.body.get("include_stop_str_in_output")
        end = max(self.sent, len(self.text) - (max(map(len, self.stops)) - 1 if holds else 0))
        text, self.sent = self.text[self.sent : end], end
        choice = {"index": self.index}
        if self.parser:
            choice["delta"] = self.parser.take(text)
            if self.engine.needs_header and "kv_transfer_params" in self.body:
                choice["delta"] = {}
        else:
            choice["text"] = text
        has_called = self.finish == "stop" and self.parser and self.parser.call_count
        choice["logprobs"] = self.logprobs(ids)
        choice["finish_reason"] = "tool_calls" if has_called else self.finish
        choice["stop_reason"] = self.stop
        return choice, ids

    def name(self, at):
        """A split character goes under its last token, if this request has made all of them."""
        texts = (decode(self.made[start : at + 1]) for start in range(at, max(at - 5, -1), -1))
        return next((text for text in texts if "\ufffd" not in text), "")

    def logprobs(self, ids):
        names = [self.name(at) for at in range(len(self.made) - len(ids), len(self.made))]
        if self.parser:
            entries = [
                {"token": name, "logprob": -1.0, "bytes": [*name.encode()], "top_logprobs": []}
                for name in names
            ]
            return {"content": entries} if self.body.get("logprobs") else None
        offsets = [self.offset + len("".join(names[:at])) for at in range(len(names))]
        self.offset += len("".join(names))
        lists = {"text_offset": offsets, "token_logprobs": [-1.0] * len(ids), "tokens": names}
        lists["top_logprobs"] = [self.engine.likeliest] * len(ids)
        return None if self.body.get("logprobs") is None else lists


def prompts_of(engine, body):
    if "messages" in body:
        given = body.get("kv_transfer_params", {}).get("prompt_token_ids")
        if given and engine.chat_takes_ids:
            return [given]
        content = body["messages"][-1]["content"]
        return [encode(f"[{content if isinstance(content, str) else content[0]['text']}]")]
    prompt = body["prompt"]
    is_list = isinstance(prompt, list) and not isinstance(prompt[0], int)
    prompts = prompt if is_list else [prompt]
    return [each if isinstance(each, list) else engine.encode(each) for each in prompts]


def usage_of(prompt_count, made_count):
    total = prompt_count + made_count
    return {"prompt_tokens": prompt_count, "total_tokens": total, "completion_tokens": made_count}


def chunks_of(engine, body):
    is_chat, count = "messages" in body, body.get("n", 1)
    prompts = prompts_of(engine, body)
    choices = [
        Choice(engine, body, prompts[index // count], index, is_chat)
        for index in range(count * len(prompts))
    ]
    options = body.get("stream_options") or {}
    has_ids = body.get("return_token_ids") and engine.gives_ids
    hides = body.get("include_reasoning") is False

    def chunk(choice, fields, **others):
        if options.get("continuous_usage_stats"):
            others["usage"] = usage_of(len(choice.prompt), len(choice.made))
        if fields.get("finish_reason") and not options.get("include_usage"):
            others |= LAST
        return {"choices": [fields]} | others

    for choice in choices if is_chat else ():
        opening = {"index": choice.index, "delta": {"role": "assistant", "content": ""}}
        yield chunk(choice, opening, prompt_token_ids=choice.prompt if has_ids else None)
    while unfinished := [choice for choice in choices if not choice.finish]:
        for choice in unfinished:
            is_first = not choice.made
            fields, ids = choice.step()
            if hides:
                fields["delta"].pop("reasoning", None)
            fields["token_ids"] = ids if has_ids and not hides else None
            if not is_chat:
                fields["prompt_token_ids"] = choice.prompt if has_ids and is_first else None
            if is_first and body.get("echo") and not has_ids:
                fields["text"] = decode(choice.prompt) + fields["text"]
            if (
                any(
                    fields.get(name) for name in ("delta", "logprobs", "finish_reason", "token_ids")
                )
                or not is_chat
            ):
                yield chunk(choice, fields)
    if options.get("include_usage"):
        made_count = sum(len(choice.made) for choice in choices)
        usage = usage_of(sum(map(len, prompts)), made_count)
        usage |= {"completion_tokens_details": {"reasoning_tokens": 0}} if is_chat else {}
        yield {"choices": [], "usage": usage} | LAST


def events_of(engine, body):
    names = {
        "id": f"id-{random.random()}",
        "object": "chat.completion.chunk" if "messages" in body else "text_completion",
        "created": random.randrange(1 << 30),
        "model": body.get("model", engine.models[0]),
    }
    for chunk in chunks_of(engine, body):
        text = json.dumps(names | chunk, ensure_ascii=engine.escapes, separators=engine.separators)
        yield f"data: {text}\n\n".encode()
    yield DONE


def answer(request, plan=()):
    """`plan` is a list of (events, action). A stream that gets so far takes its first entry."""
    engine, body = request.engine, request.body
    if set(body) & engine.refused_members:
        request.reply(400, b'{"error": {"message": "unknown member"}}')
        return
    limit = limit_of(engine, body, prompts_of(engine, body)[0])
    if (least := body.get("min_tokens", 0)) > limit:
        message = f"min_tokens must be less than or equal to max_tokens={limit}, got {least}."
        request.reply(400, json.dumps({"error": {"message": message}}).encode())
        return
    if not body.get("stream"):
        parts = [chunk["choices"][0] for chunk in chunks_of(engine, body)]
        text = "".join(part.get("text", "") for part in parts)
        whole = {"choices": [{"text": text, "logprobs": parts[0].get("logprobs")}]}
        request.reply(200, json.dumps(whole).encode())
        return
    for count, event in enumerate(events_of(engine, body)):
        if plan and plan[0][0] == count:
            plan.pop(0)[1](request, event)
            return
        engine.token_count += 1
        request.send(event)
    request.send(b"")


class Handler(EngineHandler):
    def do_POST(self):
        engine = self.server.worker
        if self.path != "/detokenize" and not self.headers["x-lockstep-probe"]:
            super().do_POST()
            return
        request = Exchange(self, self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/detokenize":
            answer(request)
        elif engine.detokenizes:
            self.reply(200, {"prompt": decode(request.body["tokens"])})
        else:
            self.reply(404, {})


class TokenEngine(FakeEngine):
    """Engines may share a `plan` of faults. The settings below make other releases and models."""

    handler = Handler
    gives_ids = chat_takes_ids = detokenizes = obeys_seed = parser_knows_prompt = True
    refused_members = frozenset()
    needs_header = False  # As gpt-oss's parser, it finds no text in the middle of a message.
    tokens_per_event = 1
    max_new_tokens = default_chat_tokens = CONTEXT_TOKENS
    splits_tokens = False  # A token that ends inside a character gives the text before that.
    escapes, separators = False, (",", ":")
    likeliest = {"a": -0.5, "b": -1.5, "c": -3.0}  # noqa: RUF012
    encode = staticmethod(encode)

    def __init__(self, plan, **settings):
        super().__init__(lambda request: answer(request, plan), **{"owner": "vllm"} | settings)
        self.canary_script = answer

    @property
    def card(self):
        return super().card | {"max_model_len": CONTEXT_TOKENS}
