"""Strikes a rank or a worker, and checks the verdict that follows."""

import json
import os
import random
import signal
import time
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path

from faults.polling import Json, status_of, wait_for

# What is done to a rank, and the verdict that must follow.
RANK_FAULTS = {
    "rank frozen": "rank_stalled",
    "rank frozen, then thawed": "rank_stalled",
    "rank spins": "rank_stalled",
    "rank killed": "rank_died",
    "rank crashes": "rank_died",
    "rank skips a collective": "collective_mismatch",
}
INJECTED = {"rank spins": "spin", "rank crashes": "crash", "rank skips a collective": "skip"}
WORKER_FAULTS = ["supervisor frozen", "worker frozen", "worker killed"]


class Saboteur:
    def __init__(self, url: str, folder: Path, seed: int) -> None:
        self.url = url
        self.folder = folder
        self.random = random.Random(seed)
        self.delays: dict[str, list[float]] = defaultdict(list)
        self.right: Counter[str] = Counter()
        self.incidents: set[tuple[str, str]] = set()

    def workers(self) -> list[Json]:
        workers: list[Json] = status_of(self.url)["workers"]
        return workers

    def is_whole(self) -> bool:
        """Also notes every incident, so that those which no fault explains are counted."""
        workers = self.workers()
        for worker in workers:
            for incident in (worker["status"] or {}).get("incidents", []):
                self.incidents.add((worker["url"], incident["time"]))
        return all(worker["routable"] for worker in workers)

    def busy_worker(self) -> tuple[str, Json] | None:
        url = self.random.choice(self.workers())["url"]
        status = status_of(url)
        return (url, status) if status["state"] == "ready" and status["load"]["running"] else None

    def inject(self, rule: Json) -> None:
        """Returns when a rank has acted on it. See tests/faults/rules.h."""
        draft = self.folder / "draft"
        draft.write_text(json.dumps(rule | {"once": True}))
        path = draft.rename(self.folder / "next.fault")
        wait_for("the fault to strike", lambda: not path.exists())

    def strike_rank(self, fault: str, url: str, status: Json) -> None:
        rank = self.random.choice(status["ranks"])
        if fault in INJECTED:
            rule = {"action": INJECTED[fault], "worker": status["pid"], "rank": rank["rank"]}
            phase = self.random.choice(["attention", "mlp", "all_reduce"])
            place = {"layer": self.random.randrange(3)}
            self.inject(rule | place | ({} if rule["action"] == "skip" else {"phase": phase}))
        else:
            os.kill(rank["pid"], signal.SIGKILL if fault == "rank killed" else signal.SIGSTOP)
        struck = time.time()

        def verdict() -> Json | None:
            time.sleep(0.02)
            return next(
                (i for i in status_of(url)["incidents"] if i not in status["incidents"]), None
            )

        incident = wait_for("a verdict", verdict)
        self.delays[fault].append(
            max(0, datetime.fromisoformat(incident["time"]).timestamp() - struck)
        )
        self.right[fault] += (incident["reason"], incident["rank"]) == (
            RANK_FAULTS[fault],
            rank["rank"],
        )
        self.incidents.add((url, incident["time"]))
        if fault == "rank frozen, then thawed":
            os.kill(rank["pid"], signal.SIGCONT)
        wait_for("the group to recover", lambda: status_of(url)["state"] == "ready")

    def strike_worker(self, fault: str, url: str, status: Json) -> None:
        """The verdict here is the router's: that this worker, and no other, is unroutable."""
        send = os.killpg if fault == "worker frozen" else os.kill
        send(status["pid"], signal.SIGKILL if fault == "worker killed" else signal.SIGSTOP)
        struck = time.time()
        lost = wait_for(
            "the router", lambda: [w["url"] for w in self.workers() if not w["routable"]]
        )
        self.delays[fault].append(time.time() - struck)
        self.right[fault] += lost == [url]
        if fault != "worker killed":
            time.sleep(self.random.uniform(0, 1.5))
            send(status["pid"], signal.SIGCONT)

    def strike(self) -> str:
        fault = self.random.choice([*RANK_FAULTS, *WORKER_FAULTS])
        time.sleep(self.random.uniform(0.1, 0.5))
        strike = self.strike_rank if fault in RANK_FAULTS else self.strike_worker
        strike(fault, *wait_for("a busy worker", self.busy_worker))
        wait_for("the fleet to recover", self.is_whole)
        return fault
