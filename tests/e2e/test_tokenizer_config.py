"""The files beside tokenizer.json change ids and text as they do in `transformers`."""

import json
import subprocess

import paths
import pytest
import unicode_text
from test_chat_template import our_answers, snippet
from test_tokenizer import ask
from tokenizer_files import LLAMA3_WORDS, build
from tokenizers import Regex, pre_tokenizers
from transformers import AutoTokenizer

CONFIG, MAP, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
SPELLED = ["<|im_end|>", "<|endoftext|>", "<think>", "<s>", "</s>", "<new>", "<|end|>", "<x>", "é>"]
NAMES = ["bos", "eos", "unk", "pad", "image", "audio", "add_bos"]


def token(content, **flags):
    off = dict.fromkeys(["lstrip", "normalized", "rstrip", "single_word", "special"], False)
    return {"content": content, **off, **flags}


def decoder(*tokens, **changes):
    """Makes the table when the tokenizer is known: its own tokens, as changed, and then these."""

    def make(tokenizer):
        own = {i: t.__getstate__() for i, t in tokenizer.get_added_tokens_decoder().items()}
        own = {i: {**t, **changes.get(t["content"], {})} for i, t in own.items()}
        new = dict(enumerate(tokens, tokenizer.get_vocab_size()))
        return dict(reversed((own | new).items()))

    return {"added_tokens_decoder": make}


def write(folder, family, files, model_type="llama"):
    tokenizer = build(family)
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in {"config.json": {"model_type": model_type}, **files}.items():
        (folder / name).write_text(json.dumps(content, default=lambda make: make(tokenizer)))


def check(folder):
    reference = AutoTokenizer.from_pretrained(folder)
    texts = [f"a{each}b {each} \n c" for each in SPELLED] + [" a", "a", "e\u0301>"]
    texts += unicode_text.texts(1, 60, SPELLED)
    ids = [reference.encode(text) for text in texts]
    requests = [{"text": text, "special": True} for text in texts]
    requests += [{"ids": each, "special": keep} for keep in (False, True) for each in ids]
    facts, answers = ask(folder / "tokenizer.json", requests)
    assert facts["size"] == len(reference)
    assert [answer["ids"] for answer in answers[: len(ids)]] == ids
    assert [answer["text"] for answer in answers[len(ids) :]] == [
        reference.decode(each, skip_special_tokens=skip) for skip in (True, False) for each in ids
    ]
    request = snippet("|".join(f"{{{{ {name}_token }}}}" for name in NAMES))
    prompt = reference.apply_chat_template(
        request["messages"], chat_template=request["template"], tokenize=False
    )
    assert our_answers(folder, [request]) == [{"prompt": prompt}]


FLAGGED = {"__type": "AddedToken", **token("<new>", lstrip=True, rstrip=True)}
CASES = {
    "nothing": {},
    "new_tokens": {CONFIG: decoder(token("<new>"), token("<|end|>", special=True))},
    "flags": {
        CONFIG: decoder(
            token("<new>", lstrip=True),
            token("<x>", single_word=True),
            token("e\u0301>", normalized=True),
            {"content": "<|end|>", "special": True},
            **{"<|im_end|>": {"rstrip": True}, "<think>": {"special": True, "lstrip": True}},
        )
    },
    "no_longer_special": {CONFIG: decoder(**{"<|im_end|>": {"special": False}})},
    "named_and_listed": {
        CONFIG: {**decoder(token("<new>")), "eos_token": "<new>", "pad_token": "<think>"}
    },
    "named_only": {
        CONFIG: {**decoder(), "pad_token": "<x>", "eos_token": "<|end|>", "bos_token": FLAGGED}
    },
    "named_twice": {CONFIG: {"eos_token": FLAGGED, "additional_special_tokens": ["<new>"]}},
    "flagged_later": {CONFIG: {"eos_token": "<new>", "pad_token": FLAGGED}},
    "named_in_the_vocabulary": {CONFIG: {"pad_token": "a", "unk_token": None}},
    "other_names": {
        CONFIG: {"image_token": "<x>", "extra_special_tokens": {"audio_token": "<new>"}}
    },
    "extra": {CONFIG: {**decoder(), "extra_special_tokens": ["<x>", FLAGGED, "<think>"]}},
    "additional": {CONFIG: {"additional_special_tokens": ["<x>"], "extra_special_tokens": {}}},
    "both_lists": {
        CONFIG: {"additional_special_tokens": ["<x>"], "extra_special_tokens": ["<new>"]}
    },
    "map": {
        CONFIG: {"eos_token": "<x>", "bos_token": "<|end|>"},
        MAP: {"eos_token": token("<new>", rstrip=True), "pad_token": "<think>"},
    },
    "map_list": {MAP: {"additional_special_tokens": ["<x>", "<new>"], "image_token": "<|end|>"}},
    "map_list_loses": {
        CONFIG: {"additional_special_tokens": ["<x>"]},
        MAP: {"additional_special_tokens": ["<new>"]},
    },
    "added_tokens": {
        CONFIG: {"additional_special_tokens": ["<x>"], "eos_token": "<|end|>"},
        ADDED: {"<x>": 9002, "<new>": 9001, "<|end|>": 9000, "e\u0301>": 9003},
    },
    "older_files_ignored": {
        CONFIG: decoder(),
        MAP: {"additional_special_tokens": ["<x>"]},
        ADDED: {"<new>": 9000},
    },
    "split": {CONFIG: {"split_special_tokens": True, "eos_token": "<x>"}},
    "without_effect": {
        CONFIG: {
            "eos_token": "<|im_end|>",
            "add_bos_token": True,
            "add_eos_token": True,
            "clean_up_tokenization_spaces": True,
        }
    },
}


