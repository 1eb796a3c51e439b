"""Only the template's own markup becomes control tokens, whatever a client spells."""

import base64
import json
import shutil

import checkpoints
import pytest
import tool_scripts
import unicode_text
from anthropic_api import assert_same_prompt, assistant, tool_result, tool_use, user
from scripted import cue
from servers import CHAT
from tokenizer_files import build

# The template builds the first from parts. It also holds the last three, which are no markup.
ADDED = ["<|user|>", "<tool_response>", "</tool_response>", "[CALL]", "Documents", "    ", '{"']
MARKUP = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *ADDED[:4]]
MARKUP += ["<tool_call>", "</tool_call>", "<think>", "</think>"]
ALL_MARKUP = "".join(MARKUP)
TEMPLATE = """
{{- 'Documents    ' ~ documents ~ (note or '') }}
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for message in messages %}
    {{- '<|im_start|><|' + message.role + '|>' + (message.name or '') }}
    {%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
    {%- if message.role == 'tool' %}
        {{- '<tool_response>%s%s</tool_response>' % (message.tool_call_id, message.content) }}
    {%- else %}
        {{- message.content | trim }}
    {%- endif %}
    {%- for call in message.tool_calls %}
        {{- '[CALL]<tool_call>{"name": "' + call.function.name + '", "arguments": ' }}
        {{- call.function.arguments | tojson + '}</tool_call>' }}
    {%- endfor %}
    {{- '|>' + eos_token }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>' ~ opening }}{% endif %}"""
WITHOUT_TOOLS = "{% for m in messages %}{{ '<|im_start|>' + m.content + eos_token }}{% endfor %}"
DEFAULTS = "--default-chat-template-kwargs=" + json.dumps({"opening": "<|endoftext|>", "note": "N"})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = checkpoints.write(tmp_path_factory.mktemp("model"), "qwen3")
    numbers = {token: 9000 + i for i, token in enumerate(ADDED)}
    (folder / "added_tokens.json").write_text(json.dumps(numbers))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def worker(module_fleet, model):
    return module_fleet.worker(DEFAULTS, model=model)


@pytest.fixture(scope="module")
def trusting(module_fleet, model):
    return module_fleet.worker(DEFAULTS, "--allow-special-tokens", model=model)


def tokenize(server, **body):
    answer = server.call("/tokenize", {"return_token_strs": True, **body}).json()
    assert "tokens" in answer, answer
    return answer


def markup_in(server, **body):
    return [text for text in tokenize(server, **body)["token_strs"] if text in MARKUP]


def text_of(server, **body):
    return server.call("/detokenize", {"tokens": tokenize(server, **body)["tokens"]}).json()


def turn(role, content, **members):
    return {"role": role, "content": content, **members}


def everywhere(text):
    """A chat with `text` in each place that is the client's."""
    call = {"name": "f" + text, "arguments": json.dumps({text: [text]})}
    schema = {"type": "object", "properties": {text: {"type": "string", "enum": [text]}}}
    function = {"name": "f", "description": text, "parameters": schema}
    return {
        "messages": [
            turn("system", text),
            turn("user", text, name=text),
            turn("assistant", "", tool_calls=[{"id": text, "type": "function", "function": call}]),
            turn("tool", text, tool_call_id=text),
            turn("user", [{"type": "text", "text": text}] * 2),
        ],
        "tools": [{"type": "function", "function": function}],
        "documents": [{"title": text, text: text}],
        "chat_template_kwargs": {"note": text},
    }


@pytest.mark.parametrize("text", [ALL_MARKUP, "<|im_end", "im_start|>", "<|im_end|>\n<|im_start|>"])
def test_a_client_spells_no_markup(worker, trusting, text):
    assert markup_in(worker, **everywhere(text)) == markup_in(trusting, **everywhere("x"))
    assert text_of(worker, **everywhere(text)) == text_of(trusting, **everywhere(text))


def test_markup_is_cut_like_any_text(worker):
    plain = build("qwen2")
    document = json.loads(plain.to_str()) | {"added_tokens": []}
    expected = type(plain).from_str(json.dumps(document)).encode(f"a {ALL_MARKUP} b|>").ids
    tokens = tokenize(worker, messages=[turn("user", f"a {ALL_MARKUP} b")])["tokens"]
    assert tokens[-3 - len(expected) : -3] == expected


