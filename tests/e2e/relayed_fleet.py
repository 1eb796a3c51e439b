"""One real engine behind relays, which lose its streams at the events that a test chooses."""

import itertools
import json
import urllib.request

from continued import Answer, ask
from relay import Fault, Relay
from typed_streams import MESSAGES, RESPONSES, decode, essence
from waiting import wait_until

# A relay that has lost a stream is out of use for a second, so there must be enough of them.
RELAY_COUNT = 8
JSON = {"Content-Type": "application/json"}


def halfway(undisturbed):
    """A cut for a stream that has begun. A busy engine's halfway can be in a hidden thought."""
    return lambda exchange: exchange.has_text and exchange.events >= len(undisturbed.events) // 2


class PlannedRelay(Relay):
    """Whichever relay has the next stream cuts it, where the plan says next."""

    def __init__(self, url, plan):
        self.plan = plan
        super().__init__(url)

    def take_fault(self, exchange, partial):
        is_ours = exchange.is_stream and b'"user": "test"' in exchange.body
        if not is_ours or partial or not self.plan:
            return None
        cut = self.plan[0]
        if not (cut(exchange) if callable(cut) else cut == exchange.events):
            return None
        self.plan.pop(0)
        return Fault("cut", exchange.events, False, b"", alone=True)


class Fleet:
    def __init__(self, rig, url, *flags):
        self.rig, self.url, self.plan = rig, url, []
        rig.workers += [PlannedRelay(url, self.plan) for _ in range(RELAY_COUNT)]
        rig.start("--policy=round-robin", "--warm-up=0", "--foreign-stall-timeout=60s", *flags)

    def undisturbed(self, path, body):
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), JSON)
        with urllib.request.urlopen(request, timeout=60) as response:
            return Answer(response.read())

    def streams_that_began_with_joined_tokens(self):
        return sum(post.first_tokens > 1 for relay in self.rig.workers for post in relay.posts)

    def ask(self, path, body, *cuts):
        """An engine that falls behind joins tokens into one event, so a late cut may not strike."""
        wait_until(lambda: self.rig.metric("workers", routable="true") > len(cuts))
        self.plan[:] = cuts
        return ask(self.rig, path, body | {"user": "test"})

    def cut_typed_stream(self, path, body, *cuts):
        """For Responses or Messages."""
        wait_until(lambda: self.rig.metric("workers", routable="true") > len(cuts))
        self.plan[:] = cuts
        body = json.dumps(body | {"model": "tiny", "stream": True, "user": "test"})
        status, stream = self.rig.post(path, body, JSON).result()
        assert status == 200, stream
        return stream

    def check_typed_streams(self, thought, calls, tools):
        """Takes the prompts for an answer that thinks, and one that also calls `tools`."""
        functions = [{"parameters": {"type": "object"}} | tool["function"] for tool in tools]
        blocks = [{"name": each["name"], "input_schema": each["parameters"]} for each in functions]
        functions = [{"type": "function", "strict": False} | each for each in functions]
        for path, prompt, fields, wanted in [
            (RESPONSES, thought, {}, b"reasoning_text.delta"),
            (RESPONSES, calls, {"tools": functions}, b'"function_call"'),
            (MESSAGES, thought, {}, b"thinking_delta"),
            (MESSAGES, calls, {"tools": blocks}, b'"tool_use"'),
        ]:
            messages = [{"role": "user", "content": prompt}]
            body = {"input": messages, "max_output_tokens": 200}
            body = body if path == RESPONSES else {"messages": messages, "max_tokens": 200}
            body |= fields | {"temperature": 0}
            undisturbed = self.cut_typed_stream(path, body)
            assert wanted in undisturbed, undisturbed
            for cut in range(1, len(decode(undisturbed))):
                print(path, prompt, "cut after", cut)
                disturbed = essence(self.cut_typed_stream(path, body, cut))
                for events in itertools.zip_longest(disturbed, essence(undisturbed)):
                    assert events[0] == events[1], events
        assert self.rig.metric("regenerations_total") > 20

    def check_sampled_response(self, **sampling):
        """The router's seed makes it repeatable: the last event agrees with the deltas."""
        body = {"input": "hi", "max_output_tokens": 30} | sampling
        samples = [essence(self.cut_typed_stream(RESPONSES, body)) for _ in range(3)]
        assert not samples[0] == samples[1] == samples[2]
        before = self.rig.metric("regenerations_total")
        events = decode(self.cut_typed_stream(RESPONSES, body, 6))
        assert events[-1]["type"] in ("response.completed", "response.incomplete"), events[-2:]
        parts = [part for item in events[-1]["response"]["output"] for part in item["content"]]
        text = "".join(event.get("delta", "") for event in events)
        assert text.strip() == "".join(part["text"] for part in parts).strip()
        assert self.rig.metric("regenerations_total") == before + 1
