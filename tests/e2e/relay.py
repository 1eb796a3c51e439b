"""A TCP relay to put in front of an engine, which can be cut or frozen at an exact point.

One engine behind several relays looks like a fleet, whose members fail and recover at no cost.
bench/chaos uses this too.
"""

import contextlib
import re
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

EVENT = re.compile(rb"data:[^\n]*\n\r?\n")
LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
TOKEN_IDS = re.compile(rb'"token_ids": ?\[([^\]]+)\]')
TEXT = re.compile(rb'"(?:content|reasoning|text)": ?"[^"]')
HEAD_END = b"\r\n\r\n"
CONNECT_TIMEOUT_S = 30


@dataclass
class Exchange:
    """A request that came to the relay, and how far its response has been passed back."""

    method: str
    path: str
    body: bytes
    sent_at: float
    is_stream: bool = False
    events: int = 0
    has_text: bool = False
    is_done: bool = False
    first_tokens: int = 0  # in the first event that has token ids


@dataclass
class Fault:
    action: Literal["cut", "freeze"]
    after: int | None
    partial: bool
    matching: bytes
    alone: bool
    has_struck: bool = False


class Link:
    """One connection. HTTP is read only to find events: the bytes pass unchanged."""

    def __init__(self, relay: "Relay", client: socket.socket):
        self.relay, self.client = relay, client
        self.engine = socket.socket()
        self.accepted_at = time.monotonic()
        self.exchange: Exchange | None = None
        self.is_frozen = self.is_cut = False
        self.request = b""
        self.unparsed = b""  # Of the response: passed on, but not yet a whole head or event.
        self.has_head = False

    def run(self) -> None:
        with self.client, self.engine:
            with contextlib.suppress(OSError):
                self.wait_for_thaw()
                self.engine.settimeout(CONNECT_TIMEOUT_S)
                self.engine.connect(self.relay.target)
                self.engine.settimeout(None)
                for end in (self.client, self.engine):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                requests = threading.Thread(
                    target=self.pump, args=(self.client, self.pass_request), daemon=True
                )
                requests.start()
                self.pump(self.engine, self.pass_response)
                requests.join()
            with self.relay.changed:
                self.relay.links.remove(self)

    def pump(self, source: socket.socket, forward: Callable[[bytes], None]) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                forward(data)
        with contextlib.suppress(OSError):
            self.wait_for_thaw()
        self.cut()

    def wait_for_thaw(self) -> None:
        with self.relay.changed:
            self.relay.changed.wait_for(lambda: self.is_cut or not self.is_frozen)
        if self.is_cut:
            raise ConnectionAbortedError

    def cut(self) -> None:
        with self.relay.changed:
            self.is_cut = True
            self.relay.changed.notify_all()
            for end in (self.client, self.engine):
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def send(self, end: socket.socket, data: bytes) -> None:
        self.wait_for_thaw()
        end.sendall(data)

    def pass_request(self, data: bytes) -> None:
        self.request += data
        head, has_ended, body = self.request.partition(HEAD_END)
        length = LENGTH.search(head)
        if has_ended and len(body) >= (int(length[1]) if length else 0):
            method, path, _ = head.decode("latin-1").split(" ", 2)
            # A connection's first request is not read until a freeze ends.
            sent_at = time.monotonic() if self.exchange else self.accepted_at
            self.exchange = Exchange(method, path, body, sent_at)
            self.request, self.unparsed, self.has_head = b"", b"", False
            if method == "POST":
                self.relay.posts.append(self.exchange)
        self.send(self.engine, data)

    def pass_response(self, data: bytes) -> None:
        exchange = self.exchange
        if exchange is None or (self.has_head and not exchange.is_stream):
            self.send(self.client, data)
            return
        seen, sent, parsed = self.unparsed + data, len(self.unparsed), 0

        def send_up_to(end: int) -> None:
            nonlocal sent
            self.send(self.client, seen[sent:end])
            sent = max(sent, end)

        def strike_if_due(end: int, partial: bool) -> None:
            if fault := self.relay.take_fault(exchange, partial):
                send_up_to(end)
                self.relay.strike(fault, self)

        if not self.has_head and HEAD_END in seen:
            parsed = seen.index(HEAD_END) + len(HEAD_END)
            self.has_head = not seen.startswith(b"HTTP/1.1 100")
            exchange.is_stream = b"text/event-stream" in seen[:parsed]
            strike_if_due(parsed, partial=False)
        for event in EVENT.finditer(seen, parsed) if exchange.is_stream else ():
            strike_if_due((event.start() + event.end()) // 2, partial=True)
            self.wait_for_thaw()
            parsed = event.end()
            exchange.events += 1
            if not exchange.first_tokens and (ids := TOKEN_IDS.search(event[0])):
                exchange.first_tokens = ids[1].count(b",") + 1
            exchange.has_text |= bool(TEXT.search(event[0]))
            exchange.is_done = event[0][5:].strip() == b"[DONE]"
            strike_if_due(parsed, partial=False)
        self.unparsed = seen[parsed:]
        send_up_to(len(seen))


class Relay:
    """Listens at `url`, and passes everything to the server at `target_url`.

    `cut` and `freeze` strike at once, or when a stream has passed exactly `after` events:

    - `partial` lets half of the next event through as well;
    - `matching` counts only streams whose request body holds these bytes;
    - `alone` spares the other connections, and new ones.

    They return the fault, whose `has_struck` a test should check. Each strikes once.
    """

    def __init__(self, target_url: str):
        target = urlsplit(target_url)
        self.target = (target.hostname, target.port)
        self.posts: list[Exchange] = []
        self.links: list[Link] = []
        self.changed = threading.Condition()
        self.faults: list[Fault] = []
        self.is_frozen = False
        # This keeps the port while nothing listens on it, so that connections are refused.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.port: int = self.reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.listener: socket.socket | None = None
        self.restore()

    def cut(
        self,
        after: int | None = None,
        *,
        partial: bool = False,
        matching: bytes = b"",
        alone: bool = False,
    ) -> Fault:
        """As if the engine had died: connections end, and new ones are refused."""
        return self.arm(Fault("cut", after, partial, matching, alone))

    def freeze(
        self,
        after: int | None = None,
        *,
        partial: bool = False,
        matching: bytes = b"",
        alone: bool = False,
    ) -> Fault:
        """As if the engine had been stopped: connections are accepted, and nothing passes."""
        return self.arm(Fault("freeze", after, partial, matching, alone))

    def disarm(self, fault: Fault) -> bool:
        """Returns False if it is too late."""
        with self.changed:
            others = [each for each in self.faults if each is not fault]
            was_armed, self.faults = len(others) < len(self.faults), others
        return was_armed

    def restore(self) -> None:
        """Ends every fault, and forgets those that have not struck. What was frozen flows on."""
        with self.changed:
            self.faults.clear()
            self.is_frozen = False
            for link in self.links:
                link.is_frozen = False
            self.changed.notify_all()
            if self.listener is None:
                self.listener = socket.create_server(("127.0.0.1", self.port), reuse_port=True)
                threading.Thread(target=self.accept, args=(self.listener,), daemon=True).start()

    def open_streams(self) -> list[Exchange]:
        with self.changed:
            exchanges = [link.exchange for link in self.links if not link.is_cut]
        return [each for each in exchanges if each and each.is_stream and not each.is_done]

    def close(self) -> None:
        self.cut()
        self.reservation.close()

    def accept(self, listener: socket.socket) -> None:
        with listener, contextlib.suppress(OSError):
            while True:
                link = Link(self, listener.accept()[0])
                with self.changed:
                    link.is_frozen, link.is_cut = self.is_frozen, listener is not self.listener
                    self.links.append(link)
                threading.Thread(target=link.run, daemon=True).start()

    def arm(self, fault: Fault) -> Fault:
        if fault.after is None:
            assert not (fault.partial or fault.matching or fault.alone), "these need `after`"
            self.strike(fault, None)
        else:
            with self.changed:
                self.faults.append(fault)
        return fault

    def take_fault(self, exchange: Exchange, partial: bool) -> Fault | None:
        with self.changed:
            for fault in self.faults:
                is_due = (fault.after, fault.partial) == (exchange.events, partial)
                if is_due and exchange.is_stream and fault.matching in exchange.body:
                    self.faults.remove(fault)
                    return fault
        return None

    def strike(self, fault: Fault, cause: Link | None) -> None:
        with self.changed:
            fault.has_struck = True
            if fault.action == "freeze":
                self.is_frozen |= not fault.alone
            elif not fault.alone and self.listener:
                self.listener.shutdown(socket.SHUT_RDWR)
                self.listener = None
            for link in [cause] if cause and fault.alone else self.links:
                if fault.action == "freeze":
                    link.is_frozen = True
                else:
                    link.cut()
