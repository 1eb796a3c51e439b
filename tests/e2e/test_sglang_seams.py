"""Real SGLang recites scripts, behind relays that lose its streams at every event in turn."""

import contextlib
import json

import pytest
import real_sglang
from continued import CHAT, RUNNING_USAGE
from fake_sglang import FakeSglang
from sglang_fleet import (
    OPENED,
    PLAIN,
    SAMPLED,
    Fleet,
    completion,
    recited_chat,
    recited_completion,
    undisturbed,
)
from sglang_scripts import ANNOUNCEMENT, SCRIPTS, TOOLS, cue

pytestmark = pytest.mark.release

STRICT_TOOLS = [TOOLS[0] | {"function": TOOLS[0]["function"] | {"strict": True}}]
JSON = {"response_format": {"type": "json_object"}}
PREFILLED = [{"role": "user", "content": cue("plain")}, {"role": "assistant", "content": "One"}]

# These go on from the seam, and need no seed.
EXTENDED = {
    "chat": recited_chat("plain", **PLAIN),
    "no_usage": recited_chat("plain", stream_options=None, **PLAIN),
    "limit": recited_chat("plain", max_completion_tokens=5, max_tokens=9, min_tokens=3, **PLAIN),
    "choices": recited_chat("thought", n=2, **SAMPLED),
    "choices_limit": recited_chat("plain", n=2, max_tokens=3, **RUNNING_USAGE, **PLAIN),
    "logprobs": recited_chat("thought", logprobs=True, top_logprobs=1),
    "thought": recited_chat("thought"),
    "sampled_thought": recited_chat("thought", **SAMPLED),
    "opened": recited_chat("opened", **SAMPLED, **OPENED),
    "unexpected_thought": recited_chat("thought", **SAMPLED, **PLAIN),
    "thoughtless": recited_chat("thoughtless", **SAMPLED),
    "unparsed": recited_chat("thought", separate_reasoning=False, **SAMPLED),
    "calls": recited_chat("calls", tools=TOOLS, **SAMPLED),
    "completion": recited_completion("plain", **SAMPLED),
    "completion_stop": recited_completion("plain", stop="END", **SAMPLED),
    "completion_split": recited_completion("split", logprobs=1, **RUNNING_USAGE),
    "completion_ids": recited_completion("split", return_token_ids=True),
    "prompts": completion([cue("plain") + "\n", cue("json") + "\n"], max_tokens=3, n=2, **SAMPLED),
}
# At some seams, or at all, these are generated again.
REGENERATED = {
    "stop": recited_chat("plain", stop="END", **PLAIN),
    "kept_stop": recited_chat("plain", stop="END", no_stop_trim=True, **SAMPLED, **PLAIN),
    "uncommon": recited_chat("uncommon", **PLAIN),
    "schema": recited_chat("json", **JSON, **SAMPLED, **PLAIN),
    "thought_schema": recited_chat("thought_json", **JSON),
    "penalty": recited_chat("plain", repetition_penalty=1.01, **SAMPLED, **PLAIN),
    "stop_regex": recited_chat("plain", stop_regex="four,E", **SAMPLED, **PLAIN),
    "prefilled": recited_chat("plain", messages=PREFILLED, continue_final_message=True, **PLAIN),
    "echo": recited_completion("plain", echo=True, max_tokens=4),
}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    model = real_sglang.write_reciter(tmp_path_factory.mktemp("model"), SCRIPTS)
    log_path = tmp_path_factory.mktemp("sglang") / "sglang.log"
    parsers = ["--reasoning-parser=qwen3", "--tool-call-parser=qwen"]
    with contextlib.closing(real_sglang.Sglang(model, log_path, *parsers)) as sglang:
        yield sglang.ready().url


@pytest.fixture
def fleet(rig, url):
    return Fleet(rig, url)


@pytest.mark.parametrize("name", EXTENDED)
def test_an_answer_goes_on_from_any_event(fleet, name):
    path, body = EXTENDED[name]
    fleet.check_every_cut(path, body)
    # A greedy chat is generated again if an event has counted more tokens than its text has.
    is_exact = path == CHAT and body["temperature"] == 0
    allowed = fleet.rig.metric("resumes_total") // 2 if is_exact else 0
    assert fleet.rig.metric("regenerations_total") <= allowed
    assert not any("seed" in body for body in fleet.bodies())


