"""The operator against a scripted API server: credentials, faults, leadership and ownership."""

import contextlib
import json
import signal
import ssl
import threading

import pytest
from fake_kube import NAMESPACE, FakeKube, Operator, encode, failure, make_certificate, timestamp
from fake_worker import FakeWorker
from prometheus_client.parser import text_string_to_metric_families
from router_rig import wait_for_probes
from waiting import DEADLINE_S, wait_until

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
LEASE = "lockstep-operator-lockstep"
PARTS = ["configmaps", "serviceaccounts", "roles", "rolebindings", "services", "deployments"]


@pytest.fixture
def api(tmp_path):
    api = FakeKube(tmp_path)
    yield api
    api.close()


@pytest.fixture
def start(api, tmp_path):
    operators = []

    def start(*flags, **options):
        operators.append(Operator(api, tmp_path / f"{len(operators)}.log", *flags, **options))
        return operators[-1]

    yield start
    try:
        for operator in operators:
            if operator.process.poll() is None:
                operator.stop()
    finally:
        for operator in operators:
            operator.process.kill()
            print(operator.log())
            assert "Sanitizer" not in operator.log() and "runtime error" not in operator.log()


@pytest.fixture
def worker():
    worker = FakeWorker(ranks=[{"rank": 0, "device": "cuda:0"}, {"rank": 1, "device": "cuda:1"}])
    yield worker
    worker.close()


def add_server(api, name="chat", labels=None, status=None, **fields):
    spec = {
        "model": "org/model",
        "replicas": 1,
        "tensorParallelSize": 2,
        "device": "cpu",
        "drainTimeoutSeconds": 300,
        "rollout": {"maxSurge": "25%", "progressDeadlineSeconds": 3600},
        "router": {"replicas": 2, "policy": "least-load", "queueTimeoutSeconds": 600},
    }
    metadata = {"name": name, "labels": labels or {}}
    api.put("modelservers", {"metadata": metadata, "spec": spec | fields, "status": status or {}})


def scale(api, count, name="chat", **options):
    with api.changed:
        server = api.get("modelservers", name)
        server["spec"]["replicas"] = count
        api.put("modelservers", server, **options)


def status(api, name="chat"):
    return api.get("modelservers", name)["status"]


def degraded(api, name="chat"):
    conditions = status(api, name).get("conditions", [])
    return next((c for c in conditions if c["type"] == "Degraded" and c["status"] == "True"), {})


def wait_for_count(api, count, name="chat"):
    def has_count():
        workers = api.get("deployments", f"{name}-worker")
        return workers and workers["spec"]["replicas"] == count

    wait_until(has_count)


def add_pod(api, name, port, component="worker", **container):
    """A pod of a component's template, whose server is at a port of this machine."""
    pod = wait_until(lambda: api.get("deployments", f"chat-{component}"))["spec"]["template"]
    pod["metadata"]["name"] = name
    pod["spec"]["nodeName"] = "node-7"
    pod["spec"]["containers"][0]["ports"][0]["containerPort"] = port
    running = {"name": component, "restartCount": 0, "state": {"running": {}}}
    pod["status"] = {"podIP": "127.0.0.1", "containerStatuses": [running | container]}
    api.put("pods", pod)


def events(api, reason):
    return [event["message"] for event in api.all("events") if event["reason"] == reason]


def stall(second, message="rank 1 made no progress"):
    time = f"2026-01-02T03:04:{second:02}.678Z"
    return {"time": time, "reason": "rank_stalled", "rank": 1, "message": message}


# Writing


def test_nothing_is_written_when_nothing_changed(api, start, worker):
    worker.status |= {"commit": "a" * 40, "incidents": [stall(1)]}
    add_server(api)
    first = start("--kube-watch-timeout=1s")
    add_pod(api, "pod", worker.port)
    wait_until(lambda: events(api, "RankStalled") and events(api, "CommitPinned"))
    first.wait_for_passes(2)
    writes = len(api.writes())

    api.forget_history()
    first.wait_for_passes(4)
    assert first.metric("api_writes_total") == writes
    first.stop()
    second = start()
    wait_until(lambda: second.metric("leader"))
    wait_for_probes(worker, 3)
    second.wait_for_passes(3)
    assert api.writes()[writes:] == []


