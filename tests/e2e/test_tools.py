"""Tool calls and reasoning, from a model that recites scripts and from one that babbles."""

import json
import re
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
import scripted
from scripted import cue
from servers import CHAT
from tool_scripts import (
    KYOTO,
    SCRIPTS,
    THOUGHT,
    TOOLS,
    TRICKY,
    WEATHER,
    ask,
    ask_all,
    of_body,
    of_events,
    prompt_of,
    said,
)

REASONING = "Let me see… <b>"
NAMED = {"type": "function", "function": {"name": "weather"}}
STRICT = [{"type": "function", "function": {**tool["function"], "strict": True}} for tool in TOOLS]
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
OPENED = {"chat_template_kwargs": {"opened": True}}


@pytest.fixture(scope="module")
def start(module_fleet, scripted_model):
    return lambda *flags: module_fleet.worker("--threads=1", *flags, model=scripted_model)


@pytest.fixture(scope="module")
def qwen(module_fleet, start):
    return module_fleet.router([start()])


@pytest.fixture(scope="module")
def llama(start):
    return start(f"--chat-template={scripted.LLAMA}")


@pytest.fixture(scope="module")
def babbler(module_fleet):
    """Random weights, and a template that knows nothing of tools."""
    return module_fleet.worker("--threads=1")


@pytest.fixture(scope="module")
def client(qwen):
    return openai.OpenAI(base_url=f"{qwen.url}/v1", api_key="none", max_retries=0)


def assert_valid_calls(choice):
    assert choice["calls"] and choice["finish"] == "tool_calls"
    for name, arguments in choice["calls"]:
        jsonschema.validate(json.loads(arguments), {"weather": WEATHER, "now": {"const": {}}}[name])


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("text", said("It is sunny.")),
        ("call", said("", ("weather", KYOTO))),
        ("two", said("I will look.", ("weather", TRICKY), ("now", "{}"))),
        ("unknown", said(SCRIPTS["unknown"])),
        ("near_miss", said("", ("now", "{}"), reasoning="I should call.")),
        ("off_schema", said("", ("weather", '{"city": "Oslo", "days": 9}'))),
        ("thought_call", said("", ("weather", KYOTO), reasoning=REASONING)),
        ("llama", said(SCRIPTS["llama"])),
    ],
)
def test_the_model_chooses_in_the_hermes_format(qwen, script, expected):
    assert ask(qwen, cue(script), tools=TOOLS) == expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("text", said("It is sunny.")),
        ("llama", said("", ("weather", KYOTO))),
        ("llama_two", said("", ("weather", KYOTO), ("now", "{}"))),
        ("llama_json", said(SCRIPTS["llama_json"])),
        ("thought_call", said(SCRIPTS["thought_call"])),
    ],
)
def test_the_model_chooses_in_the_llama_format(llama, script, expected):
    assert ask(llama, cue(script), tools=TOOLS, tool_choice="auto") == expected


def test_a_call_that_breaks_in_its_arguments_is_content(qwen):
    expected = said(SCRIPTS["broken"])
    assert of_body(qwen.chat(cue("broken"), tools=TOOLS).json()) == [expected]
    # A stream cannot take back what it has sent of the call, which is never valid JSON.
    streamed = of_events(qwen.chat(cue("broken"), tools=TOOLS, stream=True).events())
    assert streamed == [expected | {"calls": [("weather", '{"city": ')]}]


def test_an_answer_cut_at_any_token_is_the_same_streamed_and_loses_nothing(qwen):
    request = {"tools": TOOLS, "logprobs": True}
    body = qwen.chat(cue("call"), **request).json()
    pieces = [bytes(entry["bytes"]) for entry in body["choices"][0]["logprobs"]["content"]]
    for count in range(1, len(pieces)):
        text = b"".join(pieces[:count]).decode(errors="replace")
        arguments = re.search(r'"arguments": (\{[^}]*\}?)', text)
        expected = said("", ("weather", arguments[1])) if arguments else said(text)
        assert ask(qwen, cue("call"), max_tokens=count, **request) == expected | {
            "finish": "length"
        }


def test_a_call_is_streamed_as_openai_streams_it(qwen):
    events = qwen.chat(cue("call"), tools=TOOLS, stream=True, logprobs=True).events()
    choices = [event["choices"][0] for event in events]
    head, *rest = [call for choice in choices for call in choice["delta"].get("tool_calls", [])]
    assert re.fullmatch(r"call_[0-9a-f]{24}", head.pop("id"))
    assert head == {
        "index": 0,
        "type": "function",
        "function": {"name": "weather", "arguments": ""},
    }
    assert len(rest) > 5 and all(call.keys() == {"index", "function"} for call in rest)
    entries = [entry for c in choices if c["logprobs"] for entry in c["logprobs"]["content"]]
    assert b"".join(bytes(e["bytes"]) for e in entries).decode() == SCRIPTS["call"] + scripted.END


