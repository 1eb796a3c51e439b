"""Streams from llama.cpp's real server go on after a fault, as if there had been none.

Each is compared with what the server itself answers, with no router and no fault.
"""

import collections
import contextlib
import functools
import json
import shutil
import signal

import jsonschema
import pytest
import relayed_fleet
from gguf_models import write_babbler, write_reciter
from llama_server import KEY, LlamaServer
from relay import Relay
from router_rig import Call, Rig
from scripted import cue
from waiting import wait_until

pytestmark = pytest.mark.slow
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
USAGE = {"stream_options": {"include_usage": True}}
# A relay that has lost a stream is out of use for a second or two.
RELAY_COUNT = 16
OURS = {"matching": b'"test"'}  # The router's probes are streams too.
PAIRS = [first + second for first in "aeiou" for second in "abcdefghijklmnopqrstuvwxyz"]

THINKING_TEMPLATE = """
{%- for tool in tools or [] %}{{ tool | tojson + '\n' }}{% endfor %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\n' }}
    {%- if message.reasoning_content %}
        {{- '<think>\n' + message.reasoning_content + '\n</think>\n\n' }}
    {%- endif %}
    {{- message.content or '' }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
        {{- call.function.arguments | tojson + '}\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
    {{- '<think>\n\n</think>\n\n' if enable_thinking is false else '<think>\n' if opened else '' }}
{%- endif %}"""
THOUGHT = ["<think>", "\nLet", " me", " see", " <", "3\n\n", 'Say "', "yes", '".\n', "</think>"]
SPLIT = [bytes([byte]) for byte in "é𐍈".encode()]
SCRIPTS = {
    "plain": ["Hello", " there", *SPLIT, " S", "AY", " and", " ST", "O", "P now"],
    "think": [*THOUGHT, "\n\nIt", " is", *SPLIT, " four", "!"],
    "opened": ["Well", " me", " see", ".\n", "</think>", "\n\nIt", " is", " four"],
    "json": [*THOUGHT, '\n\n{"city":', ' "Par', 'is",', ' "days":', " 12", "}"],
    "call": [
        *[*THOUGHT, "\n\nOne", " moment", "!\n", "<tool_call>", '\n{"name":', ' "weather",'],
        *[' "arguments":', ' {"city":', ' "Par', 'is"}}\n', "</tool_call>"],
    ],
}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
TRIP = CITY | {"properties": CITY["properties"] | {"days": {"type": "integer"}}}
WORD = {"type": "string", "pattern": "^[a-z]{4}$"}
WORDS = {"type": "object", "properties": {"a": WORD, "b": WORD}, "required": ["a", "b"]}


def schema(value):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": value}}}


def chat(text="hi", **fields):
    return CHAT, {"messages": [{"role": "user", "content": text}], "max_tokens": 10} | fields


def completion(prompt="hi", **fields):
    return COMPLETIONS, {"prompt": prompt, "max_tokens": 10} | fields


def recital(name, **fields):
    return chat(cue(name), **{"max_tokens": 40} | fields)


