"""The Codex command line, with the settings in docs/responses.md, on a model that recites scripts.

Codex and its server share a network namespace that has only loopback.
"""

import json
import re
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
import scripted
from clients_rig import token_inside
from needs import require
from paths import LOCKSTEP, ROOT, tool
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
    "view": hermes("view_image", '{"path": "dot.png"}'),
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
VIEWING_CUES = f"""
{{%- if messages[-1].role != 'tool' %}}{cue("view")}
{{%- elif 'returned an image, which is left out' in messages[-1].content %}}{cue("done")}
{{%- else %}}{{{{ raise_exception(messages[-1] | tojson) }}}}
{{%- endif %}}"""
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


def template(cues):
    """The cue goes last, so that each request finds the one before it in the prefix cache. The
    short conversations by which the server learns a template's rules get no cue."""
    end = "{%- if add_generation_prompt %}"
    return scripted.QWEN.replace(
        end, "{%- if messages[0].content | length > 50 %}" + cues + "{% endif %}" + end
    )


def one_pixel():
    """As a PNG."""
    header = b"IHDR" + struct.pack(">IIB4x", 1, 1, 8)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, b"IDAT" + zlib.compress(bytes(2)), b"IEND")
    )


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
    (folder / "chat_template.jinja").write_text(template(CUES))
    return folder


def run_codex(codex, model, folder, settings=(), server=LOCKSTEP, **environment):
    """Its result and its events. It works in `folder`/project."""
    home, project = folder / "home", folder / "project"
    (home / ".codex").mkdir(parents=True)
    project.mkdir(exist_ok=True)
    (home / ".codex/config.toml").write_text(example("toml"))
    command = [codex, "exec", "--json", "--skip-git-repo-check", "--sandbox=workspace-write"]
    command += [f"--config={setting}" for setting in [*NO_TELEMETRY, *settings]]
    namespaces = ["unshare", "-rnpf", "--mount-proc", "--kill-child"]
    result = subprocess.run(
        [*namespaces, "sh", "-ec", SESSION, "sh", server, model, *command, "Greet me in a file"],
        env={"HOME": home, "PATH": "/usr/sbin:/usr/bin:/bin", **environment},
        cwd=project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    return result, [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("has_catalog", [False, True], ids=["patch by shell", "patch by tool"])
def test_codex_runs_a_command_and_applies_a_patch(codex, model, tmp_path, has_catalog):
    (tmp_path / "models.json").write_text(example("json"))
    settings = [f'model_catalog_json="{tmp_path}/models.json"'] * has_catalog
    result, events = run_codex(codex, model, tmp_path, settings)
    assert result.returncode == 0, result.stdout + result.stderr
    items = {e["item"]["type"]: e["item"] for e in events if e["type"] == "item.completed"}
    assert items["reasoning"]["text"] == "First a sum."
    assert items["file_change"]["status"] == "completed"
    assert items["agent_message"]["text"] == SCRIPTS["done"]
    assert (tmp_path / "project/hello.txt").read_text() == 'Grüße, "you"\n'
    assert events[-1]["usage"]["output_tokens"] > 0


def test_codex_goes_on_after_viewing_an_image(codex, model, tmp_path):
    viewer = shutil.copytree(model, tmp_path / "viewer")
    (viewer / "chat_template.jinja").write_text(template(VIEWING_CUES))
    (tmp_path / "project").mkdir()
    (tmp_path / "project/dot.png").write_bytes(one_pixel())
    result, events = run_codex(codex, viewer, tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert events[-2]["item"]["text"] == SCRIPTS["done"]


def test_codex_knows_an_answer_that_fails_midway(codex, model, fleet, tmp_path):
    fleet.inject("nan", nan_token=token_inside(fleet.worker(model=model), "run"))
    settings = ["model_providers.lockstep.stream_max_retries=0"]
    result, events = run_codex(
        codex, model, tmp_path, settings, tool("lockstep-faulty"), LOCKSTEP_FAULTS=fleet.folder
    )
    assert (result.returncode, events[-1]["type"]) == (1, "turn.failed")
    assert "no token could be chosen" in events[-1]["error"]["message"]
    assert "command_execution" not in result.stdout
