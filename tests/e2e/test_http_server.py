"""The HTTP server that routers and workers share, through real sockets."""

import collections
import contextlib
import http.client
import os
import random
import socket
import struct
from pathlib import Path

import pytest
from http_rig import KEY, MIB, PATIENCE_S, bearer, error_of, starter, streamed, wait_until_asleep
from waiting import wait_until

start = pytest.fixture(starter, name="start")


def test_one_connection_carries_whole_streamed_and_head_responses(start):
    client = start().connect()
    body = bytes(range(256)) * 1000
    assert client.ask("POST", "/echo", body).body == body
    assert client.ask("POST", "/echo", iter([b"in ", b"chunks"])).body == b"in chunks"

    response = client.ask("GET", "/stream", None, {"X-Count": 30, "X-Size": 300})
    assert response.body == streamed(30, 300)
    assert response.headers["content-type"] == "text/event-stream"
    assert response.headers["cache-control"] == "no-cache"
    assert response.headers["x-accel-buffering"] == "no"

    assert int(client.ask("HEAD", "/stats").headers["content-length"]) > 0
    assert client.ask("HEAD", "/stream", None, {"X-Count": 3, "X-Size": 3}).status == 200
    assert client.ask("GET", "/stream", None, {"X-Count": 0}).body == b""
    assert client.stats() == {"open": 0, "gone": 0, "thread": 0}


def test_pipelined_requests_are_answered_in_order_and_writes_coalesce(start):
    client = start().connect()
    client.send(
        b"GET /stream HTTP/1.1\r\nx-count: 1\r\nx-size: 3\r\n\r\n"
        + b"GET /burst HTTP/1.1\r\nx-count: 128\r\n\r\n" * 500
        + b"GET /stream HTTP/1.0\r\nconnection: keep-alive\r\nx-count: 2\r\nx-size: 2\r\n\r\n"
    )
    responses = client.read_to_close().split(b"HTTP/1.1 200 OK\r\n")[1:]
    assert [response.split(b"\r\n\r\n", 1)[1] for response in responses] == [
        b"3\r\naaa\r\n0\r\n\r\n",
        *[b"100\r\n" + b"ab" * 128 + b"\r\n0\r\n\r\n"] * 500,
        b"bbaa",
    ]


def test_unknown_paths_and_methods(start):
    server = start()
    assert "GET /nowhere" in error_of(server.ask("GET", "/nowhere%ff?a=b"), 404)["message"]
    response = server.ask("DELETE", "/stats")
    assert error_of(response, 405)["code"] == "method_not_allowed"
    assert response.headers["allow"] == "GET, HEAD"


def test_a_line_break_cannot_add_a_header(start):
    response = start().ask("POST", "/echo/%0d%0aadded:%20yes", b"")
    assert response.headers["x-path"] == "/echo/  added: yes"
    assert "added" not in response.headers


def test_only_http_1_is_spoken(start):
    server = start()
    upgrade = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    assert server.ask("GET", "/stats", None, upgrade).status == 200
    client = server.connect()
    client.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    assert client.read_to_close().startswith(b"HTTP/1.1 400 ")


@pytest.mark.parametrize(
    ("headers", "status", "cause"),
    [
        ({"Content-Length": "many"}, 400, "content-length"),
        ({"Transfer-Encoding": "gzip"}, 400, "transfer-encoding"),
        ({"Transfer-Encoding": "chunked"}, 400, "chunked"),
        ({"Expect": "a miracle"}, 417, "expectation"),
    ],
)
def test_bad_framing_is_explained(start, headers, status, cause):
    assert cause in error_of(start().ask("POST", "/echo", b"xyz\r\n", headers), status)["message"]


