"""extraArgs that repeat a flag of the chart's, which a command would refuse to have twice."""

import json

import yaml
from kube import run
from paths import ROOT


def arguments(values):
    flags = [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
    text = run("helm", "template", "x", ROOT / "helm/lockstep", "--kube-version=1.30.0", *flags)
    [deployment] = [
        item for item in yaml.safe_load_all(text) if item and item["kind"] == "Deployment"
    ]
    return deployment["spec"]["template"]["spec"]["containers"][0]["args"]


def test_a_routers_extra_flag_replaces_the_charts_but_workers_add_up():
    extra = ["--Policy", "least-load", "-drain_timeout=1s", "--no-observe-only", "port"]
    extra += ["--tls-cert-file=/other", "--worker=http://b:1"]
    settings = {"enabled": True, "workers": ["http://a:1"], "observeOnly": True, "tlsSecret": "t"}
    values = {f"routerOnly.{name}": value for name, value in settings.items()}
    plain = arguments(values)
    replaced = ("--policy=", "--drain-timeout=", "--observe-only", "--ssl-certfile=")
    kept = [flag for flag in plain if not flag.startswith(replaced)]
    assert len(kept) == len(plain) - len(replaced)
    assert arguments(values | {"routerOnly.extraArgs": extra}) == kept + extra


def test_the_operators_extra_flag_replaces_the_charts():
    given = arguments({"operator.extraArgs": ["--image=mine"]})
    assert [flag for flag in given if flag.startswith("--image=")] == ["--image=mine"]
    assert "--image-pull-policy=IfNotPresent" in given
