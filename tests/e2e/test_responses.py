"""/v1/responses, from a model that recites scripts."""

import base64
import json
import re

import format_scripts
import jsonschema
import openai
import pydantic
import pytest
import scripted
from responses_api import RESPONSES, events_of, in_short, of_body, of_events, respond
from scripted import cue
from tool_scripts import KYOTO, SCRIPTS, THOUGHT, TRICKY, WEATHER, hermes

REASONING = "Let me see… <b>"
NOTE = 'say "hi"\n\\ 🍵 é'
NOTE_CALL = hermes("note", r'{"input": "say \"hi\"\n\\ \ud83c\udf75 é"}')
OWN_SCRIPTS = {
    **{name: SCRIPTS[name] for name in ("text", "call", "two", "broken", "off_schema", "thought")},
    "thought_json": SCRIPTS["thought_json"],
    "only_thought": THOUGHT.rstrip(),
    "note": NOTE_CALL,
    "spaced": hermes("sky__weather", KYOTO),
    "everything": f"{THOUGHT}I will look.\n{hermes('weather', KYOTO)}\n{NOTE_CALL}",
}
FUNCTION = {"type": "function", "name": "weather", "parameters": WEATHER}
LOOSE = [FUNCTION | {"strict": False}, {"type": "function", "name": "now", "strict": False}]
CUSTOM = {"type": "custom", "name": "note", "description": "Takes a note"}
SKY = {"type": "namespace", "name": "sky", "description": "About the sky", "tools": [FUNCTION]}
SCORED = {"include": ["message.output_text.logprobs"], "top_logprobs": 2}
IMAGE = {"type": "input_image", "image_url": "data:,"}
NO_THINKING = {"reasoning": {"effort": "none"}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted.write(tmp_path_factory.mktemp("responses"), OWN_SCRIPTS)


@pytest.fixture(scope="module")
def workers(module_fleet, model):
    started = [module_fleet.start_worker("--threads=1", model=model) for _ in range(2)]
    return [worker.ready() for worker in started]


@pytest.fixture(scope="module")
def server(module_fleet, workers):
    return module_fleet.router(workers)


@pytest.fixture(scope="module")
def mirror(module_fleet, model):
    """Its template refuses a conversation that asks it to, and quotes what it was given."""
    quote = "{%- if quote %}{{ raise_exception([messages, tools] | tojson) }}{% endif %}"
    template = f"--chat-template={quote}{scripted.QWEN}"
    return module_fleet.worker("--threads=1", "--max-model-len=512", template, model=model)


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def shown(mirror, items, **fields):
    """The messages and the tools that the template gets."""
    body = {"input": items, "chat_template_kwargs": {"quote": True}, **fields}
    message = mirror.call(RESPONSES, body).error()["message"]
    assert message.startswith("`input` do"), message
    return json.loads(message[message.index("[[") :])


def user(text):
    return {"role": "user", "content": text}


def call_item(call_id, **members):
    return {"type": "function_call", "call_id": call_id, "name": "now", "arguments": "{}"} | members


def output_item(call_id, output):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


# Answers

ANSWERS = {
    "text": ({}, [("output_text", "It is sunny.")]),
    "thought": ({}, [("reasoning_text", REASONING), ("output_text", "It is sunny.")]),
    "only_thought": ({}, [("reasoning_text", REASONING), ("output_text", "")]),
    "two": (
        {"tools": LOOSE},
        [
            ("output_text", "I will look."),
            ("function_call", "weather", TRICKY),
            ("function_call", "now", "{}"),
        ],
    ),
    "note": ({"tools": [CUSTOM]}, [("custom_tool_call", "note", NOTE)]),
    "spaced": ({"tools": [SKY]}, [("function_call", "sky", "weather", KYOTO)]),
    "everything": (
        {"tools": [FUNCTION, CUSTOM], "reasoning": {"summary": "auto"}},
        [
            ("summary_text", REASONING),
            ("output_text", "I will look."),
            ("function_call", "weather", KYOTO),
            ("custom_tool_call", "note", NOTE),
        ],
    ),
    "thought_json": (
        {"text": {"format": {"type": "json_schema", "name": "w", "schema": WEATHER}}},
        [("reasoning_text", REASONING), ("output_text", KYOTO)],
    ),
}


@pytest.mark.parametrize("script", ANSWERS)
def test_an_answer_becomes_items(server, script):
    fields, expected = ANSWERS[script]
    response = respond(server, cue(script), **fields)
    assert (in_short(response), response["status"]) == (expected, "completed")


def test_a_chats_further_parameters_apply(server):
    response = respond(server, cue("thought"), include_reasoning=False, stop="sunny")
    assert in_short(response) == [("output_text", "It is ")]
    [token] = server.call("/tokenize", {"prompt": "a"}).json()["tokens"]
    response = respond(server, "Hi", allowed_token_ids=[token], max_output_tokens=3)
    assert in_short(response) == [("output_text", "aaa", "incomplete")]


def test_usage_and_log_probabilities_are_a_chats(server):
    response = respond(server, cue("thought"), **SCORED)
    chat = server.chat(cue("thought"), seed=1, logprobs=True, top_logprobs=2).json()
    usage, counts = response["usage"], chat["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["output_tokens_details"]) == (
        counts["prompt_tokens"],
        counts["completion_tokens"],
        counts["completion_tokens_details"],
    )
    scores = response["output"][1]["content"][0]["logprobs"]
    assert scores == chat["choices"][0]["logprobs"]["content"][-1 - len(scores) : -1]
    assert "".join(score["token"] for score in scores).lstrip() == "It is sunny."


def test_cached_tokens_are_told_only_beside_a_salt(workers):
    def cached(**fields):
        body = {"input": "word " * 40, "max_output_tokens": 1, **fields}
        usage = [of_body(workers[0].call(RESPONSES, body))["usage"] for _ in range(2)][1]
        return usage["input_tokens_details"]["cached_tokens"]

    assert cached() == 0 < cached(cache_salt="s")


def test_a_response_repeats_its_request(server):
    fields = {
        "instructions": "Be brief.\u2028\u0085",
        "tools": [FUNCTION | {"strict": True, "description": "d"}, CUSTOM, SKY],
        "tool_choice": "none",
        "parallel_tool_calls": False,
        "temperature": 0.1,
        "top_p": 0.9,
        "max_output_tokens": 50,
        "max_tool_calls": 3,
        "truncation": "auto",
        "metadata": {"a": "b"},
        "user": "u",
        "safety_identifier": "s",
        "prompt_cache_key": "k",
        "reasoning": {"effort": "low", "summary": "detailed"},
        "text": {"format": {"type": "text"}, "verbosity": "low"},
    }
    hints = {
        "store": True,
        "service_tier": "priority",
        "prompt_cache_retention": "24h",
        "prompt_cache_options": {"mode": "implicit"},
        "stream_options": {"include_obfuscation": True},
        "include": ["web_search_call.action.sources"],
        "client_metadata": {"turn_id": "1"},
        "background": False,
        "previous_response_id": None,
    }
    response = respond(server, cue("text"), **fields, **hints)
    assert {name: response[name] for name in fields} == fields
    assert (response["store"], response["model"]) == (False, "tiny")


@pytest.mark.parametrize("step", [5, pytest.param(1, marks=pytest.mark.release)])
def test_no_limit_passes_off_part_of_a_call_as_a_call(server, step):
    tools = [FUNCTION, CUSTOM]
    whole = respond(server, cue("everything"), tools=tools)
    cut_kinds = set()
    for limit in range(1, whole["usage"]["output_tokens"], step):
        response = respond(server, cue("everything"), tools=tools, max_output_tokens=limit)
        assert response["status"] == "incomplete"
        assert response["incomplete_details"] == {"reason": "max_output_tokens"}
        for item in in_short(response):
            if item[-1] == "incomplete":
                cut_kinds.add(item[0])
            else:
                assert item in in_short(whole)
            if item[0] == "function_call" and item[-1] == "incomplete":
                assert item[2]
                with pytest.raises(json.JSONDecodeError):
                    json.loads(item[2])
    assert cut_kinds == {"reasoning_text", "output_text", "function_call"}


def test_a_call_that_breaks_is_incomplete_in_a_stream_and_only_text_otherwise(server):
    body = {"input": cue("broken"), "tools": LOOSE}
    text = ("output_text", SCRIPTS["broken"])
    assert in_short(of_body(server.call(RESPONSES, body))) == [text]
    streamed = of_events(events_of(server.call(RESPONSES, body | {"stream": True})))
    assert in_short(streamed) == [("function_call", "weather", '{"city": ', "incomplete"), text]


def test_a_stop_string_in_a_custom_tools_input_leaves_no_call(server):
    response = respond(server, cue("note"), tools=[CUSTOM], stop="é")
    assert response["status"] == "incomplete"
    assert [item["type"] for item in response["output"]] == ["message"]


# Tools


def test_a_function_follows_its_schema_unless_strict_is_false(server):
    def arguments(tool):
        return json.loads(
            respond(server, cue("off_schema"), tools=[tool])["output"][0]["arguments"]
        )

    assert arguments(FUNCTION | {"strict": False})["days"] == 9
    jsonschema.validate(arguments(FUNCTION), WEATHER)
    jsonschema.validate(arguments(FUNCTION | {"strict": True}), WEATHER)


def test_a_schema_that_cannot_be_enforced_is_refused_only_if_strict(server):
    tool = FUNCTION | {"parameters": WEATHER | {"$ref": "#/nowhere"}}
    assert in_short(respond(server, cue("call"), tools=[tool]))[0][2] == KYOTO
    tools = [CUSTOM, SKY | {"tools": [tool | {"strict": True}]}]
    error = server.call(RESPONSES, {"input": "Hi", "tools": tools}).error()
    assert "tools[1].tools[0].parameters" in error["message"]


@pytest.mark.parametrize(
    ("syntax", "definition"),
    [
        ("regex", r'("[a-c]\\\n){2}é'),
        ("lark", 'start: line line "é"\nline: "\\"" /[a-c]/ "\\\\" LF\n%import common.LF'),
    ],
)
def test_a_custom_tools_input_follows_its_grammar(server, syntax, definition):
    tool = CUSTOM | {"format": {"type": "grammar", "syntax": syntax, "definition": definition}}
    _, _, text = in_short(respond(server, cue("note"), tools=[tool], parallel_tool_calls=False))[0]
    assert re.fullmatch(r'("[a-c]\\\n){2}é', text)
    tool["format"]["definition"] += "\n("
    error = server.call(RESPONSES, {"input": "Hi", "tools": [SKY | {"tools": [tool]}]}).error()
    assert "tools[0].tools[0].format.definition" in error["message"]


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({"tool_choice": "none"}, []),
        ({"parallel_tool_calls": False}, ["weather"]),
        ({"tool_choice": {"type": "function", "name": "now"}}, ["now"]),
        ({"tool_choice": {"type": "custom", "name": "tick"}}, ["tick"]),
        ({"tool_choice": {"type": "function", "name": "sky__now"}}, ["now"]),
        (
            {
                "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": LOOSE[:1]},
                "tools": LOOSE,
            },
            ["weather"],
        ),
    ],
)
def test_tool_choice(server, fields, names):
    tick = {"type": "grammar", "syntax": "regex", "definition": "x"}
    tools = [*LOOSE, SKY | {"tools": [LOOSE[1], CUSTOM | {"name": "tick", "format": tick}]}]
    response = respond(server, cue("two"), **{"tools": tools, **NO_THINKING} | fields)
    assert [item["name"] for item in response["output"] if "name" in item] == names


