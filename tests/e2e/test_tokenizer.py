"""The C tokenizer gives the ids and the text that the `tokenizers` package gives."""

import itertools
import json
import random
import subprocess

import paths
import pytest
import unicode_text
from tokenizer_files import FAMILIES, build
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre

BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tokenizer.json"


def ask(path, requests):
    """Returns what the tool says of the tokenizer, and its answers."""
    lines = "".join(json.dumps(request, ensure_ascii=False) + "\n" for request in requests)
    result = subprocess.run(
        [paths.tool("tokenize"), path], input=lines.encode(), capture_output=True, timeout=300
    )
    assert result.returncode == 0, result.stderr.decode()
    facts, *answers = map(json.loads, result.stdout.splitlines())
    return facts, answers


def check_encoding(path, texts):
    """Returns the ids of each text. Every other one gets the special tokens."""
    reference = Tokenizer.from_file(str(path))
    requests = [{"text": text, "special": i % 2 == 0} for i, text in enumerate(texts)]
    facts, answers = ask(path, requests)
    assert facts["size"] == max(reference.get_vocab().values()) + 1
    for request, answer in zip(requests, answers, strict=True):
        # This call leaves out the offsets, which take most of the time on a long text.
        expected = reference.encode_batch_fast(
            [request["text"]], add_special_tokens=request["special"]
        )[0].ids
        same = answer.get("ids") == expected  # spares pytest a diff of a million ids
        assert same, f"{request['text'][:300]!a}: {str(answer)[:500]}, not {expected[:100]}"
    return [answer["ids"] for answer in answers]


def check_decoding(path, id_lists, streams=False):
    reference = Tokenizer.from_file(str(path))
    requests = [{"ids": ids, "special": keep} for ids in id_lists for keep in (False, True)]
    for request, answer in zip(requests, ask(path, requests)[1], strict=True):
        expected = reference.decode(request["ids"], skip_special_tokens=not request["special"])
        assert answer["text"] == expected, request
        if streams:
            assert answer["streamed"] == expected, request


def check(path, count, streams=False):
    """Compares on seeded texts, on their ids, and on ids that no text gives."""
    reference = Tokenizer.from_file(str(path))
    added = [token.content for _, token in sorted(reference.get_added_tokens_decoder().items())]
    check_decoding(path, check_encoding(path, unicode_text.texts(1, count, added)), streams)
    rng = random.Random(2)
    bounds = [300, reference.get_vocab_size() + 20]  # bytes have low ids; the last have no token
    noise = [
        [rng.randrange(rng.choice(bounds)) for _ in range(rng.randrange(8))]
        for _ in range(count // 2)
    ]
    check_decoding(path, noise)


def save(path, family, **parts):
    tokenizer = build(family)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.save(str(path))


def save_edited(path, family, edit):
    """Also spells everything outside ASCII with escapes, as Python's json does."""
    document = json.loads(build(family).to_str())
    edit(document)
    path.write_text(json.dumps(document))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_family(path, family):
    save(path, family)
    check(path, 4000, streams=True)


@pytest.mark.hub
def test_real_smollm2():
    check(paths.default_model_folder() / "tokenizer.json", 5000, streams=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "class_name"),
    [
        ("llama2", "LlamaTokenizer"),
        ("qwen2", "Qwen2Tokenizer"),
        ("gpt2", "GPT2Tokenizer"),
        ("llama3", "PreTrainedTokenizerFast"),
    ],
)
def test_as_transformers_saves_it(path, family, class_name):
    import transformers

    save(path, family)
    saved = path.parent / "saved"
    getattr(transformers, class_name).from_pretrained(path.parent).save_pretrained(saved)
    check(saved / "tokenizer.json", 1000, streams=True)


@pytest.mark.parametrize("family", ["llama2", "gpt2"])
def test_older_layout(path, family):
    def edit(document):
        model = document["model"]
        model["merges"] = ["#version: 0.2"] + [" ".join(pair) for pair in model["merges"]]
        del model["type"], model["ignore_merges"]
        document["model"] = dict(reversed(model.items()))

    save_edited(path, family, edit)
    check(path, 500)


