"""Anthropic's /v1/messages, from a model that recites scripts."""

import base64
import json

import anthropic
import jsonschema
import pydantic
import pytest
import scripted
from anthropic_api import (
    MESSAGES,
    SALTS,
    TOOLS,
    ask,
    assert_same_prompt,
    assistant,
    request,
    system,
    text,
    tool_result,
    tool_use,
    user,
)
from paths import ROOT
from scripted import cue
from servers import CHAT
from tool_scripts import KYOTO, SCRIPTS, TRICKY, WEATHER

KEY = "sk-test"
REASONING = "Let me see… <b>"
SIGNATURE = base64.b64encode(b"lockstep1").decode()
THOUGHT = {"type": "thinking", "thinking": REASONING, "signature": SIGNATURE}
OMITTED = {
    "type": "thinking",
    "thinking": "",
    "signature": base64.b64encode(b"lockstep1" + REASONING.encode()).decode(),
}
SUNNY = text("It is sunny.")
STRICT = [tool | {"strict": True} for tool in TOOLS]
FORMAT = {"type": "json_schema", "schema": WEATHER}
IMAGE = {"type": "image", "source": {"type": "url", "url": "cat.png"}}


def call(name, arguments):
    return tool_use(name, json.loads(arguments), "toolu")


@pytest.fixture(scope="module")
def start(module_fleet, scripted_model):
    def start(*flags):
        worker = module_fleet.worker("--threads=1", *flags, model=scripted_model)
        worker.headers = {"x-api-key": KEY}
        return worker

    return start


@pytest.fixture(scope="module")
def worker(start):
    return start(f"--api-key={KEY}")


@pytest.fixture(scope="module")
def router(module_fleet, worker):
    router = module_fleet.start_router([worker], f"--api-key={KEY}")
    router.headers = worker.headers
    return router.wait_routable(1)


@pytest.fixture(scope="module")
def llama(start):
    """Its template knows nothing of thoughts."""
    return start(f"--chat-template={scripted.LLAMA}")


@pytest.fixture(scope="module", params=["router", "worker"])
def client(request):
    server = request.getfixturevalue(request.param)
    with anthropic.Anthropic(base_url=server.url, api_key=KEY, max_retries=0) as client:
        yield client


def said(message):
    return message["content"], message["stop_reason"]


# Answers


@pytest.mark.parametrize(
    ("script", "content", "stop_reason"),
    [
        ("text", [SUNNY], "end_turn"),
        ("thought", [THOUGHT, SUNNY], "end_turn"),
        ("call", [call("weather", KYOTO)], "tool_use"),
        ("two", [text("I will look."), call("weather", TRICKY), call("now", "{}")], "tool_use"),
        ("thought_call", [THOUGHT, call("weather", KYOTO)], "tool_use"),
        ("unknown", [text(SCRIPTS["unknown"])], "end_turn"),
        ("broken", [text(SCRIPTS["broken"])], "end_turn"),
        ("half_pair", [call("weather", '{"city": "\\ufffd"}')], "tool_use"),
        ("nul_name", [text('{"\\u0000": 1}')], "end_turn"),
    ],
)
def test_an_answer_is_blocks(router, script, content, stop_reason):
    message = ask(router, cue(script), tools=TOOLS)
    assert said(message) == (content, stop_reason)
    assert (message["model"], message["stop_sequence"]) == ("tiny", None)


def test_a_call_that_is_cut_never_reaches_the_client(worker):
    whole = ask(worker, cue("two"), tools=TOOLS)
    calls = whole["content"][1:]
    counts = set()
    for limit in range(whole["usage"]["output_tokens"]):
        message = ask(worker, cue("two"), tools=TOOLS, max_tokens=limit)
        assert (message["stop_reason"], message["usage"]["output_tokens"]) == ("max_tokens", limit)
        made = [block for block in message["content"] if block["type"] == "tool_use"]
        assert made == calls[: len(made)]
        counts.add(len(made))
    assert counts == {0, 1, 2}


def test_a_stop_sequence_is_reported(router):
    message = ask(router, cue("stop"), stop_sequences=["never", "END"])
    assert (*said(message), message["stop_sequence"]) == ([text("x")], "stop_sequence", "END")
    cut = ask(router, cue("call"), tools=TOOLS, stop_sequences=["days"])
    assert (cut["stop_reason"], cut["stop_sequence"]) == ("stop_sequence", "days")
    assert "tool_use" not in [block["type"] for block in cut["content"]]


