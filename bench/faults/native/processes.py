"""Processes that the event loop watches, and that a signal can never mistake for others."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence


class Process:
    def __init__(self, pid: int, on_exit: Callable[[], None]) -> None:
        self.fd: int | None = os.pidfd_open(pid)
        self.on_exit = on_exit
        self.stop_count = 0
        asyncio.get_running_loop().add_reader(self.fd, self.note_exit, self.fd)

    def note_exit(self, fd: int) -> None:
        asyncio.get_running_loop().remove_reader(fd)
        os.close(fd)
        self.fd = None
        self.on_exit()

    @property
    def is_alive(self) -> bool:
        return self.fd is not None

    def send(self, number: signal.Signals) -> None:
        if self.fd is not None:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self.fd, number)

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        """It goes on only when no fault holds it any more."""
        self.stop_count += 1
        self.send(signal.SIGSTOP)
        try:
            yield
        finally:
            self.stop_count -= 1
            if self.stop_count == 0:
                self.send(signal.SIGCONT)


class Child(Process):
    """It dies with this process, even of SIGKILL. Its standard error comes as lines."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        on_line: Callable[[bytes], None],
        on_exit: Callable[[int], None],
    ) -> None:
        self.pipe, writing = os.pipe()
        self.popen = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=writing,
            env=environment,
            process_group=0,
        )
        os.close(writing)
        os.set_blocking(self.pipe, False)
        self.rest = b""
        self.on_line = on_line
        super().__init__(self.popen.pid, lambda: on_exit(self.reap()))
        asyncio.get_running_loop().add_reader(self.pipe, self.read)

    def read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            *lines, self.rest = (self.rest + os.read(self.pipe, 1 << 16)).split(b"\n")
            for line in lines:
                self.on_line(line)

    def reap(self) -> int:
        """Ends its ranks too. Until it is waited for, the group's id can be nobody else's."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.read()
        asyncio.get_running_loop().remove_reader(self.pipe)
        os.close(self.pipe)
        return self.popen.wait()
