"""The helpers of OpenAI's and Anthropic's own SDKs, at their defaults, through a router."""

import anthropic
import encoder_checkpoints
import openai
import pytest
from clients.trips import Trip, weather
from clients_rig import PLAN, QUESTION, REPORT, TOO_LONG, TRIP, start_workers

ASKED = [{"role": "user", "content": QUESTION}]
PLANNED = [{"role": "user", "content": PLAN}]
either_way = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def router(module_fleet, agent_models):
    workers = start_workers(module_fleet, agent_models.items())
    router = module_fleet.start_router(workers, "--api-key=key")
    router.headers = {"x-api-key": "key"}
    return router.wait_routable(len(workers))


@pytest.fixture(scope="module")
def gpt(router):
    return openai.OpenAI(base_url=f"{router.url}/v1", api_key="key")


@pytest.fixture(scope="module")
def claude(router):
    return anthropic.Anthropic(base_url=router.url, api_key="key")


def parse_chat(client, streamed, **fields):
    if not streamed:
        return client.chat.completions.parse(model="qwen", **fields).choices[0].message
    with client.chat.completions.stream(model="qwen", **fields) as stream:
        return stream.get_final_completion().choices[0].message


def parse_response(client, streamed, **fields):
    if not streamed:
        return client.responses.parse(model="qwen", **fields)
    with client.responses.stream(model="qwen", **fields) as stream:
        return stream.get_final_response()


@either_way
def test_a_chat_has_a_parsed_call_and_then_a_parsed_answer(gpt, streamed):
    fields = {
        "tools": [openai.pydantic_function_tool(Trip, name="weather")],
        "response_format": Trip,
    }
    turn = parse_chat(gpt, streamed, messages=PLANNED, **fields)
    [call] = turn.tool_calls
    result = weather(**call.function.parsed_arguments.model_dump())
    messages = [*PLANNED, turn, {"role": "tool", "tool_call_id": call.id, "content": result}]
    assert parse_chat(gpt, streamed, messages=messages, **fields).parsed == Trip(**TRIP)


@either_way
def test_a_response_has_a_parsed_call_and_takes_its_own_output_back(gpt, streamed):
    tools = [openai.pydantic_function_tool(Trip, name="weather")]
    thought, call = parse_response(gpt, streamed, input=ASKED, tools=tools).output
    result = {"call_id": call.call_id, "output": weather(**call.parsed_arguments.model_dump())}
    items = [*ASKED, thought, call, {"type": "function_call_output"} | result]
    assert parse_response(gpt, streamed, input=items, tools=tools).output_text == REPORT
    assert parse_response(gpt, streamed, input=PLAN, text_format=Trip).output_parsed == Trip(**TRIP)


def test_embeddings_come_through_base64(gpt, agent_models):
    [answer] = gpt.embeddings.create(model="embedder", input="green tea").data
    expected = encoder_checkpoints.reference_vector(agent_models["embedder"], "green tea")
    assert answer.embedding == pytest.approx(expected.tolist(), abs=2e-4)


def test_both_list_the_models(gpt, claude):
    for client in (gpt, claude):
        assert sorted(each.id for each in client.models.list()) == ["embedder", "qwen", "reranker"]


@either_way
def test_anthropics_tool_runner_runs_a_loop(claude, streamed):
    tools = [anthropic.beta_tool(weather)]
    runner = claude.beta.messages.tool_runner(
        model="qwen", max_tokens=200, messages=ASKED, tools=tools, stream=streamed
    )
    turns = [turn.get_final_message() if streamed else turn for turn in runner]
    assert [turn.stop_reason for turn in turns] == ["tool_use", "end_turn"]
    assert turns[-1].content[0].text == REPORT


def test_anthropics_stream_helper_parses_an_answer(claude):
    fields = {"model": "qwen", "max_tokens": 200, "messages": PLANNED, "output_format": Trip}
    with claude.messages.stream(**fields) as stream:
        assert Trip.model_validate_json("".join(stream.text_stream)) == Trip(**TRIP)
        assert stream.get_final_message().parsed_output == Trip(**TRIP)


def test_an_overflow_raises_before_a_stream_begins(gpt, claude):
    messages = [{"role": "user", "content": TOO_LONG}]
    with pytest.raises(openai.BadRequestError) as caught:
        gpt.responses.create(model="qwen", input=messages, stream=True)
    assert caught.value.code == "context_length_exceeded"
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        claude.messages.create(model="qwen", max_tokens=9, messages=messages, stream=True)