def test_the_context_is_a_limit_of_its_own(start):
    worker = start("--max-model-len=48")
    message = ask(worker, "Hi", ignore_eos=True)
    assert message["stop_reason"] == "model_context_window_exceeded"
    room = message["usage"]["output_tokens"]
    assert message["usage"]["input_tokens"] + room == 48
    assert ask(worker, "Hi", ignore_eos=True, max_tokens=room)["stop_reason"] == "max_tokens"


@pytest.mark.parametrize(
    ("choice", "script", "names"),
    [
        ({"type": "auto"}, "two", ["weather", "now"]),
        ({"type": "auto", "disable_parallel_tool_use": True}, "two", ["weather"]),
        ({"type": "none"}, "call", []),
        ({"type": "any"}, "thought_call", ["weather"]),
        ({"type": "tool", "name": "now"}, "call", ["now"]),
    ],
)
def test_tool_choice(worker, choice, script, names):
    message = ask(worker, cue(script), tools=TOOLS, tool_choice=choice)
    assert [block["name"] for block in message["content"] if "name" in block] == names
    assert message["stop_reason"] == ("tool_use" if names else "end_turn")


def test_schemas_are_enforced_where_that_is_asked_for(worker):
    assert ask(worker, cue("off_schema"), tools=TOOLS)["content"][0]["input"]["days"] == 9
    jsonschema.validate(
        ask(worker, cue("off_schema"), tools=STRICT)["content"][0]["input"], WEATHER
    )
    forced = {"tool_choice": {"type": "any"}, "thinking": {"type": "disabled"}}
    block, *_ = ask(worker, "Hi", tools=TOOLS[:1], **forced)["content"]
    jsonschema.validate(block["input"], WEATHER)
    for fields in [{"output_config": {"format": FORMAT}}, {"output_format": FORMAT}]:
        thought, answer = ask(worker, cue("thought"), **fields)["content"]
        assert thought == THOUGHT
        jsonschema.validate(json.loads(answer["text"]), WEATHER)


def test_thinking_is_shown_omitted_or_dropped(worker):
    shown = ask(worker, cue("thought"), thinking={"type": "enabled", "budget_tokens": 1024})
    omitted = ask(worker, cue("thought"), thinking={"type": "adaptive", "display": "omitted"})
    assert (shown["content"], omitted["content"]) == ([THOUGHT, SUNNY], [OMITTED, SUNNY])
    chat = worker.chat(cue("thought")).json()["usage"]
    thinking_tokens = chat["completion_tokens_details"]["reasoning_tokens"]
    assert shown["usage"] == {
        "input_tokens": chat["prompt_tokens"],
        "output_tokens": chat["completion_tokens"],
        "output_tokens_details": {"thinking_tokens": thinking_tokens},
    }
    # As some templates do, this one opens a thought whatever it is told.
    stubborn = {"chat_template_kwargs": {"opened": True, "enable_thinking": True}}
    dropped = ask(worker, cue("opened"), thinking={"type": "disabled"}, **stubborn)
    assert dropped["content"] == [SUNNY]


def test_a_model_that_does_not_think_may_be_asked_to(llama):
    fields = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
    message = ask(llama, cue("llama"), tools=TOOLS, **fields)
    assert said(message) == ([call("weather", KYOTO)], "tool_use")


def test_a_last_answer_is_continued(worker):
    begun = [user(cue("text")), assistant("Well:")]
    message = ask(worker, begun)
    chat = worker.call(CHAT, {"messages": begun, "continue_final_message": True}).json()
    assert message["content"] == [text(chat["choices"][0]["message"]["content"])]
    assert message["usage"]["input_tokens"] == chat["usage"]["prompt_tokens"]


def test_cached_tokens_are_told_only_with_a_salt(worker):
    body = request(cue("text") + "Some words. " * 9)
    plain = [worker.call(MESSAGES, body).json()["usage"] for _ in range(2)][1]
    assert plain.keys() == {"input_tokens", "output_tokens"}
    body["cache_salt"] = next(SALTS)
    assert worker.call(MESSAGES, body).json()["usage"]["cache_read_input_tokens"] == 0
    usage = ask(worker, body["messages"], cache_salt=body["cache_salt"])["usage"]
    assert usage["cache_read_input_tokens"] == (plain["input_tokens"] - 1) // 16 * 16 > 0
    assert usage["input_tokens"] + usage["cache_read_input_tokens"] == plain["input_tokens"]


