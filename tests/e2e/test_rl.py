"""What trainers and evaluation harnesses ask for: token ids, scores and limits on tokens."""

import json
import os
import re
import signal

import checkpoints
import pytest
import quantised
from paths import ROOT, default_model_folder
from servers import CHAT, COMPLETIONS
from test_failover import QUICK, by_choice, held_in_mid_answer
from tokenizers import Tokenizer
from waiting import wait_until

CONTEXT = 256
PROMPT = list(range(30, 70))
HELLO = [{"role": "user", "content": "Hello"}]
SAMPLED = {"seed": 1, "temperature": 1.5, "max_tokens": 30, "return_token_ids": True}


@pytest.fixture(scope="module")
def worker(module_fleet):
    return module_fleet.worker("--tp=2", f"--max-model-len={CONTEXT}")


@pytest.fixture(scope="module")
def server(module_fleet, worker):
    return module_fleet.router([worker])


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    return Tokenizer.from_file(str(tiny_model / "tokenizer.json"))


def choices(server, prompt=PROMPT, **fields):
    return server.complete(prompt, **SAMPLED | fields).json()["choices"]


def own_scores(entries):
    return [next(iter(entry.values()))["logprob"] for entry in entries]


def test_rescoring_a_sample_gives_exactly_its_log_probabilities(server):
    shaping = {"top_p": 0.9, "repetition_penalty": 1.3, "bad_words": ["the"], "ignore_eos": True}
    samples = choices(server, [PROMPT, PROMPT[:7]], n=6, logprobs=0, **shaping)
    whole = [sample["prompt_token_ids"] + sample["token_ids"] for sample in samples]
    assert len(set(map(tuple, whole))) == 12
    listed = choices(server, whole, max_tokens=0, prompt_logprobs=2)
    echoed = choices(server, whole[::-1], max_tokens=0, echo=True, logprobs=0)[::-1]
    for sample, one, other in zip(samples, listed, echoed, strict=True):
        expected = sample["logprobs"]["token_logprobs"]
        assert own_scores(one["prompt_logprobs"][-30:]) == expected
        assert other["logprobs"]["token_logprobs"][-30:] == expected


def assert_another_worker_gives_the_same_scores(fleet, folder):
    """It has none of the sample in its cache, and cuts it into other chunks."""
    sampler = fleet.worker("--tp=2", "--threads=1", model=folder)
    scorer = fleet.worker("--tp=2", "--threads=1", "--max-num-batched-tokens=37", model=folder)
    fields = {"n": 3, "logprobs": 0, "max_tokens": 70, "ignore_eos": True}
    samples = choices(sampler, [PROMPT, PROMPT[:7]], **fields)
    whole = [sample["prompt_token_ids"] + sample["token_ids"] for sample in samples]
    for server in (scorer, sampler):
        scored = choices(server, whole, max_tokens=0, prompt_logprobs=0)
        assert [own_scores(each["prompt_logprobs"][-70:]) for each in scored] == [
            sample["logprobs"]["token_logprobs"] for sample in samples
        ]


def rare(*values):
    return pytest.param(*values, marks=pytest.mark.release)


@pytest.mark.parametrize(
    ("name", "quantisation"),
    [
        ("qwen3.5-moe", None),
        *(rare(name, None) for name in checkpoints.FAMILIES if name != "qwen3.5-moe"),
        rare("gpt-oss", "mxfp4"),
        *(rare("qwen3-moe", each) for each in ("fp8-block", "awq", "ct-w8a8", "ct-nvfp4")),
    ],
)
def test_scores_are_exact_in_every_family(fleet, tmp_path, name, quantisation):
    folder = checkpoints.write(tmp_path / "model", name)
    if quantisation:
        quantised.convert(folder, quantisation)
    assert_another_worker_gives_the_same_scores(fleet, folder)


@pytest.mark.hub
@pytest.mark.release
def test_scores_are_exact_in_the_real_model(fleet):
    assert_another_worker_gives_the_same_scores(fleet, default_model_folder())


