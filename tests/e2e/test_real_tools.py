"""A published model calls tools through `lockstep serve` and the OpenAI client."""

import json
import subprocess

import openai
import pytest
from paths import LOCKSTEP
from waiting import DEADLINE_S

pytestmark = [pytest.mark.hub, pytest.mark.release]

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"


def tool(name, description, parameter, strict):
    schema = {
        "type": "object",
        "properties": {parameter: {"type": "string"}},
        "required": [parameter],
    }
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function | ({"strict": True} if strict else {})}


def tools(strict=False):
    return [
        tool("get_time", "Get the current time in a time zone", "zone", strict),
        tool("get_weather", "Get the current weather in a city", "city", strict),
    ]


@pytest.fixture(scope="module")
def chat():
    command = [LOCKSTEP, "serve", MODEL, "--port=0", "--device=cpu", "--max-model-len=2048"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            yield openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions
        finally:
            process.terminate()
            process.wait(DEADLINE_S)


def calls_of(message):
    return [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]


def test_granite_calls_a_tool_and_uses_its_result(chat):
    request = {"model": MODEL, "tools": tools(), "temperature": 0, "max_tokens": 80}
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    choice = chat.create(messages=messages, **request).choices[0]
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert calls_of(choice.message) == [("get_weather", {"city": "Paris"})]

    result = {"role": "tool", "tool_call_id": choice.message.tool_calls[0].id}
    result["content"] = '{"temperature_c": 17, "sky": "foggy"}'
    choice = chat.create(messages=[*messages, choice.message, result], **request).choices[0]
    assert choice.finish_reason == "stop"
    assert "17" in choice.message.content and "fog" in choice.message.content


def test_granite_streams_parallel_calls_to_a_strict_tool(chat):
    request = {"model": MODEL, "tools": tools(strict=True), "temperature": 0, "max_tokens": 80}
    messages = [{"role": "user", "content": "What is the weather in Paris and in Rome?"}]
    with chat.stream(messages=messages, **request) as stream:
        message = stream.get_final_completion().choices[0].message
    assert calls_of(message) == [("get_weather", {"city": city}) for city in ("Paris", "Rome")]
