"""llama.cpp's real server, from conda-forge."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from needs import require
from waiting import wait_until

BUILD_NUMBER = 9222
KEY = "theirs"


def install():
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    folder = cache / "lockstep" / f"llama-server-{BUILD_NUMBER}"
    if not (folder / "installed").exists():
        require(shutil.which("micromamba"), "micromamba")
        command = ["micromamba", "create", "--quiet", "--yes", "--prefix", folder]
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run([*command, *channel, f"llama.cpp={BUILD_NUMBER}=cpu*"], check=True)
        (folder / "installed").touch()
    return folder / "bin" / "llama-server"


class LlamaServer:
    running = ()

    def __init__(self, model, log_path, *flags):
        command = [install(), "--model", model, "--alias", "tiny", "--api-key", KEY]
        command += ["--host", "127.0.0.1", "--port", "0", "--threads", "1", "--parallel", "4"]
        command += flags
        with log_path.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self.log_path = log_path

    @property
    def url(self):
        def address():
            log = self.log_path.read_text(errors="replace")
            assert self.process.poll() is None, log
            return re.search(r"listening on (http://127.0.0.1:\d+)\s", log)

        return wait_until(address)[1]

    def close(self):
        self.process.kill()
        self.process.wait()