NORMALIZERS = {
    "nfc": normalizers.NFC(),
    "nfd": normalizers.NFD(),
    "nfkc": normalizers.NFKC(),
    "nfkd": normalizers.NFKD(),
    "lowercase": normalizers.Lowercase(),
    "strip_left": normalizers.Strip(left=True, right=False),
    "strip_then_prepend": normalizers.Sequence([normalizers.Strip(), normalizers.Prepend("x ")]),
    "delete": normalizers.Replace("  ", ""),
    "expression": normalizers.Replace(Regex(r"\s{2,}|\d"), "$0"),
    "empty": normalizers.Sequence([]),
}


@pytest.mark.parametrize("name", NORMALIZERS)
def test_normalizer(path, name):
    save(path, "smollm2", normalizer=NORMALIZERS[name])
    check(path, 1000)


def test_hangul_syllable_before_an_old_vowel(path):
    save(path, "qwen2")
    check_encoding(path, ["가\u11a7", "\u1100\u1161\u11a7\u11a8", "\u1100\u1161\u11a8"])


@pytest.mark.slow
@pytest.mark.parametrize("family", ["smollm2", "qwen2", "tekken"])
def test_every_settled_character(path, family):
    save(path, family)
    characters = [c for c in map(chr, range(0x30000)) if unicode_text.is_settled(c)]
    probes = [f"th{c}e '{c} 1{c}\u0323 " for c in characters]
    check_encoding(path, ["".join(probes[i : i + 16]) for i in range(0, len(probes), 16)])


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("pattern", [" ", Regex(r"\s|\p{Lu}+")], ids=["string", "expression"])
@pytest.mark.parametrize(
    "behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_split(path, behavior, pattern, invert):
    # A bar in front of each piece shows every cut, whether or not a merge spans it.
    marked = pre.Metaspace("|", prepend_scheme="always", split=False)
    steps = [pre.Split(pattern, behavior, invert), marked, BYTES]
    save(path, "gpt2", pre_tokenizer=pre.Sequence(steps))
    check_encoding(path, unicode_text.texts(3, 500))


@pytest.mark.parametrize(
    "expression",
    [
        r"'(?i:[sdmtk]|ll|ve|re)|\p{L}++",
        r"[\S\n]{2}|[^\S\r]",
        r"^.|.$|\A..|..\z",
        r"(?<=\d)\D|(?<!\p{L})(a|\x{4E16})+?|[]\-\[]",
        r"[一-龥぀-ゟ]+|\P{L}\p{Mn}|(?>\p{P}|\p{S})\.",
    ],
)
def test_regular_expression(path, expression):
    save(path, "gpt2", normalizer=normalizers.Replace(Regex(expression), "#"))
    check_encoding(path, unicode_text.texts(4, 1000))


PRE_TOKENIZERS = {
    "none": None,
    "prefix_space": pre.ByteLevel(add_prefix_space=True),
    "digit_runs": pre.Sequence([pre.Digits(), pre.ByteLevel(add_prefix_space=True)]),
    "after_bytes": pre.Sequence([pre.ByteLevel(), pre.Digits(individual_digits=True)]),
    "first_word": pre.Sequence(
        [pre.WhitespaceSplit(), pre.Metaspace("_", prepend_scheme="first"), BYTES]
    ),
}


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_pre_tokenizer(path, name):
    save(path, "gpt2", pre_tokenizer=PRE_TOKENIZERS[name])
    check(path, 500)


@pytest.mark.parametrize("normalizer", [None, normalizers.NFKC()], ids=["plain", "nfkc"])
@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_metaspace(path, scheme, split, normalizer):
    save(
        path,
        "mistral",
        normalizer=normalizer,
        pre_tokenizer=pre.Metaspace(prepend_scheme=scheme, split=split),
        decoder=decoders.Sequence(
            [decoders.Metaspace(prepend_scheme=scheme), decoders.ByteFallback()]
        ),
    )
    check(path, 500)


@pytest.mark.parametrize("decoder", [None, decoders.Fuse()], ids=["none", "fuse"])
def test_plain_decoder(path, decoder):
    save(path, "llama2", decoder=decoder)
    check(path, 300, streams=True)


def test_template_with_both_ends(path):
    ends = {"id": "ends", "ids": [2, 0], "tokens": ["</s>", "<unk>"]}
    template = processors.TemplateProcessing(
        single="<s> $A ends", special_tokens=[("<s>", 1), ends]
    )
    save(path, "llama2", post_processor=template)
    check(path, 100)


@pytest.mark.parametrize("family", ["llama2", "mistral", "qwen2"])
def test_added_tokens(path, family):
    tokenizer = build(family)
    for normalized in (False, True):
        mark = "n" if normalized else "r"
        options = {
            f"<{mark}>": {},
            f"<{mark}><{mark}>!": {},
            f"{mark}>": {},
            f"<{mark} left>": {"lstrip": True},
            f"<{mark} right>": {"rstrip": True},
            f"<{mark} both>": {"lstrip": True, "rstrip": True},
            f"{mark}word": {"single_word": True},
            f"{mark}all": {"single_word": True, "lstrip": True, "rstrip": True},
            f"{mark}e\u0301 世\x00": {},
        }
        tokenizer.add_tokens(
            [AddedToken(text, normalized=normalized, **flags) for text, flags in options.items()]
        )
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("the", "\t\t", "Ġé")])
    tokenizer.save(str(path))
    check(path, 3000)