def test_the_api_key_guards_all_but_the_probes(start, tmp_path):
    (tmp_path / "key").write_bytes(KEY.encode() + b"\r\n")
    server = start(f"--api-key-file={tmp_path / 'key'}")
    for path in ["/livez", "/readyz", "/health", "/metrics"]:
        assert server.ask("GET", path).status == 200
    for path in ["/stats", "/livez/../stats", "/nowhere"]:
        assert error_of(server.ask("GET", path), 401)["code"] == "invalid_api_key"

    wrong_keys = ["", KEY[:-1], KEY + KEY, KEY[:-1] + "x", KEY.upper()]
    for headers in [*map(bearer, wrong_keys), {"Authorization": f"Basic {KEY}"}]:
        response = server.ask("GET", "/stats", None, headers)
        assert error_of(response, 401)["type"] == "authentication_error"
        assert response.headers["www-authenticate"] == "Bearer"
        assert b"0123" not in response.body
    for headers in [bearer(KEY), {"authorization": f"bearer  {KEY} "}]:
        assert server.ask("GET", "/stats", None, headers).status == 200
    assert "0123456" not in server.log.read_text()


@pytest.mark.parametrize(("path", "limit"), [("/echo", 2000), ("/large", 3000)])
def test_a_body_over_the_limit_gets_both_numbers(start, path, limit):
    server = start("--max-body-size=2000")
    assert server.ask("POST", path, b"x" * limit).status == 200
    assert server.ask("POST", path, iter([b"x" * limit])).status == 200
    # The last is far more than the sockets hold: the client reads only once it has sent it all.
    for size in [limit + 1, limit + 5000, 32 * MIB]:
        message = error_of(server.ask("POST", path, b"x" * size), 413)["message"]
        assert f"is {size} bytes, over the limit of {limit} bytes" in message
    message = error_of(server.ask("POST", path, iter([b"x" * MIB] * 16)), 413)["message"]
    assert f"at least 3001 bytes, over the limit of {limit} bytes" in message


def test_a_large_body_stays_in_memory(start):
    server = start("--max-body-size=64MiB")
    body = os.urandom(40 * MIB)
    client = server.connect()
    client.request("POST", "/echo", body)
    response = client.getresponse()  # the request lives until its echo is read
    assert "/tmp/h2o" not in Path(f"/proc/{server.process.pid}/maps").read_text()
    assert response.read() == body


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize(
    ("path", "headers"),
    [("/hold", {}), ("/hold", {"X-Head": 1}), ("/stream", {"X-Count": 10**6, "X-Size": 10})],
)
def test_a_client_that_leaves_is_noticed(start, path, headers, reset):
    server = start()
    client = server.connect()
    client.request("GET", path, None, headers)
    if headers:
        assert client.sock.recv(4096).startswith(b"HTTP/1.1 200 ")
    wait_until(lambda: server.stats()["open"] == 1)
    client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    client.close()
    wait_until(lambda: server.stats() == {"open": 0, "gone": 1, "thread": 0})
    wait_until_asleep(server)


@pytest.mark.parametrize("size", [8 << 10, 8 * MIB])
def test_a_client_that_never_reads_is_cut_and_slows_nobody(start, size):
    server = start()
    client = server.connect()
    client.request("GET", "/stream", None, {"X-Count": 50_000, "X-Size": size})
    response = client.getresponse()
    assert server.ask("GET", "/stream", None, {"X-Count": 9, "X-Size": 9}).body == streamed(9, 9)
    wait_until(lambda: server.stats() == {"open": 0, "gone": 1, "thread": 0})
    with pytest.raises((ConnectionResetError, http.client.IncompleteRead)):
        response.read()


def test_a_client_that_reads_gets_events_of_any_size(start):
    response = start().ask("GET", "/stream", None, {"X-Count": 4, "X-Size": 6 * MIB})
    assert response.body == streamed(4, 6 * MIB)


def test_a_large_end_may_wait_behind_what_is_being_sent(start):
    server = start()
    client = server.connect()
    sizes = {"X-Count": 1, "X-Size": 16 * MIB, "X-Last-Size": 64 * MIB}
    client.request("GET", "/stream", None, sizes)
    response = client.getresponse()
    wait_until(lambda: server.stats()["open"] == 0)
    assert len(response.read()) == 80 * MIB


@pytest.mark.parametrize("threads", [1, 4])
def test_past_the_connection_limit_only_probes_are_served(start, threads):
    server = start("--max-connections=8", f"--threads={threads}")
    admitted = [server.connect() for _ in range(8)]
    assert all(client.ask("GET", "/stats").status == 200 for client in admitted)

    response = server.ask("GET", "/stats")
    assert "limit of 8 connections" in error_of(response, 503)["message"]
    assert (response.headers["retry-after"], response.headers["connection"]) == ("1", "close")

    silent = [server.connect() for _ in range(300)]
    assert server.ask("GET", "/readyz").status == 200
    assert all(client.read_to_close() == b"" for client in silent)
    assert all(client.ask("GET", "/stats").status == 200 for client in admitted)

    admitted[0].close()
    wait_until(lambda: server.ask("GET", "/stats").status == 200)


