"""Asking servers, and waiting for what they say."""

import http.client
import json
import time
from collections.abc import Callable
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")

DEADLINE_S = 120


def wait_for(what: str, condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + DEADLINE_S
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {DEADLINE_S} s for {what}")
        time.sleep(0.005)
    return result


def connect(url: str) -> http.client.HTTPConnection:
    return http.client.HTTPConnection(url.removeprefix("http://"), timeout=DEADLINE_S)


def status_of(url: str) -> Json:
    connection = connect(url)
    connection.request("GET", "/status")
    status: Json = json.load(connection.getresponse())
    connection.close()
    return status
