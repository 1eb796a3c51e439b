"""Every family's format for calls and thoughts keeps the same promises, through a real worker."""

import json
import os
import re
import signal

import anthropic_api
import format_scripts
import jsonschema
import openai
import pytest
import scripted
from format_scripts import FORMATS, OSLO, REASONING, SUNNY
from scripted import cue
from tool_scripts import KYOTO, TOOLS, WEATHER, ask, ask_all, of_events, prompt_of, said
from waiting import wait_until

pytestmark = pytest.mark.slow

NAMED = {"type": "function", "function": {"name": "weather"}}
STRICT = [{"type": "function", "function": {**tool["function"], "strict": True}} for tool in TOOLS]
SCHEMA = {"type": "json_schema", "json_schema": {"schema": WEATHER}}
CALL = said("", ("weather", KYOTO), reasoning=REASONING)
HI = {"role": "user", "content": "Hi"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    return scripted.write(folder, format_scripts.SCRIPTS, format_scripts.SPECIAL)


@pytest.fixture(scope="module")
def start(module_fleet, model):
    def start(template, *flags, **options):
        flags = ["--threads=1", f"--chat-template={template}", *flags]
        return module_fleet.worker(*flags, model=model, **options)

    return start


class Family:
    def __init__(self, name, worker):
        self.name, self.worker = name, worker

    def cue(self, script):
        return cue(f"{self.name}_{script}")

    def ask(self, script, **fields):
        return ask(self.worker, self.cue(script), reasoning_effort="high", **fields)


@pytest.fixture(scope="module")
def families(start):
    return {name: Family(name, start(form.template, faulty=True)) for name, form in FORMATS.items()}


@pytest.fixture(params=FORMATS)
def family(request, families):
    return families[request.param]


def assert_valid_calls(choice):
    assert choice["calls"] and (choice["content"], choice["finish"]) == ("", "tool_calls")
    for name, arguments in choice["calls"]:
        jsonschema.validate(json.loads(arguments), {"weather": WEATHER, "now": {"const": {}}}[name])


@pytest.mark.parametrize("tools", [TOOLS, STRICT], ids=["free", "strict"])
def test_the_model_chooses(family, tools):
    assert family.ask("text", tools=tools) == said(SUNNY, reasoning=REASONING)
    assert family.ask("call", tools=tools) == CALL
    assert family.ask("two", tools=tools) == said("", ("weather", KYOTO), ("now", "{}"))
    single = family.ask("two", tools=tools, parallel_tool_calls=False)
    assert single == said("", ("weather", KYOTO))


def test_the_messages_api_has_the_same_answers_and_takes_them_back(family):
    fields = {"tools": anthropic_api.TOOLS, "thinking": {"type": "adaptive"}}

    def blocks(script, stop_reason, **more):
        message = anthropic_api.ask(family.worker, family.cue(script), **fields | more)
        assert message["stop_reason"] == stop_reason
        return message["content"]

    weather = anthropic_api.tool_use("weather", json.loads(KYOTO), "toolu")
    thought, answer = blocks("text", "end_turn")
    assert (thought["thinking"], answer["text"]) == (REASONING, SUNNY)
    assert blocks("call", "tool_use") == [thought, weather]
    assert blocks("two", "tool_use") == [weather, anthropic_api.tool_use("now", {}, "toolu")]
    forced = blocks("text", "tool_use", tool_choice={"type": "tool", "name": "weather"})
    jsonschema.validate(forced[-1]["input"], WEATHER)
    shaped = {"format": {"type": "json_schema", "schema": WEATHER}}
    assert blocks("json", "end_turn", output_config=shaped) == [thought, anthropic_api.text(KYOTO)]

    result = anthropic_api.user(anthropic_api.tool_result("Rain", "toolu"))
    history = [HI, anthropic_api.assistant(thought, weather), result]
    call = {"id": "toolu", "function": {"name": "weather", "arguments": KYOTO}}
    chat = [
        HI,
        {"role": "assistant", "content": "", "reasoning_content": REASONING, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "toolu", "content": "Rain"},
    ]
    anthropic_api.assert_same_prompt(family.worker, {"messages": history}, {"messages": chat})


def test_only_enforced_arguments_keep_to_their_schema(family):
    assert family.ask("off_schema", tools=TOOLS) == said("", ("weather", OSLO))
    assert_valid_calls(family.ask("off_schema", tools=STRICT, parallel_tool_calls=False))
    assert_valid_calls(family.ask("off_schema", tools=TOOLS, tool_choice=NAMED))


def test_enforcement_lets_good_calls_through(family):
    assert family.ask("call", tools=TOOLS, tool_choice=NAMED) == CALL
    both = said("", ("weather", KYOTO), ("now", "{}"))
    assert family.ask("two", tools=TOOLS, tool_choice="required") == both


def test_a_call_is_forced_after_the_thought(family):
    fields = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False, "n": 2}
    for choice in ask_all(family.worker, family.cue("text"), reasoning_effort="low", **fields):
        assert_valid_calls(choice)
        assert choice["reasoning"] == REASONING


