"""A scripted OpenAI-style server that is not Lockstep: it has vLLM's routes and metrics."""

import contextlib
import json
import select
import threading
import time

from fake_worker import PATIENCE_S, FakeWorker
from fake_worker import Handler as WorkerHandler

OPENING = b'data: {"choices":[{"delta":{"role":"assistant","content":""}}]}\n\n'
DONE = b"data: [DONE]\n\n"


def token(number):
    return b'data: {"choices":[{"delta":{"content":"%d"}}]}\n\n' % number


def whole_stream(count):
    return OPENING + b"".join(map(token, range(count))) + DONE


class Request:
    """One request, and the means for a script to answer it."""

    def __init__(self, handler, raw_body):
        self.handler = handler
        self.engine = handler.server.worker
        self.method, self.path, self.headers = handler.command, handler.path, handler.headers
        self.raw_body = raw_body
        self.body = json.loads(raw_body) if raw_body.startswith(b"{") else {}
        self.position = 0
        self.arrived = time.monotonic()
        self.started = self.cancelled = False

    def reply(self, status, body, **headers):
        self.handler.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.handler.send_header(name.replace("_", "-"), value)
        self.handler.end_headers()
        self.handler.wfile.write(body)

    def send(self, data, content_type=b"text/event-stream; charset=utf-8"):
        head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Type: %s\r\n\r\n"
        head = b"" if self.started else head % content_type
        self.started = True
        self.handler.wfile.write(b"%s%x\r\n%s\r\n" % (head, len(data), data))
        return self

    def open(self):
        return self.send(OPENING) if self.body.get("stream") else self

    def emit(self, count):
        for _ in range(count):
            self.engine.token_count += 1
            if self.body.get("stream"):
                self.send(token(self.position))
            self.position += 1
        return self

    def finish(self):
        self.emit(self.body.get("max_tokens", 1) - self.position)
        if self.body.get("stream"):
            self.send(DONE).send(b"")
        else:
            self.reply(200, b'{"from": "%s"}' % self.engine.url.encode())

    def cut(self):
        self.handler.close_connection = True

    def hold(self, until=lambda: False, each_moment=lambda: None):
        """The router's cancelling ends the script."""
        deadline = time.monotonic() + PATIENCE_S
        while not until():
            assert time.monotonic() < deadline
            each_moment()
            if select.select([self.handler.connection], [], [], 0.05)[0]:
                raise ConnectionResetError
        return self


def healthy(request):
    request.open().finish()


def wedged(request):
    """As these engines' API servers do, it opens the answer, and keeps the connection warm."""
    request.open().hold(each_moment=lambda: request.started and request.send(b": ping\n\n"))


class Handler(WorkerHandler):
    def do_GET(self):
        engine = self.server.worker
        request = Request(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
        is_guarded = engine.api_key and self.path.startswith("/v1/")
        if is_guarded and self.headers["Authorization"] != f"Bearer {engine.api_key}":
            self.reply(401, {})
        elif self.path == "/health":
            engine.health_count += 1
            self.reply(engine.health, b"")
        elif self.path == "/v1/models" and engine.models is not None:
            cards = [{"id": name, "root": engine.roots.get(name, "r")} for name in engine.models]
            self.reply(200, {"data": [card | engine.card for card in cards]})
            engine.probe_count += 1
        elif self.path == "/metrics" and engine.has_metrics:
            self.reply(200, engine.metrics())
        elif self.path == "/v1/models" or not self.path.startswith("/v1/"):
            self.reply(404, {"detail": "Not Found"})
        elif self.headers["x-lockstep-probe"]:
            request.hold(until=lambda: not engine.holds_probes).reply(404, b"{}")
        elif self.headers["x-lockstep-canary"] == "timed":
            engine.timed_script(request)
        elif self.headers["x-lockstep-canary"]:
            engine.canaries.append(request)
            engine.canary_script(request)
        else:
            self.generate(engine, request)

    do_POST = do_DELETE = do_GET


class FakeEngine(FakeWorker):
    handler = Handler

    def __init__(self, script=healthy, models=("m",), tls=None, **settings):
        self.canary_script = healthy
        self.timed_script = lambda request: request.reply(200, b"{}")
        self.models = models
        self.owner = "somebody"
        self.roots = {}
        self.health = 200
        self.has_metrics = True
        self.holds_probes = False
        self.kv_usage = 0.25
        self.token_count = self.waiting = self.health_count = 0
        self.canaries = []
        self.tls = tls
        super().__init__(script, api_key=settings.pop("api_key", None))
        vars(self).update(settings)

    @property
    def card(self):
        return {"owned_by": self.owner}

    def wedge(self):
        self.script = self.canary_script = wedged

    def recover(self):
        self.script = self.canary_script = healthy

    def metrics(self):
        values = {
            "num_requests_running": len(self.running),
            "num_requests_waiting": self.waiting,
            "kv_cache_usage_perc": self.kv_usage,
            "generation_tokens_total": self.token_count,
        }
        return "".join(f'vllm:{name}{{engine="0"}} {n}\n' for name, n in values.items()).encode()


@contextlib.contextmanager
def counting_tokens(engine):
    """Somebody else's requests are being answered."""
    stop = threading.Event()

    def count():
        while not stop.wait(0.02):
            engine.token_count += 1

    thread = threading.Thread(target=count)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
