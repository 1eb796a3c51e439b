"""Continuing other engines' answers, on a stand-in for vLLM that can fail at any event."""

import json
import re

import pytest
from continued import CHAT, FORMAT, REQUESTS, Answer, ask, chat, completion
from router_rig import KEEP_ALIVE
from scripted_texts import SCRIPTS, TOOLS, cue
from token_engine import TokenEngine, decode, encode, events_of
from waiting import wait_until

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
PATIENT = "--foreign-stall-timeout=60s"
SAMPLE = chat("none", temperature=1, max_tokens=30)
PLAIN_SERVER = {
    "owner": "somebody",
    "has_metrics": False,
    "refused_members": {"return_token_ids", "kv_transfer_params"},
    "escapes": True,
    "separators": (", ", ": "),
}


def cut(request, _):
    request.cut()


def cut_inside(request, event):
    request.send(event[: len(event) // 2]).cut()


def end_neatly(request, _):
    """As a proxy does whose engine has gone. The router takes no worker out of use for this."""
    request.send(b"")


def report_error(request, _):
    error = {"error": {"message": "EngineCore died", "type": "BadRequestError", "code": 400}}
    request.send(b"data: %s\n\ndata: [DONE]\n\n" % json.dumps(error).encode()).send(b"")


def abort(request, _):
    chunk = {"choices": [{"index": 0, "delta": {}, "finish_reason": "abort"}]}
    request.send(b"data: %s\n\ndata: [DONE]\n\n" % json.dumps(chunk).encode()).send(b"")


def hang(request, _):
    request.engine.wedge()
    request.hold()


class Fleet:
    def __init__(self, rig, *flags, count=2, each=(), **settings):
        self.rig, self.plan = rig, []
        rig.workers += [TokenEngine(self.plan, **settings | own) for own in each or [{}] * count]
        rig.start("--policy=round-robin", "--warm-up=0", PATIENT, *flags)

    def undisturbed(self, _, body):
        return Answer(b"".join(events_of(self.rig.workers[0], body)))

    def post(self, path, body, *counts, fault=end_neatly):
        self.plan[:] = [(count, fault) for count in counts]
        return self.rig.post(path, json.dumps(body))

    def ask(self, path, body, *counts, fault=end_neatly):
        self.plan[:] = [(count, fault) for count in counts]
        answer = ask(self.rig, path, body)
        assert not self.plan, "a fault did not strike"
        return answer

    def check_every_event(self, path, body, first=1):
        undisturbed = self.undisturbed(path, body)
        self.ask(path, body).check_equals(undisturbed)
        sent = self.bodies()[-1]
        for count in range(first, len(list(events_of(self.rig.workers[0], sent)))):
            print("lost after", count)
            self.ask(path, body, count).check_equals(undisturbed)

    def failure(self, path, body, *counts, **options):
        status, error = self.post(path, body, *counts, **options).error()
        assert status == 200
        return error["message"]

    def bodies(self):
        attempts = [attempt for engine in self.rig.workers for attempt in engine.attempts]
        return [attempt.body for attempt in sorted(attempts, key=lambda each: each.arrived)]

    def ways(self):
        return self.rig.status()["workers"][0]["status"]["continues"]


def test_every_kind_of_answer_survives_a_loss_at_every_event(rig):
    fleet = Fleet(rig)
    assert fleet.ways() == {"chat": "extends", "completions": "extends"}
    for name, request in REQUESTS.items():
        print(name)
        before = rig.metric("regenerations_total")
        fleet.check_every_event(*request)
        is_regenerated = name in ("hidden_thought", "schema", "penalty", "echo")
        assert (rig.metric("regenerations_total") > before) == is_regenerated
    rig.wait_idle()


@pytest.mark.slow
def test_events_may_have_several_tokens(rig):
    fleet = Fleet(rig, tokens_per_event=3)
    for request in REQUESTS.values():
        fleet.check_every_event(*request)
    before = rig.metric("regenerations_total")
    for script in ("story", "thought", "calls"):
        fleet.check_every_event(*chat(script, tools=TOOLS, temperature=1))
    assert rig.metric("regenerations_total") == before


def test_text_that_comes_before_the_rest_of_its_token_is_not_repeated(rig):
    fleet = Fleet(rig, splits_tokens=True)
    for name in ("chat", "ids", "completion"):
        fleet.check_every_event(*REQUESTS[name])
    assert rig.metric("regenerations_total") == 0


def test_text_that_a_parser_holds_at_the_end_of_a_step_is_not_lost(rig):
    """The token after this stop string's beginning is "a <"."""
    Fleet(rig).check_every_event(*chat("story", stop='o" !', tools=TOOLS, temperature=1))


def test_an_undisturbed_stream_loses_only_what_the_router_asked_for(rig):
    fleet = Fleet(rig)
    path, body = chat("thought", seed=5, unknown={"é": [1.50]})
    answer = fleet.ask(path, body)
    assert fleet.bodies() == [body | {"return_token_ids": True}]
    assert len(answer.events) == len(fleet.undisturbed(path, body).events)
    assert "token_ids" not in json.dumps(answer.events)


@pytest.mark.parametrize("fault", [cut, cut_inside, report_error, abort])
def test_each_kind_of_loss_is_survived_several_times_in_one_answer(rig, fault):
    fleet = Fleet(rig, count=4)
    request = REQUESTS["stop"]
    fleet.ask(*request, 9, 8, 8, fault=fault).check_equals(fleet.undisturbed(*request))
    assert rig.metric("resumes_total") == 3
    assert rig.metric("requests_total", status="200", route=CHAT) == 1


def test_a_second_loss_may_fall_before_the_seam_is_crossed(rig):
    fleet = Fleet(rig, count=3)
    for name, first in (("stop", 9), ("split_stop", 12), ("thought_stop", 21), ("choices", 9)):
        fleet.ask(*REQUESTS[name], first, 2).check_equals(fleet.undisturbed(*REQUESTS[name]))


@pytest.mark.slow
def test_a_stream_leaves_an_engine_that_hangs(rig):
    fleet = Fleet(rig, "--foreign-stall-timeout=2s")
    fleet.ask(*REQUESTS["chat"], 6, fault=hang).check_equals(fleet.undisturbed(*REQUESTS["chat"]))
    assert rig.metric("resumes_total", reason="stalled") == 1


@pytest.mark.slow
def test_observe_only_leaves_a_stream_on_an_engine_that_hangs(rig):
    fleet = Fleet(rig, "--foreign-stall-timeout=1s", "--foreign-abort-timeout=1s", "--observe-only")
    call = fleet.post(*REQUESTS["chat"], 6, fault=hang)
    wait_until(lambda: rig.metric("workers_suspected") == 1)
    [hung] = [engine for engine in rig.workers if engine.attempts]
    target = hung.probe_count + 20
    wait_until(lambda: hung.probe_count >= target)
    assert (len(fleet.bodies()), rig.metric("resumes_total")) == (1, 0)
    hung.kill()
    Answer(call.result()[1]).check_equals(fleet.undisturbed(*REQUESTS["chat"]))


def test_a_sample_goes_on_from_its_tokens_with_no_seed(rig):
    fleet = Fleet(rig)
    path, body = SAMPLE
    answer = fleet.ask(path, body, 11, 8)
    text = answer.choices[0]["content"]
    prompt = encode(f"[{cue('none')}]")
    assert answer.counts() == [len(prompt), 30, len(prompt) + 30] and len(text) == 30
    first, second, third = fleet.bodies()
    assert "seed" not in first
    for sent, count in ((second, 10), (third, 17)):
        assert (
            decode(sent["kv_transfer_params"]["prompt_token_ids"]) == decode(prompt) + text[:count]
        )
        assert sent["max_tokens"] == 30 - count


def test_a_stop_string_that_a_sample_completes_across_the_seam_ends_it(rig):
    fleet = Fleet(rig)
    stops = [first + second for first in "ab" for second in "abcdefgh"]
    path, body = chat("none", temperature=1, max_tokens=60, stop=stops, return_token_ids=True)
    for _ in range(40):
        fleet.plan[:] = [(3, end_neatly)]
        choice = ask(rig, path, body).choices[0]
        made = decode(choice["token_ids"])
        if choice["finish_reason"] == ["stop"]:
            assert made == choice["content"] + choice["stop_reason"][0]
        assert not set(made[:-2]) & set("ab")


def test_a_sample_that_crosses_the_seam_by_steps_splits_no_character(rig):
    fleet = Fleet(rig)
    request = chat("none", temperature=1, max_tokens=30, stop=["a!", "b!", "é!"], user="French")
    for _ in range(30):
        assert set(fleet.ask(*request, 6).choices[0]["content"]) <= set("abcé")


@pytest.mark.parametrize("fields", [{}, {"stop": ["é!", "a!"]}, {"tools": TOOLS}])
def test_a_sample_keeps_the_tokens_of_a_split_character_that_the_client_has_seen(rig, fields):
    fleet = Fleet(rig, count=3, tokens_per_event=3)
    seen = {"logprobs": True, "return_token_ids": True, "user": "French"}
    request = chat("none", temperature=1, max_tokens=40, **seen, **fields)
    for _ in range(20):
        fleet.plan[:] = [(4, end_neatly)] * 2
        choice = ask(rig, *request).choices[0]
        assert len(choice["tokens"]) == len(choice["token_ids"]) == 40
        assert choice["content"] == decode(choice["token_ids"]).rstrip("\ufffd")
        assert choice["content"] == "".join(choice["tokens"])
    assert rig.metric("resumes_total") >= 30 and rig.metric("regenerations_total") == 0
    assert not any("seed" in body for body in fleet.bodies() if body["max_tokens"] == 40)


def test_a_split_character_may_be_the_last_that_the_limit_allows(rig):
    fleet = Fleet(rig, tokens_per_event=3)
    for limit in (22, 23):
        request = chat("none", temperature=1, max_tokens=limit, logprobs=True, user="Indent")
        answer = fleet.ask(*request, 8)
        assert answer.choices[0]["content"] == " " * 21 + "é" + " " * (limit - 22)
        assert len(answer.choices[0]["tokens"]) == answer.counts()[1] == limit


def test_the_token_that_finishes_a_split_character_has_it_in_its_logprobs(rig):
    fleet = Fleet(rig, tokens_per_event=3)
    fields = {"temperature": 1, "max_tokens": 30, "user": "Indent", "logprobs": 1}
    for stop in (None, "never"):
        request = completion("[Hi]", stop=stop, **fields)
        fleet.ask(*request, 7).check_equals(fleet.undisturbed(*request))
        events = fleet.ask(*chat("none", stop=stop, **fields), 8).events
        assert json.dumps({"bytes": [*" é".encode()]})[1:-1] in json.dumps(events)
    assert sum(body["max_tokens"] == 1 for body in fleet.bodies()) == 4


def test_a_sample_is_drawn_until_it_repeats_a_token_that_a_parser_has_split(rig):
    """The parser holds the "<" of "a <". Half of all draws begin with another token."""
    fleet = Fleet(rig)
    request = chat("none", temperature=1, max_tokens=12, tools=TOOLS, user="Markup")
    for _ in range(40):
        answer = fleet.ask(*request, 5)
        assert re.fullmatch("(a <|b){11}(a |b)", answer.choices[0]["content"])
    assert len(fleet.bodies()) > 80


def test_a_split_token_that_begins_as_the_text_before_it_ends_is_not_lost(rig):
    fleet = Fleet(rig, tokens_per_event=3)
    fleet.check_every_event(*chat("none", max_tokens=30, user="Indent"))
    assert rig.metric("regenerations_total") == 0


def test_an_event_may_end_with_many_tokens_that_have_no_text(rig):
    fleet = Fleet(rig, tokens_per_event=65)
    request = chat("none", temperature=1, max_tokens=90, user="Stutter")
    fleet.ask(*request, 2).check_equals(fleet.undisturbed(*request))


def test_without_detokenize_no_answer_goes_on_from_inside_a_character(rig):
    fleet = Fleet(rig, detokenizes=False, tokens_per_event=3)
    fleet.check_every_event(*chat("none", temperature=1, max_tokens=30, user="Indent"))


def test_a_sample_that_cannot_be_extended_gets_a_seed_and_is_generated_again(rig):
    fleet = Fleet(rig)
    image = [{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    for fields in (FORMAT, {"presence_penalty": 1}, {"messages": [{"content": image}]}):
        path, body = chat("none", temperature=1, max_tokens=30, **fields)
        answer = fleet.ask(path, body, 11, 20)
        assert fleet.bodies()[-1] == fleet.bodies()[-2] == fleet.bodies()[-3]
        answer.check_equals(fleet.undisturbed(path, body | {"seed": fleet.bodies()[-1]["seed"]}))
    assert len({body["seed"] for body in fleet.bodies()}) == 3


def test_penalties_keep_their_effect_on_a_greedy_answer(rig):
    Fleet(rig).check_every_event(*chat("none", max_tokens=10, frequency_penalty=1))


def test_an_answer_that_comes_out_differently_is_never_spliced_under_a_schema(rig):
    fleet = Fleet(rig, obeys_seed=False)
    path, body = SAMPLE
    assert "came out differently" in fleet.failure(path, body | FORMAT, 20)
    # Nothing but the penalty is lost by going on from its tokens.
    assert len(fleet.ask(path, body | {"presence_penalty": 1}, 20).choices[0]["content"]) == 30


def test_a_parser_that_loses_its_place_moves_no_thought_into_the_content(rig):
    fleet = Fleet(rig, parser_knows_prompt=False)
    fleet.check_every_event(*REQUESTS["thought"])
    fleet.check_every_event(*REQUESTS["thought_stop"])
    assert rig.metric("regenerations_total") > 0
    assert "thought for content" in fleet.failure(*chat("thought", temperature=1), 4)


def test_a_tool_call_is_held_until_its_choice_ends(rig):
    fleet = Fleet(rig)
    path, body = chat("calls", tools=TOOLS)
    events = list(events_of(rig.workers[0], body | {"return_token_ids": True}))
    count = 1 + next(at for at, event in enumerate(events) if b'"tool_calls":[' in event)
    rig.workers[0].kill()
    rig.wait_routable(1)
    call = fleet.post(path, body, count, fault=lambda request, _: request.engine.kill())
    while call.read_event() != KEEP_ALIVE:
        assert b"tool_calls" not in call.received
    rig.workers[0].start()
    Answer(call.result()[1]).check_equals(fleet.undisturbed(path, body))


def call_event(arguments):
    delta = {"tool_calls": [{"index": 0, "function": {"arguments": arguments}}]}
    return b"data: %s\n\n" % json.dumps({"choices": [{"delta": delta}]}).encode()


@pytest.mark.slow
def test_a_client_is_kept_alive_while_a_call_is_held(rig):
    fleet = Fleet(rig, count=1)
    rig.workers[0].script = lambda request: request.open().send(call_event("{")).hold()
    call = fleet.post(*REQUESTS["calls"])
    assert call.read_event() == KEEP_ALIVE
    call.leave()
    rig.wait_idle()


def test_a_call_that_is_too_long_to_hold_is_sent_on_and_never_made_twice(rig):
    fleet = Fleet(rig)
    for engine in rig.workers:
        engine.script = lambda request: request.open().send(call_event("x" * (17 << 20))).cut()
    call = fleet.post(*REQUESTS["calls"])
    assert "than the router holds back" in call.error()[1]["message"]
    assert call.received.count(b"tool_calls") == len(fleet.bodies()) == 1


def test_the_limit_and_the_context_end_a_continued_answer_where_they_would_have(rig):
    fleet = Fleet(rig)
    for request in (chat("none"), completion([5, 6, 7]), completion([[5], [6, 7]], max_tokens=12)):
        fleet.ask(*request, 9).check_equals(fleet.undisturbed(*request))


@pytest.mark.parametrize("setting", ["max_new_tokens", "default_chat_tokens"])
def test_the_engines_own_limit_counts_the_whole_answer(rig, setting):
    fleet = Fleet(rig, **{setting: 12})
    for request in (chat("none"), chat("none", max_tokens=20), completion("Hi")):
        fleet.ask(*request, 7).check_equals(fleet.undisturbed(*request))


def test_workers_with_other_limits_have_other_fingerprints(rig):
    Fleet(rig, each=[{}, {"max_new_tokens": 12}, {"default_chat_tokens": 12}])
    assert len({entry["status"]["fingerprint"] for entry in rig.status()["workers"]}) == 3


def test_a_last_event_that_the_router_writes_has_the_engines_members(rig):
    fleet = Fleet(rig)
    for request, count in ((chat("none", max_tokens=5), 6), (completion("Hi", max_tokens=5), 5)):
        last, due = fleet.ask(*request, count).events[-1], fleet.undisturbed(*request).events[-1]
        assert last | {"id": 0, "created": 0} == due | {"id": 0, "created": 0}
    assert len(fleet.bodies()) == 2
    stopped = fleet.ask(*chat("story", stop="Once upon", stream_options=None), 3).events[-1]
    assert stopped["system_fingerprint"] == due["system_fingerprint"]


def test_a_release_whose_chats_ignore_ids_goes_on_as_a_completion(rig):
    fleet = Fleet(rig, chat_takes_ids=False)
    for name in ("chat", "stop", "choices", "ids"):
        fleet.check_every_event(*REQUESTS[name])
    fleet.ask(*chat("none"), 9).check_equals(fleet.undisturbed(*chat("none")))
    assert rig.metric("regenerations_total") == 0
    for name in ("thought", "calls", "logprobs"):
        fleet.check_every_event(*REQUESTS[name])
    assert not any("kv_transfer_params" in body for body in fleet.bodies())


def test_a_parser_that_would_swallow_the_rest_of_a_message_is_bypassed(rig):
    fleet = Fleet(rig, needs_header=True)
    fleet.check_every_event(*REQUESTS["thought"])
    assert not any("kv_transfer_params" in body for body in fleet.bodies())


def test_without_detokenize_answers_whose_text_may_lag_are_generated_again(rig):
    fleet = Fleet(rig, detokenizes=False)
    fleet.check_every_event(*REQUESTS["chat"])
    assert rig.metric("regenerations_total") == 0
    fleet.check_every_event(*REQUESTS["stop"])
    fleet.check_every_event(*chat("story", tools=TOOLS, temperature=1))


@pytest.mark.parametrize("obeys_seed", [True, False])
def test_a_release_that_refuses_ids_is_never_asked_for_them(rig, obeys_seed):
    fleet = Fleet(rig, refused_members={"return_token_ids"}, obeys_seed=obeys_seed)
    if obeys_seed:
        assert fleet.ways()["chat"] == "regenerates"
        assert len(fleet.ask(*SAMPLE, 11).choices[0]["content"]) == 30
    else:
        assert fleet.ways()["chat"] == "regenerates_if_repeatable"
        assert "sampled with no seed" in fleet.failure(*SAMPLE, 11, fault=cut)
    assert not any("return_token_ids" in body for body in fleet.bodies())


def test_any_server_continues_a_repeatable_answer_even_in_other_events(rig):
    fleet = Fleet(
        rig, each=[{"tokens_per_event": size} for size in (1, 2, 3, 1, 2, 3)], **PLAIN_SERVER
    )
    seeded = chat("none", temperature=1, seed=7, max_tokens=30, logprobs=True)
    for path, body in (REQUESTS["calls"], REQUESTS["offsets"], seeded):
        fleet.ask(path, body, 4, fault=cut).check_equals(fleet.undisturbed(path, body))
        assert fleet.bodies()[-2:] == [body, body]


@pytest.mark.parametrize(
    "difference",
    [
        {"roots": {"m": "elsewhere"}},
        {"encode": lambda text: encode(text)[::-1]},
        {"likeliest": {"a": -1.5, "b": -0.5, "c": -3.0}},
        PLAIN_SERVER,
    ],
    ids=["root", "tokenizer", "weights", "engine"],
)
def test_an_answer_never_goes_on_with_another_model_of_the_same_name(rig, difference):
    fleet = Fleet(rig, "--return-timeout=100ms", each=[{}, difference])
    assert len({entry["status"]["fingerprint"] for entry in rig.status()["workers"]}) == 2
    call = fleet.post(*REQUESTS["chat"], 6, fault=lambda request, _: request.engine.kill())
    assert call.error()[1]["code"] == "cannot_resume"
    assert len(fleet.bodies()) == 1


def test_replicas_whose_arithmetic_differs_a_little_are_one_model(rig):
    Fleet(rig, each=[{}, {"likeliest": {"a": -0.6, "b": -1.3, "d": -3.1}}])
    assert len({entry["status"]["fingerprint"] for entry in rig.status()["workers"]}) == 1


def test_an_answer_never_goes_on_with_another_adapter_of_the_same_name(rig):
    fleet = Fleet(rig, each=[{"roots": {"lora": root}} for root in "ab"], models=("m", "lora"))
    path, body = REQUESTS["chat"]
    fleet.ask(path, body | {"model": "m"}, 6)
    message = fleet.failure(path, body | {"model": "lora"}, 6, fault=lambda r, _: r.engine.kill())
    assert "other weights" in message and len(fleet.bodies()) == 3


def test_an_answer_never_goes_on_with_a_lockstep_worker(rig):
    lockstep = rig.worker(model="m", state="loading")
    plan = [(6, lambda request, _: request.engine.kill())]
    rig.workers.append(TokenEngine(plan))
    rig.start(PATIENT, "--return-timeout=100ms", routable=1)
    call = rig.post(CHAT, json.dumps(REQUESTS["chat"][1]))
    call.read_event()
    lockstep.status["state"] = "ready"
    assert call.error()[1]["code"] == "cannot_resume"
    assert not lockstep.attempts


def test_a_worker_that_returns_with_other_weights_is_found_out(rig):
    fleet = Fleet(rig, "--resume-timeout=3s", "--foreign-stall-timeout=10s", count=1)

    def swap(request, _):
        request.engine.likeliest = {"x": -0.1, "y": -4.0}
        request.cut()

    fleet.ask(*REQUESTS["chat"], 6, fault=cut)
    assert fleet.post(*REQUESTS["chat"], 6, fault=swap).error()[1]
    assert len(fleet.bodies()) == 3


def test_every_request_for_one_answer_has_its_tenants_salt(rig):
    rig.headers = {"Authorization": "Bearer one"}
    fleet = Fleet(rig, "--api-key=one", "--api-key=two", chat_takes_ids=False)
    path, body = REQUESTS["split_stop"]
    for fields in ({"logprobs": False}, {}):
        fleet.ask(path, body | fields | {"cache_salt": "mine"}, 9)
    [salt] = {sent["cache_salt"] for sent in fleet.bodies()}
    assert salt != "mine" and len(fleet.bodies()) >= 4


def test_a_continuation_that_is_refused_gives_way_or_says_so(rig):
    fleet = Fleet(rig)
    for engine in rig.workers:
        engine.refused_members = {"kv_transfer_params"}
    fleet.ask(*REQUESTS["chat"], 6).check_equals(fleet.undisturbed(*REQUESTS["chat"]))
    assert "refused" in fleet.failure(*SAMPLE, 6)


def test_a_continuation_that_ignores_its_ids_is_not_passed_on(rig):
    fleet = Fleet(rig)
    for engine in rig.workers:
        engine.chat_takes_ids = False
    call = fleet.post(*chat("story", temperature=1), 3)
    assert "did not take the tokens" in call.error()[1]["message"]
    assert call.received.count(SCRIPTS["story"][:3].encode()) == 1


def test_a_request_that_kills_engines_does_not_tour_the_fleet(rig):
    fleet = Fleet(rig, count=6)
    assert "attempts in a row" in fleet.failure(*REQUESTS["chat"], *[3] * 6, fault=cut)
    assert len(fleet.bodies()) == 3


def test_the_flag_leaves_bodies_and_streams_untouched(rig):
    fleet = Fleet(rig, "--no-continue-streams")
    path, body = REQUESTS["chat"]
    call = fleet.post(path, body, 6, fault=cut)
    assert "--no-continue-streams" in call.error()[1]["message"]
    assert fleet.bodies() == [body] and b'"token_ids":null' in call.received
    assert "continues" not in rig.status()["workers"][0]["status"]
