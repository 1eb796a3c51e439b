"""The operator against the real API server's defaults, validation, evictions and collector."""

import json
import re

import pytest
from kube import IMAGE, Namespace, apply, attempt, condition, eventually, fetch, holds, name_of, run
from release import ModelServer, Release, address, is_leaving, small_spec

KINDS = "deployments,services,configmaps,serviceaccounts,roles,rolebindings,poddisruptionbudgets"


@pytest.fixture(scope="module")
def operator(models):
    namespace = Namespace("operator")
    namespace.claim("models", models)
    release = Release(namespace, "alone")
    flags = ["--poll-interval=200ms", "--stuck-after=3s", "--replace-after=1s"]
    release.install({"operator": {"extraArgs": flags}}, "--wait")
    yield release
    namespace.close()


@pytest.fixture
def create(operator):
    """Makes a ModelServer that lasts for one test."""
    made = []

    def create(name, spec):
        metadata = {"name": name}
        kind = {"apiVersion": "lockstep.dev/v1alpha1", "kind": "ModelServer"}
        operator.namespace.apply({**kind, "metadata": metadata, "spec": spec})
        made.append(name)
        return ModelServer(operator.namespace, name)

    yield create
    operator.namespace.kubectl("delete", "modelservers", "--ignore-not-found", *made)


def metric(operator, name):
    text = fetch(address(operator.operators()[0]), "/metrics")[1]
    return float(re.search(rf"^lockstep_operator_{name} (\S+)$", text, re.M)[1])


def wait_for_quiet(operator):
    """Until five reconciliations in a row have written nothing."""

    def is_quiet():
        writes, passes = metric(operator, "api_writes_total"), metric(operator, "reconciles_total")
        eventually(lambda: metric(operator, "reconciles_total") >= passes + 5, "reconciliations")
        return metric(operator, "api_writes_total") == writes

    eventually(is_quiet, "the writes to end")


def change(server, **fields):
    patch = json.dumps({"spec": fields})
    server.namespace.kubectl("patch", "modelserver", server.name, "--type=merge", "-p", patch)


def wait_for_problem(server, reason):
    def problem():
        found = condition(server.get(), "Degraded")
        return found.get("reason") == reason and found["message"]

    return eventually(problem, reason)


def test_longest_name_odd_text_drift_and_deletion(operator, create):
    namespace, served_name = operator.namespace, 'a $(HOME) "b" \\ %s \x7f \u2028 \U0001f600'
    spec = small_spec(
        servedModelName=served_name,
        # The API server respells or drops each of these, which must not look like drift.
        resources={"requests": {"cpu": "0.001", "memory": "1024Ki"}},
        env=[{"name": "EMPTY", "value": ""}],
        tolerations=[{"key": "a", "operator": "Exists", "effect": ""}],
        router={"replicas": 2, "resources": {}},
    )
    server = create("n" * 63, spec)
    server.wait_ready()
    for router in server.pods("router"):
        body = {"prompt": "Hello", "max_tokens": 2, "model": served_name}
        assert json.loads(fetch(address(router), "/v1/completions", body=body)[1])["choices"]
    wait_for_quiet(operator)

    mine = f"--selector=lockstep.dev/model-server={server.name}"

    def contents():
        items = json.loads(namespace.kubectl("get", KINDS, mine, "-o", "json"))["items"]
        return [(name_of(item), item.get("spec"), item.get("rules")) for item in items]

    before = contents()
    edits = [
        {"op": "replace", "path": "/spec/ports/0/port", "value": 9000},
        {"op": "add", "path": "/spec/selector/more", "value": "labels"},
    ]
    namespace.kubectl("patch", "service", server.name, "--type=json", "-p", json.dumps(edits))
    namespace.kubectl("scale", "deployments", mine, "--replicas=0")
    namespace.kubectl("delete", "roles,poddisruptionbudgets", mine)
    namespace.kubectl("label", "deployments", mine, "lockstep.dev/model-server-")
    eventually(lambda: contents() == before, "the repairs")
    server.wait_ready()
    wait_for_quiet(operator)

    namespace.kubectl("delete", "modelserver", server.name)
    eventually(lambda: not contents(), "the garbage collector")


