"""Real SGLang on the CPU, as a server on loopback. Only its compiled kernels are left out."""

import contextlib
import json
import os
from pathlib import Path

from real_engine import RealEngine, python_of

MODEL = "tiny"
FLAGS = [
    "--host=127.0.0.1",
    f"--served-model-name={MODEL}",
    "--device=cpu",
    "--dtype=float32",
    "--attention-backend=torch_native",
    "--sampling-backend=pytorch",
    "--disable-overlap-schedule",
    "--context-length=2048",
    "--max-total-tokens=4096",
    "--max-running-requests=4",
    "--enable-metrics",
    "--sleep-on-idle",
]
ENVIRONMENT = {
    "PYTHONPATH": str(Path(__file__).with_name("sglang_kernels")),
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
}


def write_reciter(folder, scripts):
    """A model of scripted.py, with a tokenizer that can also find the scripts' tokens in a text."""
    import scripted

    spelled = {name: list(map(scripted._spell, tokens)) for name, tokens in scripts.items()}
    scripted.write(folder, spelled)
    path = folder / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    used = {token for tokens in spelled.values() for token in tokens}
    vocabulary = {
        token if len(token) == 1 or token in used else f"[unused{number}]": number
        for token, number in tokenizer["model"]["vocab"].items()
    }
    # WordPiece takes the longest token that fits, and so needs no merges.
    tokenizer["model"] = {
        "type": "WordPiece",
        "vocab": vocabulary,
        "unk_token": "?",
        "continuing_subword_prefix": "",
        "max_input_chars_per_word": 1 << 16,
    }
    tokenizer["pre_tokenizer"] = tokenizer["decoder"] | {
        "add_prefix_space": False,
        "use_regex": False,
    }
    path.write_text(json.dumps(tokenizer))
    return folder


class Sglang(RealEngine):
    """`flags` follow FLAGS, and so override them."""

    def __init__(self, model, log_path, *flags):
        command = [python_of("sglang"), "-m", "sglang.launch_server", f"--model-path={model}"]
        super().__init__([*command, *FLAGS, *flags], ENVIRONMENT, log_path)

    def pid_of(self, role):
        """Of its "scheduler" or its "detokenizer"."""
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                is_own = os.getpgid(int(folder.name)) == self.process.pid
                if is_own and (folder / "cmdline").read_text().startswith(f"sglang::{role}"):
                    return int(folder.name)
        raise ProcessLookupError(f"SGLang has no {role}")