class Answer:
    """All that a client can see of a stream, but for times and what is random by design."""

    def __init__(self, call):
        status, body = call.result()
        assert status == 200, body
        *events, self.last = [event[6:] for event in body.decode().split("\n\n")[:-1]]
        self.event_count = len(events)
        self.choices = collections.defaultdict(lambda: collections.defaultdict(str))
        self.logprobs = collections.defaultdict(list)
        self.fields, self.counts = set(), []
        self.early_timings, times_all = 0, call.times_all
        chunks = [json.loads(event) for event in events]
        assert len({chunk["id"] for chunk in chunks}) <= 1
        for chunk in chunks:
            # The server also puts timings on a token that has met a stop string.
            if not times_all and any(not each["finish_reason"] for each in chunk["choices"]):
                self.early_timings += chunk.pop("timings", None) is not None
            self.fields.add(frozenset(chunk))
            self.read_counts(chunk)
            for choice in chunk["choices"]:
                self.read_choice(choice)

    def read_counts(self, chunk):
        if usage := chunk.get("usage"):
            assert usage.pop("prompt_tokens_details")["cached_tokens"] <= usage["prompt_tokens"]
            self.counts.append(sorted(usage.items()))
        if timings := chunk.get("timings"):
            count, time_ms = timings["predicted_n"], timings["predicted_ms"]
            assert timings["predicted_per_token_ms"] == pytest.approx(time_ms / count, rel=0.01)
            prompt = timings["cache_n"] + timings["prompt_n"]
            self.counts.append([("timings", prompt, count, sorted(timings))])

    def read_choice(self, choice):
        whole = self.choices[choice["index"]]
        assert "finish_reason" not in whole
        parts = {"content": choice.get("text")} | choice.get("delta", {})
        for call in parts.pop("tool_calls", []):
            parts |= {f"{key} {call['index']}": text for key, text in call["function"].items()}
            parts[f"id {call['index']}"] = "id" * ("id" in call)
        for key, text in (parts | {"finish_reason": choice["finish_reason"]}).items():
            if text:
                whole[key] += text
        self.logprobs[choice["index"]] += (choice.get("logprobs") or {}).get("content", [])

    @property
    def text(self):
        return self.choices[0]["content"]

    @property
    def error(self):
        return json.loads(self.last)["error"]["message"]

    def assert_same_shape(self, other):
        assert self.last == other.last == "[DONE]"
        assert self.early_timings <= other.early_timings
        assert (self.fields, sorted(self.counts)) == (other.fields, sorted(other.counts))

    def assert_same(self, other):
        self.assert_same_shape(other)
        assert self.choices == other.choices
        for index, entries in other.logprobs.items():
            assert [each["id"] for each in self.logprobs[index]] == [each["id"] for each in entries]
            values = [each["logprob"] for each in self.logprobs[index]]
            assert values == pytest.approx([each["logprob"] for each in entries], abs=0.05)


def send(port, request):
    path, fields = request
    body = {"model": "tiny", "stream": True, "temperature": 0, "user": "test"} | fields
    body = {name: value for name, value in body.items() if value is not None}
    call = Call(port, "POST", path, json.dumps(body), {"Authorization": f"Bearer {KEY}"})
    call.times_all = "timings_per_token" in body
    return call


def undisturbed(server, request):
    return Answer(send(int(server.url.rpartition(":")[2]), request))


class Fleet:
    """A router, and a relay in front of each of `servers`. A fault strikes the relay in use."""

    def __init__(self, stack, folder, servers, flags=()):
        self.rig, self.servers, self.server = Rig(folder), servers, servers[0]
        stack.callback(self.rig.close)
        self.relays = self.rig.workers = [Relay(server.url) for server in servers]
        for relay in self.relays:
            relay.faults = self.relays[0].faults
        self.rig.start(f"--worker-api-key={KEY}", *flags)
        wait_until(
            lambda: all("continues" in self.rig.entry(each)["status"] for each in self.relays)
        )

    def cut(self, request, *positions, **options):
        """Each position counts the events of one attempt."""
        for relay in self.relays:
            relay.posts.clear()
        faults = [self.relays[0].cut(after, alone=True, **OURS, **options) for after in positions]
        answer = Answer(send(self.rig.port, request))
        assert all(fault.has_struck for fault in faults)
        return answer

    def streams(self):
        posts = [post for relay in self.relays for post in relay.posts]
        bodies = [json.loads(post.body) for post in posts if post.is_stream]
        return [body for body in bodies if body.get("user") == "test"]

    def cut_everywhere(self, request):
        expected = undisturbed(self.server, request)
        Answer(send(self.rig.port, request)).assert_same(expected)
        for after in range(expected.event_count + 1):
            print("cut after event", after)
            self.cut(request, after, partial=after % 3 == 2).assert_same(expected)
        return expected


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {
        "babbler": write_babbler(folder / "babbler.gguf"),
        "pairs": write_babbler(folder / "pairs.gguf", pairs=PAIRS),
        "reciter": write_reciter(folder, SCRIPTS, THINKING_TEMPLATE),
    }


@pytest.fixture(scope="module")
def shared(models, tmp_path_factory):
    """Gives the fleet for a model. Only the last one is kept, since even idle relays cost time."""
    with contextlib.ExitStack() as stack:

        @functools.lru_cache(maxsize=1)
        def fleet_of(name):
            stack.close()
            folder = tmp_path_factory.mktemp(name)
            # Each of the router's idle connections keeps one of these threads.
            server = LlamaServer(models[name], folder / "server.log", "--threads-http", "256")
            stack.callback(server.close)
            return Fleet(stack, folder, [server] * RELAY_COUNT, ["--foreign-stall-timeout=60s"])

        yield fleet_of


