"""The router in front of llama.cpp's real server, with a tiny random model."""

import json
import re
import signal

import openai
import pytest
from gguf_models import write_babbler
from llama_server import LlamaServer
from router_rig import Call, Rig
from waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def rig(tmp_path):
    model = write_babbler(tmp_path / "tiny.gguf")
    rig = Rig(tmp_path)
    for name in ["a.log", "b.log"]:
        rig.workers.append(LlamaServer(model, tmp_path / name, "--metrics"))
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
