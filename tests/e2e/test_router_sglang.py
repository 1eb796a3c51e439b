"""Continuing on SGLang, against its stand-in. test_sglang_seams.py has the real server."""

import contextlib

import pytest
from fake_sglang import FakeSglang
from sglang_fleet import (
    OPENED,
    PLAIN,
    SAMPLED,
    Fleet,
    recited_chat,
    recited_completion,
    undisturbed,
)


@pytest.fixture
def engine():
    with contextlib.closing(FakeSglang()) as engine:
        yield engine


def answers_so_far(fleet):
    return [b["messages"][-1]["content"] for b in fleet.bodies() if "continue_final_message" in b]


def test_a_split_character_survives_a_loss_at_any_event(rig, engine):
    fleet = Fleet(rig, engine.url)
    fleet.check_every_cut(*recited_completion("split"))
    assert rig.metric("regenerations_total") == 0
    fleet.check_every_cut(*recited_chat("split", **PLAIN))


def test_a_sampled_chat_goes_on_with_the_markers_of_its_thought(rig, engine):
    fleet = Fleet(rig, engine.url)
    for request, cut, so_far in [
        (recited_chat("thought", **SAMPLED), 3, "<think>Let me"),
        (recited_chat("thought", **SAMPLED), 7, "<think>Let me see.</think>\n\nIt"),
        (recited_chat("opened", **SAMPLED, **OPENED), 5, "Let me see."),
        (recited_chat("thoughtless", **SAMPLED), 2, "<think></think>It"),
        (recited_chat("plain", **SAMPLED, **PLAIN), 3, "One two"),
    ]:
        fleet.ask(*request, cut).check_equals(undisturbed(engine.url, *request))
        assert answers_so_far(fleet) == [so_far]
        assert not any("seed" in body for body in fleet.bodies())


def test_a_greedy_chat_whose_text_has_other_tokens_is_generated_again(rig, engine):
    fleet = Fleet(rig, engine.url)
    request = recited_chat("uncommon", **PLAIN)
    fleet.ask(*request, 6).check_equals(undisturbed(engine.url, *request))
    assert rig.metric("regenerations_total") == 1
    assert fleet.ask(*recited_chat("uncommon", **SAMPLED, **PLAIN), 6).counts()[1] == 7
    assert answers_so_far(fleet) == ["One two more"]


def test_a_sampled_completion_keeps_what_it_showed_of_a_split_token(rig, engine):
    """The lone space is no part of the script, so the recital starts again after it."""
    fleet = Fleet(rig, engine.url)
    answer = fleet.ask(*recited_completion("split", max_tokens=11, **SAMPLED), 4, 4)
    assert answer.text() == "Go€ Go€ Go€"
    assert rig.metric("resumes_total") == 2


@pytest.mark.parametrize("route", ["/tokenize", "/detokenize"])
def test_a_server_that_lacks_a_route_generates_a_seeded_sample_again(rig, route):
    with contextlib.closing(FakeSglang(missing_routes=[route])) as engine:
        fleet = Fleet(rig, engine.url)
        request = recited_chat("thought", **SAMPLED)
        fleet.ask(*request, 4).check_equals(undisturbed(engine.url, *request))
        first, second = fleet.bodies()
        assert first == second and "seed" in first


@pytest.mark.parametrize("has_min_p", [False, True])
def test_the_routers_seed_comes_with_a_min_p_only_where_there_is_none(rig, has_min_p):
    with contextlib.closing(FakeSglang(has_min_p=has_min_p)) as engine:
        fleet = Fleet(rig, engine.url)
        for fields, min_p in [
            ({}, None if has_min_p else 1e-30),
            ({"min_p": 0}, 1e-30),
            ({"min_p": 0.1}, 0.1),
            ({"seed": 1}, None),
        ]:
            fleet.ask(*recited_chat("json", regex=".*", **SAMPLED, **PLAIN, **fields))
            assert [body.get("min_p") for body in fleet.bodies()] == [min_p]
