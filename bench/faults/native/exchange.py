"""One HTTP exchange. Its bytes are only stamped as they come, and are parsed at the end."""

import asyncio
import bisect
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from faults.native.ledger import now


@dataclass
class Response:
    # 0 if not even the head came.
    status: int
    head: bytes
    # The body, with the time at which each piece of it had arrived.
    pieces: list[tuple[float, bytes]]
    is_whole: bool

    @property
    def body(self) -> bytes:
        return b"".join(piece for _, piece in self.pieces)

    def events(self) -> Iterator[tuple[float, bytes | None, bytes]]:
        """The time, id and data of each whole server-sent event."""
        rest = b""
        for at, piece in self.pieces:
            *whole, rest = (rest + piece).split(b"\n\n")
            for event in whole:
                fields = dict(line.partition(b": ")[::2] for line in event.split(b"\n"))
                if b"data" in fields:
                    yield at, fields.get(b"id"), fields[b"data"]


class Recording(asyncio.Protocol):
    def __init__(self) -> None:
        self.data = bytearray()
        self.lengths: list[int] = []
        self.times: list[float] = []
        self.closed = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.data += data
        self.lengths.append(len(self.data))
        self.times.append(now())

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()

    def piece(self, start: int, end: int) -> tuple[float, bytes]:
        index = bisect.bisect_left(self.lengths, min(end, len(self.data)))
        return self.times[index], bytes(self.data[start:end])

    def parse(self) -> Response:
        head_end = self.data.find(b"\r\n\r\n")
        if head_end < 0:
            return Response(0, b"", [], False)
        head, start = bytes(self.data[:head_end]).lower(), head_end + 4
        response = Response(int(head.split()[1]), head, [], False)
        if b"transfer-encoding: chunked" not in head:
            length = int(head.partition(b"content-length:")[2].split()[0])
            response.pieces.append(self.piece(start, start + length))
            response.is_whole = start + length == len(self.data)
            return response
        while not response.is_whole and (line_end := self.data.find(b"\r\n", start)) >= 0:
            size = int(self.data[start:line_end], 16)
            response.pieces.append(self.piece(line_end + 2, line_end + 2 + size))
            response.is_whole = size == 0
            start = line_end + size + 4
        return response


async def post(port: int, path: str, headers: dict[str, str], body: bytes) -> Response:
    """A connection that is refused or broken gives a response that is not whole."""
    fields = headers | {"Host": "127.0.0.1", "Connection": "close", "Content-Length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    recording = Recording()
    with contextlib.suppress(ConnectionError):
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_connection(lambda: recording, "127.0.0.1", port)
        with contextlib.closing(transport):
            transport.write(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + body)
            await recording.closed.wait()
    return recording.parse()