def test_conditions_say_why_a_pod_cannot_start_and_a_failing_one_is_replaced(create):
    failing = create("failing", small_spec("/models/none"))
    assert "cannot open the model folder /models/none" in wait_for_problem(failing, "WorkerFailed")
    (first,) = failing.pods("worker")

    server = create("stuck", small_spec(device="cuda", tensorParallelSize=2, image=IMAGE))
    assert "Insufficient nvidia.com/gpu" in wait_for_problem(server, "Unschedulable")
    change(server, device="cpu", hubTokenSecret={"name": "absent"})
    assert '"absent" not found' in wait_for_problem(server, "ContainerConfigError")
    change(server, hubTokenSecret=None, resources={"requests": {"memory": "1Pi"}})
    assert "Insufficient memory" in wait_for_problem(server, "Unschedulable")
    change(server, resources=None, affinity={"nodeAffinity": {"misspelt": True}})
    assert "nodeAffinity.misspelt" in wait_for_problem(server, "ApplyFailed")
    change(
        server, affinity=None, storage={"persistentVolumeClaim": None, "hostPath": {"path": "/no"}}
    )
    assert "PodSecurity" in wait_for_problem(server, "PodsRefused")
    change(server, storage={"hostPath": None, **small_spec()["storage"]})
    server.wait_ready()
    assert not holds(server.get(), "Degraded")

    eventually(lambda: not failing.namespace.get("pods", name_of(first)), "the replacement")
    eventually(lambda: "PodReplaced" in failing.describe(), "its Event")


def test_a_wrong_workers_successor_goes_to_another_node_if_there_is_one(create, models):
    import checkpoints

    def spoil(model):
        model.model.norm.weight.data[0] = float("nan")

    run("chmod", "-R", "a+rX", checkpoints.write(models / "wrong", adjust=spoil))
    # No kubelet stands behind it, so the taints keep every other pod off it.
    room = {"cpu": "1", "memory": "1Gi", "pods": "9"}
    apply(
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": "spare", "labels": {"kubernetes.io/hostname": "spare"}},
            "spec": {"taints": [{"key": "spare", "effect": "NoSchedule"}]},
            "status": {"capacity": room, "allocatable": room},
        }
    )
    real = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node"]}]}
    liking = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": real}]
    }
    placement = {"tolerations": [{"operator": "Exists"}], "affinity": {"nodeAffinity": liking}}
    try:
        server = create("wrong", small_spec("/models/wrong", **placement))

        def worker_on(node):
            staying = [pod for pod in server.pods("worker") if not is_leaving(pod)]
            return next((pod for pod in staying if pod["spec"].get("nodeName") == node), None)

        moved = eventually(lambda: worker_on("spare"), "a worker on the other node")
        (marker,) = server.pods("marker")
        assert marker["spec"]["nodeName"] == "node"
        eventually(lambda: holds(server.pods("marker")[0], "Ready"), "the marker to run")
    finally:
        run("kubectl", "delete", "node", "spare")

    server.namespace.kubectl("delete", "pod", name_of(moved), "--force", "--ignore-not-found")
    eventually(lambda: worker_on("node"), "a worker on the only node")
    assert "not finite" in wait_for_problem(server, "WorkerSetAside")
    for reason in "WrongValues", "WorkerSetAside", "PodReplaced", "NodeAllowedAgain":
        assert reason in server.describe()
    assert not server.pods("marker")
    assert server.namespace.get("deployments", "wrong-worker")["metadata"]["generation"] == 1


def test_budget_holds_an_eviction_back_but_not_for_ever(operator, create):
    server = create("drained", small_spec(replicas=2))
    server.wait_ready()

    def evict(pod):
        path = f"/api/v1/namespaces/{server.namespace.name}/pods/{name_of(pod)}/eviction"
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
        return attempt("kubectl", "create", "--raw", path, "-f", "-", stdin=json.dumps(body))

    def scale_operator(count):
        selector = "--selector=app.kubernetes.io/component=operator"
        server.namespace.kubectl("scale", "deployments", selector, f"--replicas={count}")
        eventually(lambda: len(operator.operators()) == count, "the operator")

    first, second = server.pods("worker")
    scale_operator(0)
    attempt("kubectl", "cordon", "node")
    try:
        eventually(lambda: evict(first).returncode == 0, "the first eviction")
        assert "disruption budget" in evict(second).stderr
        # The replacement has nowhere to go, and the operator must be let past the cordon to see so.
        patch = {"spec": {"template": {"spec": {"tolerations": [{"operator": "Exists"}]}}}}
        (deployment,) = server.namespace.list("deployments", "app.kubernetes.io/component=operator")
        server.namespace.kubectl(
            "patch", "deployment", name_of(deployment), "-p", json.dumps(patch)
        )
        scale_operator(1)
        eventually(lambda: evict(second).returncode == 0, "the second eviction")
        assert all(is_leaving(pod) or not holds(pod, "Ready") for pod in server.pods("worker"))
    finally:
        attempt("kubectl", "uncordon", "node")
    server.wait_ready()
