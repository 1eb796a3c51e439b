"""After a loss, the choices of one answer go on side by side. The engines are stand-ins."""

import json
import threading

import fake_sglang
import pytest
from continued import Answer, ask, chat, completion
from fake_engine import Request
from sglang_fleet import PLAIN, recited_chat
from token_engine import TokenEngine, decode, events_of, prompts_of
from waiting import wait_until

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
MOST_AT_ONCE = 16
SHOWN_TOKENS = 2


def prompts(count, **fields):
    """Each prompt begins with its index, which tells the requests that extend them apart."""
    return completion([f"{index}:" for index in range(count)], max_tokens=12, **fields)


def send(request, events):
    for event in events:
        request.engine.token_count += 1
        request.send(event)
    return request


class Fleet:
    """Loses the first stream. `script(request, events)` answers those that extend a choice."""

    def __init__(self, rig, script, stall_timeout="60s", count=2):
        self.rig, self.script = rig, script
        self.lock = threading.Lock()
        self.is_lost = False
        self.extensions = []
        rig.workers += [TokenEngine([]) for _ in range(count)]
        for engine in rig.workers:
            engine.script = self.answer
        rig.start("--policy=round-robin", "--warm-up=0", f"--foreign-stall-timeout={stall_timeout}")

    def answer(self, request):
        engine, body = request.engine, request.body
        events = list(events_of(engine, body))
        request.prompts = prompts_of(engine, body)
        count = len(request.prompts) * body.get("n", 1)
        if count == 1:
            request.choice = decode(request.prompts[0]).partition(":")[0]
            with self.lock:
                self.extensions.append(request)
            self.script(request, events)
            return
        if not self.is_lost:
            self.is_lost = True
            events = events[: count * (SHOWN_TOKENS + ("messages" in body))]
        send(request, events).send(b"")

    def check(self, path, body):
        undisturbed = Answer(b"".join(events_of(self.rig.workers[0], body)))
        ask(self.rig, path, body).check_equals(undisturbed)
        self.rig.wait_idle()

    def count_of(self, request):
        """How many requests to extend have reached the same engine."""
        return sum(each.engine is request.engine for each in self.extensions)


@pytest.mark.parametrize(
    "path, body",
    [
        prompts(3),
        completion("one prompt", n=3, max_tokens=12),
        chat("none", n=3, max_tokens=12),
    ],
    ids=["prompts", "completions", "chats"],
)
def test_no_choice_waits_for_another_to_finish(rig, path, body):
    def script(request, events):
        send(request, events[:3]).hold(until=lambda: fleet.count_of(request) == 3)
        send(request, events[3:]).send(b"")

    fleet = Fleet(rig, script)
    fleet.check(path, body)
    assert (rig.metric("resumes_total"), rig.metric("regenerations_total")) == (1, 0)


def test_the_usage_comes_once_though_every_choice_ends_before_any_usage(rig):
    may_end = threading.Event()

    def script(request, events):
        send(request, events[:-2]).hold(until=may_end.is_set)
        send(request, events[-2:]).send(b"")

    fleet = Fleet(rig, script)
    path, body = prompts(3)
    call = rig.post(path, json.dumps(body))
    while call.received.count(b'"length"') < 3:
        assert call.read_event()
    may_end.set()
    Answer(call.result()[1]).check_equals(Answer(b"".join(events_of(rig.workers[0], body))))
    assert len(fleet.extensions) == 3


class Recording(list):
    """The events of SGLang's answer to a chat with one choice."""

    def __init__(self, body):
        self.body = body
        fake_sglang.chat(self)

    def send(self, event):
        self.extend([event] if event else [])
        return self


def test_each_choice_on_sglang_waits_for_its_own_usage(rig):
    """Only that counts a choice's last token, which has no text."""
    ended, may_end = [], threading.Event()

    class Handler(fake_sglang.Handler):
        def do_POST(self):
            if self.headers["x-lockstep-probe"] or not self.path.startswith("/v1/"):
                super().do_POST()
                return
            request = Request(self, self.rfile.read(int(self.headers["Content-Length"])))
            events = Recording(request.body)
            if request.body["n"] == 2:
                others = [event.replace(b'"index":0', b'"index":1') for event in events]
                send(request, events[:3] + others[:3]).send(b"")
                return
            ended.append(send(request, events[:-2]))
            request.hold(until=lambda: len(ended) == 2)
            request.hold(until=lambda: request is ended[1] or may_end.is_set())
            send(request, events[-2:]).send(b"")

    engine_type = type("Engine", (fake_sglang.FakeSglang,), {"handler": Handler})
    rig.workers += [engine_type(), engine_type()]
    rig.start("--foreign-stall-timeout=60s")
    path, body = recited_chat("plain", n=2, **PLAIN)
    call = rig.post(path, json.dumps(body))
    while b'"finish_reason":"stop"' not in call.received:
        assert call.read_event()
    may_end.set()
    one = Answer(b"".join(Recording(body)))
    answer = Answer(call.result()[1])
    assert answer.choices == {0: one.choices[0], 1: one.choices[0]}
    assert answer.counts()[:2] == [one.counts()[0], 2 * one.counts()[1]]


