"""A real engine that is written in Python, as a server on loopback."""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parents[2]
START_TIMEOUT_S = 600


def python_of(name: str) -> str:
    """Installs tests/NAME-requirements.txt, if need be."""
    folder = subprocess.check_output([ROOT / "scripts/engine-env", name], text=True)
    return f"{folder.strip()}/bin/python"


class RealEngine:
    """Starts at once, with a `--port` added to the command; `ready` waits for it."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log_path: Path):
        # This keeps the port between starts.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.port: int = self.reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.log_path = log_path
        self.command = [*command, f"--port={self.port}"]
        # Importing an engine takes several times as long without stored bytecode.
        self.environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **environment}
        self.start()

    def start(self) -> None:
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.environment,
                cwd=self.log_path.parent,
                start_new_session=True,
            )

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def is_healthy(self) -> bool:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)
        with contextlib.closing(connection), contextlib.suppress(OSError):
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False

    def ready(self) -> Self:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self.is_healthy():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise ChildProcessError(f"the engine did not start:\n{self.log()[-5000:]}")
            time.sleep(0.1)
        return self

    def kill(self) -> None:
        """All of its processes. `start` may follow."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def close(self) -> None:
        self.kill()
        self.reservation.close()
