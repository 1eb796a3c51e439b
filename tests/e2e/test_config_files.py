"""Command lines and config files as vLLM and SGLang take them, from the start to an answer."""

import json
from pathlib import Path

import pytest
from paths import LOCKSTEP
from servers import CHAT, Call, Server
from stub_server import refusal, run_lockstep

TEMPLATE = "{{ messages[0].content }}{% if enable_thinking is not false %} Hm.{% endif %}{{ tail }}"
VLLM = """\
model: {model}
served-model-name: [first, second]
api-key:
  - secret-a
  - secret-b
max-model-len: auto
chat-template: '{template}'
default-chat-template-kwargs:
  enable_thinking: false
  tail: " End."
uvicorn-log-level: info
log-level: warning
tokenizer-mode: auto
kv-cache-dtype: auto
enable-chunked-prefill: true
swap-space: 4
enable-lora: false
compilation-config:
  pass_config: {{eliminate_noops: true}}
"""
SMALL = ["--device=cpu", "--threads=1", "--kv-cache-size=16MiB", "--stall-timeout=60s"]


def ask(server, key, path, body=None):
    return Call(server.port, path, body, {"Authorization": f"Bearer {key}"})


def prompt_of(server, key, **fields):
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1, **fields}
    return ask(server, key, CHAT, body).json()["usage"]["prompt_tokens"]


def count_of(server, key, text):
    body = {"prompt": text, "add_special_tokens": False}
    return ask(server, key, "/tokenize", body).json()["count"]


def assert_only_these_keys(server, *keys):
    assert [ask(server, key, "/v1/models").status for key in keys] == [200] * len(keys)
    for wrong in ["", "secret", "secret-z", keys[0] * 2, " ".join(keys)]:
        assert ask(server, wrong, "/v1/models").status == 401


@pytest.fixture
def serve(fleet, tmp_path):
    def start(text, *flags):
        (tmp_path / "config.yaml").write_text(text)
        command = [LOCKSTEP, "serve", "--config", tmp_path / "config.yaml", *SMALL, *flags]
        fleet.servers.append(Server(command, tmp_path / "serve.log", {}))
        return fleet.servers[-1].ready()

    return start


def test_a_vllm_file_reaches_the_workers(serve, tiny_model):
    server = serve(VLLM.format(model=tiny_model, template=TEMPLATE))
    assert_only_these_keys(server, "secret-a", "secret-b")
    cards = ask(server, "secret-b", "/v1/models").json()["data"]
    assert [(card["id"], card["max_model_len"]) for card in cards] == [
        ("first", 4096),
        ("second", 4096),
    ]
    assert prompt_of(server, "secret-a", model="second") == count_of(server, "secret-a", "Hi End.")
    thinking = prompt_of(server, "secret-b", chat_template_kwargs={"enable_thinking": True})
    assert thinking == count_of(server, "secret-b", "Hi Hm. End.")

    assert "no effect: uvicorn-log-level (" in server.log()
    assert server.log().count(" info ") == 1
    assert "secret" not in server.log()
    [worker] = ask(server, "secret-a", "/status").json()["workers"]
    assert b"secret" not in Path(f"/proc/{worker['status']['pid']}/cmdline").read_bytes()


def test_an_sglang_file_works_and_flags_override_it(serve, tiny_model):
    text = (
        f"model-path: {tiny_model}\ncontext-length: 1K\nchunked-prefill-size: -1\n"
        "enable-metrics: true\nlog-requests: true\ndisable-radix-cache: true\n"
        "enable-cache-report: true\nserved-model-name: old\napi-key: secret-z\n"
    )
    keys = ["--api-key", "secret-a", "--api-key", "secret-b"]
    server = serve(text, "--served-model-name", "a", "b", *keys)
    assert_only_these_keys(server, "secret-a", "secret-b")
    cards = ask(server, "secret-a", "/v1/models").json()["data"]
    assert [(card["id"], card["max_model_len"]) for card in cards] == [("a", 1024), ("b", 1024)]
    for _ in range(2):
        body = {"prompt": [5] * 100, "max_tokens": 1}
        usage = ask(server, "secret-a", "/v1/completions", body).json()["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] == 0
    assert "request id=" in server.log()


def test_routers_and_workers_take_each_of_their_keys(fleet):
    keys = ["--api-key", "secret-a", "--api-key=secret-b"]
    worker = fleet.worker(*keys, environment={"LOCKSTEP_API_KEY": "secret-z"})
    router = fleet.start_router([worker], "--api-key", "secret-b", "secret-c").ready()
    assert_only_these_keys(worker, "secret-a", "secret-b")
    assert_only_these_keys(router, "secret-b", "secret-c")
    assert prompt_of(router, "secret-c") == prompt_of(worker, "secret-a")


def test_notices_come_in_the_logs_format(fleet):
    flags = ["--log-format=json", "--swap-space=4", "--max-num-seqs=4", "--max-running-requests=8"]
    worker = fleet.worker(*flags, environment={"LOCKSTEP_LAST_FLAG_WINS": "1"})
    first, second = (json.loads(line)["message"] for line in worker.log().splitlines()[:2])
    assert first.startswith("these options have no effect: --swap-space (")
    assert second == "--max-num-seqs is given twice; the last one counts"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("serve a/b --tp 2 --tensor-parallel-size 4", "--tensor-parallel-size is given twice"),
        ("worker a/b --enable-prefix-caching --no-enable-prefix-caching", "is given twice"),
        ("router --worker http://a:1 --port 1 --port 2", "--port is given twice"),
        ("serve a/b --api-key secret-a secret-\u00e9", "key 2 of 2"),
        ("serve --api-key secret-a secret-b", "put the model first"),
        ("serve a/b --generation-config ./other", "auto, model, vllm or openai"),
        ("worker a/b --ssl-cert-reqs 2", "client certificates are not checked"),
    ],
)
def test_nothing_that_matters_is_dropped(arguments, cause):
    message = refusal(run_lockstep(*arguments.split()))
    assert cause in message
    assert "secret" not in message
