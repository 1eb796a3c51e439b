"""With each family's kind of tokenizer and template, a worker's prompts are `transformers`' own."""

import json
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import api_chats
import pytest
import tokenizer_files
import unicode_text
from huggingface_hub import snapshot_download
from servers import CHAT
from test_tokenizer import ask
from transformers import AutoTokenizer

TEMPLATES = Path(__file__).parent / "templates" / "families"


def calling(chat):
    return [message for message in chat["messages"] if "tool_calls" in message]


def has_text_beside_calls(chat):
    return any(message["content"] for message in calling(chat))


def is_too_much_for_a_turn(chat):
    return any(
        len(message["tool_calls"]) > 1 or (message["content"] and "reasoning_content" in message)
        for message in calling(chat)
    )


class Family(NamedTuple):
    tokenizer_class: str
    eos_token: str
    # Whether the template would refuse or spoil a chat, so that Lockstep changes it.
    is_changed: Callable = lambda chat: False


FAMILIES = {
    "gemma3": Family("GemmaTokenizer", "<eos>", lambda chat: "tools" in chat),
    "gemma4": Family("GemmaTokenizer", "<eos>", has_text_beside_calls),
    "harmony": Family("TokenizersBackend", "<|return|>", is_too_much_for_a_turn),
    "qwen3.5": Family("Qwen3_5Tokenizer", "<|im_end|>"),
}
ENDS = {
    "gemma3": {"<eos>", "<end_of_turn>"},
    "gemma4": {"<eos>", "<turn|>", "<|tool_response>"},
    "harmony": {"<|return|>", "<|call|>"},
    "qwen3.5": {"<|im_end|>"},
}
GRANITES = {
    "granite-3.1-1b-a400m-instruct": Family("", "", calling),
    "granite-3.3-2b-instruct": Family("", "", calling),
    "granite-4.0-350m": Family("", ""),
}


def write_small(folder, name):
    """The template is where a checkpoint with a vision tower may keep it."""
    family = FAMILIES[name]
    tokenizer_files.build(name).save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": family.tokenizer_class, "eos_token": family.eos_token}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    template = (TEMPLATES / f"{name}.jinja").read_text()
    (folder / "processor_config.json").write_text(json.dumps({"chat_template": template}))
    return AutoTokenizer.from_pretrained(folder, chat_template=template)


def fetch_granite(name):
    files = ["config.json", "*token*.json", "*.jinja"]
    return Path(snapshot_download(f"ibm-granite/{name}", allow_patterns=files))


def write_granite(folder, name):
    source = fetch_granite(name)
    for path in [*source.glob("*token*.json"), *source.glob("*.jinja")]:
        shutil.copyfile(path, folder / path.name)
    return AutoTokenizer.from_pretrained(source)


@pytest.fixture(
    scope="module",
    params=[*FAMILIES, *(pytest.param(name, marks=pytest.mark.hub) for name in GRANITES)],
)
def served(request, module_fleet, tiny_model, tmp_path_factory):
    """Only the tokenizer and the template are the family's."""
    name = request.param
    folder = tmp_path_factory.mktemp("family")
    shutil.copy(tiny_model / "model.safetensors", folder)
    config = json.loads((tiny_model / "config.json").read_text())
    reference = (write_small if name in FAMILIES else write_granite)(folder, name)
    config["eos_token_id"] = reference.eos_token_id if name in FAMILIES else 0
    (folder / "config.json").write_text(json.dumps(config))
    worker = module_fleet.worker("--threads=1", model=folder)
    return worker, reference, (FAMILIES | GRANITES)[name]


def ids_of(worker, chat):
    answer = worker.call("/tokenize", chat).json()
    assert "tokens" in answer, (answer, chat)
    return answer["tokens"]


def test_prompts_equal_those_of_transformers(served):
    worker, reference, family = served
    compared = 0
    for chat in api_chats.chats(0, 80):
        # Granite 3 writes the date, which may change between two renderings.
        before = ids_of(worker, chat)
        if not family.is_changed(chat):
            expected = api_chats.reference_ids(reference, chat)
            assert expected == before or expected == ids_of(worker, chat), chat
            compared += 1
    assert compared > 30


