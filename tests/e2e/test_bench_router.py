"""bench/router's own programs still work with the router. No figure is judged here."""

import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from paths import BUILD, ROOT
from waiting import DEADLINE_S


@pytest.mark.slow
def test_the_parts_without_a_model_report_on_both_kinds_of_worker():
    command = [sys.executable, ROOT / "bench/router", f"--build={BUILD}", "--rounds=1"]
    command += ["--scale=0.02", "--proxies=lockstep,lockstep-plain", "--wedge-cap=2"]
    command += ["requests", "events", "latency", "memory", "choice", "wedge"]
    output = subprocess.check_output(command, text=True, timeout=4 * DEADLINE_S)
    for name in ["lockstep", "lockstep-plain"]:
        assert len(re.findall(rf"^\| {name} +\| -?\d", output, re.MULTILINE)) == 4, output
        assert re.search(rf"^\| {name} +\| frozen", output, re.MULTILINE), output
    assert len(re.findall(r"^(met|MISSED) ", output, re.MULTILINE)) == 7, output


@pytest.mark.slow
def test_the_mock_passes_for_vllm_and_gets_its_token_ids_back():
    command = [sys.executable, ROOT / "bench/router", f"--build={BUILD}", f"--baseline={BUILD}"]
    command += ["--rounds=1", "--scale=0.02", "foreign-events", "own-workers"]
    output = subprocess.check_output(command, text=True, timeout=4 * DEADLINE_S)
    assert len(re.findall(r"^(met|MISSED) .* this build / ", output, re.MULTILINE)) == 4, output


@pytest.mark.parametrize(
    ("flags", "body", "cause"),
    [
        ([], b"{}", "an unexpected answer"),
        (["--stream"], b"data: [DONE]\n\n", "an unexpected event"),
        (["--stream"], b": keep-alive\n\n", "a stream ended early"),
    ],
)
def test_the_load_generator_notices_an_answer_that_is_not_whole(flags, body, cause):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        command = [BUILD / "bench/routing/load", f"--port={server.server_port}", "--once", *flags]
        outcome = json.loads(subprocess.check_output([*command, f"--duration={DEADLINE_S}s"]))
    assert (outcome["whole"], outcome["failed"]) == (0, 1)
    assert outcome["first_failure"].startswith(cause)