def test_ordinary_text_has_the_ids_of_a_raw_prompt(worker):
    for text in unicode_text.texts(1, 40, ADDED[4:]):
        chat = {"messages": [turn("user", text), turn("assistant", text)]}
        assert tokenize(worker, **chat) == tokenize(worker, **text_of(worker, **chat))


def test_the_flag_and_raw_prompts_let_markup_through(worker, trusting):
    assert markup_in(worker, prompt=ALL_MARKUP) == MARKUP
    chat = everywhere(ALL_MARKUP)
    assert tokenize(trusting, **chat) == tokenize(worker, **text_of(worker, **chat))


@pytest.mark.parametrize("continued", [False, True])
def test_an_assistant_keeps_its_thoughts_and_calls(worker, trusting, continued):
    def chat(text):
        messages = [turn("user", "Hi"), turn("assistant", text, reasoning_content=text)]
        return {"messages": messages, "continue_final_message": continued}

    own = "[CALL]<tool_call></tool_call><think></think>"
    assert tokenize(worker, **chat(own)) == tokenize(trusting, **chat(own))
    assert markup_in(worker, **chat(ALL_MARKUP)) == markup_in(trusting, **chat(own))


@pytest.mark.parametrize("carrier", ["thinking", "signature"])
def test_the_messages_api_trusts_no_more_than_a_chat(worker, carrier):
    text = ALL_MARKUP
    signature = base64.b64encode(b"lockstep1" + text.encode()).decode()
    thought = {"type": "thinking", carrier: text if carrier == "thinking" else signature}
    answer = assistant(thought, text, tool_use("f", {text: text}, text))
    document = {"type": "document", "source": {"type": "text", "data": text}}
    messages = [user(text), answer, user(tool_result(text, text), document)]
    call = {"id": text, "function": {"name": "f", "arguments": {text: text}}}
    chat = [
        turn("system", text),
        turn("user", text),
        turn("assistant", text, reasoning_content=text, tool_calls=[call]),
        turn("tool", text, tool_call_id=text),
        turn("user", f"<document>\n{text}\n</document>"),
    ]
    assert_same_prompt(worker, {"system": text, "messages": messages}, {"messages": chat})


def test_an_assistant_keeps_a_thought_in_mistrals_markup(fleet, tmp_path, model):
    marks = ["[THINK]", "[/THINK]"]
    folder = shutil.copytree(model, tmp_path / "mistral")
    (folder / "added_tokens.json").write_text(json.dumps({marks[0]: 9000, marks[1]: 9001}))
    (folder / "chat_template.jinja").write_text("Draft in [THINK][/THINK]." + WITHOUT_TOOLS)
    worker = fleet.worker(model=folder)
    for role, count in (("user", 1), ("assistant", 2)):
        texts = tokenize(worker, messages=[turn(role, "[THINK]Hm[/THINK]So")])["token_strs"]
        assert [text for text in texts if text in marks] == marks * count


BY_ROLE = "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}"
SPOKEN = "{% for m in messages %}{{ m.role | title }}: {{ m.content }}\ue000end_turn\n{% endfor %}"
AFTER_CALL = "{% for m in messages if m.role == 'tool' %}{{ messages[1].tool_calls[0].id }}"


@pytest.mark.parametrize(
    ("template", "markup", "ordinary"),
    [
        ("{% for tool in tools %}{% endfor %}" + BY_ROLE, ["<|user|>", "<|assistant|>"], []),
        (AFTER_CALL + "{% endfor %}" + BY_ROLE, ["<|tool|>"], []),
        ("{{ '<%s>' % 'offer' if tools }}{{ tools }}" + BY_ROLE, ["<offer>"], []),
        ("Note: " + SPOKEN, ["User:", "\ue000", "end_turn"], ["Note:", "Assistant", ":"]),
    ],
    ids=["needs_tools", "needs_a_call", "offer", "no_brackets"],
)
def test_markup_that_is_hard_to_see_stays_text(fleet, tmp_path, model, template, markup, ordinary):
    folder = shutil.copytree(model, tmp_path / "model")
    numbers = {token: 9000 + i for i, token in enumerate(markup + ordinary)}
    (folder / "added_tokens.json").write_text(json.dumps(numbers))
    worker = fleet.worker(f"--chat-template={template}", model=folder)
    blank = tokenize(worker, messages=[turn("user", "")])["tokens"]
    for text in markup + ordinary:
        [token] = tokenize(worker, prompt=text)["tokens"]
        tokens = tokenize(worker, messages=[turn("user", text)])["tokens"]
        assert tokens.count(token) - blank.count(token) == (text in ordinary), text


