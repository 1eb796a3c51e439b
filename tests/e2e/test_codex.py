"""The Codex command line, with the settings in docs/responses.md, on a model that recites scripts.

Codex and its server share a network namespace that has only loopback.
"""

import json
import re
import subprocess
from pathlib import Path

import pytest
import scripted
from needs import require
from paths import LOCKSTEP, ROOT
from real_engine import python_of
from scripted import cue
from tool_scripts import hermes

pytestmark = pytest.mark.release

PATCH = '*** Begin Patch\n*** Add File: hello.txt\n+Grüße, "you"\n*** End Patch\n'
SCRIPTS = {
    "run": "<think>\nFirst a sum.\n</think>\n\n"
    + hermes("exec_command", '{"cmd": "expr 6000 + 789"}'),
    "patch_by_tool": hermes("apply_patch", json.dumps({"input": PATCH})),
    "patch_by_shell": hermes(
        "exec_command", json.dumps({"cmd": f"apply_patch <<'END'\n{PATCH}END\n"})
    ),
    "done": "All is written.",
}
# It cues each script only once the step before has come back: the thought, and the tool's result.
CUES = f"""
{{%- set results = messages | selectattr('role', 'eq', 'tool') | map(attribute='content') | list %}}
{{%- if not results %}}{cue("run")}
{{%- elif 'First a sum.' not in messages | map(attribute='reasoning_content') | list %}}
    {{{{- raise_exception('the thought was lost') }}}}
{{%- elif results | length == 1 and '6789' in results[0] %}}
    {{%- if 'apply_patch' in tools | map(attribute='function.name') | list %}}{cue("patch_by_tool")}
    {{%- else %}}{cue("patch_by_shell")}{{% endif %}}
{{%- elif results | length == 2 and 'A hello.txt' in results[1] %}}{cue("done")}
{{%- else %}}{{{{ raise_exception(results | tojson) }}}}
{{%- endif %}}"""
# The cue goes last, so that each request finds the one before it in the prefix cache. The
# short conversations by which the server learns a template's rules get no cue.
TEMPLATE = scripted.QWEN.replace(
    "{%- if add_generation_prompt %}",
    "{%- if messages[0].content | length > 50 %}" + CUES + "{% endif %}"
    "{%- if add_generation_prompt %}",
)
NO_TELEMETRY = [
    "analytics.enabled=false",
    "feedback.enabled=false",
    "check_for_update_on_startup=false",
    *(f'otel.{name}="none"' for name in ("exporter", "metrics_exporter", "trace_exporter")),
]
# Everything in the process namespace ends with Codex.
SESSION = """
ip link set lo up
"$1" serve "$2" --served-model-name=qwen --device=cpu --host=127.0.0.1 --port=8000 >&2 &
until "$1" status http://127.0.0.1:8000 2>&1 | grep -qw ready; do sleep 0.2; done
shift 2
"$@"
"""


def example(language):
    manual = (ROOT / "docs/responses.md").read_text()
    return re.search(rf"## Codex.*?```{language}\n(.*?)```", manual, re.DOTALL)[1]


@pytest.fixture(scope="module")
def codex():
    require(subprocess.run(["unshare", "-rnpf", "true"]).returncode == 0, "user namespaces")
    environment = Path(python_of("codex")).parents[1]
    return next(environment.glob("lib/*/site-packages/codex_cli_bin/bin/codex"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = scripted.write(tmp_path_factory.mktemp("codex"), SCRIPTS)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 65536}))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.mark.parametrize("has_catalog", [False, True], ids=["patch by shell", "patch by tool"])
def test_codex_runs_a_command_and_applies_a_patch(codex, model, tmp_path, has_catalog):
    home, project = tmp_path / "home", tmp_path / "project"
    (home / ".codex").mkdir(parents=True)
    project.mkdir()
    (home / ".codex/config.toml").write_text(example("toml"))
    (home / "models.json").write_text(example("json"))
    settings = NO_TELEMETRY + [f'model_catalog_json="{home}/models.json"'] * has_catalog
    command = [codex, "exec", "--json", "--skip-git-repo-check", "--sandbox=workspace-write"]
    command += [*(f"--config={setting}" for setting in settings), "Greet me in a file"]
    namespaces = ["unshare", "-rnpf", "--mount-proc", "--kill-child"]
    result = subprocess.run(
        [*namespaces, "sh", "-ec", SESSION, "sh", LOCKSTEP, model, *command],
        env={"HOME": home, "PATH": "/usr/sbin:/usr/bin:/bin"},
        cwd=project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    events = [json.loads(line) for line in result.stdout.splitlines()]
    items = {e["item"]["type"]: e["item"] for e in events if e["type"] == "item.completed"}
    assert items["reasoning"]["text"] == "First a sum."
    assert items["file_change"]["status"] == "completed"
    assert items["agent_message"]["text"] == SCRIPTS["done"]
    assert (project / "hello.txt").read_text() == 'Grüße, "you"\n'
    assert events[-1]["usage"]["output_tokens"] > 0
