"""Which web pages may call the server."""

import pytest
from http_rig import KEY, MIB, bearer, complaint, error_of, starter

PAGE = "https://chat.example.com"

start = pytest.fixture(starter, name="start")


def preflight(server, origin):
    headers = {
        "Origin": origin,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,content-type,x-resumable,last-event-id",
    }
    return server.ask("OPTIONS", "/echo", None, headers)


def test_an_allowed_page_needs_no_key_to_ask_and_can_read_every_answer(start):
    server = start(f"--allowed-origins={PAGE}", f"--api-key={KEY}", "--max-body-size=1MiB")
    asked = preflight(server, PAGE)
    assert asked.status == 200
    assert asked.headers["access-control-allow-methods"] == "POST"
    assert asked.headers["access-control-allow-headers"].startswith("authorization,content-type,")
    assert asked.headers["access-control-allow-headers"].endswith(",x-resumable,last-event-id")

    keyless, keyed = {"Origin": PAGE}, {"Origin": PAGE, **bearer(KEY)}
    responses = [
        asked,
        server.ask("GET", "/burst", None, keyed),
        server.ask("OPTIONS", "/echo", None, keyless),
        server.ask("POST", "/echo", bytes(MIB), keyless),
        server.ask("POST", "/echo", bytes(2 * MIB), keyed),
    ]
    assert [response.status for response in responses] == [200, 200, 401, 401, 413]
    for response in responses:
        assert response.headers.get_all("access-control-allow-origin") == [PAGE]
        assert response.headers["vary"] == "Origin"
        assert "x-request-id, retry-after" in response.headers["access-control-expose-headers"]
        assert "x-resumed" in response.headers["access-control-expose-headers"]
        assert response.headers["x-request-id"]
        assert "access-control-allow-credentials" not in response.headers


@pytest.mark.parametrize("flags", [[], [f"--allowed-origins={PAGE}"]])
def test_other_pages_get_no_permission(start, flags):
    server = start(*flags)
    for origin in [PAGE + ".example.net", PAGE + ":8443", PAGE.replace("https", "http"), "null"]:
        refused = preflight(server, origin)
        assert f"{origin} is not among --allowed-origins" in error_of(refused, 403)["message"]
        for response in [refused, server.ask("GET", "/stats", None, {"Origin": origin})]:
            assert "access-control-allow-origin" not in response.headers


def test_origins_can_be_listed_in_several_ways(start):
    server = start(
        "--allowed-origins=HTTPS://A.example:443/, http://[::1]:3000",
        '--allowed-origins=["http://b.example:80", "vscode-webview://c"]',
    )
    for origin in [
        "https://a.example",
        "http://[::1]:3000",
        "http://b.example",
        "vscode-webview://c",
    ]:
        assert preflight(server, origin).headers["access-control-allow-origin"] == origin
    assert (
        preflight(start('--allowed-origins=["*"]'), PAGE).headers["access-control-allow-origin"]
        == "*"
    )


def test_what_is_not_an_origin_is_refused():
    for value in ["example.com", "https://", "https://*.example.com", f"{PAGE}/path", "null", "a"]:
        assert f'"{value}" is neither * nor SCHEME' in complaint(f"--allowed-origins={value}")
    assert "item 2 is not a string" in complaint('--allowed-origins=["*", 1]')
    assert "--allowed-origins" in complaint('--allowed-origins=["*"')
