"""The relay strikes where it is told to, or the tests that rely on it would prove nothing."""

import contextlib
import http.client
import http.server
import threading

import pytest
from relay import Relay
from waiting import DEADLINE_S, wait_until

EVENTS = [b'data: {"n":%d}\n\n' % n for n in range(6)] + [b"data: [DONE]\n\n"]
WHOLE = b"".join(EVENTS)


class Streamer(http.server.BaseHTTPRequestHandler):
    """The path is the size of its writes."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        response = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
        response += b"Transfer-Encoding: chunked\r\n\r\n"
        response += b"".join(b"%x\r\n%s\r\n" % (len(event), event) for event in [*EVENTS, b""])
        size = int(self.path[1:])
        with contextlib.suppress(ConnectionError):
            for start in range(0, len(response), size):
                self.wfile.write(response[start : start + size])


@pytest.fixture
def relay():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Streamer) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        with contextlib.closing(Relay(f"http://127.0.0.1:{server.server_port}")) as relay:
            yield relay
        server.shutdown()


def post(relay, body=b"{}", write_size=1000):
    connection = http.client.HTTPConnection("127.0.0.1", relay.port, timeout=DEADLINE_S)
    connection.request("POST", f"/{write_size}", body, {"Connection": "close"})
    return connection.getresponse()


def received(response):
    data = b""
    with contextlib.suppress(http.client.IncompleteRead):
        while piece := response.read1():
            data += piece
    return data


@pytest.mark.parametrize("write_size", [1, 1000])
@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_cut_comes_after_exactly_so_many_events(relay, count, write_size):
    fault = relay.cut(count)
    assert received(post(relay, write_size=write_size)) == b"".join(EVENTS[:count])
    assert fault.has_struck
    with pytest.raises(ConnectionRefusedError):
        post(relay)
    relay.restore()
    assert received(post(relay)) == WHOLE


@pytest.mark.parametrize("write_size", [1, 1000])
def test_a_cut_inside_an_event(relay, write_size):
    relay.cut(2, partial=True)
    data = received(post(relay, write_size=write_size))
    assert WHOLE.startswith(data)
    assert len(b"".join(EVENTS[:2])) < len(data) < len(b"".join(EVENTS[:3]))


def test_one_stream_freezes_and_flows_on_when_restored(relay):
    fault = relay.freeze(3, matching=b"this", alone=True)
    assert received(post(relay, b"another")) == WHOLE and not fault.has_struck
    frozen = post(relay, b"this")
    wait_until(lambda: fault.has_struck)
    assert received(post(relay, b"this")) == WHOLE
    assert [(each.body, each.events) for each in relay.open_streams()] == [(b"this", 3)]
    relay.restore()
    assert received(frozen) == WHOLE
