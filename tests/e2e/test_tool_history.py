"""Answers that are sent back as history, and tools that a template finds hard, on a real worker."""

import json

import pytest
import scripted
from scripted import cue
from servers import CHAT
from tool_scripts import TOOLS, ask, prompt_of, said

# The rules of Mistral's, Llama's and Hermes's templates, in front of the scripted model's own.
RULES = """
{%- for tool in tools %}
    {%- set _ = tool.function.description + tool.function.parameters.properties | join %}
{%- endfor %}
{%- for message in messages %}
    {%- if message.tool_calls | length > 1 %}{{ raise_exception('one call') }}{% endif %}
    {%- for call in message.tool_calls %}
        {%- if call.id | length != 9 %}{{ raise_exception('nine characters') }}{% endif %}
        {%- set _ = call.function.arguments.items() %}
    {%- endfor %}
    {%- if message.role == 'tool' and message.tool_call_id != loop.previtem.tool_calls[0].id %}
        {{- raise_exception('the result of another call') }}
    {%- endif %}
{%- endfor %}"""
HI = {"role": "user", "content": "Hi"}


@pytest.fixture(scope="module")
def picky(module_fleet, scripted_model):
    template = f"--chat-template={RULES}{scripted.QWEN}"
    return module_fleet.worker("--threads=1", template, model=scripted_model)


@pytest.mark.parametrize(
    ("script", "limit", "calls"),
    [("two", 200, 2), ("thought_call", 200, 1), ("call", 13, 1)],
)
def test_an_answer_is_accepted_as_history(picky, script, limit, calls):
    body = picky.chat(cue(script), tools=TOOLS, max_tokens=limit).json()
    answer = body["choices"][0]["message"]
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": f"result {number}"}
        for number, call in enumerate(answer["tool_calls"])
    ]
    messages = [HI, answer, *results, {"role": "user", "content": cue("text")}]
    assert picky.call(CHAT, {"messages": messages, "tools": TOOLS, "max_tokens": 1}).status == 200
    prompt = prompt_of(picky, messages, tools=TOOLS)
    assert prompt.count("<tool_call>\n") == prompt.count("[tool]\nresult") == calls


def test_what_is_supplied_for_the_template_does_not_change_what_a_tool_takes(picky):
    now = {"type": "function", "function": {"name": "now"}}
    assert '"properties": {}' in prompt_of(picky, [HI], tools=[now])
    fields = {"tools": [now], "tool_choice": now, "temperature": 100}
    fields["chat_template_kwargs"] = {"enable_thinking": False}
    assert ask(picky, "Hi", **fields) == said("", ("now", "{}"))


def test_wide_integers_reach_the_prompt_as_they_were_sent(picky):
    arguments = {"a": 12345678901234567890123, "b": [-(2**63) - 1]}
    function = {"name": "f", "arguments": json.dumps(arguments)}
    turn = {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]}
    tool = {"function": {"name": "f", "parameters": {"properties": {"a": {"maximum": 2**70}}}}}
    prompt = prompt_of(picky, [HI, turn], tools=[tool])
    assert json.dumps(arguments) in prompt and f'"maximum": {2**70}' in prompt


def test_a_chat_that_is_too_long_for_its_template_is_not_reshaped(fleet, scripted_model):
    """With its calls written as text, this one would pass."""
    costly = "{% for m in messages if m.content == 'slow' and m.role == 'tool' %}"
    costly += "{% for i in range(99999) %}{% set _ = m.content * 9999 %}{% endfor %}{% endfor %}"
    template = f"--chat-template={costly}{scripted.QWEN}"
    worker = fleet.worker("--threads=1", template, model=scripted_model)
    turn = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "now"}}]}
    messages = [HI, turn, {"role": "tool", "tool_call_id": "1", "content": "slow"}]
    call = worker.call("/tokenize", {"messages": messages})
    assert call.status == 400 and "limit of 50000000 steps" in call.json()["error"]["message"]