@pytest.fixture
def start(tmp_path):
    """Takes a model and its flags for each server."""
    with contextlib.ExitStack() as stack:

        def start(*members, flags=(), relay_count=1):
            servers = []
            for model, *own_flags in members:
                servers.append(LlamaServer(model, tmp_path / f"{len(servers)}.log", *own_flags))
                stack.callback(servers[-1].close)
            return Fleet(stack, tmp_path, servers * relay_count, flags)

        yield start


def cases(table, *usual):
    """All but the usual ones are left to `scripts/test release`."""
    assert table.keys() >= {*usual}
    return [
        pytest.param(name, marks=[] if name in usual else pytest.mark.release) for name in table
    ]


BABBLE = {
    "chat": chat(),
    "usage": chat(**USAGE),
    "the newer cap": chat(max_tokens=3, max_completion_tokens=8),
    "its own cap": chat(n_predict=7, **USAGE),
    "choices": chat(n=3, max_tokens=4, **USAGE),
    "logprobs": chat(logprobs=True, top_logprobs=2),
    "penalties": chat(presence_penalty=1.5, frequency_penalty=1, repeat_penalty=1.3),
    "timings for each token": chat(timings_per_token=True),
    "schema": chat(**schema(WORD)),
    "grammar": chat(grammar='root ::= "one" [a-z]{3} "two"'),
    "prefilled": chat(
        messages=[{"role": "user", "content": "hi"}, {"role": "assistant", "content": "so"}]
    ),
    "completion": completion(),
    "completion logprobs": completion(logprobs=2),
    "completion choices": completion(n=2, max_tokens=5),
    "token prompt": completion([1, 270, 271]),
    "mixed prompt": completion(["hi", 270, 271], **USAGE),
    "several prompts": completion(["hi", [1, 270]], n=2, max_tokens=3),
    "completion schema": completion(max_tokens=24, json_schema=WORDS),
}
# This tokenizer puts a space before a text that follows ids.
REGENERATED = {"token prompt", "mixed prompt", "several prompts"}
# This answer begins with white space, which the server's parser drops.
REGENERATED |= {"schema"}
REGENERATED |= {"grammar", "prefilled", "completion schema"}


@pytest.mark.parametrize("name", cases(BABBLE, "choices", "completion logprobs", "grammar"))
def test_a_greedy_answer_is_the_same_wherever_it_is_cut(shared, name):
    fleet = shared("babbler")
    before = fleet.rig.metric("regenerations_total")
    assert len(set(fleet.cut_everywhere(BABBLE[name]).text)) > 1
    assert (fleet.rig.metric("regenerations_total") > before) == (name in REGENERATED)


def test_an_answer_survives_several_cuts(shared):
    fleet, request = shared("babbler"), chat(max_tokens=30, **USAGE)
    fleet.cut(request, 3, 5, 7, 9).assert_same(undisturbed(fleet.server, request))


@pytest.mark.parametrize("bound", [schema(WORDS), {"grammar": r'root ::= "\"" [a-z]{12} "\""'}])
def test_a_sampled_answer_keeps_to_its_schema_or_grammar(shared, bound):
    fleet = shared("babbler")
    before = fleet.rig.metric("regenerations_total")
    for after in range(2, 14):
        answer = fleet.cut(chat(temperature=None, max_tokens=200, **bound), after)
        assert answer.last == "[DONE]"
        letters = {"type": "string", "pattern": "^[a-z]{12}$"}
        jsonschema.validate(json.loads(answer.text), letters if "grammar" in bound else WORDS)
    assert (fleet.rig.metric("regenerations_total") > before) == ("grammar" in bound)


def test_the_progress_of_a_prefill_is_not_held_back(shared):
    fleet = shared("babbler")
    fleet.relays[0].freeze(1, alone=True, **OURS)
    call = send(fleet.rig.port, chat(return_progress=True))
    assert b"prompt_progress" in call.read_event()
    for relay in fleet.relays:
        relay.restore()
    assert len(Answer(call).text) == 10


