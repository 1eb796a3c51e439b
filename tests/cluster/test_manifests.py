"""deploy/, and what the API server and the operator make of a ModelServer."""

import pytest
import yaml
from fake_hub import contents
from kube import attempt, eventually, refusal, run
from load import answer
from paths import ROOT
from release import ModelServer, small_spec

DEPLOY = ROOT / "deploy"


def model_server(name, spec):
    return {
        "apiVersion": "lockstep.dev/v1alpha1",
        "kind": "ModelServer",
        "metadata": {"name": name},
        "spec": spec,
    }


@pytest.fixture(scope="module")
def crd():
    run("kubectl", "apply", "--server-side", "--force-conflicts", "-f", DEPLOY / "crd.yaml")
    run("kubectl", "wait", "--for=condition=Established", "-f", DEPLOY / "crd.yaml")


def test_manifests_are_in_step_with_the_chart(tmp_path):
    run(ROOT / "scripts/manifests", tmp_path)
    made = contents(tmp_path)
    assert len(made) == 3
    for name, content in made.items():
        assert (DEPLOY / name).read_bytes() == content, "run scripts/manifests"


def test_plain_manifests_serve_a_model_and_repair_drift(crd, namespace, models):
    namespace.claim("models", models)
    namespace.kubectl("apply", "-f", DEPLOY / "operator.yaml")
    namespace.apply(model_server("plain", small_spec()))
    server = ModelServer(namespace, "plain")
    server.wait_ready()
    text = answer(server)

    namespace.kubectl("delete", "service", "plain")
    eventually(lambda: namespace.get("services", "plain"), "a new Service")
    server.wait_ready()
    assert answer(server) == text


def test_examples_are_valid(crd, other_projects_kinds):
    files = ["-f", DEPLOY / "examples", "-f", DEPLOY / "monitoring.yaml"]
    accepted = run("kubectl", "apply", "--dry-run=server", "--validate=strict", *files)
    assert accepted.count("modelserver.lockstep.dev/") == 3


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"replicas": 1}, "spec.model: Required value"),
        ({"model": "https://a/b"}, "must be a hub id"),
        ({"model": "a/b", "replicas": -1}, "spec.replicas"),
        ({"model": "a/b", "tensorParallelSize": 0}, "spec.tensorParallelSize"),
        ({"model": "a/b", "device": "tpu"}, 'supported values: "cpu", "cuda"'),
        ({"model": "a/b", "tensorParalelSize": 2}, 'unknown field "spec.tensorParalelSize"'),
        ({"model": "a/b", "extraArgs": ["--tp=2"]}, "use the spec's own field"),
        ({"model": "a/b", "extraArgs": ["--tensor-parallel", "2"]}, "use the spec's own field"),
        ({"model": "a/b", "extraArgs": ["--hf-token=x"]}, "use the spec's own field"),
        ({"model": "a/b", "extraArgs": ["--shutdown-timeout", "1"]}, "use the spec's own field"),
        ({"model": "a/b", "router": {"extraArgs": ["--Shutdown_timeout=1"]}}, "spec's own field"),
        ({"model": "a/b", "router": {"extraArgs": ["--ssl-certfile=a"]}}, "end TLS at an Ingress"),
        ({"model": "a/b", "rollout": {"maxSurge": 0, "maxUnavailable": 0}}, "cannot both be 0"),
    ],
)
def test_bad_spec_is_refused_at_apply(crd, spec, message):
    manifest = yaml.safe_dump(model_server("bad", spec))
    assert message in refusal("kubectl", "apply", "-f", "-", stdin=manifest)


def test_a_stored_spec_outlives_a_stricter_rule(crd, namespace):
    def apply_crd(text):
        run("kubectl", "apply", "--server-side", "--force-conflicts", "-f", "-", stdin=text)

    def takes(spec):
        manifest = yaml.safe_dump(model_server("new", spec))
        command = ["kubectl", "create", "-n", namespace.name, "--dry-run=server", "-f", "-"]
        return attempt(*command, stdin=manifest).returncode == 0

    current = (DEPLOY / "crd.yaml").read_text()
    spec = {"model": "a/b", "replicas": 0, "extraArgs": ["--hf-token=x"]}
    try:
        apply_crd(current.replace("|hf.token", ""))
        eventually(lambda: takes(spec), "the older rule")
        stored = yaml.safe_dump(model_server("old", spec))
        run("kubectl", "create", "-n", namespace.name, "-f", "-", stdin=stored)
    finally:
        apply_crd(current)
    eventually(lambda: not takes(spec), "the current rule")
    patch = ["kubectl", "patch", "-n", namespace.name, "modelserver/old", "--type=merge", "-p"]
    run(*patch, '{"spec": {"revision": "v2"}}')
    run(*patch, '{"status": {"observedGeneration": 2}}', "--subresource=status")