def test_threads_share_connections_evenly(start):
    server = start("--threads=4")
    clients = [server.connect() for _ in range(100)]
    threads = collections.Counter(client.stats()["thread"] for client in clients)
    assert threads == {0: 25, 1: 25, 2: 25, 3: 25}


def test_the_limit_fits_the_open_file_limit(start):
    server = start(open_files=256)
    clients = [server.connect() for _ in range(500)]
    assert server.ask("GET", "/livez").status == 200
    assert "limit of 64 connections" in error_of(server.ask("GET", "/stats"), 503)["message"]
    assert clients[63].ask("GET", "/stats").status == 200
    log = server.log.read_text()
    assert "limit of 64 connections, set by the open-file limit" in log
    assert "cannot accept" not in log


def test_with_no_descriptor_left_clients_are_refused_and_nothing_spins(start):
    server = start(open_files=256)
    inside = server.connect()
    assert inside.ask("POST", "/hoard").status == 200
    assert all(server.connect().read_to_close() == b"" for _ in range(20))
    wait_until_asleep(server)
    assert server.log.read_text().count("Too many open files") in range(1, 5)
    assert inside.ask("POST", "/hoard").status == 200
    assert server.ask("GET", "/stats").status == 200


def test_draining_closes_each_connection_after_its_response(start):
    server = start()
    pooled = server.connect()
    assert pooled.ask("GET", "/stats").headers["connection"] == "keep-alive"
    server.ask("POST", "/drain")
    assert pooled.ask("GET", "/stats").headers["connection"] == "close"
    assert server.ask("GET", "/stream", None, {"X-Count": 9, "X-Size": 9}).body == streamed(9, 9)


def test_stopping_sends_what_is_ended_and_cuts_the_rest(start):
    server = start()
    server.connect()
    held, never_reads = server.connect(), server.connect()
    held.request("GET", "/hold", None, {"X-Head": 1})
    cut = held.getresponse()
    body = os.urandom(12 * MIB)
    never_reads.request("POST", "/echo", body)
    assert server.ask("POST", "/stop", body).body == body
    assert server.process.wait(PATIENCE_S) == 0
    with pytest.raises(http.client.IncompleteRead):
        cut.read()


def test_random_aborts_leave_nothing_behind(start):
    server = start("--threads=2", "--max-connections=32", "--max-body-size=2000")
    requests = [
        b"GET /hold HTTP/1.1\r\n\r\n",
        b"GET /hold HTTP/1.1\r\nx-head: 1\r\n\r\n",
        b"GET /stream HTTP/1.1\r\nx-count: 5\r\nx-size: 100000\r\n\r\n",
        b"HEAD /stream HTTP/1.0\r\nx-count: 2\r\n\r\n",
        b"POST /echo HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 2\r\n\r\nhi",
        b"POST /echo HTTP/1.1\r\ncontent-length: 9999\r\n\r\nhi",
        b"HEAD /echo HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\nxyz\r\n",
        b"nonsense\r\n\r\n",
    ]
    rng = random.Random(1)
    pool = [server.connect() for _ in range(48)]
    for _ in range(2000):
        slot = rng.randrange(len(pool))
        reset = struct.pack("ii", rng.randrange(2), 0)
        pool[slot].sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset)
        pool[slot].close()
        pool[slot] = server.connect()
        data = b"".join(rng.choices(requests, k=rng.randint(1, 3)))
        with contextlib.suppress(ConnectionError):
            pool[slot].send(data[: rng.choice([len(data), rng.randrange(len(data))])])
    for client in pool:
        client.close()

    wait_until_asleep(server)
    clients = [server.connect() for _ in range(32)]
    assert all(client.ask("GET", "/stats").status == 200 for client in clients)
    assert server.ask("GET", "/stats").status == 503
    stats = clients[0].stats()
    assert stats["open"] == 0
    assert stats["gone"] > 0
