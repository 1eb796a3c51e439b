"""A Hugging Face hub on loopback, with a CDN on a second port and faults on request; and a user."""

import contextlib
import fcntl
import hashlib
import json
import os
import random
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from paths import tool
from waiting import wait_until

MODEL = "acme/tiny"
DEADLINE_S = 120
REFUSED = 3
WEIGHTS = "model.safetensors"
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 32,
    "hidden_size": 8,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
SMALL = {
    "config.json": json.dumps(CONFIG).encode(),
    "generation_config.json": b'{"eos_token_id": 1}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",
    "chat_template.jinja": b"",
    "additional_chat_templates/tool_use.jinja": b"{{ tools }}",
}
CONTENT = random.Random(0).randbytes(3_000_000)
FILES = {**SMALL, WEIGHTS: CONTENT}


def is_lfs(name):
    return name.endswith((".safetensors", ".bin", ".gguf"))


def checksum(name, content):
    if is_lfs(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Request:
    server: str  # "hub" or "cdn"
    method: str
    path: str
    headers: dict

    @property
    def is_preview(self):
        """Whether it asks for a range with an end, as only a look at a header does."""
        return not self.headers.get("range", "-").endswith("-")


@dataclass
class Reply:
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut_at: int | None = None  # send only this much of the body and hang up...
    hold: threading.Event | None = None  # ...or, if this is given, wait for it and send the rest


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        path = urlsplit(self.path).path
        reply = self.server.hub.answer(Request(self.server.role, self.command, path, headers))
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        self.wfile.write(reply.body[: reply.cut_at])
        if reply.hold and reply.hold.wait(300):
            self.wfile.write(reply.body[reply.cut_at :])
        elif reply.cut_at is not None:
            self.close_connection = True

    do_HEAD = do_GET


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, hub, role, host, tls=None):
        super().__init__((host, 0), Handler)
        self.hub, self.role = hub, role
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up in many of the tests."""


class FakeHub:
    """Serves MODEL. It redirects as the real hub does, or serves files itself as a mirror does."""

    def __init__(self, files, tls=None, host="127.0.0.1"):
        self.redirects = True
        self.ranges = True  # otherwise it sends the whole file
        self.gate = None  # the token that may read the files
        self.requests = []
        self.commits = {}
        self.refs = {}
        self._faults = []
        self._holds = []
        self._lock = threading.Lock()
        self._servers = [Server(self, "hub", host, tls), Server(self, "cdn", host)]
        self.url, self.cdn_url = (server.url for server in self._servers)
        self.push(files)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for hold in self._holds:
            hold.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def push(self, files, ref="main"):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def fault(self, path_end, change, *, method="GET", times=1, status=(200, 206), preview=False):
        """Passes the next replies that match through change(reply), which may return another."""
        self._faults.append([path_end, (method, preview), status, change, times])

    def alter(self, path_end, *, times=1, preview=False, **fields):
        self.fault(path_end, lambda reply: vars(reply).update(fields), times=times, preview=preview)

    def hold(self, path_end, at, preview=False):
        """Stops the next download after `at` bytes, until the returned event is set."""
        self._holds.append(threading.Event())
        self.alter(path_end, cut_at=at, hold=self._holds[-1], preview=preview)
        return self._holds[-1]

    def downloads(self, name, preview=False):
        """The requests for a file's content, leaving out those that were redirected."""
        return [
            request
            for request in self.requests
            if (request.method, request.is_preview) == ("GET", preview)
            and request.path.endswith("/" + name)
            and not (self.redirects and "/resolve/" in request.path)
        ]

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            reply = self._route(request)
            for fault in self._faults:
                path_end, kind, status, change, times = fault
                matches = (
                    request.path.endswith(path_end) and (request.method, request.is_preview) == kind
                )
                if times and matches and reply.status in status:
                    fault[-1] -= 1
                    return change(reply) or reply
            return reply

    def _route(self, request):
        for prefix, serve in [
            (f"/api/models/{MODEL}/revision/", self._listing),
            (f"/{MODEL}/resolve/", self._resolve),
            ("/api/resolve-cache/", self._content),
            ("/cdn/", self._content),
        ]:
            if request.path.startswith(prefix):
                revision, _, name = request.path.removeprefix(prefix).partition("/")
                commit = self.refs.get(unquote(revision), revision)
                if commit not in self.commits:
                    return Reply(404, {"X-Error-Code": "RevisionNotFound"})
                return serve(request, commit, unquote(name))
        return Reply(401, {"X-Error-Message": "Invalid username or password."})

    def _listing(self, request, commit, name):
        siblings = [{"rfilename": name} for name in self.commits[commit]]
        return Reply(body=json.dumps({"id": MODEL, "sha": commit, "siblings": siblings}).encode())

    def _resolve(self, request, commit, name):
        token = request.headers.get("authorization")
        if self.gate and token != f"Bearer {self.gate}":
            return Reply(403 if token else 401, {"X-Error-Code": "GatedRepo"})
        content = self.commits[commit].get(name)
        if content is None:
            return Reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if not self.redirects:
            return self._content(request, commit, name)
        headers = {"X-Repo-Commit": commit, "X-Linked-ETag": f'"{checksum(name, content)}"'}
        if is_lfs(name):
            headers["X-Linked-Size"] = len(content)
            headers["Location"] = f"{self.cdn_url}/cdn/{commit}/{quote(name)}?signature=secret"
        else:
            headers["Location"] = f"/api/resolve-cache/{commit}/{quote(name)}"
        return Reply(302 if is_lfs(name) else 307, headers, b"Redirecting")

    def _content(self, request, commit, name):
        content = self.commits[commit][name]
        headers = {"ETag": f'"{checksum(name, content)}"', "X-Repo-Commit": commit}
        if request.server == "cdn":
            headers = {"ETag": '"an-object-store-tag-7"'}
        if "range" not in request.headers or not self.ranges:
            return Reply(200, headers, content)
        first, _, last = request.headers["range"].removeprefix("bytes=").partition("-")
        body = content[int(first) : int(last) + 1 if last else None]
        headers["Content-Range"] = f"bytes {first}-{int(first) + len(body) - 1}/{len(content)}"
        return Reply(206, headers, body)


