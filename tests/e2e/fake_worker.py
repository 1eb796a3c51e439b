"""A scripted worker that speaks the wire format, for testing the router without a model.

As with a real worker, an answer is a function of the envelope alone: token i comes from the seed
and i. So a test can tell whether what a client got is exactly the undisturbed answer.
"""

import contextlib
import json
import select
import socket
import struct
import threading
import time
from enum import IntEnum, IntFlag
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WIRE_PATH = "/internal/v1/generate"
ENVELOPE = struct.Struct("<4sIB?32sQqQIQ")
PATIENCE_S = 120

Kind = IntEnum("Kind", "HEARTBEAT ACCEPT DATA END ERROR HAND_BACK", start=0)
Reason = IntEnum("Reason", "FULL NOT_READY OTHER_MODEL GROUP_FAILED DRAINED WRONG_VALUES", start=0)
Flag = IntFlag("Flag", "STREAMED SUSPECT FAILED_ALONE BAD_LOGITS")


def frame(kind, data=b"", tokens=(), number=0, flags=0):
    rest = struct.pack(f"<BBHI{len(tokens)}i", kind, flags, number, len(tokens), *tokens) + data
    return struct.pack("<I", len(rest)) + rest


class Attempt:
    """One envelope, and the means for a script to answer it."""

    def __init__(self, worker, handler, raw):
        magic, version, self.endpoint, self.alone, identity, *rest = ENVELOPE.unpack_from(raw)
        self.seed, self.created, self.fingerprint, count, length = rest
        assert (magic, version, len(raw)) == (b"LKST", 1, ENVELOPE.size + 8 * count + length)
        self.id = identity.decode()
        self.tokens = list(struct.iter_unpack("<Ii", raw[ENVELOPE.size :][: 8 * count]))
        self.raw_body = raw[ENVELOPE.size + 8 * count :]
        self.body = json.loads(self.raw_body)
        self.tenant = handler.headers["x-lockstep-tenant"]
        self.worker = worker
        self.handler = handler
        self.position = count
        self.started = False
        self.cancelled = False

    def token(self, position):
        """The choice and the id."""
        return position % self.body.get("n", 1), (self.seed + position * 7919) % 50000

    def event(self, position):
        choice, token = self.token(position)
        event = {"id": self.id, "created": self.created, "choice": choice, "token": token}
        return f"data: {json.dumps(event)}\n\n".encode()

    def answer(self):
        """All that the client should get."""
        positions = range(self.body["max_tokens"])
        if self.body["stream"]:
            return b"".join(map(self.event, positions)) + b"data: [DONE]\n\n"
        return json.dumps({"id": self.id, "tokens": list(map(self.token, positions))}).encode()

    def send(self, data):
        head = b"" if self.started else b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        self.started = True
        self.handler.wfile.write(b"%s%x\r\n%s\r\n" % (head, len(data), data))

    def accept(self):
        assert self.tokens == [self.token(i) for i in range(len(self.tokens))]
        flags = Flag.STREAMED if self.body["stream"] else 0
        self.send(frame(Kind.ACCEPT, struct.pack("<Q", self.worker.fingerprint), flags=flags))
        return self

    def next_frame(self):
        choice, token = self.token(self.position)
        data = self.event(self.position) if self.body["stream"] else b""
        self.position += 1
        return frame(Kind.DATA, data, [token], choice)

    def emit(self, count):
        for _ in range(count):
            self.send(self.next_frame())
        return self

    def last(self, data):
        self.send(data)
        self.send(b"")

    def finish(self):
        self.emit(self.body["max_tokens"] - self.position)
        self.last(frame(Kind.END, b"data: [DONE]\n\n" if self.body["stream"] else self.answer()))

    def error(self, status, message, flags=0):
        body = json.dumps({"error": {"message": message}}).encode()
        self.last(frame(Kind.ERROR, body, number=status, flags=flags))

    def hand_back(self, reason, flags=0):
        self.last(frame(Kind.HAND_BACK, b"as scripted", number=reason, flags=flags))

    def cut(self):
        self.handler.close_connection = True

    def hold(self, release=None, heartbeats=True):
        """Waits until `release` is set. The router's cancelling ends the script."""
        deadline = time.monotonic() + PATIENCE_S
        while not (release and release.is_set()):
            assert time.monotonic() < deadline
            if heartbeats:
                self.send(frame(Kind.HEARTBEAT))
            if select.select([self.handler.connection], [], [], 0.05)[0]:
                raise ConnectionResetError
        return self


def healthy(attempt):
    attempt.accept().finish()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    generated = False

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.worker.connections.add(self.connection)
        with contextlib.suppress(OSError):
            super().handle()
        self.server.worker.connections.discard(self.connection)

    def reply(self, status, body):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        head = b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n" % (status, len(body))
        self.wfile.write(head + body)

    def do_GET(self):
        worker = self.server.worker
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if worker.api_key and self.headers["Authorization"] != f"Bearer {worker.api_key}":
            self.reply(401, {})
        elif self.path == "/status":
            self.reply(200, worker.answer_probe())
            worker.probe_count += 1
        elif self.path != WIRE_PATH:
            worker.plain_requests.append(self.path)
            worker.plain_script(self, body)
        elif self.generated and worker.drops_reused_connections:
            worker.dropped_count += 1
            self.close_connection = True
        else:
            self.generated = True
            self.generate(worker, Attempt(worker, self, body))

    do_POST = do_GET

    def generate(self, worker, attempt):
        worker.running.add(attempt)
        worker.attempts.append(attempt)
        try:
            worker.script(attempt)
        except OSError:
            attempt.cancelled = True
            raise
        finally:
            worker.running.discard(attempt)


class Server(ThreadingHTTPServer):
    allow_reuse_port = True
    request_queue_size = 1024


def echo(handler, body):
    request = {"method": handler.command, "path": handler.path, "body": body.decode()}
    handler.reply(200, request | {"headers": sorted(key.lower() for key in handler.headers)})


class FakeWorker:
    """Set `script` to choose how it answers, and `status` for what /status says."""

    handler = Handler
    tls = None

    def __init__(self, script=healthy, fingerprint=0xF1, api_key=None, **status):
        self.script = script
        self.plain_script = echo
        self.fingerprint = fingerprint
        self.api_key = api_key
        self.status = {"state": "ready", "wire_version": 1, "incidents": []}
        self.status |= {"separates_tenants": True} | status
        self.drops_reused_connections = False
        self.attempts, self.plain_requests = [], []
        self.running, self.connections = set(), set()
        self.probe_count = self.dropped_count = 0
        # Bound but not listening: it keeps the port ours, and refuses, while the worker is down.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.port = self.reservation.getsockname()[1]
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"
        self.server = None
        self.start()

    def answer_probe(self):
        return {"fingerprint": f"{self.fingerprint:016x}"} | self.status

    def start(self):
        self.server = Server(("127.0.0.1", self.port), self.handler)
        if self.tls:
            self.server.socket = self.tls.wrap_socket(
                self.server.socket, server_side=True, do_handshake_on_connect=False
            )
        self.server.worker = self
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def kill(self):
        if self.server:
            self.server.shutdown()
            self.server.server_close()
            self.server = None
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.kill()
        self.reservation.close()