@pytest.mark.release
def test_every_familys_format_gives_the_same_items(fleet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    model = scripted.write(folder, format_scripts.SCRIPTS, format_scripts.SPECIAL)
    grammar = {"type": "grammar", "syntax": "regex", "definition": r'\n 1"\\\né\n'}
    custom = CUSTOM | {"name": "weather", "format": grammar}
    thought = ("reasoning_text", format_scripts.REASONING)
    for name, form in format_scripts.FORMATS.items():
        worker = fleet.worker("--threads=1", f"--chat-template={form.template}", model=model)
        fields = {"reasoning": {"effort": "high"}, "parallel_tool_calls": False}
        items = [user(cue(f"{name}_call"))]
        for tool, call in [
            (FUNCTION, ("function_call", "weather", KYOTO)),
            (custom, ("custom_tool_call", "weather", '\n 1"\\\né\n')),
        ]:
            response = respond(worker, items, tools=[tool], **fields)
            assert in_short(response) == [thought, call], name
            result = output_item(response["output"][1]["call_id"], "ok")
            history = [*items, *response["output"], result]
            respond(worker, history, tools=[tool], max_output_tokens=1, **fields)


# Input


def test_items_become_a_templates_turns(mirror):
    parts = [{"type": "input_text", "text": "a"}, {"type": "input_text", "text": "b"}]
    items = [
        {"role": "developer", "content": "D"},
        {"type": "message", "id": "msg_1", "role": "user", "content": parts},
        user("c"),
        {"role": "assistant", "content": [{"type": "output_text", "text": "A"}]},
        call_item("1", namespace="sky"),
        {"type": "custom_tool_call", "call_id": "2", "name": "note", "input": "x\n"},
        output_item("1", parts),
        {"type": "custom_tool_call_output", "call_id": "2", "output": "ok"},
    ]

    def call(call_id, name, arguments):
        return {
            "id": call_id,
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }

    calls = [call("1", "sky__now", {}), call("2", "note", {"input": "x\n"})]
    assert shown(mirror, items, instructions="I")[0] == [
        {"role": "system", "content": "I"},
        {"role": "system", "content": "D"},
        user("a\nb\n\nc"),
        {"role": "assistant", "content": "A", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "1", "content": "a\nb"},
        {"role": "tool", "tool_call_id": "2", "content": "ok"},
    ]


def test_the_model_is_told_of_a_result_that_it_cannot_read(mirror):
    parts = [{"type": "input_text", "text": "a"}, IMAGE, {"type": "input_file", "file_id": "f"}]
    result = shown(mirror, [user("a"), call_item("1"), output_item("1", parts)])[0][-1]
    assert result["content"].splitlines() == [
        "a",
        "[The tool returned an image, which is left out: you can read only text.]",
        "[The tool returned a file, which is left out: you can read only text.]",
    ]


def test_tools_become_functions(mirror):
    grammar = {"type": "grammar", "syntax": "regex", "definition": "[0-9]+"}
    more = {
        "type": "additional_tools",
        "role": "developer",
        "tools": [CUSTOM | {"format": grammar}],
    }
    space = SKY | {"tools": [LOOSE[1] | {"description": "Time"}]}
    now, note = (tool["function"] for tool in shown(mirror, [more, user("a")], tools=[space])[1])
    assert now == {"name": "sky__now", "description": "About the sky\n\nTime"}
    assert note["parameters"]["properties"]["input"]["description"].endswith("\n[0-9]+")


@pytest.mark.parametrize("kept", ["content", "summary", "encrypted_content"])
def test_a_thought_comes_back_by_any_of_its_members(mirror, kept):
    reasoning = {"summary": "auto" if kept == "summary" else None}
    fields = {"include": ["reasoning.encrypted_content"], "reasoning": reasoning}
    thought, message = respond(mirror, cue("thought"), **fields)["output"]
    # Another server's `encrypted_content` is passed over.
    thought = {"type": "reasoning", "encrypted_content": "gAAAAAB=", kept: thought[kept]}
    turn = shown(mirror, [user("a"), thought, message, user("b")])[0][1]
    assert (turn["reasoning_content"], turn["content"]) == (REASONING, "It is sunny.")


def test_a_users_special_tokens_stay_text(server):
    def count(items):
        return server.call(f"{RESPONSES}/input_tokens", {"input": items}).json()["input_tokens"]

    for make in (user, lambda text: output_item("1", text), lambda text: call_item("1", name=text)):
        assert count([make("a" + scripted.END)]) > count([make("a")]) + 2


@pytest.mark.parametrize("kept", ["content", "summary", "encrypted_content"])
def test_a_thought_is_trusted_no_more_than_a_chats(mirror, kept):
    def count(text):
        carried = base64.b64encode(b"lockstep1" + text.encode()).decode()
        thought = {"type": "reasoning", kept: carried if kept == "encrypted_content" else text}
        body = {"input": [user("a"), thought, call_item("1"), output_item("1", "b")]}
        return mirror.call(f"{RESPONSES}/input_tokens", body).json()["input_tokens"]

    assert count("a" + scripted.END) > count("a") + 2


def test_input_tokens_are_counted_as_a_response_counts_them(server, client):
    fields = {"input": cue("text"), "instructions": "Be brief.", "tools": [FUNCTION, CUSTOM]}
    counted = client.responses.input_tokens.count(**fields)
    assert counted.object == "response.input_tokens"
    assert counted.input_tokens == client.responses.create(**fields).usage.input_tokens


@pytest.mark.parametrize("in_a_loop", [False, True], ids=["dialogue", "tool loop"])
def test_truncation_drops_the_fewest_of_the_oldest_turns(mirror, in_a_loop):
    def turn(number):
        text = "word " * (5 + number % 7)
        if in_a_loop:
            return [call_item(str(number)), output_item(str(number), text)]
        return [user(text), {"role": "assistant", "content": "Yes."}]

    def conversation(first):
        turns = [item for number in range(first, 40) for item in turn(number)]
        task = [user(cue("text"))]
        return {"instructions": "Be brief.", "input": task + turns if in_a_loop else turns + task}

    error = mirror.call(RESPONSES, conversation(0)).error()
    assert (error["code"], error["param"]) == ("context_length_exceeded", "input")
    counts = [mirror.call(f"{RESPONSES}/input_tokens", conversation(n)).json() for n in range(40)]
    for limit, room in [(10, 10), (500, 512 // 8)]:
        body = conversation(0) | {"truncation": "auto", "max_output_tokens": limit}
        response = of_body(mirror.call(RESPONSES, body))
        assert in_short(response) == [("output_text", "It is sunny.")]
        fitting = [each["input_tokens"] for each in counts if each["input_tokens"] <= 512 - room]
        assert response["usage"]["input_tokens"] == fitting[0]
    body = {"input": "word " * 600, "truncation": "auto"}
    assert mirror.call(RESPONSES, body).error()["code"] == "context_length_exceeded"


REFUSALS = [
    ({"previous_response_id": "resp_1"}, "previous_response_id", "Send the whole conversation"),
    ({"conversation": {"id": "c"}}, "conversation", "Send the whole conversation"),
    ({"background": True}, "background", "Use `stream`"),
    ({"prompt": {"id": "p"}}, "prompt", "`instructions`"),
    ({"context_management": [{"type": "compaction"}]}, "context_management", "`truncation`"),
    ({"messages": [user("a")]}, "messages", "`input`"),
    ({"n": 2}, "n", "must be 1"),
    ({"input": None}, "input", "at least one"),
    ({"input": 1}, "input", "a string or an array"),
    ({"input": [1]}, "input", "element 0"),
    ({"input": [{"type": "item_reference", "id": "a"}]}, "input[0].id", "Send the item itself"),
    ({"input": [{"id": "a"}]}, "input[0].id", "Send the item itself"),
    ({"input": [{"type": "web_search_call"}]}, "input[0].type", "web_search_call"),
    ({"input": [{"role": "tool", "content": "a"}]}, "input[0].role", "must be user"),
    ({"input": [user("a"), user([IMAGE])]}, "input[1].content[0]", "only text"),
    ({"input": [output_item("1", [{"type": "image"}])]}, "input[0].output[0]", "a text part"),
    ({"input": [call_item(None)]}, "input[0].call_id", "string"),
    ({"input": [call_item("1", arguments={})]}, "input[0].arguments", "string"),
    ({"tools": [CUSTOM, {"type": "web_search"}]}, "tools[1].type", 'web_search = "disabled"'),
    ({"tools": [{"type": "tool_search"}]}, "tools[0].type", "In Codex, use a model name"),
    ({"tools": [{"type": "mcp"}]}, "tools[0].type", "declare a function"),
    ({"tools": [{"type": "function", "function": {"name": "a"}}]}, "tools[0].name", "string"),
    ({"tools": [SKY, FUNCTION | {"name": "a\n"}]}, "tools[1].name", "control character"),
    ({"tools": [SKY | {"tools": [CUSTOM, CUSTOM]}]}, "tools[0].tools[1].name", "earlier tool"),
    ({"tools": [SKY | {"tools": [SKY]}]}, "tools[0].tools[0].type", "in a namespace"),
    ({"tools": [SKY] * 513}, "tools", "512"),
    ({"tools": [CUSTOM | {"format": {"type": "grammar"}}]}, "tools[0].format.syntax", "lark"),
    ({"tool_choice": "required"}, "tool_choice", "needs `tools`"),
    ({"tool_choice": {"type": "function", "name": "a"}}, "tool_choice.name", "one of `tools`"),
    ({"tool_choice": {"type": "file_search"}}, "tool_choice.type", "hosted"),
    ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema", "required"),
    (
        {"text": {"format": {"type": "json_schema", "schema": {"$ref": "#/nowhere"}}}},
        "text.format.schema",
        "$ref",
    ),
    ({"reasoning": {"effort": "some"}}, "reasoning.effort", "minimal"),
    ({"reasoning": {"summary": "some"}}, "reasoning.summary", "concise"),
    ({"max_output_tokens": 0}, "max_output_tokens", "from 1"),
    ({"truncation": "middle"}, "truncation", "auto or disabled"),
    ({"metadata": "a"}, "metadata", "object"),
]


def test_a_refusal_names_the_clients_field_and_says_what_to_do(server):
    for fields, param, advice in REFUSALS:
        call = server.call(RESPONSES, {"input": "Hi", "stream": True} | fields)
        assert call.status == 400, fields
        error = call.error()
        assert error["param"] == param, error
        assert error["message"].lstrip("`").startswith(param) and advice in error["message"], error


def test_a_stored_response_cannot_be_asked_for(server, workers):
    for url in (server.url, workers[0].url):
        responses = openai.OpenAI(base_url=f"{url}/v1", api_key="none").responses
        for ask in (responses.retrieve, responses.delete, responses.cancel):
            with pytest.raises(openai.NotFoundError, match="stores no responses"):
                ask("resp_1")


# Clients


def test_the_official_client_runs_a_tool_loop(client):
    class Weather(pydantic.BaseModel):
        city: str
        days: int

    tools = [FUNCTION | {"strict": True}, CUSTOM]
    with client.responses.stream(model="tiny", input=cue("everything"), tools=tools) as stream:
        first = stream.get_final_response()
    *_, function, custom = first.output
    assert (function.parsed_arguments, custom.input) == (json.loads(KYOTO), NOTE)
    results = [
        output_item(function.call_id, "Sunny"),
        {
            "type": "custom_tool_call_output",
            "call_id": custom.call_id,
            "output": cue("thought_json"),
        },
    ]
    items = [user("Hi"), *first.output, *results]
    second = client.responses.parse(model="tiny", input=items, tools=tools, text_format=Weather)
    assert second.output_parsed == Weather(city="Kyōto 🍵", days=2)


def test_a_stream_repeats_a_large_request(server):
    metadata = {"a": "x" * 2_000_000}
    body = {"input": cue("text"), "metadata": metadata, "stream": True}
    assert of_events(events_of(server.call(RESPONSES, body)))["metadata"] == metadata
