"""Processes that do nothing but keep cores busy."""

import contextlib
import subprocess
import sys

# It ends by itself, in case the test is killed.
PROGRAM = "import time\nend = time.time() + 300\nwhile time.time() < end: pass"


@contextlib.contextmanager
def busy_processes(count, wrapper):
    hogs = [subprocess.Popen([*wrapper, sys.executable, "-c", PROGRAM]) for _ in range(count)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
