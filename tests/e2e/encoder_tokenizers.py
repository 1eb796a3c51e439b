"""Small WordPiece and Unigram tokenizers, with the pipelines of BERT and XLM-RoBERTa."""

import collections
import functools
import math
import struct
import unicodedata

import unicode_text
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre

BERT_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ROBERTA_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def compile_charsmap(rules):
    """SentencePiece's form of {text: replacement}. Each node of the trie gets 256 units."""
    units, replacements = [0] * 256, bytearray()
    bases = {}

    def base_of(prefix):
        if prefix not in bases:
            bases[prefix] = len(units)
            units.extend([0] * 256)
            index = base_of(prefix[:-1]) ^ prefix[-1] if prefix else 0
            units[index] = (index ^ bases[prefix]) << 10 | (prefix[-1] if prefix else 0)
        return bases[prefix]

    for text, replacement in rules.items():
        key = text.encode()
        units[base_of(key)] = 1 << 31 | len(replacements)
        units[base_of(key[:-1]) ^ key[-1]] |= 1 << 8
        replacements += replacement.encode() + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + replacements


def charsmap():
    """NFKC of what the test texts hold, with rules of two characters and rules that delete."""
    characters = sorted(set("".join(unicode_text.WORDS + tuple(unicode_text.SPACES))))
    keys = characters + [unicodedata.normalize("NFD", each) for each in characters] + ["ｶﾞ"]
    rules = {key: unicodedata.normalize("NFKC", key) for key in keys}
    rules |= dict.fromkeys("\t\n\r\u200d▁", " ") | dict.fromkeys("\x01\x08\x7f", "")
    return compile_charsmap({key: value for key, value in rules.items() if key != value})


def _commonest(spell):
    """Pieces of the words of some texts. `spell` is given each, and whether it starts its word."""
    counts = collections.Counter()
    for text in unicode_text.texts(seed=0, count=400):
        for word in (text + " " + text.lower()).split():
            for start in range(len(word)):
                for end in range(start + 1, min(start + 4, len(word)) + 1):
                    counts[spell(word[start:end], start == 0)] += 1 if end > start + 1 else 4
    return counts.most_common(1500)


def _bert():
    pieces = _commonest(lambda piece, is_first: piece if is_first else "##" + piece)
    tokens = BERT_TOKENS + [piece for piece, _ in pieces] + ["do not", "n't", "'s", "' "]
    vocab = {token: i for i, token in enumerate(dict.fromkeys(tokens))}
    tokenizer = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
    tokenizer.add_special_tokens(BERT_TOKENS)
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def _xlm_roberta():
    pieces = _commonest(lambda piece, is_first: "▁" + piece if is_first else piece)
    # Scores in quarters make many ties.
    scores = {"▁": -3.0} | {piece: round(4 * math.log(n / 1e5)) / 4 for piece, n in pieces}
    vocab = [(token, 0.0) for token in ROBERTA_TOKENS] + list(scores.items())
    tokenizer = Tokenizer(models.Unigram(vocab, unk_id=3))
    mask = AddedToken("<mask>", lstrip=True, normalized=False)
    tokenizer.add_special_tokens([*ROBERTA_TOKENS[:-1], mask])
    tokenizer.normalizer = normalizers.Precompiled(bytes(charsmap()))
    tokenizer.pre_tokenizer = pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>",
        pair="<s> $A </s> </s> $B </s>",
        special_tokens=[("<s>", 0), ("</s>", 2)],
    )
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer


@functools.cache
def _serialized(family):
    return {"bert": _bert, "xlm-roberta": _xlm_roberta}[family]().to_str()


def build(family):
    """A fresh `tokenizers.Tokenizer` of about 1,500 tokens, for "bert" or "xlm-roberta"."""
    return Tokenizer.from_str(_serialized(family))