def test_the_example_in_the_docs_runs(server):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/rl.md").read_text(), re.DOTALL)[1]
    names = {}
    exec(code.replace("http://localhost:8000", server.url), names)
    assert len(names["samples"]) == 16 and names["again"]


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
def test_token_ids_are_the_same_streamed_and_not(server, tokenizer, path):
    given = {"messages": HELLO} if path == CHAT else {"prompt": "Héllo"}
    body = given | SAMPLED | {"n": 2, "max_tokens": 100, "ignore_eos": True}
    whole = server.call(path, body).json()
    chunks = server.call(path, body | {"stream": True}).events()
    chunks = [chunk for chunk in chunks if chunk != "[DONE]"]
    prompt_ids = server.call("/tokenize", given).json()["tokens"]
    for choice in whole["choices"]:
        own = [chunk for chunk in chunks if chunk["choices"][0]["index"] == choice["index"]]
        ids = [token for chunk in own for token in chunk["choices"][0].get("token_ids", [])]
        assert ids == choice["token_ids"] and len(ids) == 100
        assert tokenizer.decode(ids) == choice.get("message", {}).get("content", choice.get("text"))
        holders = [each if path == CHAT else each["choices"][0] for each in own]
        assert [each.get("prompt_token_ids") for each in holders[:2]] == [prompt_ids, None]
        assert (whole if path == CHAT else choice)["prompt_token_ids"] == prompt_ids


def test_prompt_logprobs_rank_the_prompts_own_token_first(server):
    greedy = choices(server, temperature=0, max_tokens=5, ignore_eos=True)[0]["token_ids"]
    prompt = PROMPT + greedy
    first, second = choices(server, prompt, n=2, prompt_logprobs=3, logprobs=1)
    assert first["prompt_logprobs"] == second["prompt_logprobs"]
    nothing, *entries = first["prompt_logprobs"]
    assert nothing is None
    assert [int(next(iter(entry))) for entry in entries] == prompt[1:]
    ranks = [next(iter(entry.values()))["rank"] for entry in entries]
    assert ranks[-5:] == [1] * 5 and max(ranks) > 20
    for entry, rank in zip(entries, ranks, strict=True):
        best_first = sorted(entry.values(), key=lambda each: -each["logprob"])
        assert [each["rank"] for each in best_first] == sorted({1, 2, 3, rank})
    assert len(first["logprobs"]["tokens"]) == len(first["token_ids"])
    assert max(map(len, first["logprobs"]["top_logprobs"])) == 2


def test_a_chats_prompt_logprobs_stand_beside_its_choices(server):
    answer = server.chat("Hello", prompt_logprobs=0, n=2, **SAMPLED).json()
    assert answer["choices"][0]["logprobs"] is None
    same = choices(server, answer["prompt_token_ids"], prompt_logprobs=0)[0]
    assert answer["prompt_logprobs"] == same["prompt_logprobs"]


def test_only_allowed_tokens_are_generated(server):
    samples = choices(server, n=4, allowed_token_ids=[40, 300, 301, 40], logit_bias={"41": 100})
    assert {token for each in samples for token in each["token_ids"]} == {40, 300, 301}


def test_a_stop_token_that_alone_is_allowed_overrules_min_tokens(server):
    (choice,) = choices(server, allowed_token_ids=[40], stop_token_ids=[40], min_tokens=5)
    assert choice["token_ids"] == [40]


def test_bad_words_are_never_completed(server, tokenizer):
    letters = {letter: tokenizer.token_to_id(letter) for letter in "QZX"}
    assert tokenizer.encode("QZQ", add_special_tokens=False).tokens == ["Q", "Z", "Q"]
    even = {"allowed_token_ids": list(letters.values()), "temperature": 100, "n": 8}
    free = [each["text"] for each in choices(server, **even)]
    held = [each["text"] for each in choices(server, bad_words=["X", "QZQ"], **even)]
    assert any("X" in text and "QZQ" in text for text in free)
    assert not any("X" in text or "QZQ" in text for text in held)
    assert any("QZZ" in text for text in held)


def test_a_word_is_banned_after_a_space_too_and_its_start_in_the_prompt_does_not_count(
    server, tokenizer
):
    spaced = tokenizer.encode(" Q", add_special_tokens=False).ids
    q, z = tokenizer.token_to_id("Q"), tokenizer.token_to_id("Z")
    fields = {"allowed_token_ids": [*spaced, z], "temperature": 100, "n": 4}
    assert any(" Q" in each["text"] for each in choices(server, **fields))
    assert not any(" Q" in each["text"] for each in choices(server, bad_words=["Q"], **fields))
    (choice,) = choices(server, [q], allowed_token_ids=[z], bad_words=["QZ"], max_tokens=1)
    assert choice["text"] == "Z"