def test_added_tokens_are_numbered_in_order_whatever_they_state(path):
    def edit(document):
        tokens = document["added_tokens"]
        tokens[1]["id"] += 100
        tokens += [{**tokens[3], "rstrip": True}, {**tokens[0], "content": ""}]

    save_edited(path, "qwen2", edit)
    check_encoding(path, unicode_text.texts(5, 300, ["<|im_start|>", "<tool_call>", "</think>"]))


@pytest.mark.parametrize("unknown", ["<unk>", None])
@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("fallback", [False, True])
def test_characters_outside_the_vocabulary(path, unknown, fuse, fallback):
    def edit(document):
        model = document["model"]
        model.update(unk_token=unknown, fuse_unk=fuse, byte_fallback=fallback)
        del model["vocab"]["<0xE0>"], model["vocab"]["<0x80>"]

    save_edited(path, "llama2", edit)
    check(path, 400)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "llama2", "qwen2", "tekken"])
def test_long_runs(path, family):
    """Quadratic time would overrun the deadline, and a matcher's limits would give an error."""
    save(path, family)
    units = ["a", "A", " ", "\n", " \n", "1", "!", "世", "\u0301\u0323", "<|im_star", "\u3000"]
    check_encoding(path, ["x" + unit * (2**20 // len(unit.encode())) + "X" for unit in units])


@pytest.mark.parametrize("family", ["llama2", "llama3"])
def test_a_word_of_many_windows(path, family):
    save(path, family)
    text = "".join(unicode_text.texts(seed=0, count=1500))
    check_encoding(path, [text, "".join(filter(str.isalpha, text))])


@pytest.mark.parametrize("length", [4097, 9000, 9001])
def test_a_word_whose_first_token_depends_on_its_last_character(path, length):
    """Later pairs merge first, so no window that stops short can know which characters pair up."""
    letters = [chr(0x4E00 + i) for i in range(length)]
    merges = list(itertools.pairwise(letters))[::-1]
    vocab = {token: i for i, token in enumerate(letters + [a + b for a, b in merges])}
    Tokenizer(models.BPE(vocab, merges)).save(str(path))
    check_encoding(path, ["".join(letters), "".join(letters[:-1])])


def test_a_token_longer_than_a_window(path):
    runs = ["a" * 2**power for power in range(15)]
    vocab = {run: i for i, run in enumerate(runs)}
    Tokenizer(models.BPE(vocab, [(run, run) for run in runs[:-1]])).save(str(path))
    check_encoding(path, ["a" * 4096, "a" * 4097, "a" * 50_001])


def test_long_run_of_a_repeated_group(path):
    steps = [pre.Split(Regex("(?:ab|c)+"), "isolated"), BYTES]
    save(path, "gpt2", pre_tokenizer=pre.Sequence(steps))
    check_encoding(path, ["abc" * 50_000])