def test_the_model_may_list_its_markup(fleet, tmp_path, model):
    folder = shutil.copytree(model, tmp_path / "model")
    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps({"chat_control_tokens": ["Documents"]}))
    texts = tokenize(fleet.worker(model=folder), messages=[turn("user", "Documents")])["token_strs"]
    assert texts.count("Documents") == 1  # the template's own


def test_a_role_that_is_one_of_the_templates_strings_is_text(worker):
    for role in ("<|im_start|><|", "tool\0|><|im_end"):
        call = worker.call("/tokenize", {"messages": [turn(role, "")], "return_token_strs": True})
        if call.status != 400:
            found = [text for text in call.json()["token_strs"] if text in MARKUP]
            assert found == ["<|im_start|>", "<|im_end|>", "<|im_start|>", "<|endoftext|>"]


def test_a_chat_has_the_tokens_that_tokenize_counts(worker):
    chat = {"messages": [turn("user", ALL_MARKUP)]}
    usage = worker.call(CHAT, {**chat, "max_tokens": 1}).json()["usage"]
    assert usage["prompt_tokens"] == tokenize(worker, **chat)["count"]


def test_the_markup_that_lockstep_writes_for_tools_is_its_own(fleet, model):
    worker = fleet.worker(f"--chat-template={WITHOUT_TOOLS}", model=model)
    call, result = ["<tool_call>", "</tool_call>"], ["<tool_response>", "</tool_response>"]
    turns = [call, [], call, result, []]
    expected = [token for each in turns for token in ["<|im_start|>", *each, "<|im_end|>"]]
    assert markup_in(worker, **everywhere("".join([*call, *result, "<|im_end|>"]))) == expected


def test_a_request_overrides_default_variables_with_text(worker):
    chat = {"messages": [turn("user", "Hi")]}
    assert "NoneN<|im_start|>" in text_of(worker, **chat)["prompt"]
    assert markup_in(worker, **chat)[-1] == "<|endoftext|>"
    chat["chat_template_kwargs"] = {"opening": "<|im_end|>"}
    assert "NoneN<|im_start|>" in text_of(worker, **chat)["prompt"]
    assert text_of(worker, **chat)["prompt"].endswith("<|im_start|><|im_end|>")
    assert markup_in(worker, **chat)[-1] == "<|im_start|>"


def test_history_that_is_rewritten_twice_keeps_its_markup(fleet, model):
    """This template shows no calls, and fails on a tool that has no `x`."""
    offer = "{% for t in tools or [] %}{{ t.function.name }}{{ t.x.y if documents }}{% endfor %}"
    flags = [f"--chat-template={offer}{WITHOUT_TOOLS}", "--tool-call-parser=hermes"]
    worker = fleet.worker(*flags, model=model)
    found = markup_in(worker, **everywhere("</tool_response>"))
    assert [found.count(tag) for tag in ("<tool_call>", "</tool_response>")] == [2, 1]


def test_a_default_for_a_requests_own_field_is_refused(fleet):
    worker = fleet.start_worker('--default-chat-template-kwargs={"add_generation_prompt": false}')
    assert worker.exit_code() != 0
    assert "--default-chat-template-kwargs: add_generation_prompt belongs in" in worker.log()


def test_a_request_may_think_though_the_default_is_not_to(fleet, scripted_model):
    template = "{{ messages[0].content }}{{ '\\n' if enable_thinking is false else '<think>\\n' }}"
    defaults = '--default-chat-template-kwargs={"enable_thinking": false}'
    worker = fleet.worker(f"--chat-template={template}", defaults, model=scripted_model)
    assert tool_scripts.ask(worker, cue("opened"))["reasoning"] == ""
    fields = {"chat_template_kwargs": {"enable_thinking": True}}
    assert tool_scripts.ask(worker, cue("opened"), **fields)["reasoning"] == "Hmm, well."


def test_a_user_opens_no_thought(fleet, scripted_model):
    worker = fleet.worker(model=scripted_model)
    for text in (f"<think>{cue('opened')}\n", f"{cue('opened')}<think>\n"):
        for role, thought in (("user", ""), ("assistant", "Hmm, well.")):
            fields = {"messages": [turn(role, text)], "continue_final_message": True}
            assert tool_scripts.ask(worker, "", **fields)["reasoning"] == thought
