"""A LangChain application needs only Lockstep's URL. The model recites the script that is cued."""

from typing import Literal

import openai
import pydantic
import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAI
from scripted import cue

KYOTO = {"city": "Kyōto 🍵", "days": 2}


class Trip(pydantic.BaseModel):
    """Where to go, and for how long."""

    city: str = pydantic.Field(max_length=24)
    days: Literal[1, 2, 3]


@tool
def weather(city: str, days: int) -> str:
    """Gives the forecast."""
    return f"{days} days of rain in {city}"


@tool
def now() -> str:
    """Tells the time."""
    return "noon"


@pytest.fixture(scope="module")
def server(module_fleet, scripted_model):
    return module_fleet.router([module_fleet.worker("--threads=1", model=scripted_model)])


@pytest.fixture(scope="module")
def settings(server):
    return {"base_url": f"{server.url}/v1", "api_key": "none", "model": "tiny", "max_retries": 0}


@pytest.fixture(scope="module")
def chat(settings):
    return ChatOpenAI(**settings, seed=1, max_tokens=300, stream_usage=True)


def streamed(runnable, prompt):
    first, *rest = runnable.stream(prompt)
    assert len(rest) > 2
    return sum(rest, first)


def test_a_chat_is_the_same_invoked_and_streamed(chat):
    prompt = [SystemMessage("Be brief."), HumanMessage([{"type": "text", "text": cue("text")}])]
    whole, pieces = chat.invoke(prompt), streamed(chat, prompt)
    for message in (whole, pieces):
        assert message.content == "It is sunny."
        assert message.response_metadata["finish_reason"] == "stop"
    assert whole.usage_metadata["total_tokens"] == pieces.usage_metadata["total_tokens"] > 0
    assert chat.invoke(prompt, stop=[" sun"]).content == "It is"


def test_the_completion_model_sends_a_batch(settings):
    answers = OpenAI(**settings).batch([cue("text") + "\n", cue("stop") + "\n"])
    assert answers == ["It is sunny.", "xEND!"]


def test_too_long_a_prompt_raises_before_anything_is_streamed(chat):
    with pytest.raises(openai.BadRequestError) as caught:
        next(chat.stream("1 " * 5000))
    assert caught.value.code == "context_length_exceeded"
    assert isinstance(caught.value, ContextOverflowError)
    # What LangChain looks for if the error is a stream's event.
    assert "exceeds the context window" in caught.value.message


@pytest.mark.parametrize("method", ["json_schema", "json_mode"])
def test_structured_output_is_parsed(chat, method):
    assert chat.with_structured_output(Trip, method=method).invoke(cue("json")) == Trip(**KYOTO)


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_structured_output_holds_a_model_that_babbles(settings, method):
    no_thinking = {"chat_template_kwargs": {"enable_thinking": False}}
    chat = ChatOpenAI(**settings, seed=1, extra_body=no_thinking)
    assert isinstance(chat.with_structured_output(Trip, method=method).invoke("Where to?"), Trip)


def test_a_tool_is_called_and_its_result_goes_back(chat):
    model = chat.bind_tools([weather, now])
    question = HumanMessage(cue("call"))
    answer = model.invoke([question])
    [call] = answer.tool_calls
    assert (call["name"], call["args"], answer.invalid_tool_calls) == ("weather", KYOTO, [])

    reply = model.invoke([HumanMessage(cue("text")), answer, weather.invoke(call)])
    assert (reply.content, reply.tool_calls) == ("It is sunny.", [])


def test_streamed_calls_add_up(chat):
    message = streamed(chat.bind_tools([weather, now]), cue("two"))
    assert message.content == "I will look."
    assert [(call["name"], call["args"]) for call in message.tool_calls] == [
        ("weather", {"city": '"}</tool_call>', "days": 1}),
        ("now", {}),
    ]
    assert len({call["id"] for call in message.tool_calls}) == 2