def test_rules_apply_under_a_format_and_a_dead_end_blames_no_worker(server, worker):
    options = {"structured_outputs": {"choice": ["QZ", "XZ"]}, "n": 8, "temperature": 100}
    assert {each["text"] for each in choices(server, **options)} == {"QZ", "XZ"}
    assert {each["text"] for each in choices(server, bad_words=["Q"], **options)} == {"XZ"}
    call = server.complete(PROMPT, bad_words=["QZ", "XZ"], **options)
    assert call.status == 400 and "left no token" in call.error()["message"]
    assert worker.metric("lockstep_bad_logits_total") == 0


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({"truncate_prompt_tokens": 10}, slice(-10, None)),
        ({"truncate_prompt_tokens": 10, "truncation_side": "right"}, slice(10)),
        ({"truncate_prompt_tokens": -1}, slice(30 - CONTEXT, None)),
        ({"truncate_prompt_tokens": -1, "max_tokens": 999}, slice(1 - CONTEXT, None)),
    ],
)
def test_a_long_prompt_is_truncated_when_asked(server, fields, kept):
    prompt = [30 + i % 400 for i in range(80000)]
    assert server.complete(prompt).error()["code"] == "context_length_exceeded"
    (choice,) = choices(server, prompt, **fields)
    assert choice["prompt_token_ids"] == prompt[kept]
    assert choice["token_ids"] == choices(server, prompt[kept], **fields)[0]["token_ids"]


def test_a_truncated_text_keeps_its_end_and_its_opening_token(server, tokenizer):
    text = "Q" * 70000 + " the end"
    ids = tokenizer.encode(text).ids
    opening = tokenizer.encode("").ids
    (choice,) = choices(server, text, truncate_prompt_tokens=8, echo=True, max_tokens=0)
    assert choice["prompt_token_ids"] == opening + ids[len(opening) - 8 :]
    assert choice["text"] == tokenizer.decode(choice["prompt_token_ids"], False)
    chat = server.chat(text, truncate_prompt_tokens=8, **SAMPLED).json()
    whole = server.call("/tokenize", {"messages": [{"role": "user", "content": text}]}).json()
    assert chat["prompt_token_ids"] == whole["tokens"][-8:]


def test_stop_reason_names_the_requests_own_stop(server, tokenizer):
    q, z = tokenizer.token_to_id("Q"), tokenizer.token_to_id("Z")
    end = tokenizer.token_to_id(server.call("/tokenizer_info").json()["eos_token"])
    for fields, expected in [
        ({"stop": ["Z", "QQ"], "allowed_token_ids": [q]}, ("stop", "QQ")),
        ({"stop_token_ids": [q, z], "allowed_token_ids": [z]}, ("stop", z)),
        ({"allowed_token_ids": [end]}, ("stop", None)),
        ({"allowed_token_ids": [q]}, ("length", None)),
    ]:
        (whole,) = server.chat("Hello", max_tokens=5, **fields).json()["choices"]
        chunks = server.complete(PROMPT, max_tokens=5, stream=True, **fields).events()
        last = [chunk for chunk in chunks if chunk != "[DONE]"][-1]["choices"][0]
        for choice in (whole, last):
            assert (choice["finish_reason"], choice["stop_reason"]) == expected


def test_a_request_may_have_1024_choices(server):
    prompts = [[30 + i, 31] for i in range(32)]
    samples = choices(server, prompts, n=32, max_tokens=2, logprobs=0)
    assert [each["index"] for each in samples] == list(range(1024))
    alone = choices(server, prompts[-1], n=32, max_tokens=2, logprobs=0)
    assert [each["logprobs"] for each in alone] == [each["logprobs"] for each in samples[-32:]]
    assert "the limit is 1024" in server.complete(prompts, n=33).error()["message"]