def test_with_no_tool_to_call_there_is_no_call(family):
    choice = family.ask("off_schema", tools=TOOLS, tool_choice="none")
    assert "Oslo" in choice["content"] and (choice["calls"], choice["finish"]) == ([], "stop")


def test_a_format_holds_what_follows_the_thought(family):
    for fields in ({}, {"tools": TOOLS}):
        assert family.ask("json", response_format=SCHEMA, **fields) == said(
            KYOTO, reasoning=REASONING
        )
    assert family.ask("call", response_format=SCHEMA, tools=TOOLS) == CALL
    choice = family.ask("text", response_format=SCHEMA)
    jsonschema.validate(json.loads(choice["content"]), WEATHER)


def test_a_regex_or_a_grammar_holds_what_follows_the_thought(family):
    sunny = said(SUNNY, reasoning=REASONING)
    assert family.ask("text", regex="(?s).*") == sunny
    assert family.ask("text", ebnf='root ::= root " " root | [A-Za-z.]+', tools=TOOLS) == sunny
    assert family.ask("call", regex="(?s).*", tools=TOOLS) == CALL
    # White space that the format asks for is not taken for that around the thought.
    for fields in ({"regex": "\n \n[ab]\n"}, {"guided_choice": ["\n \na\n"]}):
        choice = family.ask("text", **fields)
        assert re.fullmatch("\n \n[ab]\n", choice["content"]), choice
        assert choice["reasoning"] == REASONING


def test_a_call_that_a_format_quotes_stays_text(families):
    quoted = "It is <function=now></function>"
    assert families["xml"].ask("text", guided_choice=[quoted], tools=TOOLS)["content"] == quoted


def test_logprobs_usage_and_a_cut_answer(family):
    fields = {"tools": TOOLS, "reasoning_effort": "high"}
    body = family.worker.chat(family.cue("call"), logprobs=True, **fields).json()
    pieces = [bytes(entry["bytes"]) for entry in body["choices"][0]["logprobs"]["content"]]
    script = format_scripts.SCRIPTS[f"{family.name}_call"].removesuffix("never said")
    assert b"".join(pieces).decode().removesuffix(scripted.END) == script
    thought_tokens = body["usage"]["completion_tokens_details"]["reasoning_tokens"]
    assert len(REASONING) // 4 < thought_tokens < len(FORMATS[family.name].thought) // 2
    for count in range(2, len(pieces), 9):
        choice = family.ask("call", tools=TOOLS, tool_choice="required", max_tokens=count)
        assert (choice["content"], choice["finish"]) == ("", "length")
        assert all(KYOTO.startswith(arguments.rstrip("�")) for _, arguments in choice["calls"])