THINKS = {"reasoning_content": 'Let me see <3\n\nSay "yes".\n'}
CALLS = {"name 0": "weather", "arguments 0": '{"city": "Paris"}', "finish_reason": "tool_calls"}
UNTHINKING = {"chat_template_kwargs": {"enable_thinking": False}}
OPENED = {"chat_template_kwargs": {"opened": True}}
OPENED_PARTS = {"reasoning_content": "Well me see.\n", "content": "It is four"}
STOPPED = {"content": "Hello thereé𐍈 SAY and ", "finish_reason": "stop"}
RECITALS = {
    "stop": (recital("plain", stop=["STOP"], **UNTHINKING, **USAGE), STOPPED),
    "completion stop": (
        completion(cue("plain") + "\n", stop=["STOP"], max_tokens=40, logprobs=1),
        STOPPED,
    ),
    "reasoning": (recital("think", **USAGE), THINKS | {"content": "It isé𐍈 four!"}),
    "reasoning and a cap": (recital("think", max_tokens=12), {"finish_reason": "length"}),
    "reasoning with logprobs": (recital("think", logprobs=True, top_logprobs=1), THINKS),
    "reasoning left in the content": (recital("think", reasoning_format="none"), {}),
    "no reasoning": (recital("plain", **UNTHINKING), {}),
    "a thought that the prompt opens": (recital("opened", **OPENED), OPENED_PARTS),
    "that thought left in the content": (recital("opened", reasoning_format="none", **OPENED), {}),
    "a budget for thought": (recital("think", thinking_budget_tokens=4), {}),
    "tool": (recital("call", tools=TOOLS, **USAGE), THINKS | CALLS),
    "required tool": (recital("call", tools=TOOLS, tool_choice="required"), CALLS),
    "schema": (recital("json", **schema(TRIP)), {"content": '{"city": "Paris", "days": 12}'}),
}
# The template cannot write a thought that is ended by force, or one that is only its marker so far.
RETOLD = {"a budget for thought", "reasoning left in the content"}


@pytest.mark.parametrize("name", cases(RECITALS, "stop", "reasoning", "tool", "schema"))
def test_stops_split_characters_thoughts_and_calls_survive_every_cut(shared, name):
    request, parts = RECITALS[name]
    fleet = shared("reciter")
    before = fleet.rig.metric("regenerations_total")
    assert fleet.cut_everywhere(request).choices[0].items() >= parts.items()
    assert (fleet.rig.metric("regenerations_total") > before) == (name in RETOLD)


def test_only_the_rest_is_generated(shared):
    fleet = shared("reciter")
    fleet.cut(recital("think"), 11)
    (rest,) = [body for body in fleet.streams() if len(body["messages"]) == 2]
    assert len(fleet.streams()) == 2 and rest["max_tokens"] == 40 - 12
    # The template writes the thought's last line end.
    thought = THINKS["reasoning_content"].removesuffix("\n")
    assert rest["messages"][1].items() >= {"reasoning_content": thought, "content": "It is"}.items()


@pytest.mark.parametrize("ask", [chat, completion])
def test_a_greedy_answer_is_the_same_when_its_text_has_other_tokens(shared, ask):
    fleet = shared("pairs")
    before = fleet.rig.metric("regenerations_total")
    fleet.cut_everywhere(ask(max_tokens=16, **USAGE))
    assert fleet.rig.metric("regenerations_total") > before


@pytest.mark.parametrize("ask", [chat, completion])
def test_a_sampled_answer_goes_on_at_default_settings(shared, ask):
    fleet, request = shared("pairs"), ask(temperature=None, max_tokens=16, **USAGE)
    expected = undisturbed(fleet.server, request)
    before = fleet.rig.metric("regenerations_total")
    answers = [fleet.cut(request, after) for after in range(expected.event_count + 1)]
    for answer in answers:
        answer.assert_same_shape(expected)
        assert answer.choices[0]["finish_reason"] == "length"
        assert 16 <= len(answer.text) <= 32
    assert len({answer.text for answer in answers}) > 8
    assert fleet.rig.metric("regenerations_total") == before


@pytest.mark.release
def test_the_seed_that_a_server_was_given_still_holds(start, models):
    fleet, request = start([models["babbler"], "--seed", "7"]), chat(temperature=None)
    Answer(send(fleet.rig.port, request)).assert_same(undisturbed(fleet.server, request))