def test_a_request_for_no_tokens_fills_the_cache(worker):
    body = request(cue("text") + "Some words. " * 9, cache_salt=next(SALTS))
    empty = worker.call(MESSAGES, body | {"max_tokens": 0}).json()
    assert (*said(empty), empty["usage"]["output_tokens"]) == ([], "max_tokens", 0)
    usage = worker.call(MESSAGES, body).json()["usage"]
    assert usage["cache_read_input_tokens"] == (empty["usage"]["input_tokens"] - 1) // 16 * 16 > 0


# Prompts


def chat_calls(content, *names, **fields):
    calls = [{"id": name, "function": {"name": name, "arguments": '{"a": 1}'}} for name in names]
    return {"role": "assistant", "content": content, "tool_calls": calls, **fields}


def chat_result(content, name="now"):
    return {"role": "tool", "tool_call_id": name, "content": content}


def chat_tool(tool):
    names = {"name": "name", "description": "description", "input_schema": "parameters"}
    return {"type": "function", "function": {names[k]: v for k, v in tool.items() if k in names}}


def uses(name):
    return tool_use(name, {"a": 1}, name)


HI = user("Hello, how are you?")
CACHED = {"cache_control": {"type": "ephemeral"}}
BILLING = "x-anthropic-billing-header: cc_version=2.1.358.81b; cch=4f2a1;"
DOCUMENT = {
    "type": "document",
    "title": "T",
    "context": "C",
    "source": {"type": "text", "media_type": "text/plain", "data": "Words"},
}
PARTS = {"type": "document", "source": {"type": "content", "content": [text("A"), text("B")]}}
FOUND = {"type": "search_result", "title": "T", "source": "S", "content": [text("Words")]}
NOW = assistant(uses("now"))
FLEETING = {"clear_at": "next_user_message"}
# The request's `system` and `messages`, and the chat's messages that they stand for.
PROMPTS = {
    "system": ("Be brief.", [HI], [system("Be brief."), HI]),
    "system blocks": (
        [text(BILLING), text("One.") | CACHED, text("Two.")],
        [system("Three."), HI],
        [system("One.\nTwo.\nThree."), HI],
    ),
    "billing line": (BILLING + "\nOne.", [HI], [system("One."), HI]),
    "later system": (None, [HI, system(text("Note."))], [HI, system("Note.")]),
    "cleared system": (
        None,
        [HI, system("Old.") | FLEETING, assistant("A"), HI, system("New.") | FLEETING],
        [HI, assistant("A"), HI, system("New.")],
    ),
    "one role twice": (
        None,
        [user("A"), user("B", "C"), assistant("D"), assistant("E"), HI],
        [user("A\nB\nC"), assistant("D\nE"), HI],
    ),
    "empty last answer": (None, [HI, assistant("")], [HI]),
    "thoughts": (
        None,
        [HI, assistant(THOUGHT, {"type": "redacted_thinking", "data": "x"}, "A"), HI],
        [HI, assistant("A") | {"reasoning_content": REASONING}, HI],
    ),
    "omitted thought": (
        None,
        [HI, assistant(OMITTED, "A"), HI],
        [HI, assistant("A") | {"reasoning_content": REASONING}, HI],
    ),
    "another server's thought": (
        None,
        [HI, assistant(OMITTED | {"signature": "RXF3RUNrWUlCeA=="}, "A"), HI],
        [HI, assistant("A"), HI],
    ),
    "results out of order": (
        None,
        [
            HI,
            assistant("A", uses("now"), uses("weather")),
            user("Go on.", tool_result([text("W"), text("X")], "weather")),
            user(tool_result("N", "now")),
        ],
        [
            HI,
            chat_calls("A", "now", "weather"),
            chat_result("N"),
            chat_result("W\nX", "weather"),
            user("Go on."),
        ],
    ),
    "failed result": (
        None,
        [HI, NOW, user(tool_result("No clock", "now", is_error=True))],
        [HI, chat_calls("", "now"), chat_result("Error:\nNo clock")],
    ),
    "empty result": (
        None,
        [HI, NOW, user({"type": "tool_result", "tool_use_id": "now"})],
        [HI, chat_calls("", "now"), chat_result("")],
    ),
    "documents": (
        None,
        [user(DOCUMENT, PARTS, "Well?"), NOW, user(tool_result([FOUND], "now"))],
        [
            user(
                "<document>\ntitle: T\ncontext: C\nWords\n</document>\n"
                "<document>\nA\nB\n</document>\nWell?"
            ),
            chat_calls("", "now"),
            chat_result("<search_result>\ntitle: T\nsource: S\nWords\n</search_result>"),
        ],
    ),
}


