"""The OpenAI routes of a real worker, called directly and through a router."""

import json
import math

import checkpoints
import openai
import pytest
from scripted import cue
from servers import CHAT
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

CONTEXT = 256
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def worker(module_fleet):
    return module_fleet.worker("--tp=2", f"--max-model-len={CONTEXT}")


@pytest.fixture(scope="module", params=["worker", "router"])
def server(request, module_fleet, worker):
    return worker if request.param == "worker" else module_fleet.router([worker])


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    return Tokenizer.from_file(str(tiny_model / "tokenizer.json"))


def ids_of(choice):
    return [int(name.removeprefix("token_id:")) for name in choice["logprobs"]["tokens"]]


def sample(server, prompt="Hello", **fields):
    """The choices of a completion, each with its token ids."""
    fields = {"seed": 1, "logprobs": 0, "return_tokens_as_token_ids": True, **fields}
    choices = server.complete(prompt, **fields).json()["choices"]
    return [{**choice, "ids": ids_of(choice)} for choice in choices]


def test_the_openai_client_gets_one_chat_streamed_and_not(client):
    request = {"model": "tiny", "messages": HELLO, "max_tokens": 40, "seed": 3, "logprobs": True}
    whole = client.chat.completions.create(**request, top_logprobs=3)
    *chunks, last = client.chat.completions.create(
        **request, top_logprobs=3, stream=True, stream_options={"include_usage": True}
    )
    deltas = [chunk.choices[0] for chunk in chunks]
    choice = whole.choices[0]
    assert choice.message.role == deltas[0].delta.role == "assistant"
    assert "".join(each.delta.content or "" for each in deltas) == choice.message.content != ""
    assert [each.finish_reason for each in deltas] == [None] * (len(deltas) - 1) + ["length"]
    entries = [entry for each in deltas if each.logprobs for entry in each.logprobs.content]
    assert entries == choice.logprobs.content and len(entries) == 40
    assert {len(entry.top_logprobs) for entry in entries} == {3}
    assert (last.choices, last.usage) == ([], whole.usage)
    assert whole.usage.total_tokens == whole.usage.prompt_tokens + 40
    assert len({chunk.id for chunk in chunks}) == 1 and chunks[0].id != whole.id


def test_the_openai_client_gets_one_completion_streamed_and_not(client):
    request = {"model": "tiny", "prompt": "Héllo wörld", "seed": 3, "echo": True, "logprobs": 2}
    whole = client.completions.create(**request).choices[0]
    parts = [chunk.choices[0] for chunk in client.completions.create(**request, stream=True)]
    assert "".join(part.text for part in parts) == whole.text
    assert whole.text.startswith("Héllo wörld") and parts[-1].finish_reason == "length"
    for name in ("tokens", "token_logprobs", "top_logprobs", "text_offset"):
        joined = [item for part in parts for item in getattr(part.logprobs, name)]
        assert joined == getattr(whole.logprobs, name)
    assert whole.logprobs.token_logprobs[0] is None is whole.logprobs.top_logprobs[0]


def test_models(client):
    assert [(model.id, model.max_model_len) for model in client.models.list()] == [
        ("tiny", CONTEXT)
    ]
    assert client.models.retrieve("tiny").id == "tiny"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")
    with pytest.raises(openai.NotFoundError, match="`other` is not served here; `tiny` is"):
        client.completions.create(model="other", prompt="a")


def test_greedy_tokens_are_those_of_transformers(worker, tiny_model, tokenizer):
    prompt = tokenizer.encode("Once upon a time").ids
    [choice] = sample(worker, "Once upon a time", temperature=0, max_tokens=24)
    reference = checkpoints.reference_logprobs(tiny_model, prompt + choice["ids"])
    assert reference.argmax(-1)[len(prompt) - 1 : -1].tolist() == choice["ids"]
    assert choice["text"] == tokenizer.decode(choice["ids"])


