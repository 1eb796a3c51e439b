"""Two layers as wide as Llama-3.1-8B's, with 256 sequences at once, against transformers.

cuBLAS chooses other kernels at this size than for the tiny models, and attention other splits.
tests/gpu/run starts this.
"""

import os
import random
import shutil
import signal

import checkpoints
import pytest
import torch
from test_cuda_models import TOLERANCE
from test_numerics import token_id
from transformers import AutoModelForCausalLM

if os.environ.get("LOCKSTEP_GPU_REHEARSAL"):
    SHAPE = checkpoints.heads(4, 1, 16)
    SEQUENCES, LONG_PROMPT, GENERATED, STEP_TOKENS = 4, 20, 10, 64
else:
    SHAPE = checkpoints.heads(32, 8, 128) | {"intermediate_size": 14336, "vocab_size": 128256}
    SEQUENCES, LONG_PROMPT, GENERATED, STEP_TOKENS = 256, 700, 16, 8192
# On a CPU, making the weights and the reference would take minutes.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def folder(tmp_path):
    with torch.device(DEVICE):
        checkpoints.write(tmp_path / "wide", "llama3", 1, num_hidden_layers=2, **SHAPE)
    torch.cuda.empty_cache()
    yield tmp_path / "wide"
    shutil.rmtree(tmp_path / "wide")


def decode_together(worker, prompts):
    """Returns each prompt's logprobs. The rank is held until all have been sent."""
    [rank] = worker.status()["ranks"]
    fields = {"max_tokens": GENERATED, "logprobs": 5, "ignore_eos": True, "seed": 1}
    fields |= {"return_tokens_as_token_ids": True}
    half = len(prompts) // 2
    os.kill(rank["pid"], signal.SIGSTOP)
    calls = [worker.complete(part, **fields) for part in (prompts[:half], prompts[half:])]
    worker.wait_for_sequences(len(prompts))
    os.kill(rank["pid"], signal.SIGCONT)
    answers = [choice["logprobs"] for call in calls for choice in call.json()["choices"]]

    # Each took GENERATED of the steps, so at least two steps decoded every one of them.
    assert worker.status()["ranks"][0]["step"] - rank["step"] <= 2 * GENERATED - 3
    assert worker.incidents() == []
    return answers


def reference_logprobs(folder, dtype, prompts, answers):
    """Of the alternatives that the answers list: [sequence, generated token, alternative]."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation="eager")
    model.to(DEVICE)
    rows = []
    for prompt, answer in zip(prompts, answers, strict=True):
        tokens = prompt + [token_id(name) for name in answer["tokens"][:-1]]
        listed = [[token_id(name) for name in top][:5] for top in answer["top_logprobs"]]
        with torch.no_grad():
            output = model(torch.tensor([tokens], device=DEVICE), logits_to_keep=GENERATED)
        rows.append(output.logits[0].float().log_softmax(-1).cpu().gather(1, torch.tensor(listed)))
    return torch.stack(rows)


def test_a_full_batch_matches_transformers(fleet, folder):
    generator = random.Random(7)
    lengths = [LONG_PROMPT] + [1 + 5 * index % 43 for index in range(SEQUENCES - 1)]
    prompts = [[generator.randrange(1400) for _ in range(length)] for length in lengths]
    flags = ["--device=cuda", f"--max-num-seqs={SEQUENCES}", f"--max-model-len={2 * LONG_PROMPT}"]
    flags += [f"--max-num-batched-tokens={STEP_TOKENS}", "--stall-timeout=60s"]
    worker = fleet.worker(*flags, "--restart-after=60s", model=folder)
    answers = decode_together(worker, prompts)
    # The reference needs the GPU's memory.
    worker.close()

    ours = [[[*top.values()][:5] for top in answer["top_logprobs"]] for answer in answers]
    exact = reference_logprobs(folder, torch.float32, prompts, answers)
    theirs = reference_logprobs(folder, torch.bfloat16, prompts, answers)
    errors = torch.stack([torch.tensor(ours), theirs]) - exact
    # The first token comes from the prompt's pass.
    for part, some in ("prefill", errors[:, :, :1]), ("decode", errors[:, :, 1:]):
        rms, worst = some.flatten(1).square().mean(1).sqrt(), some.flatten(1).abs().amax(1)
        print(f"{part}, [ours, theirs]: RMS errors {rms.tolist()}, largest {worst.tolist()}")
        assert rms[0] < TOLERANCE * rms[1]
        # One wrong row among thousands hardly moves the mean.
        assert worst[0] < 2 * TOLERANCE * worst[1]
