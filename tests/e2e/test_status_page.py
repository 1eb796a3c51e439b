"""The router's page at /, in a real browser."""

import contextlib
import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browser import Browser
from waiting import wait_until

KEY = "sk-page-0123"
MARKUP = "</script><img src=x onerror=\"document.title='owned'\"><b id=planted>&amp;"


@pytest.fixture(scope="module")
def shared_browser(tmp_path_factory):
    with contextlib.closing(Browser(tmp_path_factory.mktemp("browser"))) as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    yield shared_browser
    shared_browser.open("about:blank")
    problems, shared_browser.problems = shared_browser.problems, []
    assert problems == []


def incident(message, reason="rank_stalled"):
    return {"time": "2026-01-02T03:04:05.678Z", "reason": reason, "rank": 1, "message": message}


def ranks(phase="attention"):
    return [{"rank": i, "device": "cpu", "step": 9, "layer": 14, "phase": phase} for i in (0, 1)]


@pytest.mark.slow
def test_the_page_follows_a_stall_and_says_when_the_router_is_silent(browser, rig):
    rig.worker(model="tiny", ranks=ranks(), load={"running": 3, "waiting": 2, "kv_usage": 0.25})
    stalling = rig.worker(model="tiny", ranks=ranks())
    rig.start()
    browser.open(f"http://127.0.0.1:{rig.port}/")
    wait_until(lambda: browser.texts(".total b") == ["2 of 2", "0", "0", "3", "2", "25%"])
    assert browser.texts("#incidents-note") == ["None."]

    stalling.status |= {"state": "stalled", "incidents": [incident("rank 1 is stuck")]}
    wait_until(lambda: browser.texts("#workers .pill") == ["stalled", "ready"])
    assert browser.texts("#workers .address")[0] == stalling.url
    assert browser.texts(".rank.bad") == ["rank 1 cpu · stuck\nattention · layer 14"]
    assert browser.texts("#incidents .message") == ["rank 1 is stuck"]

    rig.process.send_signal(signal.SIGSTOP)
    try:
        assert "cannot be reached" in wait_until(lambda: browser.texts("#failure"))[0]
        assert browser.texts("#router") == ["unreachable"]
    finally:
        rig.process.send_signal(signal.SIGCONT)
    wait_until(lambda: not browser.texts("#failure"))

    backgrounds = set()
    for scheme in ["dark", "light"]:
        browser.set_color_scheme(scheme)
        backgrounds.add(browser.run("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_the_page_names_slow_and_wrong_ranks(browser, rig):
    checked = [rank | {"weights": {"passes": 1, "age_s": 300 * rank["rank"]}} for rank in ranks()]
    rig.worker(ranks=checked, probe={"age_s": 4.2})
    hot = incident("slow", "rank_slow") | {"gpus": [{"rank": 1, "summary": MARKUP}]}
    rig.worker(slowdown=3.14, ranks=[ranks()[1] | {"slowdown": 3.14}], incidents=[hot])
    rig.worker(state="set_aside", ranks=ranks(), incidents=[incident("wrong", "wrong_values")])
    rig.start(routable=2)
    browser.open(f"http://127.0.0.1:{rig.port}/")
    states = ["set_aside", "ready", "3.1\u00d7 slow", "ready"]
    wait_until(lambda: browser.texts("#workers .pill") == states)
    assert browser.texts(".rank.bad") == ["rank 1 cpu · wrong\nattention · layer 14"]
    assert browser.texts(".rank.busy") == ["rank 1 cpu · 3.1\u00d7\nattention · layer 14"]
    assert browser.texts(".checks")[-1] == "probed 4 s ago\nweights checked 5 min ago"
    assert f"slow\nGPU of rank 1: {MARKUP}" in browser.texts("#incidents .message")


def test_text_from_a_worker_stays_text(browser, rig):
    rig.worker(
        model=MARKUP, message=MARKUP, ranks=ranks(MARKUP), incidents=[incident(MARKUP, MARKUP)]
    )
    element = ["b", {"id": "planted"}, "x"]  # the form in which the script describes elements
    odd_rank = dict.fromkeys(["rank", "device", "phase", "layer", "step", "pid"], element)
    rig.worker(
        model=element, load=7, ranks=[None, 1, odd_rank], incidents=[incident(element, element)]
    )
    rig.start()
    browser.open(f"http://127.0.0.1:{rig.port}/")
    wait_until(lambda: len(browser.texts("#workers tr")) == 2)
    assert MARKUP in browser.texts("#incidents .message")
    assert MARKUP in browser.texts("#incidents .pill")
    assert any(MARKUP in text for text in browser.texts("#workers td:first-child"))
    assert sum(MARKUP in text for text in browser.texts(".rank")) == 2
    assert browser.run("document.querySelectorAll('img, #planted').length") == 0
    assert browser.problems == []

    # Were the script ever to slip, the page's policy would stop it.
    slip = "try { document.body.innerHTML = '<b>x</b>' } catch (error) { error.name }"
    assert browser.run(slip) == "TypeError"
    browser.problems.clear()


def test_the_page_says_what_requests_wait_for(browser, rig):
    worker = rig.worker(model=MARKUP, state="loading")
    rig.start(routable=0)
    browser.open(f"http://127.0.0.1:{rig.port}/")
    wait_until(lambda: browser.texts("#workers .pill") == ["loading"])
    call = rig.chat(model=MARKUP)
    wait_until(lambda: browser.texts("#waiting .pill") == ["starting_worker"])
    requests, _, model, _, why = browser.texts("#waiting td")
    assert (requests, model) == ("1", MARKUP) and worker.url in why
    worker.status["state"] = "ready"
    assert call.result()[0] == 200
    wait_until(lambda: not browser.texts("#queue"))


def test_with_an_api_key_the_page_loads_and_asks_for_it(browser, rig):
    rig.worker(model="private-name")
    rig.start(f"--api-key={KEY}")
    assert rig.get("/status").result()[0] == 401
    status, page = rig.get("/").result()
    assert status == 200 and b"private-name" not in page

    url = f"http://127.0.0.1:{rig.port}/"
    browser.open(url)
    wait_until(lambda: browser.texts("#unlock"))
    browser.type("#key", "wrong")
    browser.click("#unlock button")
    wait_until(lambda: browser.texts("#key-note") == ["That key is not correct."])
    browser.type("#key", KEY)
    browser.click("#unlock button")
    assert "private-name" in wait_until(lambda: browser.texts("#workers tr"))[0]
    assert browser.run("location.href") == url
    browser.open(url)
    wait_until(lambda: browser.texts("#workers tr"))
    assert not browser.texts("#unlock")


@contextlib.contextmanager
def page_under_a_prefix(rig, status):
    """The router's own page and policy, beside a /status that would take 1,000 processes."""
    call = rig.get("/")
    policy = call.response.headers["content-security-policy"]
    bodies = {"/prefix/": call.result()[1], "/prefix/status": json.dumps(status).encode()}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Security-Policy", policy)
            self.end_headers()
            self.wfile.write(bodies[self.path])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/prefix/"
        finally:
            server.shutdown()


def test_among_a_thousand_workers_those_in_trouble_come_first(browser, rig):
    rig.worker()
    rig.start()
    common = {"routable": True, "state": "ready", "in_flight": 1, "engine": "vllm", "models": ["m"]}
    workers = [
        {"url": f"http://w{i}:8000", **common, "status": {"incidents": [incident(f"number {i}")]}}
        for i in range(1000)
    ]
    workers[700] |= {"routable": False, "suspected": True, "message": "nothing has moved"}
    workers[2] |= {"warmth": 0.4}
    with page_under_a_prefix(rig, {"state": "ready", "workers": workers}) as url:
        browser.open(url)
        rows = wait_until(lambda: browser.texts("#workers tr"))
        assert len(rows) == len(browser.texts("#incidents tr")) == 50
        assert all(part in rows[0] for part in ["w700:", "vllm · m", "suspected", "nothing has"])
        assert "warming up, 40%" in rows[3]
        assert len(browser.texts("#map i")) == 1000
        browser.click("#more")
        assert len(browser.texts("#workers tr")) == 250
        browser.type("#filter", "W999 ready")
        assert browser.texts("#workers .address") == ["http://w999:8000"]
        assert browser.texts("#incidents .message") == ["number 999"]
        browser.click("#map .bad")
        assert browser.texts("#workers .address") == ["http://w700:8000"]