@pytest.mark.parametrize("model_type", ["llama", "qwen2"])
@pytest.mark.parametrize("name", CASES)
def test_tokens(tmp_path, name, model_type):
    """Qwen2 has a tokenizer class of its own, and Llama has none."""
    write(tmp_path, "qwen2", CASES[name], model_type)
    check(tmp_path)


@pytest.mark.parametrize(
    ("family", "model_type", "name", "settings"),
    [
        ("llama2", "llama", "LlamaTokenizer", {}),
        ("llama2", "llama", "LlamaTokenizerFast", {"legacy": True}),
        ("llama2", "llama", "LlamaTokenizer", {"legacy": False, "add_prefix_space": False}),
        ("llama2", "llama", "PreTrainedTokenizerFast", {"add_prefix_space": False}),
        ("llama2", "mistral", "LlamaTokenizer", {"legacy": False}),
        ("llama3", "llama", "LlamaTokenizerFast", {"legacy": True}),
        ("gpt2", "llama", "GPT2Tokenizer", {"add_prefix_space": True}),
        ("qwen2", "qwen3", "Qwen2Tokenizer", {"add_prefix_space": True}),
        ("qwen2", "qwen2", "LlamaTokenizerFast", {"legacy": True}),
        ("qwen2", "qwen3_moe", None, {"add_prefix_space": True}),
        ("qwen2", "qwen3_vl_moe", None, {"add_prefix_space": True}),
        ("granite3", "llava_next", "GPT2Tokenizer", {"add_prefix_space": True}),
        ("qwen3.5", "qwen3_5", "Qwen2Tokenizer", {"eos_token": "<|im_end|>"}),
        ("qwen2", "qwen3_5_moe", "TokenizersBackend", {"add_prefix_space": True}),
        ("qwen2", "qwen3_5_text", None, {}),
        ("llama2", "mixtral", "LlamaTokenizer", {"legacy": False}),
        ("granite3", "granitemoe", "GPT2Tokenizer", {"add_prefix_space": True}),
        ("llama3", "granitemoehybrid", "GPT2Tokenizer", {}),
        ("harmony", "gpt_oss", "PreTrainedTokenizerFast", {"eos_token": "<|return|>"}),
        ("gemma3", "gemma3", None, {"extra_special_tokens": {"image_token": "<x>"}}),
        ("gemma4", "gemma4", "GemmaTokenizer", {"extra_special_tokens": ["<x>"]}),
        ("llama2", "gemma3_text", "GemmaTokenizerFast", {}),
    ],
)
def test_class(tmp_path, family, model_type, name, settings):
    named = {"tokenizer_class": name} if name else {}
    write(tmp_path, family, {CONFIG: named | settings}, model_type)
    check(tmp_path)


def test_mistral_expression(tmp_path):
    """`transformers` mends it only in a large vocabulary."""
    write(tmp_path, "tekken", {CONFIG: {"fix_mistral_regex": True}}, "mistral")
    tokenizer = build("tekken")
    tokenizer.pre_tokenizer[0] = pre_tokenizers.Split(Regex(LLAMA3_WORDS), "isolated")
    document = json.loads(tokenizer.to_str())
    vocab = document["model"]["vocab"]
    vocab |= {f"unused {i}": i for i in range(len(vocab), 100_001)}
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))
    check(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (CONFIG, {"added_tokens_decoder": []}, "added_tokens_decoder: expected an object"),
        (CONFIG, {"added_tokens_decoder": {"x": token("a")}}, '"x" is not a token id'),
        (CONFIG, {"added_tokens_decoder": {"7": "a"}}, "token 7 must be an object"),
        (CONFIG, decoder(token("<x>", rstrip=1)), '"<x>": "rstrip" must be true or false'),
        (CONFIG, {"split_special_tokens": "no"}, '"split_special_tokens" must be true or false'),
        (CONFIG, {"extra_special_tokens": "<x>"}, "extra_special_tokens must be a list"),
        (CONFIG, {"chat_control_tokens": "<x>"}, "chat_control_tokens must be a list"),
        (CONFIG, {"chat_control_tokens": [token("<x>")]}, "chat_control_tokens must be a list"),
        (MAP, {"additional_special_tokens": [7]}, "entry 0 is not a token"),
        (ADDED, {"<x>": "y"}, 'added_tokens.json: the id of "<x>" must be a whole number'),
    ],
)
def test_bad_setting(tmp_path, name, content, message):
    write(tmp_path, "qwen2", {name: content})
    command = [paths.tool("tokenize"), tmp_path / "tokenizer.json"]
    result = subprocess.run(command, input="", capture_output=True, text=True, timeout=300)
    assert result.returncode == 1
    assert message in result.stderr