def test_deleted_and_edited_objects_are_repaired(api, start):
    add_server(api)
    start()
    wait_until(lambda: status(api).get("conditions"))

    def contents():
        return [{**item, "metadata": None} for kind in PARTS for item in api.all(kind)]

    before = contents()
    for kind in PARTS:
        api.delete(kind, api.all(kind)[0]["metadata"]["name"])
    edited = api.get("deployments", "chat-worker")
    edited["spec"]["template"]["spec"]["containers"][0]["image"] = "other"
    api.put("deployments", edited)
    wait_until(lambda: contents() == before)


def test_what_a_webhook_changes_is_not_fought_over(api, start):
    def container(deployment):
        return deployment["spec"]["template"]["spec"]["containers"][0]

    def use_mirror(request):
        if (request.method, request.kind) == ("PATCH", "deployments"):
            container(request.body)["image"] = "mirror/image"

    api.script = use_mirror
    add_server(api)
    operator = start()
    wait_until(lambda: status(api).get("conditions"))
    api.put("deployments", api.get("deployments", "chat-worker") | {"status": {"replicas": 1}})
    operator.wait_for_passes(4)
    assert sum(write.kind == "deployments" for write in api.writes()) == 2

    edited = api.get("deployments", "chat-worker")
    container(edited)["image"] = "other"
    api.put("deployments", edited)
    wait_until(lambda: container(api.get("deployments", "chat-worker"))["image"] == "mirror/image")
    edited = api.get("deployments", "chat-worker")
    del edited["metadata"]["labels"]["app.kubernetes.io/name"]
    api.put("deployments", edited)
    wait_until(
        lambda: (
            "app.kubernetes.io/name" in api.get("deployments", "chat-worker")["metadata"]["labels"]
        )
    )
    scale(api, 2)
    wait_for_count(api, 2)


def test_failed_writes_are_tried_again_and_refusals_are_shown(api, start):
    def answer_deployments(answer):
        api.script = lambda r: answer if (r.method, r.kind) == ("PATCH", "deployments") else None

    answer_deployments(failure(503, "try later"))
    add_server(api)
    operator = start()
    wait_until(lambda: operator.metric("reconcile_errors_total") >= 2)
    answer_deployments(failure(403, 'exceeded quota "a"'))
    assert 'exceeded quota "a"' in wait_until(lambda: degraded(api))["message"]
    wait_until(lambda: operator.metric(r'degraded\{model_server="chat"\}') == 1)
    answer_deployments(None)
    wait_until(lambda: not degraded(api))
    assert len(api.all("deployments")) == 2
    assert list(text_string_to_metric_families(operator.get("/metrics")[1]))


def test_object_of_someone_else_is_left_alone(api, start):
    theirs = api.put("services", {"metadata": {"name": "chat"}, "spec": {"ports": []}})
    add_server(api)
    start()
    assert wait_until(lambda: degraded(api))["reason"] == "NameConflict"
    assert api.get("services", "chat") == theirs
    assert not api.all("deployments")
    api.delete("services", "chat")
    wait_for_count(api, 1)


# The API server


def test_starts_and_goes_on_through_outages(api, start):
    add_server(api)
    api.stop()
    operator = start("--lease-duration=3s")
    operator.wait_for_log("cannot follow")
    assert (operator.get("/livez")[0], operator.get("/readyz")[0]) == (200, 503)
    api.start()
    wait_for_count(api, 1)
    wait_until(lambda: operator.get("/readyz")[0] == 200)

    api.stop()
    wait_until(lambda: operator.metric("leader") == 0)
    assert operator.get("/livez")[0] == 200
    scale(api, 3)
    api.start()
    wait_for_count(api, 3)


