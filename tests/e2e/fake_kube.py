"""A scripted Kubernetes API server on loopback, for faults that a real one does not make to order.

It stores, lists and watches objects of any kind in one namespace, with versions and conflicts. It
runs no controllers and fills in no defaults.
"""

import base64
import contextlib
import copy
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import threading
import time
import urllib.error
import urllib.request
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from overrides import last_of_each
from paths import LOCKSTEP
from waiting import DEADLINE_S, wait_until

NAMESPACE = "team"
PATH = re.compile(rf"/(?:api|apis/[^/]+)/[^/]+/namespaces/{NAMESPACE}/(\w+)(?:/([^/]+))?(/status)?")


def timestamp(offset_s=0):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + offset_s))


def make_certificate(folder, name):
    """A self-signed certificate for 127.0.0.1, and its key."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *subject, *files], check=True, capture_output=True)
    return certificate, key


def encode(data):
    return base64.b64encode(data).decode()


def failure(code, message):
    return code, {"kind": "Status", "code": code, "message": message}


def selects(selector, item):
    key, equals, value = selector.partition("=")
    labels = item["metadata"].get("labels", {})
    return not key or (labels.get(key) == value if equals else key in labels)


@dataclass
class Request:
    method: str
    kind: str
    name: str | None
    is_status: bool
    query: dict
    token: str
    body: dict | None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.api.connections.add(self.connection)
        with contextlib.suppress(OSError):
            super().handle()
        self.server.api.connections.discard(self.connection)

    def serve(self):
        api, url = self.server.api, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind, name, status = PATH.fullmatch(url.path).groups()
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        query = dict(parse_qsl(url.query))
        request = Request(
            self.command, kind, name, bool(status), query, token, json.loads(body or "null")
        )
        with api.changed:
            api.requests.append(request)
            answer = api.script(request) or api.answer(request)
            data = answer and json.dumps(answer[1]).encode()
        if not answer:
            self.watch(api, request)
            return
        self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n" % (answer[0], len(data)))
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def send_event(self, kind, item):
        """In two pieces, since a client must not count on getting whole lines."""
        line = json.dumps({"type": kind, "object": item}).encode() + b"\n"
        for piece in line[:20], line[20:]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def watch(self, api, request):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        version = int(request.query["resourceVersion"])
        selector = request.query.get("labelSelector", "")
        end = time.monotonic() + int(request.query["timeoutSeconds"])
        while self.connection in api.connections and version >= api.oldest_version:
            with api.changed:
                api.changed.wait(0.05)
                if api.is_quiet:
                    continue
                if version < api.oldest_version:
                    break
                news = [event for event in api.events if event[0] > version]
                version = api.version
            for _, kind, change, item in news:
                if kind == request.kind and selects(selector, item):
                    self.send_event(change, item)
            if time.monotonic() > end:
                self.send_event("BOOKMARK", {"metadata": {"resourceVersion": str(version)}})
                break
        if version < api.oldest_version:
            self.send_event("ERROR", failure(410, "too old resource version")[1])
        self.wfile.write(b"0\r\n\r\n")


class Server(ThreadingHTTPServer):
    allow_reuse_port = True
    request_queue_size = 128


class FakeKube:
    """Set `script` to answer a request in the server's place, with a status and a body."""

    def __init__(self, folder):
        self.folder = folder
        self.certificate, key = make_certificate(folder, "api")
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.certificate, key)
        self.changed = threading.Condition()
        self.objects, self.events, self.requests = {}, [], []
        self.version = self.oldest_version = 1
        self.token = "first"
        self.page_size = 500
        self.is_quiet = False
        self.script = lambda request: None
        self.connections = set()
        # Bound but not listening: it keeps the port ours, and refuses, while the server is down.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.port = self.reservation.getsockname()[1]
        self.account = folder / "account"
        self.account.mkdir()
        (self.account / "ca.crt").write_bytes(self.certificate.read_bytes())
        (self.account / "namespace").write_text(NAMESPACE)
        self.mount_token(self.token)
        self.start()

    def start(self):
        self.server = Server(("127.0.0.1", self.port), Handler)
        self.server.api = self
        self.server.socket = self.tls.wrap_socket(
            self.server.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        if self.server:
            self.server.shutdown()
            self.server.server_close()
            self.server = None
        self.cut_connections()

    def cut_connections(self):
        while self.connections:
            with contextlib.suppress(OSError, KeyError):
                socket.socket.shutdown(self.connections.pop(), socket.SHUT_RDWR)

    def close(self):
        self.stop()
        self.reservation.close()

    def mount_token(self, token):
        (self.account / "new").write_text(token)
        (self.account / "new").replace(self.account / "token")

    def pod_environment(self):
        """With pod_flag(), all that a process sees in a pod; nothing of this machine's cluster."""
        return {
            "KUBECONFIG": "",
            "HOME": str(self.folder),
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.port),
        }

    def pod_flag(self):
        return f"--kube-service-account={self.account}"

    # The store

    def get(self, kind, name):
        with self.changed:
            return copy.deepcopy(self.objects.get((kind, name)))

    def all(self, kind):
        with self.changed:
            found = sorted(name for each, name in self.objects if each == kind)
            return [self.get(kind, name) for name in found]

    def put(self, kind, item, *, tell=True):
        """Stores an object. Without `tell`, watches never hear of it."""
        item = copy.deepcopy(item)
        with self.changed:
            old = self.objects.get((kind, item["metadata"]["name"]))
            self.version += 1
            fresh = {"uid": str(uuid.uuid4()), "creationTimestamp": timestamp(), "generation": 1}
            kept = {key: old["metadata"][key] for key in fresh} if old else fresh
            item["metadata"] = {**item["metadata"], **kept, "namespace": NAMESPACE}
            item["metadata"]["resourceVersion"] = str(self.version)
            if old and old.get("spec") != item.get("spec"):
                item["metadata"]["generation"] += 1
            self.objects[kind, item["metadata"]["name"]] = item
            if tell:
                self.events.append((self.version, kind, "MODIFIED" if old else "ADDED", item))
            self.changed.notify_all()
        return copy.deepcopy(item)

    def delete(self, kind, name, *, tell=True):
        with self.changed:
            item = copy.deepcopy(self.objects.pop((kind, name)))
            self.version += 1
            item["metadata"]["resourceVersion"] = str(self.version)
            if tell:
                self.events.append((self.version, kind, "DELETED", item))
            self.changed.notify_all()

    def forget_history(self):
        """Every watch so far, open or resumed, gets 410 Gone."""
        with self.changed:
            self.version += 1
            self.oldest_version = self.version

    def lists(self, kind):
        return [r for r in self.requests if r.kind == kind and "limit" in r.query]

    def watches(self, kind):
        return [r for r in self.requests if r.kind == kind and "watch" in r.query]

    def writes(self):
        return [r for r in self.requests if r.method != "GET" and r.kind != "leases"]

    # The API

    def answer(self, request):
        """None for a watch."""
        if request.token != self.token:
            return failure(401, "Unauthorized")
        if request.method == "GET" and not request.name:
            return None if "watch" in request.query else self.answer_list(request)
        old = self.get(request.kind, request.name or request.body["metadata"]["name"])
        if request.method == "POST":
            return failure(409, "exists") if old else (201, self.put(request.kind, request.body))
        if not old and (request.method != "PATCH" or request.is_status):
            return failure(404, "not found")
        if request.method == "DELETE":
            assert request.body["preconditions"]["uid"] == old["metadata"]["uid"]
            self.delete(request.kind, request.name)
        if request.method in ("GET", "DELETE"):
            return 200, old
        version = request.body["metadata"].get("resourceVersion")
        if version and version != old["metadata"]["resourceVersion"]:
            return failure(409, "the object has been modified")
        changes = {"status": request.body["status"]} if request.is_status else request.body
        return 200, self.put(request.kind, (old or {}) | changes)

    def answer_list(self, request):
        selector = request.query.get("labelSelector", "")
        items = [item for item in self.all(request.kind) if selects(selector, item)]
        start = int(request.query.get("continue", "+&0")[2:])
        end = start + self.page_size
        metadata = {"resourceVersion": str(self.version)}
        if end < len(items):
            metadata["continue"] = f"+&{end}"
        return 200, {"metadata": metadata, "items": items[start:end]}


class Operator:
    """`lockstep operator`, as in a pod of the fake cluster."""

    def __init__(self, api, log_path, *flags, environment=None):
        self.log_path = log_path
        command = [LOCKSTEP, "operator", "--image=image", "--port=0", "--poll-interval=100ms"]
        with log_path.open("w") as log:
            self.process = subprocess.Popen(
                last_of_each([*command, api.pod_flag(), *flags]),
                stderr=log,
                env=os.environ | api.pod_environment() | (environment or {}),
            )

    def log(self):
        return self.log_path.read_text()

    def wait_for_log(self, pattern):
        def found():
            assert self.process.poll() is None, self.log()
            return re.search(pattern, self.log())

        return wait_until(found)

    def get(self, path):
        url = self.wait_for_log(r"listening on (\S+)\n")[1] + path
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(url, timeout=DEADLINE_S) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name):
        found = re.search(rf"^lockstep_operator_{name} (\S+)$", self.get("/metrics")[1], re.M)
        return found and float(found[1])

    def wait_for_passes(self, count):
        target = self.metric("reconciles_total") + count
        wait_until(lambda: self.metric("reconciles_total") >= target)

    def stop(self):
        """A clean exit, which is also where sanitizers report."""
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(DEADLINE_S) == 0, self.log()