def test_text_is_the_tokens_decoded_even_when_characters_are_split(server, tokenizer):
    parts = [i for i in range(tokenizer.get_vocab_size()) if tokenizer.decode([i]) == "\ufffd"]
    fields = {"temperature": 100, "max_tokens": 60, "n": 16}
    fields["logit_bias"] = dict.fromkeys(map(str, parts), 100)
    choices = sample(server, **fields)
    streamed = [
        event["choices"][0]
        for event in server.complete("Hello", seed=1, stream=True, **fields).events()
    ]
    for choice in choices:
        own = [part["text"] for part in streamed if part["index"] == choice["index"]]
        assert "".join(own) == choice["text"] == tokenizer.decode(choice["ids"])
    assert any(choice["text"].endswith("\ufffd") for choice in choices)


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_that_spans_tokens(server, tokenizer, stream):
    plain = {str(i): 100 for i in range(1400) if tokenizer.decode([i]).isascii()}
    fields = {"seed": 1, "max_tokens": 40, "logit_bias": dict(list(plain.items())[:1000])}
    [whole] = sample(server, **fields)
    boundary = len(tokenizer.decode(whole["ids"][:10]))
    stop = whole["text"][boundary - 1 : boundary + 2]
    end = whole["text"].index(stop)

    def text_and_reason(**more):
        call = server.complete("Hello", stream=stream, **fields, **more)
        choices = [body["choices"][0] for body in (call.events() if stream else [call.json()])]
        return "".join(choice["text"] for choice in choices), choices[-1]["finish_reason"]

    assert text_and_reason(stop=stop) == (whole["text"][:end], "stop")
    assert text_and_reason(stop=["", "never", stop]) == (whole["text"][:end], "stop")
    kept = whole["text"][: end + len(stop)]
    assert text_and_reason(stop=stop, include_stop_str_in_output=True) == (kept, "stop")
    assert text_and_reason(stop=stop, no_stop_trim=True) == (kept, "stop")
    assert text_and_reason(stop=stop + "\0never") == (whole["text"], "length")


@pytest.mark.parametrize(("stop", "expected"), [("END", "x"), ("ENX", "xEND!")])
def test_text_that_may_begin_a_stop_string_waits(fleet, scripted_model, stop, expected):
    worker = fleet.worker(model=scripted_model)
    events = worker.complete(cue("stop"), stop=stop, stream=True, logprobs=0).events()
    choices = [event["choices"][0] for event in events]
    assert [choice["logprobs"]["tokens"][0] for choice in choices[:3]] == ["x", "EN", "D!"]
    assert [choice["text"] for choice in choices[:3]] == ["x", "", expected[1:]]
    assert worker.complete(cue("stop"), stop=stop).json()["choices"][0]["text"] == expected


def test_the_end_token_stops_unless_ignored_or_too_early(worker, tokenizer):
    end = tokenizer.token_to_id("<|eot_id|>")
    eager = {"logit_bias": {str(end): 100}, "max_tokens": 6}
    [stopped] = sample(worker, **eager)
    assert (stopped["ids"], stopped["text"], stopped["finish_reason"]) == ([end], "", "stop")
    [ignored] = sample(worker, **eager, ignore_eos=True)
    assert (ignored["ids"], ignored["text"], ignored["finish_reason"]) == ([end] * 6, "", "length")
    [shown] = sample(worker, **eager, ignore_eos=True, skip_special_tokens=False)
    assert shown["text"] == "<|eot_id|>" * 6
    [late] = sample(worker, **eager, min_tokens=3)
    assert late["ids"].index(end) == 3


def test_stop_token_ids(worker):
    [whole] = sample(worker)
    [cut] = sample(worker, stop_token_ids=[whole["ids"][5]])
    assert cut["ids"] == whole["ids"][: whole["ids"].index(whole["ids"][5]) + 1]
    assert cut["finish_reason"] == "stop"


@pytest.mark.parametrize(
    "narrow", [{"top_k": 1}, {"top_p": 1e-9}, {"top_p": 0}, {"min_p": 1}, {"temperature": 1e-300}]
)
def test_each_filter_can_narrow_sampling_to_greedy(worker, narrow):
    [greedy] = sample(worker, temperature=0)
    assert sample(worker, **narrow)[0]["ids"] == greedy["ids"] != sample(worker)[0]["ids"]


def test_sampled_tokens_follow_the_models_distribution(worker, tiny_model):
    prompt, temperature, top_k, rounds = [5, 6, 7], 2.0, 6, 16
    best = checkpoints.reference_logprobs(tiny_model, prompt)[-1].topk(top_k)
    expected = (best.values / temperature).softmax(-1) * rounds * 128
    fields = {"n": 128, "max_tokens": 1, "temperature": temperature, "top_k": top_k}
    drawn = [
        c["ids"][0] for seed in range(rounds) for c in sample(worker, prompt, seed=seed, **fields)
    ]
    assert set(drawn) == set(best.indices.tolist())
    counts = [drawn.count(token) for token in best.indices.tolist()]
    chi_square = sum((n - e) ** 2 / e for n, e in zip(counts, expected.tolist(), strict=True))
    assert (
        chi_square < 20.5
    )  # The 99.9th percentile for five degrees of freedom; the seeds are fixed.


