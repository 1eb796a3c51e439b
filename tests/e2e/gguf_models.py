"""Tiny models for llama.cpp: one that babbles, and one that recites as scripted.py's do."""

import json
import string

import gguf
import numpy
import scripted
from safetensors.numpy import load_file

PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
WIDTH = 64


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_babbler(path, seed=1, dtype="float32", pairs=()):
    """Only letters can be sampled, so answers are valid text and end at their cap alone.

    Each letter depends on the whole text before it. With `pairs` of letters as further tokens,
    an answer's text no longer tells what its tokens were.
    """
    words = [*string.ascii_lowercase, *pairs]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *words]
    kinds = gguf.TokenType
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    special = [kinds.UNKNOWN, *[kinds.CONTROL] * 2, *[kinds.BYTE] * 256]
    writer.add_token_types(special + [kinds.NORMAL] * (1 + len(words)))
    writer.add_chat_template(PLAIN_TEMPLATE)

    random = numpy.random.default_rng(seed)

    def weights(deviation, *shape):
        return random.normal(0, deviation, shape).astype(dtype)

    # Channel 0 is constant: no layer reads or writes it, and it lifts the letters above the rest.
    embedding, head = weights(1, len(tokens), WIDTH), weights(0.3, len(tokens), WIDTH)
    embedding[:, 0], head[:, 0], head[-len(words) :, 0] = 8, 0, 20
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", head)
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        writer.add_tensor(f"{name}.weight", numpy.ones(WIDTH, "float32"))
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        matrix = weights(0.1 if name.startswith("ffn") else 0.3, WIDTH, WIDTH)
        matrix[0, :] = matrix[:, 0] = 0
        writer.add_tensor(f"blk.0.{name}.weight", matrix)
    _finish(writer)
    return path


def _add_tokenizer(writer, document, whole):
    """llama.cpp finds the tokens in `whole` in a text before it applies any merges."""
    kinds = gguf.TokenType
    tokens = {
        number: (whole[token], kinds.USER_DEFINED) if token in whole else (token, kinds.NORMAL)
        for token, number in document["model"]["vocab"].items()
    }
    for token in document["added_tokens"]:
        is_control = token["special"] and token["content"] not in scripted.MARKERS
        tokens[token["id"]] = token["content"], kinds.CONTROL if is_control else kinds.USER_DEFINED
    texts, types = zip(*(tokens[number] for number in range(len(tokens))), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(texts)
    writer.add_token_types(types)
    writer.add_token_merges([" ".join(merge) for merge in document["model"]["merges"]])
    writer.add_eos_token_id(texts.index(scripted.END))
    writer.add_add_bos_token(False)


def write_reciter(folder, scripts, template):
    """`scripts` maps names to lists of tokens: each a string, or one byte of a character."""

    def spell(piece):
        return scripted._spell(piece if isinstance(piece, bytes) else piece.encode())

    scripted.write(folder, {name: [*map(spell, pieces)] for name, pieces in scripts.items()})
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(1)
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_rope_freq_base(config["rope_parameters"]["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    texts = {piece for pieces in scripts.values() for piece in pieces if isinstance(piece, str)}
    document = json.loads((folder / "tokenizer.json").read_text())
    _add_tokenizer(writer, document, {spell(text): text for text in texts})
    writer.add_chat_template(template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring rows together, and transformers the two halves.
            tensor = tensor.reshape(2, -1, tensor.shape[1]).swapaxes(0, 1).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), tensor)
    _finish(writer)
    return folder / "model.gguf"