@pytest.mark.parametrize("name", PROMPTS)
def test_the_prompt_is_that_of_a_chat(worker, name):
    instructions, messages, chat = PROMPTS[name]
    assert_same_prompt(worker, {"system": instructions, "messages": messages}, {"messages": chat})


def test_a_deferred_tool_is_shown_once_it_is_loaded(worker):
    weather, now = TOOLS
    tools = [weather | {"defer_loading": True}, now | CACHED]

    def change(kind, name):
        return system({"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}})

    found = user(tool_result([{"type": "tool_reference", "tool_name": "weather"}], "now"))
    told = [HI, chat_calls("", "now"), chat_result("This tool is now available: weather")]
    for messages, chat, shown in [
        ([HI], [HI], [now]),
        ([HI, NOW, found], told, [now, weather]),
        ([HI, change("addition", "weather"), change("removal", "now")], [HI], [weather]),
    ]:
        expected = {"messages": chat, "tools": [*map(chat_tool, shown)]}
        assert_same_prompt(worker, {"messages": messages, "tools": tools}, expected)


def test_examples_of_input_are_shown(worker):
    described = TOOLS[1] | {"description": 'Tells the time\nExample input: {"zone":"a/b"}'}
    assert_same_prompt(
        worker,
        {"messages": [HI], "tools": [TOOLS[1] | {"input_examples": [{"zone": "a/b"}]}]},
        {"messages": [HI], "tools": [chat_tool(described)]},
    )


def test_the_template_is_told_how_much_to_think(start):
    worker = start("--chat-template={{ reasoning_effort }}" + scripted.QWEN)
    for fields, effort in [
        ({}, None),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "max"}}, "none"),
        ({"thinking": {"type": "adaptive"}}, "medium"),
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}}, "max"),
        ({"thinking": {"type": "enabled", "budget_tokens": 4095}}, "low"),
        ({"thinking": {"type": "enabled", "budget_tokens": 16384}}, "high"),
    ]:
        chat = {"messages": [HI], "reasoning_effort": effort}
        assert_same_prompt(worker, {"messages": [HI], **fields}, chat)


def test_a_later_system_message_stays_in_place_where_the_template_has_none(start):
    worker = start(f"--chat-template={ROOT}/tests/e2e/templates/families/qwen3.5.jinja")
    messages = [HI, system("One."), NOW, user(tool_result("N", "now")), system("Two.")]
    reminder = "\n<system-reminder>\n{}\n</system-reminder>".format
    chat = [
        user(HI["content"] + reminder("One.")),
        chat_calls("", "now"),
        chat_result("N" + reminder("Two.")),
    ]
    assert_same_prompt(worker, {"messages": messages}, {"messages": chat})


# Refusals

