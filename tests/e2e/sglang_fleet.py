"""Requests to SGLang, what a client makes of its streams, and relays that lose them."""

import json
import re
import urllib.request

import continued
import relayed_fleet
from continued import CHAT, COMPLETIONS, USAGE
from sglang_scripts import cue
from waiting import wait_until

PLAIN = {"chat_template_kwargs": {"enable_thinking": False}}
OPENED = {"chat_template_kwargs": {"opened": True}}
SAMPLED = {"temperature": 1}
# The last tells a test's requests from the router's own.
COMMON = {"stream": True, "temperature": 0, "user": "test"} | USAGE


def chat(text, **fields):
    return CHAT, {"messages": [{"role": "user", "content": text}]} | COMMON | fields


def completion(prompt, **fields):
    return COMPLETIONS, {"prompt": prompt} | COMMON | fields


def recited_chat(script, **fields):
    return chat(cue(script), **fields)


def recited_completion(script, **fields):
    return completion(cue(script) + "\n", **fields)


class Answer(continued.Answer):
    @staticmethod
    def add(parts, choice, event):
        thought = choice["delta"]["reasoning_content"] if "delta" in choice else None
        parts["reasoning"] += [thought] if thought else []
        continued.Answer.add(parts, choice | {"stop_reason": choice.get("matched_stop")}, event)

    def counts(self):
        return self.usage and [*super().counts(), self.usage.get("reasoning_tokens", 0)]

    def text(self, index=0):
        return self.choices[index]["content"]


def post(url, body, **headers):
    headers |= {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    return urllib.request.urlopen(request, timeout=120)


def undisturbed(url, path, body):
    """SGLang itself gives each choice an id of its own."""
    with post(url + path, body) as response:
        return Answer(re.sub(rb'data: {"id":"\w+"', b'data: {"id":""', response.read()))


def wait_for_probes(rig, count):
    """On a busy machine a worker is ready before its probe ends, and its streams cannot go on."""

    def are_probed():
        ready = [worker for worker in rig.status()["workers"] if worker["state"] == "ready"]
        return len(ready) >= count and all(w["status"].get("fingerprint") for w in ready)

    wait_until(are_probed)


class Fleet(relayed_fleet.Fleet):
    def send(self, path, body, *cuts):
        wait_for_probes(self.rig, len(cuts) + 1)
        for relay in self.rig.workers:
            relay.posts.clear()
        self.plan[:] = cuts
        return self.rig.post(path, json.dumps(body))

    def ask(self, path, body, *cuts):
        status, stream = self.send(path, body, *cuts).result()
        assert status == 200, stream
        return Answer(stream)

    def bodies(self):
        """Of the streams that the last request has taken, in no order."""
        bodies = [json.loads(post.body) for relay in self.rig.workers for post in relay.posts]
        return [body for body in bodies if body.get("user") == "test" and body.get("stream")]

    def check_every_cut(self, path, body):
        expected = undisturbed(self.url, path, body)
        resumes = self.rig.metric("resumes_total")
        self.ask(path, body).check_equals(expected)
        for cut in range(1, len(expected.events) + 1):
            print("cut after", cut)
            self.ask(path, body, cut).check_equals(expected)
        assert self.rig.metric("resumes_total") > resumes