def contents(folder):
    files = [path for path in Path(folder).rglob("*") if not path.is_dir()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


class User:
    """Runs the driver with a home folder of its own and nothing from the outer environment."""

    def __init__(self, home, hub):
        self.home = home
        self.env = {"HOME": str(home), "HF_ENDPOINT": hub.url, "PATH": os.environ["PATH"]}
        self.wrapper = []
        self.processes = []
        self.cache = home / ".cache/huggingface/hub"
        self.repository = self.cache / "models--acme--tiny"
        self.blob = self.repository / "blobs" / checksum(WEIGHTS, CONTENT)
        self.partial = self.blob.with_suffix(".incomplete")
        self.lock = self.cache / ".locks" / self.repository.name / f"{self.blob.name}.lock"

    def start(self, *arguments, model=MODEL, stderr=subprocess.PIPE, **env):
        process = subprocess.Popen(
            [*self.wrapper, tool("model_locate"), model, *arguments],
            env={**self.env, **env},
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )
        self.processes.append(process)
        return process

    def finish(self, process, status=0):
        output, self.log = process.communicate(timeout=DEADLINE_S)
        assert process.returncode == status, self.log
        return json.loads(output) if status == 0 else self.log.splitlines()[-1]

    def locate(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def gets(self, *arguments, **options):
        return contents(self.locate(*arguments, **options)["folder"])

    def refusal(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options), REFUSED)

    def python(self, code, **env):
        return subprocess.Popen(
            [sys.executable, "-c", f"import huggingface_hub as hub\n{code}"],
            env={**self.env, "HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", **env},
            stdout=subprocess.PIPE,
            text=True,
        )

    def wait_for_bytes(self, count):
        wait_until(lambda: self.partial.exists() and self.partial.stat().st_size == count)

    def leave_partial(self, content):
        self.partial.parent.mkdir(parents=True)
        self.partial.write_bytes(content)

    @contextlib.contextmanager
    def holding_the_lock(self):
        self.lock.parent.mkdir(parents=True)
        with self.lock.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