def test_every_call_has_an_id_of_its_own(qwen):
    bodies = [qwen.chat(cue("two"), tools=TOOLS, n=2, seed=1).json() for _ in range(2)]
    messages = [choice["message"] for body in bodies for choice in body["choices"]]
    assert len({call["id"] for message in messages for call in message["tool_calls"]}) == 8


def test_without_parallel_calls_the_answer_ends_with_its_first(qwen, llama):
    single = {"tools": TOOLS, "parallel_tool_calls": False}
    assert ask(qwen, cue("two"), **single) == said("I will look.", ("weather", TRICKY))
    assert ask(llama, cue("llama_two"), **single) == said("", ("weather", KYOTO))


def test_with_no_tool_to_call_the_text_is_left_alone(qwen):
    assert ask(qwen, cue("call")) == said(SCRIPTS["call"])
    assert ask(qwen, cue("call"), tools=TOOLS, tool_choice="none") == said(SCRIPTS["call"])
    messages = [{"role": "user", "content": "Hi"}]
    assert prompt_of(qwen, messages, tools=TOOLS, tool_choice="none") == prompt_of(qwen, messages)


def test_allowed_tools(qwen):
    def only_now(mode):
        allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": "now"}}]}
        choice = {"type": "allowed_tools", "allowed_tools": allowed}
        return ask(qwen, cue("call"), tools=TOOLS, tool_choice=choice, **NO_THINKING)

    assert only_now("auto") == said(SCRIPTS["call"])
    assert set(only_now("required")["calls"]) == {("now", "{}")}


@pytest.mark.parametrize("name", ["qwen", "llama", "babbler"])
def test_required_and_named_calls_are_enforced(request, name):
    server = request.getfixturevalue(name)
    fields = {"tools": TOOLS, "n": 8, "temperature": 100, "max_tokens": 600, **NO_THINKING}
    single = ask_all(server, "Hi", tool_choice="required", parallel_tool_calls=False, **fields)
    named = ask_all(server, "Hi", tool_choice=NAMED, **fields)
    for choice in single + named:
        assert_valid_calls(choice)
        assert (choice["content"], len(choice["calls"])) == ("", 1)
    assert {choice["calls"][0][0] for choice in named} == {"weather"}
    assert {choice["calls"][0][0] for choice in single} == {"weather", "now"}


def test_a_required_call_in_bare_json_spends_no_tokens_on_a_tag(llama):
    fields = {"tools": TOOLS, "tool_choice": "required", "logprobs": True, "seed": 1}
    choices = llama.chat("Hi", n=16, max_tokens=1, **fields).json()["choices"]
    assert {choice["logprobs"]["content"][0]["token"][0] for choice in choices} == {"{"}


@pytest.mark.parametrize("name", ["qwen", "llama", "babbler"])
def test_a_forced_call_that_is_cut_early_leaves_no_markup(request, name):
    server = request.getfixturevalue(name)
    for count in (1, 2, 5):
        fields = {"tools": TOOLS, "tool_choice": NAMED, "max_tokens": count, **NO_THINKING}
        assert ask(server, "Hi", **fields) == said(finish="length")


def test_a_forced_call_overrules_response_format_and_refuses_other_formats(qwen):
    forced = {"tools": TOOLS, "tool_choice": NAMED}
    choice = ask(qwen, cue("call"), response_format={"type": "json_object"}, **forced)
    assert choice == said("", ("weather", KYOTO))
    for fields, param in [
        ({"guided_json": WEATHER}, "guided_json"),
        ({"guided_choice": ["a"]}, "guided_choice"),
        ({"json_schema": "{}"}, "json_schema"),
        ({"structured_outputs": {"json_object": True}}, "structured_outputs.json_object"),
    ]:
        error = qwen.chat("Hi", **forced, **fields).error()
        assert error["param"] == param and "tool_choice" in error["message"]


def test_a_required_call_may_be_one_of_several(babbler):
    fields = {"tools": TOOLS[1:], "tool_choice": "required", "n": 12, "temperature": 100}
    choices = ask_all(babbler, "Hi", **fields | {"max_tokens": 900})
    for choice in choices:
        assert_valid_calls(choice)
    assert {min(len(choice["calls"]), 2) for choice in choices} == {1, 2}


