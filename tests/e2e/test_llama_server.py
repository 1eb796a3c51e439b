"""The router in front of llama.cpp's real server, from conda-forge, with a tiny random model."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import gguf
import numpy
import openai
import pytest
from needs import require
from router_rig import Call, Rig
from waiting import wait_until

pytestmark = pytest.mark.slow
BUILD_NUMBER = 9222
WIDTH = 64
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def install():
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    folder = cache / "lockstep" / f"llama-server-{BUILD_NUMBER}"
    if not (folder / "installed").exists():
        require(shutil.which("micromamba"), "micromamba")
        command = ["micromamba", "create", "--quiet", "--yes", "--prefix", folder]
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run([*command, *channel, f"llama.cpp={BUILD_NUMBER}=cpu*"], check=True)
        (folder / "installed").touch()
    return folder / "bin" / "llama-server"


def write_model(path):
    """Only letters can be sampled, so answers are valid text and end at their cap alone."""
    letters = [chr(code) for code in range(ord("a"), ord("z") + 1)]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *letters]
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
    writer.add_token_types([kinds.UNKNOWN, *[kinds.CONTROL] * 2, *[kinds.BYTE] * 256] + [1] * 27)
    writer.add_chat_template(TEMPLATE)

    random = numpy.random.default_rng(1)

    def weights(*shape):
        return random.normal(0, 0.02, shape).astype("float32")

    embedding, head = weights(len(tokens), WIDTH), weights(len(tokens), WIDTH)
    embedding[:, 0] = head[-len(letters) :, 0] = 5
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", head)
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        writer.add_tensor(f"{name}.weight", numpy.ones(WIDTH, "float32"))
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        writer.add_tensor(f"blk.0.{name}.weight", weights(WIDTH, WIDTH))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaServer:
    running = ()

    def __init__(self, program, model, log_path):
        command = [program, "--model", model, "--alias", "tiny", "--api-key", "theirs", "--metrics"]
        command += ["--host", "127.0.0.1", "--port", "0", "--threads", "1", "--parallel", "2"]
        with log_path.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self.log_path = log_path

    @property
    def url(self):
        def address():
            log = self.log_path.read_text(errors="replace")
            assert self.process.poll() is None, log
            return re.search(r"listening on (http://127.0.0.1:\d+)\s", log)

        return wait_until(address)[1]

    def close(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def rig(tmp_path):
    program = install()
    write_model(tmp_path / "tiny.gguf")
    rig = Rig(tmp_path)
    for name in ["a.log", "b.log"]:
        rig.workers.append(LlamaServer(program, tmp_path / "tiny.gguf", tmp_path / name))
    yield rig
    rig.close()


def test_llama_servers_are_served_read_and_guarded(rig):
    rig.start("--worker-api-key=theirs", "--policy=round-robin", "--foreign-stall-timeout=4s")
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{rig.port}/v1", api_key="-", max_retries=0)
    question = {"model": "tiny", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 12}

    def streamed():
        chunks = client.chat.completions.create(**question, temperature=0, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)

    text = client.chat.completions.create(**question, temperature=0).choices[0].message.content
    assert len(text) == 12 and streamed() == text
    assert [model.id for model in client.models.list()] == ["tiny"]
    # A field and a route that Lockstep does not have.
    bound = client.chat.completions.create(**question, extra_body={"grammar": 'root ::= "yes"'})
    assert bound.choices[0].message.content == "yes"
    assert rig.post("/v1/messages/count_tokens", json.dumps(question)).json()["input_tokens"] > 0

    frozen, _ = rig.workers
    wait_until(lambda: rig.entry(frozen)["engine"] == "llama.cpp")
    assert rig.entry(frozen)["status"]["load"].keys() >= {"running", "waiting"}
    rig.wait_routable(2)
    frozen.process.send_signal(signal.SIGSTOP)
    assert [streamed() for _ in range(4)] == [text] * 4
    assert not rig.entry(frozen)["routable"]
    assert rig.metric("retries_total", reason="stalled") >= 1
    frozen.process.send_signal(signal.SIGCONT)
    wait_until(lambda: rig.entry(frozen)["state"] == "ready")

    frozen.close()
    assert [streamed() for _ in range(4)] == [text] * 4


def ask(port, key, route, text="ab", **fields):
    body = {"model": "tiny", "max_tokens": 1, "max_output_tokens": 1, "cache_prompt": True}
    body["input" if route == "responses" else "messages"] = [{"role": "user", "content": text * 50}]
    headers = {"Authorization": f"Bearer {key}"}
    return Call(port, "POST", f"/v1/{route}", json.dumps(body | fields), headers)


def cached(port, key, route, **fields):
    answer = ask(port, key, route, **fields).result()[1]
    return int(re.search(rb'"(?:cached|cache_read_input)_tokens":(\d+)', answer)[1])


def test_a_salted_prompt_is_not_found_by_a_request_without_a_salt(rig):
    rig.workers.pop().close()
    rig.start("--worker-api-key=theirs")
    assert ask(rig.port, "-", "messages", cache_salt="s").error()[0] == 400
    assert [cached(rig.port, "-", "chat/completions") > 0 for _ in range(2)] == [False, True]
    assert cached(rig.port, "-", "chat/completions", text="cd", cache_salt="s") == 0
    for route in ["chat/completions", "responses"]:
        assert cached(rig.port, "-", route, text="cd") == 0
    assert ask(rig.port, "-", "messages").error()[0] == 400


def test_with_several_keys_no_prompt_is_reused(rig):
    rig.workers.pop().close()
    rig.headers = {"Authorization": "Bearer alice"}
    rig.start("--worker-api-key=theirs", "--api-key=alice", "--api-key=bob")
    own_port = int(rig.workers[0].url.rpartition(":")[2])
    for route in ["chat/completions", "responses"]:
        assert [cached(rig.port, key, route) for key in ["alice", "bob"]] == [0, 0]
        assert cached(own_port, "theirs", route) > 0
    # This route drops `cache_prompt`.
    status, error = ask(rig.port, "bob", "messages").error()
    assert status == 400 and "share cached prompts" in error["message"]