def test_others_do_not_wait_for_all_choices_of_a_large_request(fleet):
    worker = fleet.worker("--max-num-seqs=4", "--max-waiting-seqs=4", faulty=True)
    # Only the large request's last prompt gets as far as the second hold.
    start, end = fleet.hold(0), fleet.hold(30)
    large = worker.complete([[30, 31]] * 99 + [PROMPT], max_tokens=2)
    worker.wait_for_sequences(100)
    small = worker.complete([30], max_tokens=2)
    wait_until(lambda: worker.sequence_count() == 101)
    start.unlink()
    assert small.status == 200
    end.unlink()
    assert len(large.json()["choices"]) == 100
    worker.wait_idle()


def test_choices_that_have_not_begun_leave_with_their_client(fleet):
    worker = fleet.worker("--max-num-seqs=4", "--max-waiting-seqs=4", faulty=True)
    hold = fleet.hold(0)
    large = worker.complete(PROMPT, n=100)
    worker.wait_for_sequences(100)
    large.leave()
    wait_until(lambda: worker.metric("lockstep_requests_total", outcome="cancelled") == 1)
    hold.unlink()
    worker.wait_idle()
    assert worker.metric("lockstep_steps_total") == 1


def test_echoes_that_would_fill_the_memory_are_refused(fleet, tmp_path):
    folder = checkpoints.write(tmp_path / "model")
    (folder / "added_tokens.json").write_text(json.dumps({"Q" * 100: 9000}))
    call = fleet.worker(model=folder).complete("Q" * 300000, n=1024, echo=True, max_tokens=0)
    assert (call.status, call.error()["param"]) == (400, "echo")


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt_logprobs": 21},
        {"prompt_logprobs": 1, "stream": True},
        {"allowed_token_ids": [10**6]},
        {"bad_words": [""]},
        {"bad_words": [3]},
        {"bad_words": ["Q" * 5000]},
        {"truncate_prompt_tokens": 0},
        {"truncation_side": "middle"},
    ],
    ids=lambda fields: json.dumps(fields)[:40],
)
def test_a_bad_value_is_refused_by_name(server, fields):
    call = server.complete(PROMPT, **fields)
    assert (call.status, call.error()["param"]) == (400, next(iter(fields)))


def test_bad_words_that_ban_every_allowed_token_are_refused(server, tokenizer):
    call = server.complete(PROMPT, bad_words=["Q"], allowed_token_ids=[tokenizer.token_to_id("Q")])
    assert (call.status, call.error()["param"]) == (400, "bad_words")


def test_hints_change_nothing(server):
    hints = {
        "store": True,
        "service_tier": "flex",
        "verbosity": "low",
        "reasoning_effort": "high",
        "priority": 3,
        "prediction": {"type": "content", "content": "Hi"},
        "stream_options": {"include_obfuscation": True},
    }
    hinted, plain = (server.chat("Hello", **SAMPLED, **more).json() for more in (hints, {}))
    assert hinted["choices"] == plain["choices"]


def test_the_tokenizer_and_the_version_are_told(server, worker, tiny_model):
    config = json.loads((tiny_model / "tokenizer_config.json").read_text())
    for each in (server, worker):
        info = each.call("/tokenizer_info").json()
        assert info["eos_token"] == config["eos_token"] and info["mask_token"] is None
        assert info["chat_template"] == (tiny_model / "chat_template.jinja").read_text()
        assert info["model_max_length"] == CONTEXT
        assert each.call("/version").json() == {"version": worker.status()["version"]}


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
def test_ids_scores_and_rules_survive_a_fault(fleet, tokenizer, stream):
    # The last choices have not begun when the fault comes.
    narrow = ["--max-num-seqs=2", "--max-waiting-seqs=2"]
    workers = [fleet.worker("--tp=2", *narrow, *QUICK, faulty=True) for _ in range(2)]
    router = fleet.router(workers)
    body = SAMPLED | {
        "prompt": PROMPT,
        "n": 7,
        "temperature": 100,
        "allowed_token_ids": [tokenizer.token_to_id(letter) for letter in "QZ"],
        "bad_words": ["QZQ", "ZZZ"],
        "logprobs": 1,
        "stream": stream,
        "prompt_logprobs": None if stream else 1,
    }
    expected = by_choice(router.call(COMPLETIONS, body))
    call, victim, _ = held_in_mid_answer(fleet, router, workers, COMPLETIONS, body)
    os.kill(victim.rank_pids()[0], signal.SIGKILL)
    assert by_choice(call) == expected
    assert sum(each.metric("lockstep_resumed_requests_total") for each in workers) == 1
