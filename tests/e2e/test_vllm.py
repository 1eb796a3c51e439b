"""Continuing on real vLLM: one engine behind relays that lose a stream at a chosen event."""

import contextlib
import json

import pytest
import real_vllm
import scripted
from continued import PLAIN, REQUESTS, SCHEMA, chat, completion
from jsonschema import validate
from relayed_fleet import Fleet, halfway
from scripted_texts import SCRIPTS, TOOLS, cue
from typed_streams import decode

PARSERS = ["--reasoning-parser=qwen3", "--enable-auto-tool-choice", "--tool-call-parser=hermes"]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    model = scripted.write(tmp_path_factory.mktemp("model"), SCRIPTS)
    with contextlib.closing(real_vllm.Vllm(model, folder / "vllm.log", *PARSERS)) as vllm:
        yield vllm.ready().url


@pytest.fixture
def fleet(rig, url):
    return Fleet(rig, url)


@pytest.mark.slow
def test_each_kind_of_answer_survives_two_losses(fleet):
    ways = fleet.rig.status()["workers"][0]["status"]["continues"]
    assert ways == {"chat": "extends", "completions": "extends"}
    calling = fleet.undisturbed(*REQUESTS["calls"]).choices[0]
    assert calling["calls"] == [(0, "weather"), (1, "time")] and calling["content"]
    assert json.loads(fleet.undisturbed(*REQUESTS["schema"]).choices[0]["content"])
    for path, body in REQUESTS.values():
        undisturbed = fleet.undisturbed(path, body)
        fleet.ask(path, body).check_equals(undisturbed)
        fleet.ask(path, body, halfway(undisturbed), 3).check_equals(undisturbed)
    assert fleet.rig.metric("resumes_total") >= len(REQUESTS)


@pytest.mark.release
@pytest.mark.parametrize("name", REQUESTS)
def test_an_answer_survives_a_loss_at_any_event(fleet, name):
    path, body = REQUESTS[name]
    undisturbed = fleet.undisturbed(path, body)
    count = len(fleet.undisturbed(path, body | {"return_token_ids": True}).events)
    is_regenerated = name in ("hidden_thought", "schema", "penalty", "echo")
    for cut in range(1, count + 1):
        print("cut after", cut)
        regenerations = fleet.rig.metric("regenerations_total")
        joined = fleet.streams_that_began_with_joined_tokens()
        fleet.ask(path, body, cut).check_equals(undisturbed)
        # A busy engine may join a thought's last token to the content, which hides the marker.
        if not is_regenerated and fleet.streams_that_began_with_joined_tokens() == joined:
            assert fleet.rig.metric("regenerations_total") == regenerations
    assert fleet.rig.metric("resumes_total") >= 2
    assert fleet.rig.metric("regenerations_total") > 0 or not is_regenerated


@pytest.mark.release
def test_a_prompt_of_token_ids_survives(fleet):
    asked = fleet.undisturbed(*completion(cue("story"), return_token_ids=True))
    [ids] = asked.choices[0]["prompt_ids"]
    for prompt in (ids, [ids, ids]):
        request = completion(prompt)
        fleet.ask(*request, 3, 3).check_equals(fleet.undisturbed(*request))
    assert fleet.rig.metric("resumes_total") >= 2


@pytest.mark.release
def test_responses_and_messages_survive_a_loss_at_any_event(fleet):
    fleet.check_typed_streams(cue("thought"), cue("calls"), TOOLS)
    fleet.check_sampled_response(temperature=2, ignore_eos=True)
    named = fleet.cut_typed_stream("/v1/responses", {"input": cue("story"), "temperature": 0}, 8)
    posts = [post for relay in fleet.rig.workers for post in relay.posts]
    last = max(posts, key=lambda post: (b'"user": "test"' in post.body, post.sent_at))
    assert json.loads(last.body)["request_id"] == decode(named)[0]["response"]["id"]


def sendable_text(fleet, ids):
    """vLLM never sends the text of the last tokens, while they end inside a character."""
    body = json.dumps({"tokens": ids})
    text = fleet.rig.post("/detokenize", body, {"Content-Type": "application/json"}).json()[
        "prompt"
    ]
    return sendable_text(fleet, ids[:-1]) if text.endswith("\ufffd") else text


@pytest.mark.release
@pytest.mark.parametrize("tokens_per_event", [1, 3])
def test_a_sample_goes_on_with_no_token_lost_or_repeated(fleet, tokens_per_event):
    """With no cue every token is as likely as any other, so most are parts of characters."""
    path, body = completion("Hi", temperature=None, max_tokens=60, ignore_eos=True)
    body |= {"return_token_ids": True, "skip_special_tokens": False}
    body |= {"stream_interval": tokens_per_event}
    for cut in range(4, 24, 2) if tokens_per_event == 1 else range(2, 12):
        choice = fleet.ask(path, body, cut, 7).choices[0]
        assert len(choice["token_ids"]) == 60
        assert choice["content"] == sendable_text(fleet, choice["token_ids"])
    assert fleet.rig.metric("resumes_total") >= 10
    assert fleet.rig.metric("regenerations_total") == 0


@pytest.mark.release
def test_a_sample_keeps_to_its_schema(fleet):
    schema = SCHEMA | {"properties": {"city": {"enum": ["Paris", "Rome"]}, "people": {"const": 12}}}
    layout = {"structured_outputs": {"json": schema, "disable_any_whitespace": True}}
    path, body = chat("none", temperature=None, max_tokens=500, **layout, **PLAIN)
    for cut in (3, 6, 9):
        validate(json.loads(fleet.ask(path, body, cut).choices[0]["content"]), schema)
    assert fleet.rig.metric("regenerations_total") >= 2
