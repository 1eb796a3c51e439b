"""The CUDA back end, emulated, against transformers. None of this runs on a GPU."""

import functools
import re

import checkpoints
import pytest
import schemas
import torch
from gpu_machines import machine, needs_emulator
from test_numerics import random_prompt, token_id
from test_structured_output import answers_to, asking
from transformers import AutoModelForCausalLM

BF16, F16 = "bfloat16", "float16"
# How many times the error of transformers itself, in the same 16-bit type, ours may be.
TOLERANCE = 1.5

pytestmark = [needs_emulator, pytest.mark.slow]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return functools.cache(lambda name: checkpoints.write(tmp_path_factory.mktemp(name), name, 1))


def start(fleet, folder, *flags, order="forward", **options):
    return fleet.worker(
        "--device=cuda",
        "--max-num-seqs=4",
        "--max-num-batched-tokens=40",
        "--max-model-len=256",
        "--stall-timeout=60s",
        "--restart-after=60s",
        *flags,
        model=folder,
        environment=machine(trace=1, LOCKSTEP_EMULATOR_ORDER=order),
        **options,
    )


def ask(worker, prompts, generated, **fields):
    return worker.complete(
        prompts,
        max_tokens=generated,
        echo=True,
        logprobs=5,
        seed=1,
        ignore_eos=True,
        return_tokens_as_token_ids=True,
        **fields,
    )


def error_ratio(choices, folder, dtype):
    """Our RMS error against float32 over that of transformers in `dtype`.

    It covers the given and the five best tokens at every position. It is the worse of the ratios
    for prefill and for decode, so that one cannot hide the other.
    """
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    narrow = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype), **eager)
    errors = {"prefill": [], "decode": []}
    for prompt, choice in choices:
        logprobs = choice["logprobs"]
        tokens = [token_id(name) for name in logprobs["tokens"]]
        assert tokens[: len(prompt)] == prompt and len(tokens) > len(prompt) + 1
        exact = checkpoints.reference_logprobs(folder, tokens)
        with torch.no_grad():
            theirs = narrow(torch.tensor([tokens])).logits[0].float().log_softmax(-1)
        for row in range(len(tokens) - 1):
            top = logprobs["top_logprobs"][row + 1]
            ours = {token_id(name): value for name, value in top.items()}
            ours[tokens[row + 1]] = logprobs["token_logprobs"][row + 1]
            pairs = [(ours[token], theirs[row, token], exact[row, token]) for token in ours]
            pairs.append((max(top.values()), theirs[row].max(), exact[row].max()))
            errors["prefill" if row < len(prompt) else "decode"] += [
                (a - expected, b - expected) for a, b, expected in pairs
            ]
    rms = torch.stack([torch.tensor(part).square().mean(0).sqrt() for part in errors.values()])
    ratio = (rms[:, 0] / rms[:, 1]).max().item()
    print(f"RMS errors [[ours, theirs] in prefill, in decode]: {rms.tolist()}; ratio {ratio:.2f}")
    return ratio


def measure(worker, folder, dtype, lengths=(70, 9, 1), generated=10):
    prompts = [random_prompt(length + index)[index:] for index, length in enumerate(lengths)]
    choices = ask(worker, prompts, generated).json()["choices"]
    assert worker.incidents() == []
    return error_ratio(list(zip(prompts, choices, strict=True)), folder, dtype)


def graphs_replayed(worker, device=0):
    return re.findall(rf"stand-in: device {device} replays graph (\w+)", worker.log())