def test_enforcement_lets_a_good_call_through_with_its_thinking(qwen, llama):
    thoughtful = said("", ("weather", KYOTO), reasoning=REASONING)
    for choice in ("required", NAMED):
        assert ask(qwen, cue("thought_call"), tools=TOOLS, tool_choice=choice) == thoughtful
        assert ask(llama, cue("llama"), tools=TOOLS, tool_choice=choice)["calls"] == [
            ("weather", KYOTO)
        ]


def test_a_strict_tool_holds_a_call_that_the_model_chooses_to_make(qwen, llama):
    for script in ("text", "two", "thought_call"):
        assert ask(qwen, cue(script), tools=STRICT) == ask(qwen, cue(script), tools=TOOLS)
    for script in ("text", "llama"):
        assert ask(llama, cue(script), tools=STRICT) == ask(llama, cue(script), tools=TOOLS)
    quoted = ask(llama, cue("llama_quote"), tools=STRICT, max_tokens=30)
    assert quoted["content"].startswith('Write {"n') and '{"name":' not in quoted["content"]
    assert ask(llama, cue("llama_two"), tools=STRICT) == said("", ("weather", KYOTO))
    single = {"tools": STRICT, "parallel_tool_calls": False}
    assert_valid_calls(ask(qwen, cue("off_schema"), **single))
    assert_valid_calls(ask(qwen, cue("broken"), **single))
    assert_valid_calls(ask(llama, cue("llama_off_schema"), **single))


def test_only_a_strict_tool_is_refused_for_a_keyword_that_cannot_be_enforced(qwen):
    function = {"name": "weather", "parameters": WEATHER | {"unevaluatedProperties": False}}
    loose = ask(qwen, cue("call"), tools=[{"function": function}], tool_choice="required")
    assert loose == said("", ("weather", KYOTO))
    error = qwen.chat("Hi", tools=[TOOLS[1], {"function": function | {"strict": True}}]).error()
    assert error["param"] == "tools"
    assert re.search(r"tools\[1\].function.parameters.*unevaluatedProperties", error["message"])


@pytest.mark.parametrize(
    "parameters",
    [
        {"properties": {"city": {"pattern": "^(.*a.{20})$"}}},
        {"required": ["absent"], "additionalProperties": False},
    ],
)
def test_a_loose_tool_whose_schema_is_of_no_use_takes_any_object(qwen, parameters):
    function = {"name": "weather", "parameters": parameters}
    loose = ask(qwen, cue("call"), tools=[{"function": function}], tool_choice="required")
    assert loose == said("", ("weather", KYOTO))
    error = qwen.chat("Hi", tools=[{"function": function | {"strict": True}}]).error()
    assert error["message"].startswith("tools[0].function.parameters: ")


# Reasoning


@pytest.mark.parametrize(
    ("script", "fields", "expected"),
    [
        ("thought", {}, said("It is sunny.", reasoning=REASONING)),
        ("text", {}, said("It is sunny.")),
        ("opened", OPENED, said("It is sunny.", reasoning="Hmm, well.")),
        ("thought", OPENED, said("It is sunny.", reasoning=REASONING)),
        ("text", OPENED, said(reasoning="It is sunny.")),
        ("thought", NO_THINKING, said(SCRIPTS["thought"])),
        ("thought", {"reasoning_effort": "none"}, said(SCRIPTS["thought"])),
        ("thought", {"reasoning_effort": "high"}, said("It is sunny.", reasoning=REASONING)),
        ("thought", {"include_reasoning": False}, said("It is sunny.")),
        ("thought", {"separate_reasoning": False}, said(SCRIPTS["thought"])),
        ("thought", {"stop": "see"}, said(reasoning="Let me ")),
        ("call", {**OPENED, "tools": TOOLS}, said("", ("weather", KYOTO))),
        (
            "call",
            {**OPENED, "tools": STRICT, "stop": "</tool"},
            said(reasoning=SCRIPTS["call"][:-12]),
        ),
    ],
)
def test_thinking_is_reasoning_content(qwen, script, fields, expected):
    assert ask(qwen, cue(script), **fields) == expected