def test_no_call_or_result_is_lost(served):
    worker, reference, _ = served
    for chat in api_chats.chats(1, 30, "x"):
        marks = []
        for message in chat["messages"]:
            for call in message.get("tool_calls", []):
                marks.append(f"argument_{call['id']}")
                call["function"]["arguments"] = json.dumps({"a": marks[-1]})
            if message["role"] == "tool":
                marks.append(f"result_{message['tool_call_id']}")
                message["content"] = marks[-1]
        prompt = reference.decode(ids_of(worker, chat))
        assert [mark for mark in marks if mark not in prompt] == []


def test_a_developer_is_heard_beside_the_system(served):
    worker, reference, _ = served
    roles = ["system", "developer", "user"]
    messages = [{"role": role, "content": f"said_by_{role}"} for role in roles]
    prompt = reference.decode(ids_of(worker, {"messages": messages}))
    assert [role for role in roles if f"said_by_{role}" in prompt] == roles


def test_a_client_spells_no_markup(served):
    worker, reference, _ = served
    markup = {
        number: token.content
        for number, token in reference.added_tokens_decoder.items()
        if "unused" not in token.content
        and (
            token.special or (token.content[0] == "<" and token.content in reference.chat_template)
        )
    }

    def markup_in(chat):
        return Counter(markup[each] for each in ids_of(worker, chat) if each in markup)

    spelled = api_chats.chats(2, 20, " ".join(markup.values()))
    for plain, chat in zip(api_chats.chats(2, 20, "x"), spelled, strict=True):
        for own, message in zip(plain["messages"], chat["messages"], strict=True):
            if own["role"] == "assistant":  # whose text may hold thoughts and calls
                message.update({key: own[key] for key in own if key != "tool_calls"})
        assert markup_in(chat) == markup_in(plain)


@pytest.mark.parametrize("served", ENDS, indirect=True)
def test_an_answer_ends_with_its_turn(served, request):
    """The files name only `eos_token`, as those of many fine-tuned models do."""
    worker, reference, _ = served

    def ends(token):
        bias = {reference.convert_tokens_to_ids(token): 100}
        answer = worker.chat("Hi", max_tokens=2, temperature=0, logit_bias=bias).json()
        return answer["usage"]["completion_tokens"] == 1

    ending = {token for token in reference.get_added_vocab() if ends(token)}
    assert ending == ENDS[request.node.callspec.params["served"]]


@pytest.mark.parametrize("served", ["harmony"], indirect=True)
def test_an_answer_that_quotes_harmonys_headers_can_be_sent_back(served):
    worker, reference, _ = served
    quoted = "<|channel|>, <|channel|>final<|message|>!"
    answer = {"role": "assistant", "content": quoted, "reasoning_content": quoted}
    asked = {"role": "user", "content": quoted}
    prompt = reference.decode(ids_of(worker, {"messages": [asked, answer, asked]}))
    assert prompt.count(quoted) == 2 and "<|channel|>, <|channel|> final<|message|>!" in prompt


def test_an_image_is_refused(served):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}
    call = served[0].call(CHAT, {"messages": [{"role": "user", "content": ["What?", image]}]})
    assert call.status == 400
    assert "`messages[0].content[1]` is an image" in call.json()["error"]["message"]


@pytest.mark.hub
@pytest.mark.parametrize("name", GRANITES)
def test_real_tokenizer(name):
    folder = fetch_granite(name)
    reference = AutoTokenizer.from_pretrained(folder)
    texts = unicode_text.texts(3, 300, list(reference.get_added_vocab()))
    ids = reference(texts)["input_ids"]
    requests = [{"text": text, "special": True} for text in texts]
    requests += [{"ids": each, "special": True} for each in ids]
    answers = ask(folder / "tokenizer.json", requests)[1]
    assert [answer["ids"] for answer in answers[: len(ids)]] == ids
    assert [answer["text"] for answer in answers[len(ids) :]] == reference.decode(ids)
