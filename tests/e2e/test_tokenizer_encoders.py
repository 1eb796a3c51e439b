"""WordPiece, Unigram, pairs and truncation give the ids of `tokenizers` and `transformers`."""

import json
import random
from pathlib import Path

import pytest
import tokenizer_files
import unicode_text
from encoder_tokenizers import BERT_TOKENS, ROBERTA_TOKENS, build
from test_tokenizer import ask, check, check_encoding
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

FAMILIES = ["bert", "xlm-roberta"]
TYPED = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tokenizer.json"


def save(path, family, edit=None, **parts):
    tokenizer = build(family)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    document = json.loads(tokenizer.to_str())
    if edit:
        edit(document)
    path.write_text(json.dumps(document))


def configure(path, model_type, **settings):
    (path.parent / "config.json").write_text(json.dumps({"model_type": model_type}))
    (path.parent / "tokenizer_config.json").write_text(json.dumps(settings))


def check_pairs(folder, reference, count):
    """Texts alone and in pairs, cut on either side to every kind of length."""
    rng = random.Random(3)
    texts = [text + "a" for text in unicode_text.texts(2, 2 * count)]
    requests = []
    for first, second in zip(texts[::2], texts[1::2], strict=True):
        second = rng.choice([second, second, second, first, None])
        limit = rng.choice([None, rng.randrange(6, 16), rng.randrange(6, 80)])
        left = rng.choice([None, False, True])
        requests.append({"first": first, "second": second, "max": limit, "left": left})
    usual_side = reference.truncation_side
    for request, answer in zip(requests, ask(folder / "tokenizer.json", requests)[1], strict=True):
        reference.truncation_side = {None: usual_side, False: "right", True: "left"}[
            request["left"]
        ]
        expected = reference(
            request["first"],
            request["second"],
            truncation=request["max"] is not None,
            max_length=request["max"],
        )
        assert answer["ids"] == expected["input_ids"], request
        types = [int(i >= answer["typed"]) for i in range(len(answer["ids"]))]
        assert types == expected.get("token_type_ids", [0] * len(types)), request


def check_as_transformers(folder, count, more_texts=()):
    reference = AutoTokenizer.from_pretrained(folder)
    texts = [*unicode_text.texts(1, count, BERT_TOKENS + ROBERTA_TOKENS), *more_texts]
    ids = reference(texts)["input_ids"]
    requests = [{"text": text, "special": True} for text in texts]
    requests += [{"ids": each, "special": keep} for keep in (False, True) for each in ids[:count]]
    facts, answers = ask(folder / "tokenizer.json", requests)
    assert facts["size"] == len(reference)
    for text, answer, expected in zip(texts, answers, ids, strict=False):
        assert answer["ids"] == expected, ascii(text)
    for request, answer in zip(requests[len(ids) :], answers[len(ids) :], strict=True):
        skip = not request["special"]
        assert answer["text"] == reference.decode(request["ids"], skip_special_tokens=skip)
    check_pairs(folder, reference, count)


@pytest.mark.parametrize("family", FAMILIES)
def test_family(path, family):
    save(path, family)
    check(path, 800)


@pytest.mark.parametrize("family", FAMILIES)
def test_older_files_name_no_type(path, family):
    save(path, family, lambda document: document["model"].pop("type"))
    check(path, 50)


@pytest.mark.parametrize(
    "flags",
    [
        {"clean_text": False},
        {"handle_chinese_chars": False},
        {"lowercase": False},
        {"lowercase": False, "strip_accents": True},
        {"strip_accents": False},
    ],
    ids=str,
)
def test_bert_normalizer(path, flags):
    """Byte-level BPE shows every character, where WordPiece would give an unknown token."""
    tokenizer = tokenizer_files.build("gpt2")
    tokenizer.normalizer = normalizers.BertNormalizer(**flags)
    tokenizer.save(str(path))
    check_encoding(path, unicode_text.texts(6, 200))