def test_a_continued_thought(qwen):
    def continued(begun):
        messages = [
            {"role": "user", "content": cue("opened")},
            {"role": "assistant", "content": begun},
        ]
        return ask(qwen, "", messages=messages, continue_final_message=True)

    assert continued("<think>\nSo\n") == said("It is sunny.", reasoning="Hmm, well.")
    assert continued("<think></think>So\n") == said(SCRIPTS["opened"])


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"guided_json": WEATHER}, "guided_json"),
        ({"tools": TOOLS, "tool_choice": "required"}, "tool_choice"),
    ],
)
def test_only_a_thought_can_be_continued_into_an_enforced_answer(qwen, fields, name):
    def continued(begun):
        messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": begun}]
        body = {"messages": messages, "continue_final_message": True, "max_tokens": 1}
        return qwen.call(CHAT, body | fields)

    for begun in ('{"city": "', "<think>a</think>\n{", [{"type": "text", "text": "{"}]):
        error = continued(begun).error()
        assert error["param"] == "continue_final_message" and f"`{name}`" in error["message"]
    for begun in ("<think>\nSo", "<think>a</think>\n\n"):
        assert "choices" in continued(begun).json()


def test_a_model_that_does_not_think_has_no_thought_to_continue(llama):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "<think>So"}]
    body = {"messages": messages, "continue_final_message": True, "guided_json": WEATHER}
    assert llama.call(CHAT, body).error()["param"] == "continue_final_message"


def test_a_thought_that_stays_in_the_content_is_still_a_thought(qwen, start):
    fields = {"tools": TOOLS, "separate_reasoning": False}
    assert ask(qwen, cue("call"), **fields, **OPENED) == said("", ("weather", KYOTO))
    bare = start("--tool-call-parser=llama3_json")
    choice = ask(bare, cue("thought"), tool_choice=NAMED, **fields)
    assert_valid_calls(choice)
    assert choice["content"].strip() == THOUGHT.strip()


def test_usage_counts_reasoning_tokens(qwen):
    body = qwen.chat(cue("thought"), logprobs=True).json()
    tokens = [entry["token"] for entry in body["choices"][0]["logprobs"]["content"]]
    details = body["usage"]["completion_tokens_details"]
    assert details == {"reasoning_tokens": tokens.index("</think>") + 1}
    assert body["choices"][0]["message"]["reasoning"] == REASONING


def test_a_format_holds_only_what_follows_the_thinking(qwen):
    form = {"response_format": {"type": "json_schema", "json_schema": {"schema": WEATHER}}}
    assert ask(qwen, cue("thought_json"), **form) == said(KYOTO, reasoning=REASONING)
    assert ask(qwen, cue("json"), **form) == said(KYOTO)
    for script, fields, reasoning in [
        ("thought", {}, REASONING),
        ("opened", OPENED, "Hmm, well."),
        ("thought", NO_THINKING, ""),
    ]:
        choice = ask(qwen, cue(script), **form, **fields)
        jsonschema.validate(json.loads(choice["content"]), WEATHER)
        assert choice["reasoning"] == reasoning
    assert ask(qwen, cue("thought_json"), tools=TOOLS, **form) == said(KYOTO, reasoning=REASONING)
    assert ask(qwen, cue("thought_call"), tools=TOOLS, **form)["calls"] == [("weather", KYOTO)]


# Templates and flags


def history(arguments):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": None, "reasoning": "why", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "rain"},
        {"role": "tool", "tool_call_id": "2", "content": "wind"},
    ]


@pytest.mark.parametrize(
    ("given", "shown"), [('{"days":2}', '{"days": 2}'), ({"days": 2}, '{"days": 2}'), ("", "{}")]
)
def test_earlier_arguments_reach_the_template_as_an_object(qwen, given, shown):
    prompt = prompt_of(qwen, history(given), tools=TOOLS)
    assert prompt.startswith("".join(f"{json.dumps(tool)}\n" for tool in TOOLS))
    assert f'(why)<tool_call>\n{{"name": "weather", "arguments": {shown}}}\n</tool_call>' in prompt


def test_a_template_that_wants_text_and_has_a_format_of_its_own(start):
    call = "'CALL ' + call.function.name + call.function.arguments"
    worker = start(f"--chat-template={scripted.template(call)}")
    for given in ('{"days":2}', {"days": 2}):
        assert 'CALL weather{"days":2}' in prompt_of(worker, history(given), tools=TOOLS)
    assert worker.chat("Hi", tools=TOOLS).error()["param"] == "tool_choice"
    assert_valid_calls(ask(worker, "Hi", tools=TOOLS, tool_choice=NAMED))