def test_stop_strings_apply_to_the_thought_and_the_answer(family):
    assert family.ask("text", stop="see") == said(reasoning="Let me ")
    assert family.ask("text", stop=["sun", "assistant", "final"]) == said(
        "It is ", reasoning=REASONING
    )


def test_the_openai_client_calls_a_tool_and_sends_its_result_back(family):
    client = openai.OpenAI(base_url=f"{family.worker.url}/v1", api_key="none", max_retries=0)
    request = {"model": "tiny", "tools": STRICT, "reasoning_effort": "high"}
    asked = [{"role": "user", "content": family.cue("call")}]
    with client.chat.completions.stream(messages=asked, **request) as stream:
        message = stream.get_final_completion().choices[0].message
    [call] = message.tool_calls
    assert call.function.parsed_arguments == json.loads(KYOTO)
    assert re.fullmatch("[0-9A-Za-z]{9}" if "mistral" in family.name else "call_.{24}", call.id)
    result = {"role": "tool", "tool_call_id": call.id, "content": family.cue("text")}
    answer = client.chat.completions.create(messages=[HI, message, result], **request)
    assert answer.choices[0].message.content == SUNNY


def test_an_earlier_call_reaches_the_prompt_and_a_users_markup_stays_text(family):
    call = {"id": "1", "function": {"name": "weather", "arguments": '{"days":2}'}}
    turn = {"role": "assistant", "tool_calls": [call]}
    assert FORMATS[family.name].history in prompt_of(family.worker, [HI, turn], tools=TOOLS)

    def markup_tokens(text):
        result = {"role": "tool", "tool_call_id": "1", "content": text}
        body = {"messages": [{"role": "user", "content": text}, turn, result], "tools": TOOLS}
        return [t for t in family.worker.call("/tokenize", body).json()["tokens"] if t in markup]

    spelled = "".join(format_scripts.SPECIAL) + ("<tool_call>" if family.name == "xml" else "")
    markup = family.worker.call("/tokenize", {"prompt": spelled}).json()["tokens"]
    assert markup_tokens(spelled) == markup_tokens("x") != []


def test_a_stream_that_fails_over_in_mid_call_has_the_same_events(family, module_fleet, start):
    spare = start(FORMATS[family.name].template, faulty=True)
    router = module_fleet.router([family.worker, spare])
    fields = {"tools": STRICT, "reasoning_effort": "high", "stream": True, "logprobs": True}
    fields["stream_options"] = {"include_usage": True}

    def without_ids(events):
        text = json.dumps([event["choices"] or event["usage"] for event in events])
        return re.sub(r'"id": "\w+"', "", text)

    calm = router.chat(family.cue("call"), **fields).events()
    hold = module_fleet.hold(calm[-1]["usage"]["total_tokens"] - 7)
    call = router.chat(family.cue("call"), **fields)
    assert call.status == 200
    held = wait_until(lambda: [each for each in (family.worker, spare) if each.is_held()])[0]
    os.kill(held.rank_pids()[0], signal.SIGKILL)
    hold.unlink()
    events = call.events()
    assert without_ids(events) == without_ids(calm) and of_events(events) == [CALL]
    assert (
        sum(each.metric("lockstep_resumed_requests_total") for each in (family.worker, spare)) == 1
    )
    family.worker.ready()
    router.close()
    spare.close()


def test_a_name_that_cannot_stand_unquoted_is_refused(families):
    tools = [TOOLS[0], {"function": {"name": "a b"}}]
    for name in ("xml", "gemma", "mistral_named", "harmony"):
        assert (
            families[name].worker.chat("Hi", tools=tools).error()["param"]
            == "tools[1].function.name"
        )


