"""Requests that a proxy in front might read in another way, in plain HTTP and over TLS."""

import json
import re

import pytest
from certificates import Authority, tls_flags
from http_rig import MIB, starter

POST = b"POST /echo HTTP/1.1\r\nHost: a\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
GOOD = CHUNKED + b'2;a="b"\r\ngo\r\n2\r\nod\r\n0\r\nA: b\r\n\r\n'
SMUGGLED = POST + b"Content-Length: 8\r\n\r\nsmuggled"
AMBIGUOUS = [
    (b"POST /echo HTTP/1.1\nHost: a\n\n", "bare LF"),
    (POST + b"A: b\nContent-Length: 0\r\n\r\n", "bare LF"),
    (POST + b"A: b\rContent-Length: 0\r\n\r\n", "bare CR"),
    (POST + b"A: b\r\n Content-Length: 0\r\n\r\n", "folded"),
    (POST + b"Content-Length : 0\r\n\r\n", "before a header's colon"),
    (POST + b"Content-Length: 0\r\nContent-Length: 60\r\n\r\n", "two different content-lengths"),
    (POST + b"Content-Length: 0\r\nContent-Length: +0\r\n\r\n", "bad content-length"),
    (POST + b"Content-Length: 65\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "both"),
    (POST + b"Transfer-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "single"),
    (CHUNKED.replace(b"1.1", b"1.0") + b"0\r\n\r\n", "HTTP/1.0"),
    (POST + b"Host: b\r\n\r\n", "two host"),
    (CHUNKED + b"1;\nx\r\n0\r\n\r\n", "bare LF"),
    (CHUNKED + b"1\r\nx\r\n0x\r\n\r\n", "chunk size"),
    (CHUNKED + b"0\r\nA: b\r\n\n", "bare LF"),
    (CHUNKED + b"1;" + b"x" * 140_000 + b"\r\nx\r\n0\r\n\r\n", "too large"),
]


@pytest.fixture(scope="module", params=["plain", "tls"])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("framing")
    for start in starter(folder):
        if request.param == "plain":
            yield start()
        else:
            authority = Authority(folder)
            yield start(*tls_flags(authority.issue("server")), tls=authority.client())


def responses_until_close(client):
    """The status and the body of each."""
    _, *parts = re.split(rb"HTTP/1\.1 (\d{3}) .*?\r\n\r\n", client.read_to_close(), flags=re.S)
    return list(zip(map(int, parts[::2]), parts[1::2], strict=True))


def assert_refused(client, cause, before=()):
    *answered, (status, body) = responses_until_close(client)
    assert (answered, status) == (list(before), 400)
    assert cause in json.loads(body)["error"]["message"]


def test_an_ambiguous_request_is_refused_and_ends_its_connection(server):
    for request, cause in AMBIGUOUS:
        client = server.connect()
        client.send(request + SMUGGLED)
        assert_refused(client, cause)


def test_the_requests_before_it_are_answered(server):
    for request, cause in AMBIGUOUS:
        client = server.connect()
        assert client.ask("POST", "/echo", b"kept alive").body == b"kept alive"
        client.send(GOOD * 2 + request + SMUGGLED)
        assert_refused(client, cause, [(200, b"good")] * 2)


def test_a_request_may_be_split_anywhere(server):
    other = server.connect()
    bad = POST + b"Content-Length: 0\r\nContent-Length: 60\r\n\r\n"
    both = GOOD + bad
    for cut in range(1, len(both) - 2):
        client = server.connect()
        client.send(both[:cut])
        other.stats()  # The server has taken a turn, and so has read the first part.
        client.send(both[cut:] + SMUGGLED)
        assert_refused(client, "two different", [(200, b"good")])
        client.close()


def test_a_body_that_follows_100_continue_is_checked(server):
    client = server.connect()
    client.send(POST + b"Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n")
    assert client.sock.recv(MIB) == b"HTTP/1.1 100 Continue\r\n\r\n"
    client.send(b"1\nx\r\n0\r\n\r\n")
    assert_refused(client, "bare LF")


def test_the_refusal_reaches_a_client_that_is_still_sending(server):
    client = server.connect()
    client.send(POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n" + bytes(8 * MIB))
    assert_refused(client, "two different")


def test_a_body_may_hold_anything(server):
    body = b"".join(request for request, _ in AMBIGUOUS)
    client = server.connect()
    assert client.ask("POST", "/echo", body).body == body
    assert client.ask("POST", "/echo", iter([body, body])).body == body * 2