@pytest.mark.parametrize("fault", ["drops events", "goes quiet", "is gone"])
def test_change_is_found_when_the_watch(api, start, fault):
    add_server(api)
    start(f"--kube-watch-timeout={'1h' if fault == 'is gone' else '1s'}").wait_for_passes(4)
    api.is_quiet = fault == "goes quiet"
    scale(api, 3, tell=False)
    if fault == "is gone":
        api.forget_history()
    wait_for_count(api, 3)


def test_rotated_token_is_picked_up(api, start):
    add_server(api)
    start()
    wait_for_count(api, 1)
    api.mount_token("second")
    api.token = "second"
    scale(api, 2)
    wait_for_count(api, 2)


def write_kubeconfig(api, user, **cluster):
    config = {
        "current-context": "here",
        "contexts": [
            {"name": "here", "context": {"cluster": "c", "user": "u", "namespace": NAMESPACE}}
        ],
        "clusters": [
            {"name": "c", "cluster": {"server": f"https://127.0.0.1:{api.port}", **cluster}}
        ],
        "users": [{"name": "u", "user": user}],
    }
    (api.folder / "kubeconfig").write_text(json.dumps(config))
    return f"--kubeconfig={api.folder / 'kubeconfig'}"


def test_kubeconfig_with_a_client_certificate(api, start):
    certificate, key = make_certificate(api.folder, "user")
    api.tls.load_verify_locations(certificate)
    api.tls.verify_mode = ssl.CERT_REQUIRED
    api.token = ""
    add_server(api)
    user = {"client-certificate-data": encode(certificate.read_bytes()), "client-key": key.name}
    start(write_kubeconfig(api, user, **{"certificate-authority": api.certificate.name}))
    wait_for_count(api, 1)


def test_token_is_not_sent_to_a_server_of_another_authority(api, start):
    other, _ = make_certificate(api.folder, "other")
    operator = start(
        write_kubeconfig(api, {"token": "first"}, **{"certificate-authority": other.name})
    )
    operator.wait_for_log("cannot follow .*certificate")
    assert not api.requests


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--image=", "--image"),
        ("--instance=A b", '--instance "A b" must be'),
        ("--namespace=a/b", '"a/b" is not the name of a namespace'),
        ("--kubeconfig=/no/such/file", "/no/such/file"),
    ],
)
def test_bad_flags_are_refused(api, start, flag, message):
    operator = start(flag)
    assert operator.process.wait(DEADLINE_S) != 0
    assert message in operator.log()
    assert not api.requests


# Leadership


def test_leader_that_stops_hands_over_without_waiting_for_the_lease(api, start):
    add_server(api)
    first = start("--lease-duration=24h")
    wait_for_count(api, 1)
    second = start("--lease-duration=2s")
    wait_until(lambda: sum(r.kind == "leases" and r.method == "GET" for r in api.requests) >= 4)
    assert (second.get("/readyz")[0], second.metric("reconciles_total")) == (200, 0)
    first.stop()
    scale(api, 2)
    wait_for_count(api, 2)
    assert api.get("leases", LEASE)["spec"]["leaseTransitions"] == 1


def test_frozen_leader_is_replaced_and_writes_nothing_when_it_thaws(api, start):
    add_server(api)
    first = start("--lease-duration=3s", "--image=first")
    wait_until(lambda: status(api).get("conditions"))
    first.wait_for_passes(2)
    writes = first.metric("api_writes_total")
    first.process.send_signal(signal.SIGSTOP)
    try:
        start("--lease-duration=1h", "--image=second").wait_for_log(
            "updated Deployment chat-router"
        )
    finally:
        first.process.send_signal(signal.SIGCONT)
    wait_until(lambda: first.metric("leader") == 0)
    scale(api, 2)
    wait_for_count(api, 2)
    assert first.metric("api_writes_total") == writes
    first.stop()
    assert api.get("leases", LEASE)["spec"]["holderIdentity"]