DEFERRED = TOOLS[0] | {"name": "unseen", "defer_loading": True}
UNENFORCEABLE = {"type": "object", "properties": {"a": {"type": "string", "pattern": "(a)\\1"}}}
PDF = {"type": "document", "source": {"type": "base64", "data": ""}}
BEGUN = [HI, assistant("Well")]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"max_tokens": None}, "`max_tokens` is required"),
        ({"messages": []}, "`messages` must hold at least one"),
        ({"messages": [HI, 1]}, "`messages` must hold objects, and element 1"),
        ({"messages": [{"role": "tool", "content": ""}]}, "`messages[0].role` must be"),
        ({"messages": [{"role": "user"}]}, "`messages[0].content` is required"),
        ({"messages": [user({"type": "text"})]}, "`messages[0].content[0].text` is required"),
        ({"messages": [user(uses("now"))]}, "`messages[0].content[0].type` must be"),
        ({"messages": [assistant(tool_use("a", "{}"))]}, "`messages[0].content[0].input` must"),
        ({"messages": [assistant({"type": "server_tool_use"})]}, "Lockstep runs none"),
        ({"messages": [user("A", IMAGE)]}, "Could not process image `messages[0].content[1]`"),
        ({"messages": [user(tool_result([IMAGE]))]}, "`messages[0].content[0].content[0]`"),
        ({"messages": [user(PDF)]}, "Could not process PDF `messages[0].content[0]`"),
        ({"system": 1}, "`system` must be a string or an array"),
        ({"stop_sequences": [1]}, "`stop_sequences` must"),
        ({"tools": [{"type": "web_search_20250305", "name": "a"}]}, "run it in the client"),
        ({"tools": [{"name": "a"}]}, "`tools[0].input_schema` is required"),
        ({"tools": [DEFERRED, *TOOLS, TOOLS[0]]}, "`tools[3].name` is that of an earlier"),
        (
            {"tools": [DEFERRED, STRICT[0] | {"input_schema": UNENFORCEABLE}]},
            "tools[1].input_schema",
        ),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "a"}}, "`tool_choice` names `a`"),
        ({"tool_choice": {"type": "any"}}, "`tool_choice` needs `tools`"),
        ({"tool_choice": {"type": "required"}}, "`tool_choice.type` must be"),
        ({"thinking": {"type": "on"}}, "`thinking.type` must be"),
        ({"output_config": {"effort": "none"}}, "`output_config.effort` must be"),
        (
            {"output_config": {"format": FORMAT | {"schema": UNENFORCEABLE}}},
            "output_config.format.schema",
        ),
        ({"output_format": FORMAT | {"schema": UNENFORCEABLE}}, "output_format.schema"),
        ({"messages": BEGUN, "output_format": FORMAT}, "`messages` cannot end with the start"),
        ({"mcp_servers": [{}]}, "`mcp_servers` is not supported"),
        ({"thread": {"type": "create"}}, "stores no conversation"),
    ],
)
def test_a_refusal_names_the_clients_own_field(router, fields, words):
    refused = router.call(MESSAGES, request("Hi", stream=True) | fields)
    body = anthropic.types.ErrorResponse.model_validate_json(refused.body(), strict=True)
    assert (refused.status, body.error.type) == (400, "invalid_request_error")
    assert words in body.error.message


# The SDK


def sdk_request(content, **fields):
    return {"model": "tiny", "max_tokens": 200, "messages": [user(content)], **fields}


def test_the_sdk_streams_and_counts(client):
    fields = sdk_request(cue("two"), tools=TOOLS, metadata={"user_id": "u"}, **CACHED)
    with client.messages.stream(**fields) as stream:
        assert "".join(stream.text_stream) == "I will look."
        message = stream.get_final_message()
    assert [block.input for block in message.content[1:]] == [json.loads(TRICKY), {}]
    assert len({block.id for block in message.content[1:]}) == 2
    count = client.beta.messages.count_tokens(
        model="tiny", messages=fields["messages"], tools=TOOLS, betas=["any-beta-2030-01-01"]
    )
    assert count.input_tokens == message.usage.input_tokens


def test_the_sdk_runs_tools_and_parses(client):
    cities = []

    @anthropic.beta_tool
    def weather(city: str, days: int) -> str:
        """Tells the weather."""
        cities.append(city)
        return "Sunny"

    fields = sdk_request(cue("thought_call"), tools=[weather], extra_body={"unknown": [1]})
    first, second = client.beta.messages.tool_runner(max_iterations=2, **fields)
    assert cities[0] == "Kyōto 🍵"
    assert second.usage.input_tokens > first.usage.input_tokens

    class Weather(pydantic.BaseModel):
        city: str
        days: int

    parsed = client.messages.parse(output_format=Weather, **sdk_request(cue("thought_json")))
    assert parsed.parsed_output == Weather(city="Kyōto 🍵", days=2)


def test_the_sdk_lists_models(client):
    [model] = client.models.list()
    anthropic.types.ModelInfo.model_validate_json(model.to_json(), strict=True)
    assert (model.id, model.max_input_tokens) == ("tiny", 4096)
    assert client.models.retrieve("tiny").display_name == "tiny"


def test_the_sdk_knows_the_errors(client):
    with pytest.raises(anthropic.AuthenticationError) as wrong_key:
        client.with_options(api_key="wrong").messages.create(**sdk_request("Hi"))
    assert wrong_key.value.body["error"]["type"] == "authentication_error"
    with pytest.raises(anthropic.NotFoundError) as unknown:
        client.messages.count_tokens(model="other", messages=[HI])
    assert unknown.value.body["error"]["type"] == "not_found_error"

    fields = sdk_request("word " * 80000)
    count = client.messages.count_tokens(model="tiny", messages=fields["messages"]).input_tokens
    with pytest.raises(anthropic.BadRequestError) as overflow:
        client.messages.create(stream=True, **fields)
    words = f"prompt is too long: {count} tokens > 4095 maximum"
    assert overflow.value.body["error"]["message"] == words
