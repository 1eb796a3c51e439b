"""extraArgs may repeat a flag, which a command refuses unless it is told that the last one wins."""

import json

import pytest
import yaml
from kube import run
from paths import ROOT

ROUTER = {"routerOnly.enabled": True, "routerOnly.workers": ["http://a:1"]}


def container(values):
    flags = [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
    text = run("helm", "template", "x", ROOT / "helm/lockstep", "--kube-version=1.30.0", *flags)
    [deployment] = [
        item for item in yaml.safe_load_all(text) if item and item["kind"] == "Deployment"
    ]
    return deployment["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("part", "values"),
    [
        ("operator", {}),
        ("routerOnly", ROUTER),
        ("routerOnly", ROUTER | {"routerOnly.apiKeySecret": {"name": "key"}}),
    ],
)
def test_extra_flags_come_last_and_win(part, values):
    extra = ["--host=::", "--host", "127.0.0.1"]
    plain, given = container(values), container(values | {f"{part}.extraArgs": extra})
    assert given["args"] == plain["args"] + extra
    last_wins = {"name": "LOCKSTEP_LAST_FLAG_WINS", "value": "1"}
    assert given["env"] == [last_wins, *plain.get("env", [])]