def test_lease_that_the_chart_made_is_taken_and_keeps_its_labels(api, start):
    api.put("leases", {"metadata": {"name": LEASE, "labels": {"chart": "yes"}}})
    start().wait_for_log("leading")
    assert api.get("leases", LEASE)["metadata"]["labels"] == {"chart": "yes"}


# Ownership


def test_each_model_server_has_one_owner_until_that_is_gone(api, start):
    operators = {name: start(f"--instance={name}", f"--image={name}") for name in "ab"}
    for operator in operators.values():
        operator.wait_for_log("leading")
    free = [f"free{i}" for i in range(6)]
    for name in free:
        add_server(api, name)
    for name in "abc":
        add_server(api, name, labels={"lockstep.dev/operator": name})
    for name in [*free, "a", "b"]:
        wait_until(lambda name=name: status(api, name).get("conditions"))
    for operator in operators.values():
        operator.wait_for_passes(18)

    def image(name):
        workers = api.get("deployments", f"{name}-worker")
        return workers and workers["spec"]["template"]["spec"]["containers"][0]["image"]

    assert [image(name) for name in "abc"] == ["a", "b", None]
    assert [image(name) for name in free] == [status(api, name)["operator"] for name in free]
    assert sum(write.kind == "deployments" for write in api.writes()) == 2 * 8

    gone = status(api, "free0")["operator"]
    operators.pop(gone).stop()
    api.delete("leases", f"lockstep-operator-{gone}")
    wait_until(lambda: {image(name) for name in free} == set(operators))
    assert image(gone) == gone


def test_model_server_is_adopted_only_from_an_operator_that_is_long_gone(api, start):
    for name, age_s in ("recent", 60), ("old", 3600):
        lease = {"metadata": {"name": f"lockstep-operator-{name}"}}
        api.put("leases", lease | {"spec": {"renewTime": timestamp(-age_s)}})
        api.objects["leases", lease["metadata"]["name"]]["metadata"].pop("creationTimestamp")
        add_server(api, name, status={"operator": name})
    operator = start("--adopt-after=30m")
    wait_for_count(api, 1, "old")
    operator.wait_for_passes(4)
    assert status(api, "recent") == {"operator": "recent"}


# Workers


def test_incidents_become_events_once_each_with_the_api_key(api, start, worker):
    worker.api_key = "secret"
    api.put("secrets", {"metadata": {"name": "keys"}, "data": {"a.key": encode(b"secret")}})
    add_server(api, apiKeySecret={"name": "keys", "key": "a.key"})
    operator = start()
    add_pod(api, "pod", worker.port)
    text = 'a "quote", a \\ and\na line %s %n \u2028'
    worker.status["incidents"] = [stall(1, text), {"time": "soon"}, 7]
    wait_until(lambda: events(api, "RankStalled"))

    # The pod keeps the key that it started with, and Events that fail are not lost.
    api.delete("secrets", "keys")
    api.script = lambda request: failure(500, "no") if request.kind == "events" else None
    worker.status["incidents"] = [stall(1, text), stall(2, "again")]
    operator.wait_for_log("Event: no")
    api.script = lambda request: None
    wait_until(lambda: len(events(api, "RankStalled")) == 2)
    where = "node node-7, pod pod, rank 1, device cuda:1: "
    assert sorted(events(api, "RankStalled")) == [where + text, where + "again"]
    wait_until(lambda: status(api)["lastIncident"]["message"] == "again")
    assert "secret" not in operator.log()


