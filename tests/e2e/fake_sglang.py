"""A stand-in for SGLang with the qwen3 parser, which recites sglang_scripts.SCRIPTS.

It has one choice, and no tools, stop strings or logprobs. test_sglang_seams.py holds its events to
those of the real server.
"""

import json
import uuid

from fake_engine import DONE, FakeEngine, Request
from fake_engine import Handler as EngineHandler
from sglang_scripts import END, SCRIPTS, cue

CUES = {cue(name).encode(): tokens for name, tokens in SCRIPTS.items()}
VOCABULARY = [bytes([byte]) for byte in range(256)]
VOCABULARY += sorted({END, *CUES, *(t for ts in SCRIPTS.values() for t in ts)} - {*VOCABULARY})


def encode(text):
    rest, ids = text.encode(), []
    while rest:
        token = max(filter(rest.startswith, VOCABULARY), key=len)
        ids.append(VOCABULARY.index(token))
        rest = rest.removeprefix(token)
    return ids


def decode(ids, skips_special=True):
    tokens = [VOCABULARY[each] for each in ids]
    return b"".join(t for t in tokens if t != END or not skips_special).decode(errors="replace")


def render(body):
    """The prompt's ids, and the text that it leaves the assistant to continue."""
    messages, options = list(body["messages"]), body.get("chat_template_kwargs", {})
    so_far = messages.pop()["content"] if body.get("continue_final_message") else ""
    text = "".join(f"[{m['role']}]\n{m['content']}{END.decode()}" for m in messages)
    text += "[assistant]\n"
    if options.get("enable_thinking") is False:
        text += "<think>\n\n</think>\n\n"
    elif options.get("opened"):
        text += "<think>\n"
    return encode(text) + encode(so_far), so_far


def next_token(ids, body):
    if body.get("logit_bias"):
        return int(next(iter(body["logit_bias"])))
    script = next((CUES[VOCABULARY[i]] for i in ids if VOCABULARY[i] in CUES), [b"!"])
    last = VOCABULARY[ids[-1]]
    return VOCABULARY.index([*script, END][script.index(last) + 1 if last in script else 0])


def printable(text):
    """What SGLang sends of a text that ends inside a character."""
    if len(text) > 1 and "\u4e00" <= text[-2] <= "\u9fff":
        return text[:-1]
    return text[: text.rfind(" ") + 1]


def generate(prompt, body, limit):
    """Yields each token, its new text and the finish_reason. The text is cut off by its length."""
    ids, whole, sent = list(prompt), len(decode(prompt)), len(decode(prompt))
    for count in range(1, limit + 1):
        ids.append(next_token(ids, body))
        finish = "stop" if VOCABULARY[ids[-1]] == END else "length" if count == limit else None
        text = decode(ids)
        if text.endswith("\ufffd") and not finish:
            text = text[:whole] + printable(text[whole:])
        else:
            whole = len(text)
        yield ids[-1], text[sent:], finish
        sent = max(sent, len(text))
        if finish:
            return


class Stream:
    def __init__(self, request, kind, prompt):
        self.request, self.prompt = request, prompt
        self.head = {"id": uuid.uuid4().hex, "object": kind, "created": 1, "model": "tiny"}
        self.options = request.body.get("stream_options") or {}
        self.count = self.thought_count = 0

    def usage(self):
        return {
            "prompt_tokens": len(self.prompt),
            "total_tokens": len(self.prompt) + self.count,
            "completion_tokens": self.count,
            "reasoning_tokens": self.thought_count,
            "completion_tokens_details": {"reasoning_tokens": self.thought_count},
        }

    def write(self, **members):
        event = json.dumps(self.head | members, separators=(",", ":"), ensure_ascii=False)
        self.request.send(f"data: {event}\n\n".encode())

    def send(self, output, finish=None, has_usage=False):
        matched = VOCABULARY.index(END) if finish == "stop" else None
        ending = {"logprobs": None, "finish_reason": finish, "matched_stop": matched}
        has_usage &= bool(self.options.get("continuous_usage_stats"))
        usage = {"usage": self.usage()} if has_usage else {}
        self.write(choices=[{"index": 0} | output | ending], **usage)

    def end(self):
        if self.options.get("include_usage"):
            self.write(choices=[], usage=self.usage())
        self.request.send(DONE).send(b"")


