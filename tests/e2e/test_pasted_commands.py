"""Command lines of the kinds that model cards and recipes show for vLLM and SGLang."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from real_engine import START_TIMEOUT_S, python_of
from stub_server import refusal, run_lockstep

NOTICE = "these options have no effect: "
# Each line, and the flags of it that have no effect.
ACCEPTED = {
    "--tensor-parallel-size 1 --max-model-len 32768 --enable-auto-tool-choice "
    "--tool-call-parser hermes --enable-reasoning --reasoning_parser deepseek_r1": (
        "--enable-auto-tool-choice --enable-reasoning"
    ),
    "--enable-chunked-prefill --disable-log-requests --swap-space 4 --kv-cache-dtype auto -pp 1 "
    "--enable-metrics --max-num-batched-tokens 131072 --no-enable-prefix-caching": (
        "--enable-chunked-prefill --disable-log-requests --swap-space --kv-cache-dtype -pp "
        "--enable-metrics"
    ),
    "-ep --async-scheduling -O3 -cc.mode=3 -cc.cudagraph_mode FULL --limit-mm-per-prompt.video 0 "
    "--cudagraph-capture-sizes 1 2 4 --language-model-only --load-format runai_streamer": (
        "-ep --async-scheduling -O3 -cc --limit-mm-per-prompt --cudagraph-capture-sizes "
        "--language-model-only"
    ),
    "--tp 1 --ep 1 --mem-frac 0.8 --context-length 262144 --attention-backend fa3 --log-level INFO "
    "--watchdog-timeout 1200 --max-queued-requests 10 --trust-remote-code": (
        "--ep --attention-backend --watchdog-timeout --trust-remote-code"
    ),
    '--runner pooling --convert embed --pooler-config \'{"pooling_type": "MEAN"}\' '
    "--tokenizer ./absent --hf-token --dtype half": "--tokenizer",
    "--is-embedding --task score --disable-radix-cache --chunked-prefill-size -1 "
    "--pooler-config.use_activation false --skip-server-warmup": "--skip-server-warmup",
    "--enable-tokenizer-info-endpoint --logprobs-mode raw_logprobs --max-logprobs 20 "
    "--distributed-executor-backend mp --generation-config auto": (
        "--enable-tokenizer-info-endpoint --logprobs-mode --max-logprobs "
        "--distributed-executor-backend"
    ),
    "--task embed --hf-overrides '{\"is_matryoshka\": true}' --disable-log-requests": (
        "--disable-log-requests"
    ),
    "--generation-config vllm --override-generation-config "
    '\'{"max_new_tokens": 16384, "min_p": 0, "presence_penalty": 1.5}\' --trust-remote-code': (
        "--trust-remote-code"
    ),
}


def run_line(line, command="serve"):
    return run_lockstep(command, "./absent", "--port=0", "--device=cpu", *shlex.split(line))


@pytest.mark.parametrize("command", ["serve", "worker"])
@pytest.mark.parametrize("line", ACCEPTED, ids=lambda line: line.split()[0])
def test_a_line_gets_one_notice_and_goes_on_to_the_model(line, command):
    result = run_line(line, command)
    assert result.returncode == 1 and "absent" in result.stderr.splitlines()[-1], result.stderr
    [notice] = [each for each in result.stderr.splitlines() if "no effect" in each]
    named = re.sub(r" \(.*?\)", "", notice.partition(NOTICE)[2])
    assert sorted(re.split("[,;] ", named)) == sorted(ACCEPTED[line].split())


def test_one_error_lists_all_that_cannot_be_honoured():
    causes = {
        "--kv-cache-dtype fp8": "16 bits",
        "-pp 2": "--tensor-parallel-size",
        "--lora-modules a=x b=y": "merge one",
        "--speculative-config.method mtp": "no speculative decoding",
        "--hf-overrides '{\"quantization_config\": {}}'": "edit config.json",
        "--override-generation-config.temperature -1": "from 0 to 100",
        "--logprobs-mode processed_logprobs": "raw_logprobs",
        "--enable-sleep-mode": "holds its memory",
        "--worker-extension-cls a.B": "no plugins",
        "--admin-api-key secret": "--api-key guards",
        "--ssl-cert-reqs 2": "client certificates",
        "--tokenizer other/model": "the same as --model",
        "--quantization bitsandbytes": "fp8, int8 and int4",
        "--tool-call-parser pythonic": "hermes",
        '--pooler-config \'{"task": "token_embed"}\'': "task is not supported",
        "--max-model-lne 8192": "did you mean --max-model-len?",
    }
    message = refusal(run_line(" ".join(["--swap-space 4", *causes])))
    problems = re.split(r" \[\d+\] ", message)[1:]
    assert len(problems) == len(causes)
    for given, cause in causes.items():
        flag = re.split("[ .]", given)[0]
        assert any(flag in each and cause in each for each in problems), given
    assert "secret" not in message


def test_a_worker_refuses_a_seed_that_its_router_would_overrule():
    assert "only `lockstep serve` has a seed" in refusal(run_line("--seed 42", "worker"))
    assert NOTICE + "--seed" in run_line("--seed 0", "worker").stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--runner generate --convert embed", "--runner and --convert ask for different tasks"),
        ("--is-embedding --convert embed --task score", "--convert and --task ask for"),
        ("--pooler-config.pooling_type ALL", "must be CLS, LAST or MEAN"),
        ("--pooler-config.normalize true --disable-normalize-embedding", "both on and off"),
        ("--rope-scaling.factor 2 --hf-overrides.rope_parameters {}", "both scale RoPE"),
    ],
)
def test_flags_must_agree(line, cause):
    assert cause in refusal(run_line(line))


@pytest.mark.release
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_every_flag_of_an_engine_is_known_in_its_form(engine, tmp_path):
    script = Path(__file__).with_name("engine_flags.py")
    command = [python_of(engine), script, engine, tmp_path / "flags.json"]
    subprocess.run(command, check=True, timeout=START_TIMEOUT_S)
    flags = json.loads((tmp_path / "flags.json").read_text())
    assert len(flags) > 300

    values = {0: [[]], None: [["1"]], "?": [[]], "+": [["1", "2"]], "*": [[], ["1", "2"]]}
    misread = {}
    for name in flags.keys() - {"-h", "--help"}:
        for words in values[flags[name]]:
            # The last flag is bad, so that nothing starts.
            message = refusal(run_lockstep("serve", "--model=a/b", name, *words, "--threads=0"))
            assert "--threads must be" in message
            if re.search("unknown flag|unexpected argument|needs a value", message):
                misread[name] = message
    assert misread == {}
