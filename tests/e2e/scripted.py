"""A checkpoint whose weights make it recite scripts, and chat templates that know of tools.

Each script has a cue: an added token, to be put anywhere in the prompt. The one attention head
finds the cue, and the MLP is a table from cue and token to the next token. So a script is cut into
short pieces that all differ. Only a special token may come again, each time after another token,
which further heads look back at.
With no cue, every token is as likely as any other.
"""

import itertools
import json
import math
from pathlib import Path

import tokenizer_files
import torch
from tokenizers import AddedToken, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM

_TURNS = """
{%- for message in messages %}
    {{- '[' + message.role + ']\n' }}
    {%- if message.reasoning_content %}{{ '(' + message.reasoning_content + ')' }}{% endif %}
    {{- message.content }}
    {%- for call in message.tool_calls %}{{ CALL }}{% endfor %}
    {{- eos_token }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '[assistant]\n' + OPENING }}{% endif %}"""


def template(call, opening="''"):
    """Takes Jinja expressions for an earlier call, and for the end of the generation prompt."""
    offer = "{%- for tool in tools or [] %}{{ tool | tojson + '\n' }}{% endfor %}"
    return offer + _TURNS.replace("CALL", call).replace("OPENING", opening)


def _json_call(key):
    name = "call.function.name | tojson"
    return f"""'{{"name": ' + {name} + ', "{key}": ' + call.function.arguments | tojson + '}}'"""


HERMES_CALL = f"'<tool_call>\n' + {_json_call('arguments')} + '\n</tool_call>'"
# As Qwen3's templates do, it closes the thought if told to, and can also be made to open it.
QWEN = template(
    HERMES_CALL,
    "('<think>\n\n</think>\n\n' if enable_thinking is false else '<think>\n' if opened else '')",
)
LLAMA = template(_json_call("parameters"))

END = "<|im_end|>"
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|python_tag|>"]
HEAD_SIZE = 64
ROPE_THETA = 1e7
CONSTANT = 100  # So much larger than the other channels that normalizing barely changes them.


def cue(name):
    return f"<|{name}|>"


def _spell(data):
    """As a byte-level vocabulary does, which writes each unprintable byte as another character."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    hidden = [byte for byte in range(256) if chr(byte) not in alphabet]
    return "".join(chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in data)


def _pieces(text, taken, special):
    """A marker is a token the first time. Other pieces ignore where markers and characters end."""
    if isinstance(text, list):
        return text
    rest, pieces = _spell(text.encode()), []
    while rest:
        unused = [marker for marker in MARKERS if marker not in pieces] + special
        piece = next(filter(rest.startswith, unused), None)
        if not piece:
            limit = min((rest.index(m) for m in unused if m in rest), default=len(rest))
            least = limit if special and limit < 8 else min(4, limit)
            heads = [rest[:length] for length in range(least, len(rest) + 1)]
            piece = next(head for head in heads if head not in pieces and head not in taken)
        pieces.append(piece)
        rest = rest.removeprefix(piece)
    return pieces


def _write_tokenizer(path, scripts, special):
    """Returns the number of tokens, and each script's: the cue, its pieces and the end."""
    tokenizer = tokenizer_files.build("qwen2")
    tokenizer.add_special_tokens(["<|python_tag|>", *special])
    tokenizer.add_tokens([AddedToken(cue(name), normalized=False) for name in scripts])
    # A prompt's last token must be no part of a script, or the recital would start there.
    last = {_spell(b"\n"), _spell(b"]\n"), *tokenizer.encode("</think>\n\n").tokens[1:]}
    last.add(tokenizer.encode("assistant").tokens[-1])
    chains = [[cue(name), *_pieces(text, last, special), END] for name, text in scripts.items()]
    document = json.loads(tokenizer.to_str())
    ids, added = document["model"]["vocab"], document["added_tokens"]
    for piece in sorted({p for chain in chains for p in chain} - {t["content"] for t in added}):
        ids.setdefault(piece, len(ids))
    for number, token in enumerate(added):
        token["id"] = len(ids) + number
    path.write_text(json.dumps(document))
    ids = ids | {token["content"]: token["id"] for token in added}
    return len(ids), [[ids[piece] for piece in chain] for chain in chains]


def _before_repeats(chains):
    """The tokens that come just before one that its script has more than once."""
    pairs = [(chain, *pair) for chain in chains for pair in itertools.pairwise(chain[1:])]
    return sorted({before for chain, before, token in pairs if chain.count(token) > 1})