@pytest.mark.parametrize(
    "penalties",
    [{"presence_penalty": -2}, {"frequency_penalty": -1.5}, {"repetition_penalty": 0.6}],
)
def test_penalties_follow_their_definitions(worker, tiny_model, penalties):
    prompt = list(range(100, 130))
    [choice] = sample(worker, prompt, temperature=0, max_tokens=60, ignore_eos=True, **penalties)
    [plain] = sample(worker, prompt, temperature=0, max_tokens=60, ignore_eos=True)
    assert choice["ids"] != plain["ids"]
    all_logits = checkpoints.reference_logits(tiny_model, prompt + choice["ids"])
    for count, token in enumerate(choice["ids"]):
        logits, earlier = all_logits[len(prompt) + count - 1].clone(), choice["ids"][:count]
        factor = penalties.get("repetition_penalty", 1)
        for seen in {*prompt, *earlier}:
            logits[seen] *= 1 / factor if logits[seen] > 0 else factor
            logits[seen] -= penalties.get("frequency_penalty", 0) * earlier.count(seen)
            logits[seen] -= penalties.get("presence_penalty", 0) * (seen in earlier)
        assert logits[token] > logits.max() - 0.05


def test_choices_and_batched_prompts(server, tokenizer):
    prompts = ["one", "two, two"]
    body = server.complete(prompts, n=2, seed=5, max_tokens=7, ignore_eos=True).json()
    singly = [c["text"] for p in prompts for c in sample(server, p, n=2, seed=5, max_tokens=7)]
    assert [choice["text"] for choice in body["choices"]] == singly and len(set(singly)) == 4
    assert [choice["index"] for choice in body["choices"]] == [0, 1, 2, 3]
    as_ids = [tokenizer.encode(prompt).ids for prompt in prompts]
    prompt_tokens = sum(map(len, as_ids))
    assert body["usage"] == {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": 28,
        "total_tokens": prompt_tokens + 28,
    }
    assert [c["text"] for c in sample(server, as_ids, n=2, seed=5, max_tokens=7)] == singly


def test_usage_tells_how_much_of_the_prompt_was_cached(worker):
    def cached(prompt, **fields):
        usage = worker.complete(prompt, max_tokens=1, cache_salt="s", **fields).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    prompt = list(range(900, 950))
    assert cached(prompt, n=8) == 0
    assert cached(prompt, n=8) == 48
    assert cached([prompt, prompt[:20] + [7] * 20]) == 48 + 16
    options = {"stream": True, "stream_options": {"include_usage": True}}
    last = worker.complete(prompt, cache_salt="s", **options).events()[-1]
    assert last["usage"]["prompt_tokens_details"] == {"cached_tokens": 48}


def test_max_new_tokens_is_the_weakest_name_for_the_limit(worker):
    def length(**fields):
        body = worker.chat("Hi", ignore_eos=True, max_new_tokens=3, **fields).json()
        return body["usage"]["completion_tokens"]

    assert [length(), length(max_tokens=5), length(max_completion_tokens=2)] == [3, 5, 2]
    assert worker.chat("Hi", max_new_tokens=0).error()["param"] == "max_new_tokens"


def test_usage_in_every_event(server):
    options = {"include_usage": True, "continuous_usage_stats": True}
    fields = {"max_tokens": 5, "ignore_eos": True, "logprobs": 0, "stream_options": options}
    usages = [event["usage"] for event in server.complete([1, 2], stream=True, **fields).events()]
    assert [usage["total_tokens"] for usage in usages] == [3, 4, 5, 6, 7, 7]
    assert {usage["prompt_tokens"] for usage in usages} == {2}


def test_a_client_may_choose_the_answers_id(server):
    assert server.chat("Hi", max_tokens=1, request_id='a"\n').json()["id"] == 'chatcmpl-a"\n'
    assert {event["id"] for event in server.complete("Hi", rid="b", stream=True).events()} == {"b"}


def test_a_bias_bans_a_token_or_tips_the_balance(worker):
    [plain] = sample(worker, temperature=0, max_tokens=1, logprobs=2)
    (best, high), (second, low) = plain["logprobs"]["top_logprobs"][0].items()

    def chosen(token, bias):
        biases = {token.removeprefix("token_id:"): bias}
        return sample(worker, temperature=0, max_tokens=1, logit_bias=biases)[0]["logprobs"][
            "tokens"
        ]

    assert chosen(best, -100) == chosen(second, high - low + 0.01) == [second]
    assert chosen(second, high - low - 0.01) == [best]


