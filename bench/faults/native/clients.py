"""Clients that repeat seeded requests, and try again only after a router has cut them off."""

import argparse
import asyncio
import itertools
import json
import random

from routing.rig import BenchError

from faults.native import exchange, workload
from faults.native.fleet import Fleet, Router, model_name
from faults.native.ledger import Request, Setback, now
from faults.native.workload import Answer, Event
from faults.polling import DEADLINE_S, Json

PATH = "/v1/chat/completions"
RETRY_S = 0.05


class Clients:
    def __init__(self, arguments: argparse.Namespace, fleet: Fleet) -> None:
        self.fleet = fleet
        self.random = random.Random(arguments.seed)
        self.serials = itertools.count(1)
        bodies = workload.make_requests(arguments.tokens, arguments.system_words)
        self.bodies = {
            tp: [body | {"model": model_name(tp)} for body in bodies] for tp in arguments.tp
        }
        self.expected: dict[int, list[Answer]] = {}
        self.is_stopping = False

    async def learn_answers(self) -> None:
        for tp, bodies in self.bodies.items():
            answers = await asyncio.gather(*map(self.ask, bodies))
            for request, _ in answers:
                if request.error or request.setbacks:
                    raise BenchError(f"an undisturbed request failed: {request.error}")
            self.expected[tp] = [workload.fixed_parts(events) for _, events in answers]

    async def run_client(self, tp: int) -> None:
        while not self.is_stopping:
            index = self.random.randrange(len(self.bodies[tp]))
            request, events = await self.ask(self.bodies[tp][index])
            if request.error:
                await asyncio.sleep(RETRY_S)
                continue
            gaps = (later - earlier for (earlier, _), (later, _) in itertools.pairwise(events))
            request.longest_pause = max(gaps, default=0)
            answer = workload.fixed_parts(events)
            if change := workload.first_change(answer, self.expected[tp][index]):
                request.changed, request.difference = change

    async def ask(self, body: Json) -> tuple[Request, list[Event]]:
        request = Request(f"request-{next(self.serials)}", now())
        self.fleet.ledger.requests[request.id] = request
        # Distinct bodies, as real clients' are: routers remember suspects by their bodies.
        text = json.dumps(body | {"user": request.id}).encode()
        events: list[Event] = []
        try:
            async with asyncio.timeout(DEADLINE_S):
                events = await self.see_through(request, text, body["stream"])
        except TimeoutError:
            request.error = f"it had not ended after {DEADLINE_S} s"
        request.ended = now()
        return request, events

    async def choose_router(self) -> Router:
        while not (ready := [router for router in self.fleet.routers if router.is_ready]):
            await asyncio.sleep(RETRY_S)
        return self.random.choice(ready)

    async def see_through(self, request: Request, body: bytes, is_streamed: bool) -> list[Event]:
        """As docs/resumable-streams.md says. The judge decides whether each setback had a cause."""
        headers = {"X-Request-Id": request.id, "X-Resumable": "1"}
        events: list[Event] = []
        while True:
            place = await self.choose_router()
            router, sent, is_claim = place.life, now(), "Last-Event-ID" in headers
            response = await exchange.post(place.port, PATH, headers, body)
            if response.status == 200 and is_claim and b"x-resumed" not in response.head:
                request.error = "its claim began another answer"
                return events
            if response.status == 200 and is_streamed:
                for at, event_id, data in response.events():
                    events.append((at, data))
                    if event_id:
                        headers["Last-Event-ID"] = event_id.decode()
            elif response.status == 200 and response.is_whole:
                return [(now(), response.body)]

            if response.status == 200 and response.is_whole:
                if not events or events[-1][1] != b"[DONE]":
                    request.error = f"its stream ended with {events[-1:]}"
                return events
            status = response.status if response.is_whole else 0
            error = json.loads(response.body)["error"] if status else {}
            code = error.get("code") or ""
            request.setbacks.append(Setback(sent, now(), router, status, code))
            self.fleet.note(now(), request.id, f"got {status or 'cut'} at {router.name} {error}")
            if status and not (is_claim and code in ("stream_gone", "stream_unreachable")):
                request.error = error["message"]
                return events
            if code == "stream_gone":
                del headers["Last-Event-ID"]
                events.clear()
            elif code or not router.faults:
                await asyncio.sleep(RETRY_S)