@pytest.mark.parametrize("name", REGENERATED)
def test_an_answer_that_cannot_go_on_is_generated_again(fleet, name):
    fleet.check_every_cut(*REGENERATED[name])
    assert fleet.rig.metric("regenerations_total") > 0


def test_a_split_character_in_a_chat_is_whole(fleet):
    """Which way it goes on depends on how SGLang has joined its tokens into events."""
    fleet.check_every_cut(*recited_chat("split", **PLAIN))


def test_an_answer_survives_two_losses(fleet):
    for request in EXTENDED.values():
        fleet.ask(*request, 3, 3).check_equals(undisturbed(fleet.url, *request))
    assert fleet.rig.metric("resumes_total") > len(EXTENDED)


def test_a_stop_string_ends_a_sample_wherever_it_is_lost(fleet):
    request = recited_chat("plain", stop=[",END", "three ENds"], **SAMPLED, **PLAIN)
    for cut in range(1, 7):
        choice = fleet.ask(*request, cut).choices[0]
        assert (choice["content"], choice["stop_reason"]) == ("One two three ENough four", [",END"])


@pytest.mark.parametrize("tools", [TOOLS, STRICT_TOOLS], ids=["free", "strict"])
def test_a_call_after_content_is_whole_and_keeps_its_grammar(fleet, tools):
    """SGLang itself drops the content that is in one event with a call's beginning."""
    for cut in range(3, 12):
        choice = fleet.ask(*recited_chat("announced", tools=tools, **SAMPLED), cut).choices[0]
        assert (choice["calls"], choice["arguments"]) == ([(0, "weather")], '{"city": "Oslo"}')
        assert choice["reasoning"] == "Let me see." and ANNOUNCEMENT.startswith(choice["content"])
        for body in fleet.bodies() if tools is STRICT_TOOLS else []:
            assert "</think>" not in body["messages"][-1]["content"]
    assert fleet.rig.metric("resumes_total") > 0
    assert (fleet.rig.metric("regenerations_total") > 0) == (tools is STRICT_TOOLS)


def test_details_of_the_whole_answer_are_whole(fleet):
    def details(*cuts):
        request = recited_chat("thought", return_output_ids_in_sglext=True, stream_options=None)
        *_, last, done, _ = fleet.send(*request, *cuts).result()[1].split(b"\n\n")
        assert done == b"data: [DONE]"
        return json.loads(last.removeprefix(b"data: "))["sglext"]

    assert details(3) == details()
    assert fleet.rig.metric("regenerations_total") == 1


def test_the_probe_finds_that_the_model_has_no_min_p(fleet):
    fleet.ask(*REGENERATED["schema"])
    assert [body["min_p"] for body in fleet.bodies()] == [1e-30]


def texts_by_count(answer):
    """All that had been sent by each count of tokens."""
    texts, text = {}, ""
    for event in answer.events:
        for choice in event["choices"] if event.get("usage") else []:
            delta = choice.get("delta", {"content": choice.get("text")})
            text += (delta.get("reasoning_content") or "").upper() + (delta.get("content") or "")
            texts[event["usage"]["completion_tokens"]] = text
    return texts


def test_the_stand_in_says_what_the_server_says(url):
    def continued_chat(script, so_far):
        messages = [{"role": "user", "content": cue(script)}]
        messages.append({"role": "assistant", "content": so_far})
        return recited_chat(script, messages=messages, continue_final_message=True)

    requests = [
        *(recited_chat(script, **PLAIN) for script in ("plain", "split", "uncommon")),
        *(recited_chat(script) for script in ("thought", "thoughtless")),
        recited_chat("opened", **OPENED),
        continued_chat("thought", "<think>Let"),
        continued_chat("thought", "<think>Let me see.</think>\n\nIt"),
        recited_completion("split"),
        recited_completion("split", max_tokens=4),
    ]
    with contextlib.closing(FakeSglang()) as stand_in:
        for path, body in requests:
            real, fake = (undisturbed(u, path, body | RUNNING_USAGE) for u in (url, stand_in.url))
            assert (fake.members, fake.counts()) == (real.members, real.counts())
            assert fake.choices[0]["finish_reason"] == real.choices[0]["finish_reason"]
            # The real server may put several tokens into one event.
            fake_texts = texts_by_count(fake)
            for count, text in texts_by_count(real).items():
                assert text == fake_texts[max(each for each in fake_texts if each <= count)]
