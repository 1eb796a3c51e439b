"""How each proxy is run: one thread on one core, pooled connections, no buffering, quiet logs."""

import json
from collections.abc import Sequence
from pathlib import Path

from routing import install
from routing.rig import PROXY_CORES, Rig, Server, free_port, pinned

# Lockstep's router before its own workers, with resume; and before those that the peers get.
LOCKSTEP = "lockstep"
LOCKSTEP_PLAIN = "lockstep-plain"
OURS = [LOCKSTEP, LOCKSTEP_PLAIN]
WEB_PROXIES = ["nginx", "haproxy"]
LLM_ROUTERS = ["sglang-router", "vllm-router"]
ALL = [*OURS, *WEB_PROXIES, *LLM_ROUTERS]

MAX_STREAMS = 8000

NGINX = """
daemon off;
master_process off;
pid {folder}/{port}.pid;
error_log stderr crit;
events {{ worker_connections {sockets}; }}
http {{
    access_log off;
    client_max_body_size 16m;
    client_body_buffer_size 1m;
    keepalive_requests 1000000000;
    client_body_temp_path {folder}/nginx;
    proxy_temp_path {folder}/nginx;
    fastcgi_temp_path {folder}/nginx;
    uwsgi_temp_path {folder}/nginx;
    scgi_temp_path {folder}/nginx;
    upstream workers {{
        {servers}
        keepalive 512;
        keepalive_requests 1000000000;
    }}
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        location / {{
            proxy_pass http://workers;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
        }}
    }}
}}
"""

# HAProxy has no timeouts by default. These are the ones in Debian's haproxy.cfg.
HAPROXY = """
global
    nbthread 1
    maxconn {clients}
defaults
    mode http
    timeout connect 5s
    timeout client 50s
    timeout server 50s
listen workers
    bind 127.0.0.1:{port}
    balance roundrobin
    http-reuse always
    option http-no-delay
    option httpchk GET /health
    {servers}
"""


def program(name: str) -> Path:
    """A peer's program, which this installs if need be."""
    return (install.python_program if name in LLM_ROUTERS else install.distribution_program)(name)


def start_lockstep(
    rig: Rig, name: str, workers: Sequence[Server], flags: str, build: Path | None = None
) -> Server:
    command = [(build or rig.build) / "lockstep", "router", "--router-threads=1", "--warm-up=0"]
    command += [*flags.split(), *(f"--worker={worker.url}" for worker in workers)]
    router = rig.start_listening(name, pinned(PROXY_CORES, command))

    def routable_count() -> int:
        return sum(worker["routable"] for worker in json.loads(router.get("/status"))["workers"])

    router.wait_until(lambda: routable_count() == len(workers))
    return router


def start_web_proxy(rig: Rig, name: str, workers: Sequence[Server]) -> Server:
    port, clients = free_port(), MAX_STREAMS + 1000
    path = rig.folder / f"{port}.conf"
    if name == "nginx":
        servers = " ".join(f"server 127.0.0.1:{worker.port};" for worker in workers)
        text = NGINX.format(folder=rig.folder, port=port, sockets=2 * clients, servers=servers)
        flags = ["-e", "stderr", "-c"]
    else:
        servers = "\n    ".join(f"server w{w.port} 127.0.0.1:{w.port} check" for w in workers)
        text = HAPROXY.format(port=port, clients=clients, servers=servers)
        flags = ["-db", "-f"]
    path.write_text(text)
    command = pinned(PROXY_CORES, [program(name), *flags, path])
    proxy = rig.start(name, port, command, {"LD_LIBRARY_PATH": install.library_path()})
    proxy.wait_until(lambda: bool(proxy.get("/health")))
    return proxy


def start_llm_router(rig: Rig, name: str, workers: Sequence[Server], policy: str) -> Server:
    port = free_port()
    command = [program(name), *(["launch"] if name == "sglang-router" else [])]
    command += ["--host=127.0.0.1", f"--port={port}", f"--policy={policy.replace('-', '_')}"]
    command += ["--prometheus-host=127.0.0.1", f"--prometheus-port={free_port()}"]
    command += ["--log-level=error", "--worker-startup-check-interval=1"]
    command += ["--worker-urls", *(worker.url for worker in workers)]
    router = rig.start(name, port, pinned(PROXY_CORES, command), {"TOKIO_WORKER_THREADS": "1"})

    def healthy_count() -> int:
        return int(json.loads(router.get("/readiness")).get("healthy_workers", 0))

    router.wait_until(lambda: healthy_count() == len(workers))
    return router


def start(rig: Rig, name: str, policy: str = "round-robin") -> tuple[Server, list[Server]]:
    """The proxy, ready, and two mock workers of its own."""
    workers = [rig.mock(plain=name != LOCKSTEP) for _ in range(2)]
    if name in OURS:
        return start_lockstep(rig, name, workers, f"--policy={policy}"), workers
    if name in WEB_PROXIES:
        return start_web_proxy(rig, name, workers), workers
    return start_llm_router(rig, name, workers, policy), workers
