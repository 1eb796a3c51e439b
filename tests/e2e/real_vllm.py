"""Real vLLM on the CPU, as a server on loopback. bench/chaos uses this too."""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
START_TIMEOUT_S = 600
FLAGS = {
    "--host": "127.0.0.1",
    "--served-model-name": "tiny",
    "--dtype": "float32",
    "--max-model-len": "4096",
    "--max-num-seqs": "32",
    "--kv-cache-memory-bytes": "256M",
}
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    # Or the first sampled token waits half a minute for the C++ compiler, even in eager mode.
    "TORCH_COMPILE_DISABLE": "1",
    # Importing it takes several times as long without stored bytecode.
    "PYTHONDONTWRITEBYTECODE": "",
}


def install() -> Path:
    return Path(subprocess.check_output([ROOT / "scripts/vllm-env"], text=True).strip())


def write_model(folder: Path) -> Path:
    """A random Llama, whose heads are the narrowest that vLLM's CPU attention takes."""
    import checkpoints

    return checkpoints.write(folder, "llama3", **checkpoints.heads(4, 2, 32))


class Vllm:
    """Starts at once; `ready` waits for it. `flags` follow FLAGS, and so override them.

    The model runs in the engine core's process, which starts sooner, unless `separate_worker`.
    """

    def __init__(
        self, model: Path | str, log_path: Path, *flags: str, separate_worker: bool = False
    ):
        # This keeps the port between starts.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.port: int = self.reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.log_path = log_path
        self.command = [str(install() / "bin/python"), "-m", "vllm.entrypoints.openai.api_server"]
        self.command += [f"--model={model}", f"--port={self.port}", "--enforce-eager"]
        self.command += [*(f"{flag}={value}" for flag, value in FLAGS.items()), *flags]
        self.environment = os.environ | ENVIRONMENT
        self.environment["VLLM_ENABLE_V1_MULTIPROCESSING"] = str(int(separate_worker))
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

    def ready(self) -> "Vllm":
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self.is_healthy():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise ChildProcessError(f"vLLM did not start:\n{self.log()[-5000:]}")
            time.sleep(0.1)
        return self

    def pids(self) -> dict[str, int]:
        """Of its "api_server", its "engine_core" and, if that is separate, its "worker"."""
        pids = {"api_server": self.process.pid}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.getpgid(int(folder.name)) == self.process.pid:
                    title = (folder / "cmdline").read_bytes()
                    for role, prefix in {"engine_core": b"EngineCore", "worker": b"Worker"}.items():
                        if title.startswith(b"VLLM::" + prefix):
                            pids[role] = int(folder.name)
        return pids

    def kill(self) -> None:
        """All of its processes. `start` may follow."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def close(self) -> None:
        self.kill()
        self.reservation.close()
