"""One real engine behind relays, which lose its streams at the events that a test chooses."""

import json
import urllib.request

from continued import Answer, ask
from relay import Fault, Relay
from waiting import wait_until

# A relay that has lost a stream is out of use for a second, so there must be enough of them.
RELAY_COUNT = 8


class PlannedRelay(Relay):
    """Whichever relay has the next stream cuts it, after as many events as the plan says next."""

    def __init__(self, url, plan):
        self.plan = plan
        super().__init__(url)

    def take_fault(self, exchange, partial):
        is_ours = exchange.is_stream and b'"user": "test"' in exchange.body
        if is_ours and not partial and self.plan[:1] == [exchange.events]:
            self.plan.pop(0)
            return Fault("cut", exchange.events, False, b"", alone=True)
        return None


class Fleet:
    def __init__(self, rig, url):
        self.rig, self.url, self.plan = rig, url, []
        rig.workers += [PlannedRelay(url, self.plan) for _ in range(RELAY_COUNT)]
        rig.start("--policy=round-robin", "--warm-up=0", "--foreign-stall-timeout=60s")

    def undisturbed(self, path, body):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request, timeout=60) as response:
            return Answer(response.read())

    def streams_that_began_with_joined_tokens(self):
        return sum(post.first_tokens > 1 for relay in self.rig.workers for post in relay.posts)

    def ask(self, path, body, *cuts):
        """An engine that falls behind joins tokens into one event, so a late cut may not strike."""
        wait_until(lambda: self.rig.metric("workers", routable="true") > len(cuts))
        self.plan[:] = cuts
        return ask(self.rig, path, body | {"user": "test"})