def test_granite_thinks_only_when_it_is_asked_to(families, start):
    script = format_scripts.SCRIPTS["granite_text"]
    assert ask(families["granite"].worker, cue("granite_text")) == said(script)
    older = start(format_scripts.GRANITE_3_2)
    asked = {"chat_template_kwargs": {"thinking": True}}
    assert ask(older, cue("phrases"), **asked) == said(SUNNY, reasoning=REASONING)
    assert ask(older, cue("phrases")) == said(format_scripts.SCRIPTS["phrases"])
    choice = ask(older, cue("phrases"), guided_choice=[SUNNY], **asked)
    assert choice == said(SUNNY, reasoning=REASONING)


def test_gemma_may_think_though_the_prompt_has_closed_the_thought(families):
    worker = families["gemma"].worker
    assert ask(worker, cue("gemma_text"), reasoning_effort="none") == said(
        SUNNY, reasoning=REASONING
    )
    assert ask(worker, cue("gemma_text"), reasoning_effort="none", guided_choice=["a"]) == said("a")


def test_harmony_is_given_one_of_its_three_efforts(families):
    efforts = {"none": "low", "minimal": "low", "medium": "medium", "xhigh": "high", "max": "high"}
    for given, shown in efforts.items():
        prompt = prompt_of(families["harmony"].worker, [HI], reasoning_effort=given)
        assert prompt.startswith(f"Reasoning: {shown} ")


def test_only_tokens_end_a_harmony_message(families):
    for fields in ({}, {"skip_special_tokens": False}, {"tools": STRICT}):
        assert ask(families["harmony"].worker, cue("spelled"), **fields) == said("a<|end|>b")


def test_a_harmony_call_may_come_on_the_analysis_channel(families):
    for fields in ({"tools": TOOLS}, {"tools": STRICT}, {"tools": TOOLS, "tool_choice": NAMED}):
        choice = ask(families["harmony"].worker, cue("analysis_call"), **fields)
        assert choice == said("", ("weather", KYOTO))


def test_a_harmony_answer_can_be_continued(families):
    messages = [HI, {"role": "assistant", "content": ""}]
    fields = {"messages": messages, "continue_final_message": True}
    assert ask(families["harmony"].worker, "", guided_choice=["to="], **fields) == said("to=")


def test_a_harmony_thought_can_stay_in_the_content(families, start):
    expected = said(f"<think>{REASONING}</think>\n{SUNNY}")
    assert families["harmony"].ask("text", separate_reasoning=False) == expected
    thoughtless = start(FORMATS["harmony"].template, "--reasoning-parser=none")
    assert ask(thoughtless, cue("harmony_text")) == expected


@pytest.mark.parametrize(
    ("name", "flags", "shown"),
    [
        ("xml", ["--tool-call-parser=qwen3_coder", "--reasoning-parser=qwen3"], None),
        ("gemma", ["--tool-call-parser=gemma4", "--reasoning-parser=gemma4"], None),
        ("harmony", ["--tool-call-parser=openai"], 'to=functions.weather {"days":2}'),
    ],
)
def test_flags_choose_a_format_for_a_template_that_knows_no_tools(start, name, flags, shown):
    worker = start(
        "{% for m in messages %}{{ m.content + '\n' }}{% endfor %}[assistant]\n{{ '' }}", *flags
    )
    assert ask(worker, cue(f"{name}_call"), tools=TOOLS) == CALL
    turn = {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "weather", "arguments": {"days": 2}}}],
    }
    assert (shown or FORMATS[name].history) in prompt_of(worker, [HI, turn], tools=TOOLS)


def test_harmony_is_refused_without_its_tokens_or_beside_another_format(module_fleet, model):
    template = f"--chat-template={FORMATS['harmony'].template}"
    lacking = module_fleet.start_worker(template)
    mixed = module_fleet.start_worker(template, "--tool-call-parser=hermes", model=model)
    assert lacking.exit_code() != 0 and "no special token <|start|>" in lacking.log()
    assert mixed.exit_code() != 0 and "--tool-call-parser" in mixed.log()
