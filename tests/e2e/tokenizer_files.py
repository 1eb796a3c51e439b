"""Small tokenizers, trained on the spot, each with the pipeline of a real model family."""

import functools
import json

import unicode_text
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3_WORDS = rf"{_CONTRACTIONS}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}"
QWEN_WORDS = rf"{_CONTRACTIONS}|{_LEAD}\p{{L}}+|\p{{N}}|{_SYMBOLS}[\r\n]*|{_SPACES}"
TEKKEN_WORDS = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"
)
QWEN3_5_WORDS = (
    rf"{_CONTRACTIONS}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}"
    rf"| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
)
O200K_WORDS = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTIONS}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTIONS}?"
    rf"|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"
)
_CHATML = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_SENTENCEPIECE = ["<unk>", "<s>", "</s>"]
_INSTRUCT = ["[INST]", "[/INST]", "[TOOL_CALLS]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"]


def _train(pre_tokenizer, **options):
    """Returns a vocabulary and its merges."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(vocab_size=1500, show_progress=False, **options)
    tokenizer.train_from_iterator(unicode_text.texts(seed=0, count=1500), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def _byte_level(pre_tokenizer, first=(), ignore_merges=False):
    # Trained on uncut text, merges span the places where words end, so a wrong cut changes the ids.
    vocab, merges = _train(
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=list(first),
    )
    if ignore_merges:
        merges = merges[:-300]  # leaves tokens that only a whole word can reach
    tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(first))
    return tokenizer


def _words(expression):
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(expression), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )


def _starts_with(tokenizer, bos):
    return processors.TemplateProcessing(
        single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
    )


def _sentencepiece(special):
    vocab, merges = _train(
        pre_tokenizers.Metaspace(split=False),
        special_tokens=special + [f"<0x{byte:02X}>" for byte in range(256)],
        initial_alphabet=list(unicode_text.COMMON_CHARACTERS),
        limit_alphabet=len(unicode_text.COMMON_CHARACTERS),
    )
    tokenizer = Tokenizer(
        models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.add_special_tokens(special)
    tokenizer.post_processor = _starts_with(tokenizer, "<s>")
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    return tokenizer


def _gpt2():
    tokenizer = _byte_level(pre_tokenizers.ByteLevel(add_prefix_space=False))
    tokenizer.add_special_tokens([AddedToken("<|endoftext|>", normalized=True)])
    return tokenizer


def _smollm2():
    steps = [
        pre_tokenizers.Digits(individual_digits=True),
        pre_tokenizers.ByteLevel(add_prefix_space=False),
    ]
    return _byte_level(pre_tokenizers.Sequence(steps), first=_CHATML)


def _llama3():
    tokenizer = _byte_level(_words(LLAMA3_WORDS), ignore_merges=True)
    names = ["begin_of_text", "end_of_text", "start_header_id", "end_header_id", "eot_id"]
    names += [f"reserved_special_token_{number}" for number in range(12)]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(trim_offsets=False), _starts_with(tokenizer, "<|begin_of_text|>")]
    )
    return tokenizer


def _qwen2():
    tokenizer = _byte_level(_words(QWEN_WORDS))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(_CHATML)
    plain = ["<tool_call>", "</tool_call>", "<think>", "</think>"]
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in plain])
    return tokenizer


def _tekken():
    tokenizer = _byte_level(_words(TEKKEN_WORDS), _SENTENCEPIECE + _INSTRUCT, ignore_merges=True)
    tokenizer.post_processor = _starts_with(tokenizer, "<s>")
    return tokenizer


def _llama2():
    tokenizer = _sentencepiece(_SENTENCEPIECE)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    return tokenizer


def _mistral():
    tokenizer = _sentencepiece(_SENTENCEPIECE + _INSTRUCT)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


def _add_plain(tokenizer, tokens):
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in tokens])


def _qwen3_5():
    tokenizer = _byte_level(_words(QWEN3_5_WORDS))
    tokenizer.normalizer = normalizers.NFC()
    names = ["vision_start", "vision_end", "image_pad", "video_pad"]
    tokenizer.add_special_tokens(_CHATML + [f"<|{name}|>" for name in names])
    tags = ["tool_call", "tool_response", "think"]
    _add_plain(tokenizer, [f"<{slash}{tag}>" for tag in tags for slash in ("", "/")])
    return tokenizer


def _harmony():
    tokenizer = _byte_level(_words(O200K_WORDS), ignore_merges=True)
    names = ["startoftext", "endoftext", "return", "constrain", "channel", "start", "end"]
    names += ["message", "call"]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    return tokenizer


def _granite3():
    names = ["end_of_text", "start_of_role", "end_of_role", "tool_call"]
    return _byte_level(_smollm2().pre_tokenizer, first=[f"<|{name}|>" for name in names])


def _gemma(markup):
    """All of its added tokens are in the vocabulary, runs of white space and HTML tags too."""
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *markup]
    plain = [space * count for space in "\n▁\t" for count in (2, 3, 4)] + ["\n", "<b>", "</b>"]
    vocab, merges = _train(
        pre_tokenizers.Metaspace(prepend_scheme="never", split=False),
        special_tokens=special + plain + [f"<0x{byte:02X}>" for byte in range(256)],
        initial_alphabet=[*unicode_text.COMMON_CHARACTERS],
        limit_alphabet=len(unicode_text.COMMON_CHARACTERS),
    )
    tokenizer = Tokenizer(
        models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.add_special_tokens(special)
    _add_plain(tokenizer, plain)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.post_processor = _starts_with(tokenizer, "<bos>")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return tokenizer


def _gemma3():
    return _gemma(
        [f"<{edge}_of_{name}>" for name in ("turn", "image") for edge in ("start", "end")]
    )


def _gemma4():
    names = ["turn", "channel", "tool", "tool_call", "tool_response", "image"]
    pairs = [token for name in names for token in (f"<|{name}>", f"<{name}|>")]
    return _gemma([*pairs, '<|"|>', "<|think|>", "<|image|>"])


_BUILDERS = {
    "gpt2": _gpt2,
    "smollm2": _smollm2,
    "llama2": _llama2,  # and Mistral v0.1 and v0.2 as first published
    "llama3": _llama3,  # and 3.1 and 3.2
    "mistral": _mistral,  # v0.3, and Llama 2 as transformers 5 saves it
    "tekken": _tekken,  # Mistral Nemo
    "qwen2": _qwen2,  # and Qwen2.5 and Qwen3
    "qwen3.5": _qwen3_5,
    "harmony": _harmony,  # gpt-oss
    "granite3": _granite3,  # Granite 4 cuts words as Llama 3 does
    "gemma3": _gemma3,
    "gemma4": _gemma4,
}
FAMILIES = list(_BUILDERS)


@functools.cache
def _serialized(family):
    return _BUILDERS[family]().to_str()


def build(family):
    """A fresh `tokenizers.Tokenizer` of about 1,500 tokens, for one of FAMILIES."""
    return Tokenizer.from_str(_serialized(family))