def test_top_logprobs_are_those_of_transformers(worker, tiny_model):
    [choice] = sample(worker, [5, 6, 7], max_tokens=1, logprobs=5, temperature=0)
    best = checkpoints.reference_logprobs(tiny_model, [5, 6, 7])[-1].topk(5)
    expected = {f"token_id:{i}": v for v, i in zip(*(each.tolist() for each in best), strict=True)}
    assert choice["logprobs"]["top_logprobs"][0] == pytest.approx(expected, abs=0.05)


def test_requests_without_a_seed_differ(server):
    texts = {server.complete("Hello", temperature=5).json()["choices"][0]["text"] for _ in range(4)}
    assert len(texts) == 4


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt", ["a cat, a dog", ""])
def test_scoring_a_prompt_generates_nothing(server, tokenizer, prompt, stream):
    call = server.complete(prompt, max_tokens=0, echo=True, logprobs=1, stream=stream)
    [body] = call.events() if stream else [call.json()]
    [choice] = body["choices"]
    assert (choice["text"], choice["finish_reason"]) == (prompt, "length")
    assert len(choice["logprobs"]["token_logprobs"]) == len(tokenizer.encode(prompt).ids)
    for token, offset in zip(*map(choice["logprobs"].get, ["tokens", "text_offset"]), strict=True):
        assert prompt[offset:].startswith(token) or (token, offset) == ("<|begin_of_text|>", 0)


def test_log_probabilities_of_filtered_tokens_are_finite(server):
    call = server.chat("Hi", max_tokens=3, top_k=1, logprobs=True, top_logprobs=20)
    for entry in call.json()["choices"][0]["logprobs"]["content"]:
        values = [each["logprob"] for each in entry["top_logprobs"]]
        assert len(values) == 20 and all(map(math.isfinite, values))
        assert values == sorted(values, reverse=True) and entry["logprob"] == values[0]
        assert bytes(entry["bytes"]).decode(errors="replace") == entry["token"]


def test_the_cap_on_tokens(server):
    def generated(**fields):
        body = server.chat("Hi", ignore_eos=True, **fields).json()
        assert body["choices"][0]["finish_reason"] == "length"
        return body["usage"]

    assert generated(max_tokens=9, max_completion_tokens=2)["completion_tokens"] == 2
    assert generated(max_tokens=10**12)["total_tokens"] == generated()["total_tokens"] == CONTEXT


def test_nulls_empty_values_and_unknown_fields_are_as_if_absent(server):
    names = "model temperature top_p top_k n stop stream stream_options logprobs top_logprobs"
    names += " logit_bias tools tool_choice response_format max_completion_tokens user"
    plain = server.chat("Hi", seed=1, max_tokens=5).answer()
    nulls = dict.fromkeys(names.split())
    assert server.chat("Hi", seed=1, max_tokens=5, novel={"a": 1}, **nulls).answer() == plain
    empty = {"tools": [], "tool_choice": "none", "response_format": {"type": "text"}, "stop": []}
    assert server.chat("Hi", seed=1.0, max_tokens=5.0, top_k=-1, **empty).answer() == plain


def prompt_of(server, messages, **fields):
    tokens = server.call("/tokenize", {"messages": messages, **fields}).json()["tokens"]
    return server.call("/detokenize", {"tokens": tokens}).json()["prompt"]


def test_a_chat_prompt_is_that_of_transformers_with_one_bos(server, tiny_model):
    messages = [{"role": "system", "content": "Be brief ☃"}, *HELLO]
    reference = PreTrainedTokenizerFast.from_pretrained(tiny_model)
    expected = reference.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert expected.count(reference.bos_token_id) == 1
    body = server.call("/tokenize", {"messages": messages}).json()
    assert body == {"tokens": expected, "count": len(expected), "max_model_len": CONTEXT}
    usage = server.call(CHAT, {"messages": messages, "max_tokens": 1}).json()["usage"]
    assert usage["prompt_tokens"] == len(expected)


def test_messages_as_clients_send_them(server):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"role": "developer", "content": "half \ud83d pair"},
        {"role": "user", "content": [{"type": "text", "text": t} for t in "ab"]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "7", "tool_call_id": "1"},
    ]
    assert prompt_of(server, messages).replace("<|eot_id|>", "") == (
        "<|begin_of_text|>[system] half \ufffd pair\n[user] a\nb\n"
        "[assistant] \n[tool] 7\n[assistant]"
    )
    begun = [*HELLO, {"role": "assistant", "content": "Well"}]
    assert prompt_of(server, begun, continue_final_message=True).endswith("[assistant] Well")