# Every architecture, and every TP size in both types, replayed and eager. The first prompt takes
# two chunks, and three sequences leave a graph of four rows with one of padding.
@pytest.mark.parametrize(
    ("name", "tp", "dtype", "eager"),
    [
        ("llama3", 1, BF16, False),
        ("llama2", 1, F16, False),
        ("qwen3", 1, BF16, True),
        ("llama-biased", 1, F16, True),
        ("qwen2", 2, BF16, False),
        ("llama3.2", 2, F16, False),
        ("llama-biased", 2, BF16, True),
        ("mistral", 2, F16, True),
        ("mistral", 4, BF16, False),
        ("qwen3", 4, F16, False),
        ("llama3.2", 4, BF16, True),
        ("qwen2.5-yarn", 4, F16, True),
    ],
)
def test_models_match_transformers(fleet, checkpoint, name, tp, dtype, eager):
    folder = checkpoint(name)
    flags = [f"--tp={tp}", f"--dtype={dtype}", *["--enforce-eager"] * eager]
    worker = start(fleet, folder, *flags, order="reverse" if eager else "forward")
    assert measure(worker, folder, dtype) < TOLERANCE
    for device in range(tp):
        replays = len(graphs_replayed(worker, device))
        assert replays == 0 if eager else replays >= 5


def test_batches_that_grow_and_shrink(fleet, checkpoint):
    """Padding rows hold what a larger batch left in them."""
    folder = checkpoint("tiny")
    worker = start(fleet, folder, "--tp=2", "--dtype=float16", "--max-num-seqs=8")
    for lengths in [15, 3, 4, 5, 6, 7, 8, 9], [14, 2, 3, 4, 5], [30]:
        assert measure(worker, folder, F16, lengths, generated=6) < TOLERANCE


def test_two_ranks_can_share_a_device(fleet, checkpoint):
    folder = checkpoint("tiny")
    worker = start(fleet, folder, "--tp=2", "--share-gpu")
    assert measure(worker, folder, BF16, lengths=[20]) < TOLERANCE
    assert graphs_replayed(worker, 0) and not graphs_replayed(worker, 1)


def test_replayed_and_eager_steps_sample_alike(fleet, checkpoint):
    """The second request changes everything that a graph could wrongly have frozen."""
    requests = [
        {"temperature": 0},
        {"temperature": 1.3, "top_p": 0.9, "top_k": 40, "presence_penalty": 1.5},
        {"temperature": 0, "logit_bias": {"77": 100}},
    ]
    answers = []
    for flags in [], ["--enforce-eager"]:
        worker = start(fleet, checkpoint("tiny"), *flags)
        calls = (ask(worker, [random_prompt(5)], 8, **fields) for fields in requests)
        answers.append([call.json()["choices"][0]["logprobs"] for call in calls])
    assert answers[0] == answers[1]
    greedy, sampled, biased = (answer["tokens"][5:] for answer in answers[0])
    assert greedy != sampled and biased == ["token_id:77"] * 8


def test_each_row_of_a_replayed_step_has_its_own_mask(fleet, checkpoint):
    worker = start(fleet, checkpoint("tiny"))
    schema = {"enum": [True, False, None, 1234, -5]}
    answers = answers_to(worker, asking(schema, n=4, temperature=50, max_tokens=8))
    assert len(set(answers)) > 1 and graphs_replayed(worker)
    for text, reason in answers:
        assert reason == "stop"
        schemas.validate(text, schema)


@pytest.mark.parametrize("fault", ["bad_rope", "bad_heads"])
def test_a_planted_fault_fails(fleet, checkpoint, fault):
    folder = checkpoint("llama3.2")
    worker = start(fleet, folder, "--tp=2", "--dtype=bfloat16", "--enforce-eager", faulty=True)
    fleet.inject(fault)
    assert measure(worker, folder, BF16) > 2 * TOLERANCE


@pytest.mark.parametrize("fault", ["skip", "repeat", "resize"])
def test_the_device_writes_a_trail_that_shows_an_odd_collective(fleet, checkpoint, fault):
    worker = start(fleet, checkpoint("tiny"), "--tp=2", "--enforce-eager", faulty=True)
    fleet.inject(fault, rank=1, layer=1)
    call = ask(worker, [random_prompt(5)], 2)
    incident = worker.wait_for_incident()
    call.leave()
    assert (incident["reason"], incident["rank"]) == ("collective_mismatch", 1)
