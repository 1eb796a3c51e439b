"""Real vLLM on the CPU. bench/chaos uses this too."""

import contextlib
import os
import sys
from pathlib import Path

from real_engine import RealEngine, python_of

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
}


def write_model(folder: Path) -> Path:
    """A random Llama, whose heads are the narrowest that vLLM's CPU attention takes."""
    import checkpoints

    sizes = checkpoints.heads(4, 2, 32)
    return Path(checkpoints.write(folder, "llama3", max_position_embeddings=1 << 17, **sizes))


class Vllm(RealEngine):
    """`flags` follow FLAGS, and so override them.

    The model runs in the engine core's process, which starts sooner, unless `separate_worker`.
    """

    def __init__(
        self, model: Path | str, log_path: Path, *flags: str, separate_worker: bool = False
    ):
        command = [python_of("vllm"), "-m", "vllm.entrypoints.openai.api_server"]
        command += [f"--model={model}", "--enforce-eager"]
        command += [*(f"{flag}={value}" for flag, value in FLAGS.items()), *flags]
        environment = ENVIRONMENT | {"VLLM_ENABLE_V1_MULTIPROCESSING": str(int(separate_worker))}
        super().__init__(command, environment, log_path)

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


if __name__ == "__main__":
    write_model(Path(sys.argv[1]))