def _look_back(attention, reads, recalls):
    """The heads after the first copy the token before this one to its channel in `recalls`."""
    for head in range(HEAD_SIZE, len(attention.q_proj.weight), HEAD_SIZE):
        for pair in range(14):  # Their rotations all agree only at a distance of one.
            angle = ROPE_THETA ** (-2 * pair / HEAD_SIZE)
            attention.k_proj.weight[head + pair, 0] = 20 / CONSTANT
            attention.q_proj.weight[head + pair, 0] = 20 / CONSTANT * math.cos(angle)
            attention.q_proj.weight[head + pair + HEAD_SIZE // 2, 0] = (
                -20 / CONSTANT * math.sin(angle)
            )
    for row, (token, channel) in enumerate(recalls.items(), HEAD_SIZE):
        attention.v_proj.weight[row, reads[token]] = 1
        attention.o_proj.weight[channel, row] = 1


def _wire(model, chains, reads, writes, recalls):
    """Channel 0 is constant, and channel 1 + s says that script s was cued."""
    layer, embedding = model.model.layers[0], model.model.embed_tokens.weight
    attention, gate = layer.self_attn, layer.mlp.gate_proj.weight
    for name, weight in model.named_parameters():
        weight.fill_(CONSTANT / model.config.hidden_size**0.5 if "norm" in name else 0)
    embedding[:, 0] = CONSTANT
    for token in reads:
        embedding[token, reads[token]] = 1
        model.lm_head.weight[token, writes[token]] = 5
    slowest = model.config.head_dim // 2 - 1  # The rotary embedding hardly turns it.
    attention.q_proj.weight[slowest, 0] = 1
    layer.mlp.up_proj.weight[:, 0] = 1 / CONSTANT
    _look_back(attention, reads, recalls)
    units = iter(range(model.config.intermediate_size))
    for script, (own_cue, *tokens) in enumerate(chains):
        attention.k_proj.weight[slowest, reads[own_cue]] = 2
        attention.v_proj.weight[script, reads[own_cue]] = 1
        attention.o_proj.weight[1 + script, script] = 1
        for before, previous, token in zip(
            [None, None, *tokens], [None, *tokens], tokens, strict=False
        ):
            unit = next(units)
            gate[unit, 1 + script] = 20
            if previous is None:
                gate[unit, [reads[other] for other in tokens[:-1]]] = -20
            else:
                gate[unit, reads[previous]] = 20
            gate[unit, 0] = (-10 if previous is None else -30) / CONSTANT
            if tokens.count(previous) > 1 and before is None:
                gate[
                    unit, list({recalls[other] for other in _before_repeats([[own_cue, *tokens]])})
                ] = -20
            elif tokens.count(previous) > 1:
                gate[unit, recalls[before]] = 20
                gate[unit, 0] -= 20 / CONSTANT
            layer.mlp.down_proj.weight[writes[token], unit] = 1


def write(folder, scripts, special=()):
    """Writes a model folder with the QWEN template. `scripts` maps names to texts or tokens."""
    folder = Path(folder)
    vocab_size, chains = _write_tokenizer(folder / "tokenizer.json", scripts, list(special))
    used = sorted({token for chain in chains for token in chain})
    reads = {token: 1 + len(chains) + number for number, token in enumerate(used)}
    writes = {token: channel + len(used) for token, channel in reads.items()}
    width = 1 + len(chains) + 2 * len(used)
    recalls = {token: width + number for number, token in enumerate(_before_repeats(chains))}
    heads = 1 + math.ceil(len(recalls) / HEAD_SIZE)
    config = LlamaConfig(
        vocab_size=vocab_size,
        hidden_size=math.ceil((width + len(recalls)) / heads) * heads,
        intermediate_size=sum(map(len, chains)),
        num_hidden_layers=2,  # The second does nothing; faults are injected there.
        num_attention_heads=heads,
        head_dim=HEAD_SIZE,
        max_position_embeddings=4096,
        rope_parameters={"rope_type": "default", "rope_theta": ROPE_THETA},
        bos_token_id=None,
        eos_token_id=chains[0][-1],
    )
    with torch.no_grad():
        model = LlamaForCausalLM(config)
        _wire(model, chains, reads, writes, recalls)
    model.save_pretrained(folder)
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END}))
    (folder / "chat_template.jinja").write_text(QWEN)
    return folder
