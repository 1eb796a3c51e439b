"""lm-eval's command line from docs/recipes.md, on small tasks, against `transformers`."""

import contextlib
import json
import shlex

import pytest
import torch
import transformers
from clients_rig import Client, recipe, start_workers
from scripted import cue
from test_numerics import TOLERANCE

pytestmark = pytest.mark.release

QUESTIONS = [
    {"question": "The stream went", "options": ["on", "away for good"]},
    {"question": "Which rank froze? Naïvely,", "options": ["the first", "none 😀"]},
    {"question": "Two and two make", "options": ["4", "22"]},
]
GENERATION = {"output_type": "generate_until", "metric_list": [{"metric": "exact_match"}]}
TASKS = {
    "choose": {"output_type": "multiple_choice", "doc_to_choice": "options", "doc_to_target": 0},
    "roll": {"output_type": "loglikelihood_rolling", "doc_to_target": "question"},
    "write": GENERATION | {"generation_kwargs": {"max_gen_toks": 6, "until": ["never"]}},
}


def write_task(folder, name, rows, settings):
    (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = {"data_files": {"test": str(folder / f"{name}.jsonl")}}
    task = {"task": name, "dataset_path": "json", "dataset_kwargs": data, "test_split": "test"}
    task |= {"doc_to_text": "question", "doc_to_target": "{{ options[0] }}"}
    (folder / f"{name}.yaml").write_text(json.dumps(task | settings))


@pytest.fixture(scope="module")
def evaluate(module_fleet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lm_eval")

    def evaluate(model, tasks, rows, *flags, replaced=()):
        router = module_fleet.router(start_workers(module_fleet, [("qwen", model)]))
        for name, settings in tasks.items():
            write_task(folder, name, rows, settings)
        line = recipe("Reinforcement learning", "sh")[-1]
        for old, new in [
            ("http://localhost:8000", router.url),
            ("arc_easy", ",".join(tasks)),
            *replaced,
        ]:
            line = line.replace(old, new)
        return client(
            "run", [*shlex.split(line), f"--include_path={folder}", *flags], server=router
        )

    with contextlib.closing(Client("with_lm_eval", folder, None)) as client:
        yield evaluate


@pytest.fixture(scope="module")
def samples(evaluate, tiny_model):
    return evaluate(tiny_model, TASKS, QUESTIONS)


class Reference:
    def __init__(self, folder):
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    @torch.no_grad()
    def score(self, ids, start):
        logprobs = self.model(torch.tensor([ids])).logits[0].log_softmax(-1)
        return sum(logprobs[i - 1, ids[i]].item() for i in range(start, len(ids)))


@pytest.fixture(scope="module")
def reference(tiny_model):
    return Reference(tiny_model)


def test_options_are_scored_as_transformers_scores_them(samples, reference):
    for row, sample in zip(QUESTIONS, samples["choose"], strict=True):
        start = len(reference.ids(row["question"]))
        texts = [f"{row['question']} {option}" for option in row["options"]]
        expected = [reference.score(reference.ids(text), start) for text in texts]
        scores = [float(score) for score, _ in sample["filtered_resps"]]
        assert scores == pytest.approx(expected, abs=TOLERANCE)
        assert sample["acc"] == (expected[0] > expected[1])


def test_whole_texts_are_scored_as_transformers_scores_them(samples, reference):
    first = reference.tokenizer.bos_token_id or reference.tokenizer.eos_token_id
    for row, sample in zip(QUESTIONS, samples["roll"], strict=True):
        expected = reference.score([first, *reference.ids(row["question"])], 1)
        assert float(sample["filtered_resps"][0]) == pytest.approx(expected, abs=TOLERANCE)


def test_greedy_texts_are_those_of_transformers(samples, reference):
    for row, sample in zip(QUESTIONS, samples["write"], strict=True):
        ids = reference.ids(row["question"])
        whole = reference.model.generate(torch.tensor([ids]), max_new_tokens=6, do_sample=False)
        expected = reference.tokenizer.decode(whole[0, len(ids) :], skip_special_tokens=True)
        assert sample["filtered_resps"] == [expected]


def test_a_chat_model_is_marked(evaluate, agent_models):
    rows = [{"question": cue(name), "options": ["It is green."]} for name in ("tea", "rank")]
    replaced = [("local-completions", "local-chat-completions"), ("v1/", "v1/chat/")]
    tasks = {"chat": GENERATION | {"generation_kwargs": {"until": [","]}}}
    found = evaluate(agent_models["qwen"], tasks, rows, "--apply_chat_template", replaced=replaced)
    marks = [(*sample["filtered_resps"], sample["exact_match"]) for sample in found["chat"]]
    assert marks == [("It is green.", 1), ("It froze", 0)]