def test_the_cap_that_a_server_was_given_counts_the_whole_answer(start, models):
    fleet = start([models["babbler"], "--predict", "3"], relay_count=2)
    assert len(fleet.cut_everywhere(chat(max_tokens=None)).text) == 3


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_an_answer_outlives_its_server(start, models, fault):
    # After SIGTERM the server generates nothing more, but may keep its streams open.
    timeout = "--foreign-stall-timeout=" + ("60s" if fault == signal.SIGKILL else "3s")
    fleet = start([models["babbler"]], [models["babbler"]], flags=[timeout])
    # This is more than the sockets hold, so the server cannot have sent it all before the signal.
    request = chat(max_tokens=400, logprobs=True, top_logprobs=250, **USAGE)
    expected = undisturbed(fleet.server, request)
    held = fleet.relays[0].freeze(20, alone=True, **OURS)
    call = send(fleet.rig.port, request)
    for _ in range(20):
        call.read_event()
    (used,) = [number for number, relay in enumerate(fleet.relays) if relay.open_streams()]
    fleet.servers[used].process.send_signal(fault)
    fleet.relays[used].restore()
    Answer(call).assert_same(expected)
    assert held.has_struck and fleet.rig.metric("resumes_total") >= 1


def test_an_answer_goes_on_after_an_error_in_its_stream(start, models):
    """The first server's choices share a context, which they fill."""
    small = [models["babbler"], "--kv-unified", "--ctx-size", "256"]
    fleet = start(small, [models["babbler"]], flags=["--policy=round-robin"])
    request = chat(n=2, max_tokens=150, **USAGE)
    assert "Context size" in undisturbed(fleet.servers[0], request).error
    expected = undisturbed(fleet.servers[1], request)

    def has_met_the_error():
        Answer(send(fleet.rig.port, request)).assert_same(expected)
        return fleet.rig.metric("resumes_total")

    wait_until(has_met_the_error)


def test_an_answer_that_cannot_go_on_ends_with_the_reason(start, models):
    """A client's grammar would start afresh, and the router may not replace the server's seed."""
    fleet = start([models["babbler"], "--seed", "7"], relay_count=2)
    answer = fleet.cut(chat(temperature=None, grammar="root ::= [a-z]{9}"), 5)
    assert len(answer.text) == 4 and "grammar afresh" in answer.error


@pytest.mark.release
def test_counts_are_right_on_a_server_that_speculates(start, models):
    flags = ["--spec-type", "ngram-simple", "--spec-ngram-simple-size-n", "2"]
    fleet = start([models["babbler"], *flags, "--spec-ngram-simple-size-m", "4"], relay_count=4)
    request = chat(max_tokens=40, temperature=1e-6, **USAGE)
    expected = undisturbed(fleet.server, request)
    assert "draft_n" in str(expected.counts)
    for after in range(20, 26):
        assert fleet.cut(request, after).text == expected.text


@pytest.mark.parametrize("other", [{"seed": 2}, {"dtype": "float16"}])
def test_no_answer_goes_on_with_another_model_of_the_same_name(start, models, tmp_path, other):
    model = write_babbler(tmp_path / models["babbler"].name, **other)
    fleet = start([models["babbler"]], [model], flags=["--resume-timeout=2s"])
    fleet.relays[0].cut(5, **OURS)
    answer = Answer(send(fleet.rig.port, chat()))
    assert len(answer.text) == 4 and "model" in answer.error
    assert len(fleet.streams()) == 1


@pytest.mark.release
def test_an_answer_goes_on_with_a_copy_of_its_model(start, models, tmp_path):
    fleet = start([models["babbler"]], [shutil.copy(models["babbler"], tmp_path / "copy.gguf")])
    fleet.relays[0].cut(5, **OURS)
    Answer(send(fleet.rig.port, chat())).assert_same(undisturbed(fleet.server, chat()))


@pytest.mark.release
def test_responses_and_messages_survive_a_loss_at_any_event(rig, models, tmp_path):
    server = LlamaServer(models["reciter"], tmp_path / "server.log", "--threads-http", "256")
    with contextlib.closing(server):
        fleet = relayed_fleet.Fleet(rig, server.url, f"--worker-api-key={KEY}")
        fleet.check_typed_streams(cue("think"), cue("call"), TOOLS)
        fleet.check_sampled_response(temperature=50, top_k=20, min_p=0, top_p=1, ignore_eos=True)
