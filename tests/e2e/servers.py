"""Real workers and routers on loopback, faults to inject into them, and a plain client."""

import contextlib
import http.client
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from overrides import last_of_each
from paths import LOCKSTEP, tool
from prometheus_client.parser import text_string_to_metric_families
from waiting import DEADLINE_S, wait_until

KEEP_ALIVE = b": keep-alive\n\n"
COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"


def is_alive(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0] != "Z"
    return False


class Call:
    """A request that has been sent, and whose response is read as the test sees fit."""

    def __init__(self, port, path, body=None, headers=None, host="127.0.0.1"):
        self.connection = http.client.HTTPConnection(host, port, timeout=DEADLINE_S)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        self.connection.request("GET" if body is None else "POST", path, data, headers or {})
        self.received = b""
        self._response = None

    @property
    def response(self):
        self._response = self._response or self.connection.getresponse()
        return self._response

    @property
    def status(self):
        return self.response.status

    def read_events(self, count):
        for _ in range(count):
            self.received += self.response.readline() + self.response.readline()
        return self

    def body(self):
        """All of it, without keep-alives."""
        deadline = time.monotonic() + DEADLINE_S
        while chunk := self.response.read1():
            assert time.monotonic() < deadline, "the response never ended"
            self.received += chunk
        self.leave()
        return self.received.replace(KEEP_ALIVE, b"")

    def json(self):
        return json.loads(self.body())

    def events(self):
        """Of a stream that must have ended well."""
        *events, done, rest = self.body().split(b"\n\n")
        assert (done, rest) == (b"data: [DONE]", b""), self.received[-500:]
        return [json.loads(event.removeprefix(b"data: ")) for event in events]

    def error(self):
        """The error that is the body, or else the last event of a stream."""
        body = self.body()
        assert b"[DONE]" not in body
        return json.loads(body.strip().split(b"\n\n")[-1].removeprefix(b"data: "))["error"]

    def answer(self):
        """The bytes, less the ids, time and cache hits that differ between requests."""
        body = self.body()
        assert self.status == 200, body
        first = json.loads(body.split(b"\n\n")[0].removeprefix(b"data: "))
        body = re.sub(rb'"cached_tokens":\d+|"call_[0-9a-f]{24}"', b"", body)
        return body.replace(first["id"].encode(), b"").replace(b":%d," % first["created"], b":0,")

    def leave(self):
        self.connection.close()


class Server:
    """A process that serves a port which this object has bound, so that it can start again."""

    def __init__(self, command, log_path, environment, host="127.0.0.1", **options):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.socket = socket.create_server((host, 0), family=family, backlog=4096)
        self.host, self.port = self.socket.getsockname()[:2]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}"
        self.command = last_of_each([*command, f"--listen-fd={self.socket.fileno()}"])
        self.log_path = log_path
        self.options = {"env": {**os.environ, "LOCKSTEP_API_KEY": "", **environment}, **options}
        self.headers = {}
        self.start()

    def start(self):
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                pass_fds=[self.socket.fileno()],
                start_new_session=True,
                **{"stderr": log, **self.options},
            )
        self.pid = self.process.pid
        return self

    def call(self, path, body=None):
        return Call(self.port, path, body, self.headers, self.host)

    def complete(self, prompt, **fields):
        return self.call(COMPLETIONS, {"prompt": prompt, **fields})

    def chat(self, content, **fields):
        return self.call(CHAT, {"messages": [{"role": "user", "content": content}], **fields})

    def status(self):
        return self.call("/status").json()

    def probe(self, path="/readyz"):
        call = self.call(path)
        call.body()
        return call.status

    def metric(self, name, default=None, **labels):
        """The sum of the samples with these labels; with no default, there must be some."""
        families = text_string_to_metric_families(self.call("/metrics").body().decode())
        samples = [sample for family in families for sample in family.samples]
        values = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
        assert values or default is not None, f"no {name} with {labels}"
        return sum(values) if values else default

    def ready(self):
        def is_ready():
            assert self.process.poll() is None, self.log()
            call = self.call("/readyz")
            call.connection.sock.settimeout(1)
            with (
                contextlib.suppress(TimeoutError, ConnectionError),
                contextlib.closing(call.connection),
            ):
                return call.status == 200

        wait_until(is_ready)
        return self

    def log(self):
        return self.log_path.read_text()

    def exit_code(self):
        return self.process.wait(DEADLINE_S)

    def signal_all(self, number):
        """To the process and its ranks."""
        os.killpg(self.pid, number)

    def close(self):
        if self.process.poll() is None:
            self.signal_all(signal.SIGKILL)
        self.process.wait()
        self.socket.close()


