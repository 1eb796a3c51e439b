"""docs/recipes.md as it stands, but for the models' folders and the ports."""

import contextlib
import re
import shlex

import encoder_checkpoints
import pytest
from clients_rig import REPORT, Client, recipe
from huggingface_hub import snapshot_download
from paths import LOCKSTEP, ROOT
from servers import Router, Worker

ADDRESS = "http://localhost:8000"


def start(fleet, heading, choose_model):
    """Runs the recipe's first lines, and returns the server at ADDRESS."""
    urls = {}
    for line in recipe(heading, "sh")[0].splitlines():
        port = re.search(r" --port (\d+) &$", line)
        program, command, *words = shlex.split(line.removesuffix(port[0]) if port else line)
        assert program == "lockstep"
        if command != "router":
            words[0] = choose_model(words[0], words[words.index("--served-model-name") + 1])
            words.append("--device=cpu")
        words = [urls.get(word, word) for word in words]
        server = fleet._start(Worker if port else Router, [LOCKSTEP, command, *words])
        urls[f"http://localhost:{port[1] if port else 8000}"] = server.url
    return server.wait_routable(max(len(urls) - 1, 1))


def execute(heading, server):
    names = {}
    exec(recipe(heading, "python")[0].replace(ADDRESS, server.url), names)
    return names


def run_agent(server, folder):
    assert (
        recipe("An agent", "sh")[1] == f"export OPENAI_BASE_URL={ADDRESS}/v1 OPENAI_API_KEY=none\n"
    )
    with contextlib.closing(Client("with_agents", folder, server)) as client:
        return client("execute", recipe("An agent", "python")[0])


@pytest.fixture
def scripted(agent_models):
    return lambda _, name: agent_models[name]


@pytest.mark.release
def test_an_agent(fleet, scripted, tmp_path):
    assert run_agent(start(fleet, "An agent", scripted), tmp_path) == REPORT + "\n"


def test_a_coding_tools_settings_are_those_of_its_own_page(fleet, scripted):
    assert start(fleet, "A coding tool", scripted).probe("/v1/models/qwen") == 200
    assert recipe("A coding tool", "toml")[0] in (ROOT / "docs/responses.md").read_text()
    assert recipe("A coding tool", "sh")[1] in (ROOT / "docs/messages.md").read_text()


def test_retrieval(fleet, scripted, agent_models, capsys):
    names = execute("Retrieval", start(fleet, "Retrieval", scripted))
    question, embedder, reranker = (
        names["question"],
        agent_models["embedder"],
        agent_models["reranker"],
    )
    vector = encoder_checkpoints.reference_vector
    near = sorted(
        names["passages"], key=lambda p: -vector(embedder, p) @ vector(embedder, question)
    )
    assert names["near"] == near[:3]
    best = max(near[:3], key=lambda p: encoder_checkpoints.reference_logits(reranker, question, p))
    assert names["best"] == best
    assert capsys.readouterr().out.endswith("It is sunny.\n")


def test_reinforcement_learning(fleet, tiny_model):
    server = start(fleet, "An agent", lambda *_: tiny_model)
    batch = execute("Reinforcement learning", server)["batch"]
    assert len({tuple(sample["tokens"]) for sample in batch}) == 8
    assert sum(sample["advantage"] for sample in batch) == pytest.approx(0)
    sample = batch[-1]
    again = server.complete(
        sample["prompt"] + sample["tokens"], max_tokens=0, echo=True, logprobs=0
    )
    scores = again.json()["choices"][0]["logprobs"]["token_logprobs"]
    assert scores[len(sample["prompt"]) :] == sample["logprobs"]


@pytest.mark.hub
@pytest.mark.release
def test_real_encoders_find_the_passage(fleet, agent_models):
    def choose(named, name):
        patterns = ["*.json", "model.safetensors"]
        is_chat = name == "qwen"
        return agent_models[name] if is_chat else snapshot_download(named, allow_patterns=patterns)

    names = execute("Retrieval", start(fleet, "Retrieval", choose))
    assert names["best"] == names["passages"][0]
    assert names["passages"][3] not in names["near"]