def test_what_a_request_tells_the_template(fleet):
    template = "{{ mood }} {{ documents[0].text }} {{ reasoning_effort }} {{ enable_thinking }}"
    flags = ["--reasoning-parser=qwen3", "--no-enable-prompt-tokens-details"]
    worker = fleet.worker(f"--chat-template={template}", *flags)
    fields = {"chat_template_kwargs": {"mood": "calm"}, "documents": [{"text": "facts"}]}
    assert prompt_of(worker, HELLO, **fields, reasoning_effort="low") == "calm facts low True"
    assert prompt_of(worker, HELLO, **fields, reasoning_effort="none") == "calm facts none False"
    usage = worker.chat("Hi", max_tokens=1, **fields).json()["usage"]
    counted = worker.call("/tokenize", {"messages": HELLO, **fields}).json()["count"]
    assert usage["prompt_tokens"] == counted and "prompt_tokens_details" not in usage


def test_a_template_that_knows_the_developer_role_gets_it(fleet):
    worker = fleet.worker("--chat-template={{ messages[0].role == 'developer' }}")
    assert prompt_of(worker, [{"role": "developer", "content": "Hi"}]) == "True"


def test_a_sentencepiece_chat_drops_the_first_space_and_a_completion_keeps_it(fleet, tmp_path):
    folder = checkpoints.write(tmp_path / "model", "llama2")
    vocabulary = Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab()
    word = min(token for token in vocabulary if token[0] == "▁" and token[1:].isalpha())
    fields = {"max_tokens": 2, "logit_bias": {vocabulary[word]: 100}}
    worker = fleet.worker(model=folder)
    twice = f" {word[1:]} {word[1:]}"
    assert worker.complete("Hi", **fields).json()["choices"][0]["text"] == twice
    assert worker.chat("Hi", **fields).json()["choices"][0]["message"]["content"] == twice[1:]


def test_the_models_own_sampling_defaults_apply(fleet, tmp_path, worker):
    folder = checkpoints.write(tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"top_k": 1}))
    (folder / "chat_template.jinja").unlink()
    own = fleet.worker("--tp=2", model=folder)
    assert sample(own) == sample(worker, temperature=0)
    assert sample(own, top_k=0) == sample(worker)
    assert "--chat-template" in own.chat("Hi").error()["message"]

    defaults = {"temperature": 3, "top_p": 0.8, "min_p": 0.2, "repetition_penalty": 0.7}
    (folder / "generation_config.json").write_text(json.dumps(defaults))
    own = fleet.worker("--tp=2", model=folder)
    expected = sample(worker, max_tokens=40, **defaults)
    assert sample(own, max_tokens=40) == expected
    for name, other in {
        "temperature": 1,
        "top_p": 0.3,
        "min_p": 0,
        "repetition_penalty": 1,
    }.items():
        assert sample(own, max_tokens=40, **{name: other}) != expected


def test_with_a_key_only_probes_and_metrics_are_open(fleet):
    worker = fleet.worker("--api-key=inner-secret")
    router = fleet.start_router([worker], "--api-key=outer-secret", "--worker-api-key=inner-secret")
    for server, key, other in ((worker, "inner", "outer"), (router.ready(), "outer", "inner")):
        server.headers = {"Authorization": f"Bearer {other}-secret"}
        assert [server.probe(p) for p in ("/livez", "/readyz", "/health", "/metrics")] == [200] * 4
        assert [server.probe(path) for path in ("/status", "/v1/models")] == [401] * 2
        assert server.complete("Hi").status == server.call("/tokenize", {}).status == 401
        server.headers = {"Authorization": f"Bearer {key}-secret"}
        assert server.complete("Hi").status == 200
        assert "secret" not in server.log()


def test_metrics_count_what_was_served(fleet):
    worker = fleet.worker("--tp=2")
    for _ in range(2):
        worker.complete(list(range(40)), max_tokens=5, ignore_eos=True).answer()
    worker.complete([]).error()
    worker.wait_idle()
    expected = {
        "lockstep_prompt_tokens_total": 80,
        "lockstep_cached_prompt_tokens_total": 32,
        "lockstep_generated_tokens_total": 10,
        "lockstep_time_to_first_token_seconds_count": 2,
        "lockstep_inter_token_latency_seconds_count": 8,
        "lockstep_requests_total": 3,
        "lockstep_incidents_total": 0,
        "vllm:num_requests_running": 0,
        "vllm:num_requests_waiting": 0,
        "vllm:kv_cache_usage_perc": 0,
    }
    assert {name: worker.metric(name) for name in expected} == expected
    assert worker.metric("lockstep_requests_total", outcome="invalid") == 1
    assert worker.metric("lockstep_worker_state", state="ready") == 1