def test_a_template_that_knows_no_tools_gets_them_as_text(babbler):
    prompt = prompt_of(babbler, history('{"days": 2}'), tools=TOOLS).replace("<|eot_id|>", "")
    offer, _, turns = prompt.partition("\n\nHi\n")
    assert all(json.dumps(tool["function"], separators=(",", ":")) in offer for tool in TOOLS)
    assert turns == (
        '[assistant] <tool_call>\n{"name": "weather", "arguments": {"days":2}}\n</tool_call>\n'
        "[user] <tool_response>\nrain\n</tool_response>\n<tool_response>\nwind\n</tool_response>\n"
        "[assistant]"
    )


def test_flags_overrule_the_template_and_change_the_fingerprint(start):
    plain = start("--enable-auto-tool-choice", "--tool-call-parser=hermes")
    same = start("--tool-call-parser=qwen25", "--reasoning-parser=qwen3")
    bare = start("--tool-call-parser=llama3_json")
    thoughtless = start("--reasoning-parser=none")
    thinker = start("--reasoning-parser=deepseek_r1")
    assert ask(bare, cue("llama"), tools=TOOLS) == said("", ("weather", KYOTO))
    assert ask(thoughtless, cue("thought")) == said(SCRIPTS["thought"])
    assert ask(thinker, cue("opened")) == said("It is sunny.", reasoning="Hmm, well.")
    first, second, *others = (
        worker.status()["fingerprint"] for worker in (plain, same, bare, thoughtless, thinker)
    )
    assert first == second and len({first, *others}) == 4


def tool(**function):
    return {"type": "function", "function": {"name": "f", **function}}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": {}}, "tools"),
        ({"tools": [7]}, "tools[0].function"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type"),
        ({"tools": [tool(name="")]}, "tools[0].function.name"),
        ({"tools": [tool(name='a"b')]}, "tools[0].function.name"),
        ({"tools": [tool(name="f" * 257)]}, "tools[0].function.name"),
        ({"tools": [tool(), tool()]}, "tools[1].function.name"),
        ({"tools": [tool(parameters="{}")]}, "tools[0].function.parameters"),
        ({"tools": [tool(strict=1)]}, "tools[0].function.strict"),
        ({"tools": [tool(name=f"f{n}") for n in range(513)]}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [tool()], "tool_choice": "any"}, "tool_choice"),
        ({"tools": [tool()], "tool_choice": NAMED}, "tool_choice"),
        (
            {"tools": [tool()], "tool_choice": {"type": "allowed_tools"}},
            "tool_choice.allowed_tools",
        ),
        ({"parallel_tool_calls": "no"}, "parallel_tool_calls"),
        ({"reasoning_effort": "some"}, "reasoning_effort"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "messages[0].tool_calls"),
    ],
)
def test_a_bad_field_is_a_400_that_names_it(qwen, fields, param):
    call = qwen.call(CHAT, {"messages": [{"role": "user", "content": "Hi"}], **fields})
    assert (call.status, call.error()["param"]) == (400, param)


# The openai package


class Weather(pydantic.BaseModel):
    city: str
    days: Literal[1, 2, 3]


def test_the_openai_client_parses_a_call_and_sends_its_result_back(client):
    messages = [{"role": "user", "content": cue("thought_call")}]
    request = {"model": "tiny", "tools": [openai.pydantic_function_tool(Weather, name="weather")]}
    message = client.chat.completions.parse(messages=messages, **request).choices[0].message
    [call] = message.tool_calls
    assert call.function.parsed_arguments == Weather(city="Kyōto 🍵", days=2)
    assert (message.content, message.reasoning_content) == (None, REASONING)

    result = {"role": "tool", "tool_call_id": call.id, "content": cue("text")}
    messages = [{"role": "user", "content": "Hi"}, message, result]
    choice = client.chat.completions.parse(messages=messages, **request).choices[0]
    assert (choice.message.content, choice.finish_reason) == ("It is sunny.", "stop")


def test_the_openai_clients_stream_helper_follows_calls(client):
    tools = [openai.pydantic_function_tool(Weather, name="weather"), STRICT[1]]
    messages = [{"role": "user", "content": cue("two")}]
    with client.chat.completions.stream(model="tiny", messages=messages, tools=tools) as stream:
        done = [event for event in stream if event.type == "tool_calls.function.arguments.done"]
        choice = stream.get_final_completion().choices[0]
    expected = [Weather.model_validate_json(TRICKY), {}]
    assert [event.parsed_arguments for event in done] == expected
    assert [call.function.parsed_arguments for call in choice.message.tool_calls] == expected
    assert (choice.message.content, choice.finish_reason) == ("I will look.", "tool_calls")