def test_event_that_failed_is_made_by_the_next_leader(api, start, worker):
    worker.status["incidents"] = [stall(1)]
    add_server(api)
    first = start()
    add_pod(api, "pod", worker.port)
    wait_until(lambda: status(api).get("lastIncident"))
    api.script = lambda request: failure(500, "no") if request.kind == "events" else None
    worker.status["incidents"] = [stall(1), stall(2, "again")]
    first.wait_for_log("Event: no")
    first.stop()
    assert status(api)["lastIncident"]["time"] == stall(1)["time"]
    api.script = lambda request: None
    start()
    wait_until(lambda: status(api)["lastIncident"]["message"] == "again")
    assert len(events(api, "RankStalled")) == 2


def test_rank_that_ends_a_first_start_is_named_once_for_each_pod(api, start, worker):
    text = "rank 1 (cuda) made no progress for 300.0 s in start-up phase load"
    times = {"startedAt": stall(0)["time"], "finishedAt": stall(9)["time"]}
    ended = {"terminated": {"exitCode": 1, "message": text, **times}}
    worker.status["incidents"] = [stall(8, text)]
    add_server(api)
    operator = start()
    add_pod(api, "polled", worker.port)
    wait_until(lambda: events(api, "RankStalled"))
    for name in "polled", "unseen":
        add_pod(api, name, worker.port, state=ended)
    wait_until(lambda: any("unseen" in message for message in events(api, "RankStalled")))
    add_pod(api, "unseen", worker.port, state={"waiting": {}}, lastState=ended)
    operator.wait_for_passes(3)
    assert sorted(events(api, "RankStalled")) == [
        f"node node-7, pod polled, rank 1, device cuda:1: {text}",
        f"node node-7, pod unseen, rank 1, device cuda: {text}",
    ]
    assert status(api)["lastIncident"]["time"] == times["finishedAt"]


def test_changed_api_key_is_reported_until_the_workers_have_it(api, start, worker):
    def store(key):
        api.put("secrets", {"metadata": {"name": "keys"}, "data": {"key": encode(key)}})

    worker.api_key = "old"
    store(b"old")
    add_server(api, apiKeySecret={"name": "keys", "key": "key"})
    first = start()
    add_pod(api, "pod", worker.port)
    wait_for_probes(worker, 2)
    assert not degraded(api)
    store(b"new")
    problem = wait_until(lambda: degraded(api))
    assert problem["reason"] == "ApiKeyMismatch" and "pod pod" in problem["message"]
    worker.status["incidents"] = [stall(1)]
    wait_until(lambda: events(api, "RankStalled"))
    store(b"old")
    wait_until(lambda: not degraded(api))

    # An operator that never knew the old key learns it from the refusal.
    first.stop()
    store(b"new")
    start()
    assert wait_until(lambda: degraded(api))["reason"] == "ApiKeyMismatch"
    worker.api_key = "new"
    wait_until(lambda: not degraded(api))


def test_worker_that_hangs_holds_nothing_up(api, start, worker):
    asked, release = threading.Event(), threading.Event()
    worker.answer_probe = lambda: asked.set() or release.wait(DEADLINE_S) or {}
    add_server(api)
    start()
    add_pod(api, "pod", worker.port)
    assert asked.wait(DEADLINE_S)
    scale(api, 2)
    wait_for_count(api, 2)
    release.set()


def test_failing_pods_are_replaced_one_an_interval_even_across_a_restart(api, start, worker):
    add_server(api)
    first = start("--replace-interval=1h")
    crashing = {
        "restartCount": 3,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 1, "message": "rank 1: ECC error"}},
    }
    for name in "one", "two":
        add_pod(api, name, worker.port, **crashing)
    (message,) = wait_until(lambda: events(api, "PodReplaced"))
    assert "node node-7, pod one" in message and "rank 1: ECC error" in message
    first.stop()
    second = start("--replace-interval=1h")
    second.wait_for_passes(3)
    assert len(api.all("pods")) == 1
    second.stop()
    start("--replace-interval=1s")
    wait_until(lambda: not api.all("pods"))


# Slow and wrong workers


