"""A model that plays an agent's part, and third-party clients in processes of their own."""

import json
import os
import re
import select
import signal
import subprocess

import encoder_checkpoints
import pytest
import scripted
from paths import ROOT
from real_engine import python_of
from scripted import cue
from servers import Worker
from tool_scripts import KYOTO, THOUGHT, hermes
from waiting import wait_until

IMPORT_DEADLINE_S = 500
QUESTION = "What is the weather in Kyoto?"
PLAN = "Plan a trip to Kyoto."
TRIP = json.loads(KYOTO)
REPORT = "Take an umbrella, since it will rain on both days."
TOO_LONG = "1 " * 5000
SCRIPTS = {
    "text": "It is sunny.",
    "call": THOUGHT + hermes("weather", KYOTO),
    "report": REPORT,
    "forgot": "My thought did not come back.",
    "handoff": hermes("transfer_to_forecaster", "{}"),
    "final": hermes("final_result", KYOTO),
    "json": KYOTO,
    # A message can cue these. It cannot cue the others, since the template spells them.
    "stream": "It went on.",
    "rank": "It froze, and woke.",
    "tea": "It is green.",
}
# The template cues the next step of any conversation about Kyoto. The report comes only once the
# tool's result has come back, with the arguments in it.
_CUES = f"""
{{%- set names = (tools or []) | map(attribute='function.name') | list %}}
{{%- set results = messages | selectattr('role', 'eq', 'tool') | map(attribute='content') | join %}}
{{%- set asked = messages | selectattr('role', 'eq', 'user') | map(attribute='content') | join %}}
{{%- if 'Kyoto' not in asked %}}
{{%- elif 'transfer_to_forecaster' in names %}}{cue("handoff")}
{{%- elif 'weather' in names and '2 days of rain in Kyōto 🍵' not in results %}}{cue("call")}
{{%- elif 'final_result' in names %}}{cue("final")}
{{%- elif 'Plan' in asked %}}{cue("json")}
{{%- elif not results %}}{cue("text")}
{{%- elif 'Let me see… <b>' in messages | map(attribute='reasoning_content') | list %}}
    {{{{- '{cue("report")}' }}}}
{{%- else %}}{cue("forgot")}
{{%- endif %}}"""
QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it looks for a .env file
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def recipe(heading, language):
    """The blocks of code in one section of docs/recipes.md."""
    section = (ROOT / "docs/recipes.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def write_models(new_folder):
    """The folders of a chat model, an embedder and a reranker, by their served names."""
    chat = scripted.write(new_folder("qwen"), SCRIPTS)
    (chat / "chat_template.jinja").write_text(_CUES + scripted.QWEN)
    embedder = encoder_checkpoints.write(new_folder("embedder"))
    reranker = encoder_checkpoints.write(new_folder("reranker"), "bert-scorer")
    return {
        "qwen": chat,
        "embedder": encoder_checkpoints.add_modules(embedder),
        "reranker": reranker,
    }


def start_workers(fleet, models, **options):
    """Takes pairs of a served name and a folder."""
    return [
        fleet.start_worker("--threads=1", model=folder, name=name, **options)
        for name, folder in models
    ]


class Client:
    """Calls the functions of a file in clients/, which knows of no server but this one."""

    def __init__(self, name, folder, server):
        self.log_path = folder / f"{name}.log"
        environment = QUIET | {"HOME": folder, "PATH": os.defpath, "OMP_NUM_THREADS": "1"}
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [python_of("clients"), ROOT / "tests/e2e/clients/host.py", name],
                env=environment,
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.server = server

    def send(self, function, *arguments, server=None):
        url = (server or self.server).url
        print(json.dumps([url, function, arguments]), file=self.process.stdin, flush=True)

    def receive(self):
        assert select.select([self.process.stdout], [], [], IMPORT_DEADLINE_S)[0], "no answer"
        line = self.process.stdout.readline()
        assert line, self.log_path.read_text()
        answer = json.loads(line)
        assert not answer["other_hosts"], f"it tried to reach {answer['other_hosts']}"
        if "failure" in answer:
            pytest.fail(answer["failure"], pytrace=False)
        return answer["result"]

    def __call__(self, function, *arguments, server=None):
        self.send(function, *arguments, server=server)
        return self.receive()

    def close(self):
        self.process.kill()
        self.process.wait()


def token_inside(worker, script):
    """One from the second half of a script that no prompt can hold."""
    prompt = cue(script) + "\n"
    [choice] = worker.complete(prompt, max_tokens=99, return_token_ids=True).json()["choices"]
    for token in choice["token_ids"][len(choice["token_ids"]) * 2 // 3 :]:
        text = worker.call("/detokenize", {"tokens": [token]}).json()["prompt"]
        if token not in worker.call("/tokenize", {"prompt": text}).json()["tokens"]:
            return token
    raise AssertionError(f"{script} has no token of its own")


def run_with_kills(fleet, model, client, *call):
    """Kills a rank in the middle of the tool's call, and another in the middle of the report."""
    workers = start_workers(fleet, [("qwen", model)] * 2, faulty=True)
    router = fleet.router(workers)
    tokens = [token_inside(workers[0], script) for script in ("call", "report")]
    holds = [fleet.inject("hold", phase="attention", layer=1, token=token) for token in tokens]
    client.send(*call, server=router)
    for count, hold in enumerate(holds, 1):
        victim = wait_until(lambda: next(filter(Worker.is_held, workers), None))
        pid = victim.rank_pids()[0]
        os.kill(pid, signal.SIGKILL)
        hold.unlink()
        (fleet.folder / f"{pid}.held").unlink()
        wait_until(lambda count=count: sum(len(each.incidents()) for each in workers) == count)
    result = client.receive()
    # So the client's own retries had no part in it.
    assert router.metric("lockstep_router_requests_total") == 2
    return result
