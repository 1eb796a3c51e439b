"""What tests/gpu/run is made of: commands under a deadline, a table, and an archive of logs."""

import contextlib
import io
import os
import re
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

ARCHIVE = "lockstep-gpu-logs.tar.gz"
# The tests leave checkpoints of gigabytes beside their logs.
LOG_SUFFIXES = {".out", ".err", ".log", ".txt"}
MAX_LOG_BYTES = 1 << 20
MAX_CAUSE_CHARACTERS = 400


def explain(problem, cause):
    return f"{problem}: {cause[:MAX_CAUSE_CHARACTERS]}" if cause else problem


def kill_tree(root):
    """A stage's servers start sessions of their own, so its whole tree is found before it dies."""
    doomed = [root]
    for pid in doomed:
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                doomed += map(int, listing.read_text().split())
    for pid in doomed:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def read_log(path):
    """Of one that is too long, the start and the end."""
    with path.open("rb") as log:
        excess = path.stat().st_size - MAX_LOG_BYTES
        if excess <= 0:
            return log.read(MAX_LOG_BYTES)
        start = log.read(MAX_LOG_BYTES // 2)
        log.seek(excess, os.SEEK_CUR)
        return start + b"\n[%d bytes left out]\n" % excess + log.read(MAX_LOG_BYTES // 2)


class Run:
    def __init__(self, logs, environment):
        self.logs = logs
        self.environment = environment
        self.rows = []
        self.start = self.deadline = time.monotonic()

    def note(self, check, passed, detail=""):
        self.rows.append((check, "pass" if passed else "FAIL", detail))

    def execute(self, name, command, turns=1, lines=(), cause_line=-1, **environment):
        """Takes at most its share of the stage's time, of which `turns` commands want one.

        `lines` are its standard input. Returns the standard output, and what went wrong or else
        an empty string. That quotes the line of its standard error with the index `cause_line`.
        """
        print(f"{name} ...", file=sys.stderr, flush=True)
        stem = self.logs / re.sub(r"\W+", "-", name)
        output, errors = stem.with_suffix(".out"), stem.with_suffix(".err")
        seconds = max(self.deadline - time.monotonic(), 0) / turns
        with output.open("w") as stdout, errors.open("w") as stderr:
            streams = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": stderr}
            process = subprocess.Popen(command, env=self.environment | environment, **streams)
        try:
            process.communicate("".join(f"{line}\n" for line in lines).encode(), seconds)
            trouble = process.returncode and f"exit status {process.returncode}"
        except subprocess.TimeoutExpired:
            trouble = f"not done in {seconds:.0f} s"
        finally:
            if process.poll() is None:
                kill_tree(process.pid)
        cause = errors.read_text(errors="replace").strip().split("\n")[cause_line]
        problem = explain(f"{trouble}; see {stem.name}.*", cause) if trouble else ""
        return output.read_text(errors="replace"), problem

    def failures(self):
        return sum(result != "pass" for _, result, _ in self.rows)

    def table(self):
        width = max(len(check) for check, _, _ in self.rows)
        lines = [f"{result:6}{check:{width}}  {text}".rstrip() for check, result, text in self.rows]
        seconds = time.monotonic() - self.start
        lines += ["", f"{self.failures()} of {len(self.rows)} failed in {seconds:.0f} s"]
        return "\n".join(lines)

    def write_archive(self, folder):
        """Replaces the last one in one step, so that it is whole whenever this is killed."""
        draft = folder / f"{ARCHIVE}.part"
        with tarfile.open(draft, "w:gz", compresslevel=6) as archive:
            for path in sorted(self.logs.rglob("*")):
                if path.suffix in LOG_SUFFIXES and path.is_file():
                    content = read_log(path)
                    entry = tarfile.TarInfo(f"lockstep-gpu-logs/{path.relative_to(self.logs)}")
                    entry.size, entry.mtime = len(content), int(path.stat().st_mtime)
                    archive.addfile(entry, io.BytesIO(content))
        draft.replace(folder / ARCHIVE)
