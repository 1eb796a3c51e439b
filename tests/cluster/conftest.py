"""These tests run inside with-node, which tests/cluster/run starts."""

import os
import re
from pathlib import Path

import pytest
from kube import Namespace, apply, attempt, run
from load import braked_args, undisturbed_answers
from prometheus import Prometheus, scrape_config
from release import Release, small_spec

API_KEY = "a-test-key"
PROMETHEUS_PORT = 9090


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for command in (
            "get modelservers,pods -A -o wide",
            "get events -A --field-selector type=Warning",
        ):
            report.sections.append((command, attempt("kubectl", *command.split()).stdout[-6000:]))
        logs = sorted(Path("/var/log/pods").glob("*/*/*.log"))
        saved = Path(os.environ["CLUSTER_LOGS"]) / f"{item.originalname}.pods.log"
        saved.write_text("".join(f"--- {log}\n{log.read_text()}" for log in logs if log.exists()))
        report.sections.append(("the pods' logs", str(saved)))
    return report


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with two tiny checkpoints, `first` and `second`, that differ in their weights."""
    import checkpoints  # Importing torch takes seconds, which some tests can do without.

    folder = tmp_path_factory.mktemp("models")
    for seed, name in enumerate(["first", "second"]):
        checkpoints.write(folder / name, seed=seed)
    run("chmod", "-R", "a+rX", folder)
    return folder


@pytest.fixture
def namespace(request):
    """A namespace of the test's own."""
    name = re.sub("[^a-z0-9]+", "-", request.node.name.removeprefix("test_"))[:40].strip("-")
    namespace = Namespace(name)
    yield namespace
    namespace.close()


@pytest.fixture(scope="session")
def other_projects_kinds():
    """Lets the API server store the kinds of Prometheus Operator and KEDA. Neither runs here."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    for group, version, kind in [
        ("monitoring.coreos.com", "v1", "ServiceMonitor"),
        ("monitoring.coreos.com", "v1", "PrometheusRule"),
        ("keda.sh", "v1alpha1", "ScaledObject"),
    ]:
        plural = kind.lower() + "s"
        served = {"name": version, "served": True, "storage": True}
        apply(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{plural}.{group}"},
                "spec": {
                    "group": group,
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural},
                    "versions": [{**served, "schema": {"openAPIV3Schema": schema}}],
                },
            }
        )
    run("kubectl", "wait", "--for=condition=Established", "crd", "--all", "--timeout=200s")


@pytest.fixture(scope="session")
def installed(models, other_projects_kinds):
    """The release that most tests share: two routers, two workers at TP=2, every option on."""
    namespace = Namespace("serving")
    namespace.claim("models", models)
    namespace.kubectl("create", "secret", "generic", "key", f"--from-literal=api-key={API_KEY}")
    release = Release(namespace, "chat", API_KEY)
    spec = small_spec(
        replicas=2,
        tensorParallelSize=2,
        apiKeySecret={"name": "key"},
        router={"resources": {}},
        extraArgs=braked_args(),
    )
    release.notes = release.install(
        {
            "modelServer": spec,
            "serviceMonitor": {"enabled": True, "interval": "1s"},
            "prometheusRule": {"enabled": True},
            "networkPolicy": {"enabled": True},
            "ingress": {"enabled": True, "host": "chat.test"},
            "keda": {
                "enabled": True,
                "minReplicas": 0,
                "prometheusAddress": f"http://127.0.0.1:{PROMETHEUS_PORT}",
            },
        }
    )
    return release


@pytest.fixture
def chat(installed):
    """The shared release, at rest with two workers."""
    if installed.count() != 2:
        installed.scale(2)
    installed.wait_settled()
    return installed


@pytest.fixture(scope="session")
def answers_by_model():
    return {}


@pytest.fixture
def expected(chat, answers_by_model):
    """The undisturbed answers of the model that `chat` serves."""
    model = chat.get()["spec"]["model"]
    if model not in answers_by_model:
        answers_by_model[model] = undisturbed_answers(chat)
    return answers_by_model[model]


@pytest.fixture(scope="session")
def prometheus(installed, tmp_path_factory):
    """Runs the shared release's ServiceMonitor and PrometheusRule, as the cluster stores them."""
    job = scrape_config(installed.namespace.get("servicemonitors", installed.name))
    rules = installed.namespace.get("prometheusrules", installed.name)["spec"]
    with Prometheus(tmp_path_factory.mktemp("prometheus"), PROMETHEUS_PORT, job, rules) as server:
        yield server
