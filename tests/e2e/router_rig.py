"""A router process in front of fake workers, and a client that can leave at any moment."""

import http.client
import json
import os
import re
import signal
import subprocess

from fake_worker import PATIENCE_S, FakeWorker
from overrides import last_of_each
from paths import LOCKSTEP
from prometheus_client.parser import text_string_to_metric_families
from waiting import wait_until

KEEP_ALIVE = b": keep-alive\n\n"


def wait_for_probes(worker, count):
    target = worker.probe_count + count
    wait_until(lambda: worker.probe_count >= target)


class Call:
    """A request that has been sent. Reading `response` waits for its head."""

    def __init__(self, port, method, path, body=None, headers=None):
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
        self.connection.request(method, path, body, headers or {})
        self.received = b""
        self._response = None

    @property
    def response(self):
        self._response = self._response or self.connection.getresponse()
        return self._response

    def read_event(self):
        event = self.response.readline() + self.response.readline()
        self.received += event
        return event

    def result(self):
        """The status and the whole body, without keep-alives."""
        self.received += self.response.read()
        self.leave()
        return self.response.status, self.received.replace(KEEP_ALIVE, b"")

    def json(self):
        return json.loads(self.result()[1])

    def error(self):
        """The status, and the error that is the body or else the stream's last event."""
        status, body = self.result()
        if status == 200:
            assert b"[DONE]" not in body and body.endswith(b"\n\n")
            events = [json.loads(event[6:]) for event in body.split(b"\n\n")[:-1]]
            return status, events[-1]["error"]
        return status, json.loads(body)["error"]

    def leave(self):
        self.connection.close()


class Rig:
    def __init__(self, folder):
        self.log_path = folder / "router.log"
        self.workers = []
        self.process = None
        self.headers = {}

    def worker(self, *arguments, **keywords):
        self.workers.append(FakeWorker(*arguments, **keywords))
        return self.workers[-1]

    def start(self, *flags, routable=None, environment=None, discover=False):
        """Unless a test is about silence, a busy machine must not be mistaken for it."""
        command = last_of_each([LOCKSTEP, "router", "--port=0", "--router-threads=3", *flags])
        if not any(flag.startswith("--stall-timeout") for flag in flags):
            command.append("--stall-timeout=60s")
        if not discover:
            command += [f"--worker={worker.url}" for worker in self.workers]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                command, stderr=log, env=os.environ | (environment or {})
            )

        def address():
            assert self.process.poll() is None, self.log()
            return re.search(r"listening on http://127.0.0.1:(\d+)\n", self.log())

        self.port = int(wait_until(address)[1])
        self.wait_routable(len(self.workers) if routable is None else routable)

    def log(self):
        return self.log_path.read_text()

    def get(self, path):
        return Call(self.port, "GET", path, headers=self.headers)

    def post(self, path, body, headers=None):
        return Call(self.port, "POST", path, body, self.headers | (headers or {}))

    def chat(self, **fields):
        body = json.dumps({"stream": True, "max_tokens": 8} | fields)
        return self.post("/v1/chat/completions", body)

    def status(self):
        return self.get("/status").json()

    def entry(self, worker):
        return next(entry for entry in self.status()["workers"] if entry["url"] == worker.url)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics").result()[1].decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"lockstep_router_{name}" and labels.items() <= sample.labels.items()
        )

    def wait_routable(self, count):
        wait_until(lambda: self.metric("workers", routable="true") == count)

    def wait_queued(self, count):
        wait_until(lambda: self.status()["queued"] == count)

    def wait_idle(self):
        def idle():
            status = self.status()
            counts = [entry["in_flight"] for entry in status["workers"]]
            return not any([status["queued"], status["in_flight"], *counts])

        wait_until(idle)
        wait_until(lambda: not any(worker.running for worker in self.workers))

    def close(self):
        """Every test ends with a clean exit, which is also where sanitizers report."""
        try:
            if self.process:
                self.process.send_signal(signal.SIGTERM)
                self.process.send_signal(signal.SIGINT)
                assert self.process.wait(PATIENCE_S) == 0, self.log()
        finally:
            if self.process:
                self.process.kill()
                print(self.log())
            for worker in self.workers:
                worker.close()