def chat(request):
    body = request.body
    prompt, so_far = render(body)
    stream = Stream(request, "chat.completion.chunk", prompt)
    # The scheduler counts a thought until it sees the end of one. Only the parser reads `so_far`.
    counts_thought = body.get("chat_template_kwargs", {}).get("enable_thinking", True)
    is_thinking = (counts_thought or "<think>" in so_far) and "</think>" not in so_far
    stream.send({"delta": {"reasoning_content": None, "role": "assistant", "content": ""}})
    for _, text, finish in generate(prompt, body, body.get("max_tokens") or 100):
        stream.count += 1
        stream.thought_count += counts_thought
        if text in ("<think>", "</think>"):
            is_thinking = text == "<think>"
            counts_thought &= is_thinking
        elif text:
            delta = {"reasoning_content": None}
            delta["reasoning_content" if is_thinking else "content"] = text
            stream.send({"delta": delta}, has_usage=True)
        if finish:
            stream.send({"delta": {"reasoning_content": None}}, finish)
    stream.end()


def complete(request):
    body = request.body
    prompt = encode(body["prompt"]) if isinstance(body["prompt"], str) else body["prompt"]
    stream = Stream(request, "text_completion", prompt)
    for token, text, finish in generate(prompt, body, body.get("max_tokens", 16)):
        stream.count += 1
        ids = {"token_ids": [token]} | ({"prompt_token_ids": prompt} if stream.count == 1 else {})
        stream.send({"text": text} | (ids if body.get("return_token_ids") else {}), finish, True)
    stream.end()


def tokenize(body):
    if isinstance(body.get("prompt"), list):
        lists = list(map(encode, body["prompt"]))
        return {"tokens": lists, "count": list(map(len, lists))}
    ids = render(body)[0] if "messages" in body else encode(body["prompt"])
    return {"tokens": ids, "count": len(ids)}


def detokenize(body):
    ids, skips_special = body["tokens"], body.get("skip_special_tokens", True)
    if isinstance(ids[0], list):
        return {"text": [decode(each, skips_special) for each in ids]}
    return {"text": decode(ids, skips_special)}


class Handler(EngineHandler):
    def do_GET(self):
        if self.path == "/model_info":
            self.reply(200, {"reasoning_parser": "qwen3"})
        else:
            super().do_GET()

    def do_POST(self):
        request = Request(self, self.rfile.read(int(self.headers["Content-Length"])))
        body, is_chat = request.body, self.path == "/v1/chat/completions"
        if self.path in self.server.worker.missing_routes:
            self.reply(404, {"detail": "Not Found"})
        elif self.path in ("/tokenize", "/detokenize"):
            route = tokenize if self.path == "/tokenize" else detokenize
            self.reply(*((501, {}) if body.get("stream") else (200, route(body))))
        elif is_chat and body.get("temperature") == 100:
            ids = [int(*body["logit_bias"]), 0][: 1 if self.server.worker.has_min_p else 2]
            self.reply(200, {"choices": [{"response_token_ids": ids}]})
        elif not body.get("stream"):
            request.finish()
        elif is_chat and body.get("return_token_ids"):
            self.reply(400, {"object": "error", "code": 400})
        else:
            (chat if is_chat else complete)(request)


class FakeSglang(FakeEngine):
    handler = Handler

    def __init__(self, **settings):
        usual = {"owner": "sglang", "has_metrics": False, "missing_routes": (), "has_min_p": False}
        super().__init__(models=["tiny"], **usual | settings)