def test_charsmap(path):
    tokenizer = tokenizer_files.build("gpt2")
    tokenizer.normalizer = build("xlm-roberta").normalizer
    tokenizer.save(str(path))
    check_encoding(path, ["Ａ\u0301", "ｶﾞ", "\r\n", "e\u0301\u0301", *unicode_text.texts(6, 500)])


@pytest.mark.parametrize(
    "settings",
    [
        {"max_input_chars_per_word": 3},
        {"continuing_subword_prefix": ""},
        {"continuing_subword_prefix": "\x02absent"},
    ],
    ids=str,
)
def test_wordpiece_settings(path, settings):
    decoder = decoders.WordPiece(prefix="#", cleanup=False)
    save(path, "bert", lambda document: document["model"].update(settings), decoder=decoder)
    check(path, 100)


def test_unigram_with_bytes_and_no_words(path):
    def edit(document):
        model = document["model"]
        model["vocab"] += [[f"<0x{byte:02X}>", -20.0] for byte in range(0xF0)]
        model["vocab"].append(["\u2e80\u2e81", -99.0])  # neither character is a token
        model["byte_fallback"] = True
        document["added_tokens"] = []

    steps = [normalizers.Strip(left=False), normalizers.Replace(Regex(" {2,}"), "▁")]
    parts = {"normalizer": normalizers.Sequence(steps), "pre_tokenizer": pre.Metaspace(split=False)}
    save(path, "xlm-roberta", edit, **parts)
    texts = ["\u2e80\u2e81", "\u2e80\u2e81\u2e80", *unicode_text.texts(7, 300, ROBERTA_TOKENS)]
    check_encoding(path, texts)


@pytest.mark.parametrize(
    "model", [models.Unigram([("a", -1.0)], None), models.WordPiece({"a": 0})], ids=type
)
def test_text_that_needs_a_missing_unknown_token(path, model):
    Tokenizer(model).save(str(path))
    known, unknown = ask(path, [{"text": "a"}, {"text": "ab"}])[1]
    assert known["ids"] == [0]
    assert "unk_" in unknown["error"]


@pytest.mark.parametrize("family", FAMILIES)
def test_special_tokens_stay_text(path, family):
    """Unigram's vocabulary holds them with the best score, so it would make them by itself."""
    save(path, family, normalizer=None, pre_tokenizer=pre.WhitespaceSplit())
    special = build(family).get_added_tokens_decoder()
    spelled = [token.content for token in special.values() if "unk" not in token.content.lower()]
    (answer,) = ask(path, [{"first": " ".join(spelled)}])[1]
    assert {special[i].content.lower()[1:-1] for i in answer["ids"][1:-1] if i in special} <= {
        "unk"
    }
    assert len(answer["ids"]) >= 2 + len(spelled)


def _pads_and_truncates(document):
    document["truncation"] = {
        "direction": "Left",
        "max_length": 4,
        "strategy": "LongestFirst",
        "stride": 0,
    }
    document["padding"] = {
        "strategy": {"Fixed": 32},
        "direction": "Right",
        "pad_to_multiple_of": None,
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "[PAD]",
    }


PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast"}
# The classes rebuild all of these parts, whatever the file says.
OVERRULED = {
    "normalizer": normalizers.NFKC(),
    "pre_tokenizer": pre.WhitespaceSplit(),
    "post_processor": processors.ByteLevel(),
    "decoder": decoders.Fuse(),
}
CASES = {
    "bert": ("bert", {}, OVERRULED),
    "cased": ("bert", {"do_lower_case": False, "tokenize_chinese_chars": False}, {}),
    "accents": ("bert", {"strip_accents": False, "clean_up_tokenization_spaces": True}, {}),
    "other_tokens": ("bert", {"cls_token": "<s>", "unk_token": "[MASK]"}, {}),
    "file_truncates": ("bert", {}, {"edit": _pads_and_truncates}),
    "untyped": ("bert", {**PLAIN, "truncation_side": "left"}, {}),
    "typed": ("bert", PLAIN | TYPED, {}),
    "bert_processing": (
        "bert",
        PLAIN | TYPED,
        {"post_processor": processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))},
    ),
    "no_processing": ("bert", PLAIN | TYPED, {"post_processor": processors.ByteLevel()}),
    "xlm-roberta": ("xlm-roberta", {}, OVERRULED),
    "no_space": ("xlm-roberta", {"add_prefix_space": False}, {}),
    "lower_case_is_ignored": ("xlm-roberta", {**PLAIN, **TYPED, "do_lower_case": True}, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_as_transformers_loads_it(path, name):
    family, settings, parts = CASES[name]
    save(path, family, **parts)
    configure(path, family, **settings)
    check_as_transformers(path.parent, 60)


def test_bert_with_the_tokenizer_of_xlm_roberta(path):
    """As the multilingual E5 models are."""
    steps = [build("xlm-roberta").normalizer, normalizers.Replace(Regex(" {2,}"), " ")]
    save(path, "xlm-roberta", normalizer=normalizers.Sequence(steps), pre_tokenizer=pre.Metaspace())
    configure(path, "bert", tokenizer_class="XLMRobertaTokenizer")
    check_as_transformers(path.parent, 60)


@pytest.mark.parametrize("settings", [{}, {"add_prefix_space": True}], ids=str)
def test_roberta(path, settings):
    tokenizer_files.build("gpt2").save(str(path))
    configure(path, "roberta", **settings)
    check_as_transformers(path.parent, 60)


@pytest.mark.parametrize("pair", ["$B $A", "$A:1 $B:0", "$A $B:2", "$A $B [SEP]:1"])
def test_an_odd_template_for_pairs_spoils_only_pairs(path, pair):
    template = processors.TemplateProcessing("$A [SEP]", pair, special_tokens=[("[SEP]", 3)])
    save(path, "bert", post_processor=template)
    one, two = ask(path, [{"first": ""}, {"first": "", "second": ""}])[1]
    assert (one["ids"], two) == ([3], {"error": "no pairs"})


@pytest.mark.release
@pytest.mark.parametrize("family", FAMILIES)
def test_long_runs(path, family):
    """Quadratic time would overrun the deadline."""
    save(path, family)
    units = ["a", "A ", " ", "1", "!", "世", "\u0301\u0323", "[SE", "\x01", "🇯", "\u2e80"]
    check_encoding(path, ["x" + unit * (2**20 // len(unit.encode())) + "X" for unit in units])


def _every_character():
    """Without the few that are too new for the system's Unicode tables to lower or decompose."""
    newer = {0x1C89, 0x11938, *range(0xA7CB, 0xA7DD), *range(0x10D50, 0x10D66)}
    newer |= {*range(0x16EA0, 0x16EB9), *range(0xD800, 0xE000)}
    points = [*range(0x30000), *range(0xE0000, 0xE0200), 0xF0000, 0xFFFFE, 0x10FFFD]
    probes = [f"th{chr(point)}e {chr(point)}" for point in points if point not in newer]
    return [" ".join(probes[i : i + 16]) for i in range(0, len(probes), 16)]


@pytest.mark.hub
@pytest.mark.release
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "intfloat/e5-small-v2",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "FacebookAI/xlm-roberta-base",
        "FacebookAI/roberta-base",
        "google-bert/bert-base-multilingual-cased",
    ],
)
def test_published(name):
    from huggingface_hub import snapshot_download

    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
    folder = Path(snapshot_download(name, allow_patterns=files))
    prose = (Path(__file__).parents[2] / "docs" / "api.md").read_text().split("\n\n")
    # Runs of one character can be cut in many ways with the same score, so rounding decides.
    runs = [lead + unit * n for lead in ("", "a", "7") for unit in "0.-!aw哈ㅋ" for n in range(40)]
    every = [] if name == "FacebookAI/roberta-base" else _every_character()
    check_as_transformers(folder, 3000, prose + runs + every)