class Worker(Server):
    def rank_pids(self):
        return [rank["pid"] for rank in self.status()["ranks"]]

    def incidents(self):
        return self.status()["incidents"]

    def wait_for_incident(self, number=1):
        return wait_until(lambda: self.incidents()[number - 1 :])[0]

    def wait_for_load(self, **load):
        wait_until(lambda: load.items() <= self.status()["load"].items())

    def sequence_count(self):
        return sum(map(self.status()["load"].get, ["running", "waiting"]))

    def wait_for_sequences(self, count):
        wait_until(lambda: self.sequence_count() == count)

    def is_held(self):
        """Whether one of its present ranks has reached a `hold`."""
        return any((self.log_path.parent / f"{pid}.held").exists() for pid in self.rank_pids())

    def assert_no_process_is_left(self):
        with pytest.raises(ProcessLookupError):
            self.signal_all(0)

    def wait_idle(self):
        self.wait_for_load(running=0, waiting=0, kv_usage=0)


class Router(Server):
    def wait_routable(self, count):
        wait_until(lambda: sum(each["routable"] for each in self.status()["workers"]) == count)
        return self


class Fleet:
    """Starts servers, and ends them all. With `faulty`, workers obey inject()."""

    def __init__(self, folder, model):
        self.folder = Path(folder)
        self.model = model
        self.servers = []
        self.numbers = itertools.count()

    def _start(self, kind, command, environment=None, **options):
        log_path = self.folder / f"{kind.__name__.lower()}-{next(self.numbers)}.log"
        environment = {"LOCKSTEP_FAULTS": str(self.folder), **(environment or {})}
        self.servers.append(kind(command, log_path, environment, **options))
        return self.servers[-1]

    def start_worker(self, *flags, model=None, name="tiny", faulty=False, wrapper=(), **options):
        program = tool("lockstep-faulty") if faulty else LOCKSTEP
        command = [*wrapper, program, "worker", f"--served-model-name={name}", "--device=cpu"]
        return self._start(Worker, [*command, f"--model={model or self.model}", *flags], **options)

    def worker(self, *flags, **options):
        return self.start_worker(*flags, **options).ready()

    def start_router(self, workers, *flags, **options):
        command = [LOCKSTEP, "router", *(f"--worker={worker.url}" for worker in workers), *flags]
        return self._start(Router, command, **options)

    def router(self, workers, *flags, **options):
        return self.start_router(workers, *flags, **options).wait_routable(len(workers))

    def kv_cache_size(self, model=None, flags=(), *, tokens):
        """The flag for a cache of so many tokens. A size that is too small tells that of a page."""
        worker = self.start_worker(*flags, "--kv-cache-size=1", model=model)
        worker.exit_code()
        return f"--kv-cache-size={int(worker.log().split()[-1]) * tokens // 16}"

    def inject(self, action, worker=None, **rule):
        """See tests/faults/rules.h. Unlinking the path that this returns ends the fault."""
        path = self.folder / f"{next(self.numbers)}.fault"
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps({"action": action, "worker": worker and worker.pid, **rule}))
        return draft.rename(path)

    def hold(self, position, worker=None):
        """Keeps steps from getting to `position`, while the ranks look healthy."""
        return self.inject("hold", worker, phase="attention", layer=1, position=position)

    def close(self):
        for server in self.servers:
            server.close()