def test_verdict_is_told_once_and_nvml_is_added_when_it_comes(api, start, worker):
    slow = stall(1, "3.0 times as long") | {"reason": "rank_slow"}
    worker.status |= {"slowdown": 3, "incidents": [slow]}
    add_server(api)
    operator = start()
    add_pod(api, "pod", worker.port)
    place = "node node-7, pod pod, rank 1, device cuda:1"
    assert wait_until(lambda: events(api, "RankSlow")) == [f"{place}: 3.0 times as long"]

    gpus = {"gpus": [{"rank": 1, "summary": "91 C"}]}
    worker.status["incidents"] = [slow | gpus]
    assert wait_until(lambda: events(api, "GpuReport")) == [f"{place}: GPU of rank 1: 91 C"]
    whole = "3.0 times as long; GPU of rank 1: 91 C"
    wait_until(lambda: status(api)["lastIncident"]["message"] == whole)
    assert degraded(api)["reason"] == "RankSlow" and degraded(api)["message"].endswith(whole)
    assert "gpus" not in status(api)["lastIncident"]

    wrong = [stall(i, "wrong") | gpus | {"reason": "wrong_values"} for i in range(2, 9)]
    worker.status["incidents"] = [slow | gpus, *wrong]
    wait_until(lambda: status(api)["lastIncident"]["time"] == wrong[-1]["time"])
    operator.wait_for_passes(1)
    assert events(api, "WrongValues") == [f"{place}: wrong; GPU of rank 1: 91 C"]
    assert len(api.all("events")) == 3


def test_what_a_router_finds_is_a_condition_and_an_event(api, start, worker):
    entry = {"url": worker.url, "state": "flapping", "message": "it has failed 3 times"}
    slow = stall(1, "2.9 times slower") | {"reason": "rank_slow"}
    with contextlib.closing(FakeWorker(workers=[entry])) as router:
        add_server(api)
        start()
        add_pod(api, "pod", worker.port)
        add_pod(api, "router", router.port, "router")
        told = wait_until(lambda: events(api, "WorkerFlapping"))
        assert told == ["node node-7, pod pod: it has failed 3 times"]
        entry |= {"state": "ready", "slowdown": 2.9, "status": {"incidents": [slow]}}
        told = wait_until(lambda: events(api, "WorkerSlow"))
        assert told == ["node node-7, pod pod: 2.9 times slower"]
        entry["slowdown"] = 1
        wait_until(lambda: not degraded(api))


@pytest.mark.parametrize("marker", ["expires", "is in the way", "is refused"])
def test_pod_that_stays_set_aside_is_replaced_and_its_marker(api, start, worker, marker):
    worker.status |= {"state": "set_aside", "message": "rank 1 computes wrong values"}
    if marker == "is refused":
        refusal = failure(403, "exceeded quota")
        api.script = lambda r: refusal if (r.method, r.kind) == ("POST", "pods") else None
    add_server(api)
    start("--replace-after=1s", f"--avoid-node-for={'1s' if marker == 'expires' else '1h'}")
    add_pod(api, "pod", worker.port)
    workers = api.get("deployments", "chat-worker")
    (message,) = wait_until(lambda: events(api, "PodReplaced"))
    assert "node node-7, pod pod: rank 1 computes wrong values" in message
    assert ("exceeded quota" in message) == (marker == "is refused")
    create, delete = [write for write in api.writes() if write.kind == "pods"][:2]
    assert (create.body["spec"]["nodeName"], delete.name) == ("node-7", "pod")

    if marker == "is in the way":
        assert len(api.all("pods")) == 1
        pending = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}
        labels = workers["spec"]["template"]["metadata"]["labels"]
        api.put("pods", {"metadata": {"name": "next", "labels": labels}, "status": pending})
        assert "node node-7" in wait_until(lambda: events(api, "NodeAllowedAgain"))[0]
    wait_until(lambda: not api.all("pods"))
    assert api.get("deployments", "chat-worker") == workers
    assert len(wait_until(lambda: events(api, "WorkerSetAside"))) == 1