def test_only_so_many_choices_go_on_at_once(rig):
    may_end, early = threading.Event(), []

    def script(request, events):
        early.append(not may_end.is_set())
        send(request, events[:1]).hold(until=may_end.is_set)
        send(request, events[1:]).send(b"")

    Fleet(rig, script)
    path, body = prompts(MOST_AT_ONCE + 4)
    call = rig.post(path, json.dumps(body))
    while call.received.count(b"data:") < len(body["prompt"]) * SHOWN_TOKENS + MOST_AT_ONCE:
        assert call.read_event()
    may_end.set()
    Answer(call.result()[1]).check_equals(Answer(b"".join(events_of(rig.workers[0], body))))
    assert (sum(early), len(early)) == (MOST_AT_ONCE, MOST_AT_ONCE + 4)


def test_a_worker_with_room_for_one_choice_gets_them_in_turn(rig):
    room, refused = threading.Lock(), []

    def script(request, events):
        if not room.acquire(blocking=False):
            request.reply(429, b"{}")
            refused.append(request)
            return
        send(request, events[:1]).hold(until=lambda: len(refused) == 2)
        room.release()
        send(request, events[1:]).send(b"")

    Fleet(rig, script).check(*prompts(3))
    assert (len(refused), rig.metric("resumes_total"), rig.metric("retries_total")) == (2, 1, 0)


def cut(request):
    request.cut()


def report_error(request):
    request.send(b'data: {"error": {"message": "EngineCore died", "code": 500}}\n\n').send(b"")


def hang(request):
    request.hold()


@pytest.mark.parametrize("fault", [cut, report_error, pytest.param(hang, marks=pytest.mark.slow)])
def test_the_loss_of_one_choice_moves_them_all(rig, fault):
    """The other choices' streams show life throughout, and are the first in the router's list."""

    def script(request, events):
        if request not in fleet.extensions[:3]:
            send(request, events).send(b"")
        elif request.choice == "2":
            fault(send(request, events[:5]).hold(until=lambda: fleet.count_of(request) == 3))
        else:
            textless = b'data: {"choices":[{"index":0,"text":"","token_ids":[]}]}\n\n'
            send(request, events[:2]).hold(each_moment=lambda: send(request, [textless]))

    fleet = Fleet(rig, script, "2s" if fault is hang else "60s", count=3)
    fleet.check(*prompts(3))
    assert (len(fleet.extensions), rig.metric("resumes_total")) == (6, 2)


def test_a_greedy_answer_is_generated_again_at_once_if_one_choice_is_refused(rig):
    def script(request, events):
        if request.choice == "1":
            request.hold(until=lambda: fleet.count_of(request) == 3).reply(400, b"{}")
        else:
            send(request, events[:2]).hold()

    fleet = Fleet(rig, script)
    fleet.check(*prompts(3))
    assert rig.metric("regenerations_total") == 1


def test_an_extended_sample_ends_before_another_choice_is_generated_again(rig):
    """Its new tokens are not those that its seed gives from the beginning."""
    may_refuse, has_refused = threading.Event(), threading.Event()

    def script(request, events):
        if request.choice == "1":
            request.hold(until=may_refuse.is_set).reply(400, b"{}")
            has_refused.set()
            return
        send(request, events[:8]).hold(until=has_refused.is_set)
        probe_count = request.engine.probe_count
        request.hold(until=lambda: request.engine.probe_count > probe_count + 1)
        send(request, events[8:]).send(b"")

    fleet = Fleet(rig, script)
    path, body = prompts(2, temperature=1, seed=7)
    call = rig.post(path, json.dumps(body))
    while call.received.count(b"data:") < 2 * SHOWN_TOKENS + 8:
        assert call.read_event()
    may_refuse.set()
    answer = Answer(call.result()[1])
    undisturbed = Answer(b"".join(events_of(rig.workers[0], body)))
    assert answer.choices[0] != undisturbed.choices[0]
    assert answer.choices[1] == undisturbed.choices[1]
    assert answer.counts() == undisturbed.counts()
    assert (len(fleet.extensions), rig.metric("regenerations_total")) == (2, 1)


def test_a_choice_that_cannot_go_on_ends_the_answer_and_its_other_calls(rig):
    def script(request, events):
        if request.choice == "1":
            request.reply(400, b"{}")
        else:
            send(request, events[:1]).hold()

    Fleet(rig, script)
    path, body = prompts(3, temperature=1)
    assert "refused" in rig.post(path, json.dumps(body)).error()[1]["message"]
    rig.wait_idle()


def test_a_client_that_leaves_cancels_every_choice(rig):
    fleet = Fleet(rig, lambda request, events: send(request, events[:1]).hold())
    path, body = prompts(3)
    call = rig.post(path, json.dumps(body))
    call.read_event()
    wait_until(lambda: len(fleet.extensions) == 3)
    call.response.close()
    call.leave()
    rig.wait_idle()


def test_an_extended_choice_that_is_too_long_to_hold_back_still_ends_well(rig):
    def script(request, events):
        choice = {
            "index": 0,
            "text": "",
            "token_ids": [],
            "logprobs": {"tokens": ["x" * (1 << 20)]},
        }
        names = json.loads(events[0][6:]) | {"choices": [choice]}
        large = [b"data: %s\n\n" % json.dumps(names).encode()] * 17 * (request.choice == "0")
        request.hold(until=lambda: fleet.count_of(request) == 2)
        send(request, large + events).send(b"")

    fleet = Fleet(rig, script)
    assert ask(rig, *prompts(2)).counts() == [4, 24, 28]
