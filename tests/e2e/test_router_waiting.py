"""No request waits for a worker that will not come, and /status says what each waits for."""

import json
import threading
from unittest.mock import ANY

import pytest
from continued import Answer, ask, chat
from fake_engine import FakeEngine, whole_stream
from fake_kube import NAMESPACE, FakeKube
from fake_worker import Flag, Reason, healthy
from router_rig import KEEP_ALIVE, wait_for_probes
from stub_server import run_lockstep
from token_engine import TokenEngine
from waiting import wait_until

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
NO_GRACE = "--return-timeout=1ms"
NEW_WEIGHTS = 0xF2


@pytest.fixture
def api(tmp_path):
    api = FakeKube(tmp_path)
    yield api
    api.close()


def add_engine(rig, **settings):
    rig.workers.append(FakeEngine(**settings))
    return rig.workers[-1]


def begin(rig, worker, **fields):
    """A request for which `worker` has made two tokens, and makes no more."""
    made = threading.Event()

    def script(attempt):
        attempt.accept().emit(2)
        made.set()
        attempt.hold()

    worker.script = script
    call = rig.chat(**fields)
    wait_until(made.is_set)
    wait_until(lambda: rig.metric("time_to_first_token_seconds_count"))
    worker.script = healthy
    return call


def reasons(rig):
    return [group["reason"] for group in rig.status()["waiting"]]


def keeps_waiting(rig, reason):
    """For long enough that the wait has been reviewed twice."""
    wait_until(lambda: reasons(rig) == [reason])
    until_s = rig.status()["waiting"][0]["longest_s"] + 1.1
    wait_until(lambda: rig.status()["waiting"][0]["longest_s"] > until_s)
    assert reasons(rig) == [reason]


def make_ready(rig, worker):
    worker.status["state"] = "ready"
    wait_until(lambda: rig.entry(worker)["routable"])


def set_workers(path, *workers):
    path.write_text(json.dumps({"worker": [worker.url for worker in workers]}))


@pytest.mark.parametrize("is_ready_before", [True, False])
def test_an_unstreamed_request_starts_again_on_other_weights(rig, is_ready_before):
    old, new = rig.worker(), rig.worker(fingerprint=NEW_WEIGHTS, state="loading")
    rig.start(routable=1)
    call = begin(rig, old, stream=False)
    if is_ready_before:
        make_ready(rig, new)
    old.kill()
    if not is_ready_before:
        rig.wait_queued(1)
        make_ready(rig, new)
    status, body = call.result()
    (attempt,) = new.attempts
    assert (status, body, attempt.tokens, attempt.fingerprint) == (200, attempt.answer(), [], 0)


def test_unseen_tokens_are_kept_while_no_other_worker_is_ready(rig):
    worker = rig.worker()
    rig.start(NO_GRACE)
    call = begin(rig, worker, stream=False)
    worker.kill()
    keeps_waiting(rig, "any_worker")
    worker.start()
    assert call.result() == (200, worker.attempts[0].answer())
    assert len(worker.attempts[1].tokens) == 2


def test_a_stream_that_has_had_only_keep_alives_starts_again_on_another_engine(rig):
    ours = rig.worker(lambda attempt: attempt.accept().hold(), model="m")
    engine = add_engine(rig, health=503)
    rig.start(routable=1)
    call = rig.chat(model="m")
    wait_until(lambda: ours.attempts and ours.attempts[0].started)
    ours.kill()
    assert call.read_event() == KEEP_ALIVE
    engine.health = 200
    assert call.result() == (200, whole_stream(8))


@pytest.mark.parametrize("how", ["dies", "leaves", "returns with other weights", "is renamed"])
def test_a_stream_whose_weights_are_gone_ends_with_the_reason(rig, tmp_path, how):
    old = rig.worker(model="m")
    new = rig.worker(fingerprint=NEW_WEIGHTS, state="loading", model="m")
    other = rig.worker(fingerprint=0xF3, model="other")
    path = tmp_path / "router.yaml"
    set_workers(path, old, other, *([new] if how in ("dies", "leaves") else []))
    rig.start("--return-timeout=300ms", f"--config={path}", discover=True, routable=2)
    call = begin(rig, old, model="m")
    new.status["state"] = "ready"
    old.kill()
    if how == "leaves":
        set_workers(path, new, other)
    elif how != "dies":
        old.fingerprint = NEW_WEIGHTS
        old.status["model"] = "n" if how == "is renamed" else "m"
        old.start()
    status, error = call.error()
    assert (status, error["code"]) == (200, "cannot_resume")
    assert ("serves its model" if how == "is renamed" else "other weights") in error["message"]
    assert [len(worker.attempts) for worker in (old, new, other)] == [1, 0, 0]


@pytest.mark.parametrize("stream", [True, False])
def test_a_rollout_that_renames_the_model_ends_its_requests_with_the_reason(rig, tmp_path, stream):
    old = rig.worker(model="m")
    new = rig.worker(model="n", fingerprint=NEW_WEIGHTS, state="loading")
    path = tmp_path / "router.yaml"
    set_workers(path, old)
    rig.start(NO_GRACE, f"--config={path}", discover=True, routable=1)
    call = begin(rig, old, model="m", stream=stream)
    old.kill()
    set_workers(path, new)
    wait_for_probes(new, 2)
    keeps_waiting(rig, "any_worker")
    new.status["state"] = "ready"
    status, error = call.error()
    assert (status, error["code"]) == (
        (200, "cannot_resume") if stream else (404, "model_not_found")
    )
    assert "another model have replaced" in error["message"] and new.attempts == []


def test_a_stream_waits_beside_other_weights_for_a_worker_that_is_starting(rig):
    old, new = rig.worker(), rig.worker(fingerprint=NEW_WEIGHTS, state="loading")
    heir = rig.worker(state="loading")
    heir.status["fingerprint"] = None
    rig.start(NO_GRACE, routable=1)
    call = begin(rig, old)
    make_ready(rig, new)
    old.kill()
    keeps_waiting(rig, "starting_worker")
    assert rig.status()["waiting"][0]["worker"] == heir.url
    del heir.status["fingerprint"]
    make_ready(rig, heir)
    assert call.result() == (200, old.attempts[0].answer())


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_models_sole_worker_gets_its_stream_back(rig, tmp_path, is_replaced):
    sole, other = rig.worker(model="m"), rig.worker(model="other", fingerprint=NEW_WEIGHTS)
    heir = rig.worker(model="m") if is_replaced else sole
    path = tmp_path / "router.yaml"
    set_workers(path, sole, other)
    rig.start(NO_GRACE, f"--config={path}", discover=True, routable=2)
    call = begin(rig, sole, model="m")
    sole.kill()
    if is_replaced:
        set_workers(path, other)
        wait_until(lambda: len(rig.status()["workers"]) == 1)
        assert rig.chat(model="m").error()[0] == 404
    keeps_waiting(rig, "any_worker")
    if is_replaced:
        set_workers(path, heir, other)
    else:
        sole.start()
    assert call.result() == (200, sole.attempts[0].answer())
    assert other.attempts == []


def test_a_models_sole_engine_gets_its_stream_back_although_its_port_was_closed(rig):
    plan = []
    sole = TokenEngine(plan)
    rig.workers.append(sole)
    other = add_engine(rig, models=["other"], health=503)
    rig.start(NO_GRACE, routable=1)
    path, body = chat("none", temperature=0, max_tokens=30)
    undisturbed = ask(rig, path, body)
    plan.append((4, lambda request, _: request.hold()))
    call = rig.post(path, json.dumps(body))
    call.read_event()
    other.health = 200
    rig.wait_routable(2)
    sole.kill()
    keeps_waiting(rig, "any_worker")
    sole.start()
    Answer(call.result()[1]).check_equals(undisturbed)


def test_a_silent_pod_counts_as_starting_for_as_long_as_it_is_listed(api, rig):
    def publish(worker, addresses):
        labels = {"kubernetes.io/service-name": "workers"}
        item = {
            "metadata": {"name": f"slice-{worker.port}", "labels": labels},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": worker.port}],
            "endpoints": [{"addresses": addresses}],
        }
        api.put("endpointslices", item)

    old, new = rig.worker(), rig.worker(fingerprint=NEW_WEIGHTS, state="loading")
    for worker in (old, new):
        publish(worker, ["127.0.0.1"])
    flags = [NO_GRACE, f"--service={NAMESPACE}/workers", api.pod_flag()]
    rig.start(*flags, routable=1, environment=api.pod_environment(), discover=True)
    call = begin(rig, old)
    make_ready(rig, new)
    old.kill()
    keeps_waiting(rig, "starting_worker")
    publish(old, [])
    assert call.error()[1]["code"] == "cannot_resume"


@pytest.mark.parametrize("is_first_lost", [False, True])
def test_a_suspect_whose_second_worker_is_lost_does_not_wait_beside_an_idle_one(rig, is_first_lost):
    """If the worker on which it failed is lost too, a third is spared only for a while."""
    tried = []

    def script(attempt):
        tried.append(attempt.worker)
        attempt.accept()
        if len(tried) == 1:
            if is_first_lost:
                attempt.worker.status["state"] = "failed"
            attempt.hand_back(Reason.GROUP_FAILED, Flag.SUSPECT | Flag.FAILED_ALONE)
        elif len(tried) == 2:
            attempt.worker.kill()
        else:
            attempt.finish()

    for _ in range(2 + is_first_lost):
        rig.worker(script)
    rig.start("--return-timeout=1s" if is_first_lost else "--return-timeout=1h")
    call = rig.chat()
    if is_first_lost:
        wait_until(lambda: reasons(rig) == ["second_worker"])
    assert call.result()[0] == 200
    assert len(tried) == 3 and (tried[2] is tried[0]) != is_first_lost


@pytest.mark.parametrize("others", [["a"], ["a", "c"]])
def test_a_model_whose_worker_was_down_at_the_start_waits_for_it(rig, others):
    known = [rig.worker(model=name) for name in others]
    late = rig.worker(model="b")
    late.kill()
    rig.start(routable=len(known))
    wanted, mistyped = rig.chat(model="b"), rig.chat(model="my secret")
    rig.wait_queued(2)
    (group,) = rig.status()["waiting"]
    assert (group["reason"], group["count"]) == ("unknown_worker", 2)
    assert (group["model"], group["worker"]) == (None, late.url)
    assert rig.chat(model="a").result()[0] == 200
    late.start()
    assert wanted.result() == (200, late.attempts[0].answer())
    assert mistyped.error()[1]["code"] == "model_not_found"
    assert sum(len(worker.attempts) for worker in known) == 1


def test_if_that_worker_stays_down_the_request_gets_a_503_that_says_why(rig):
    rig.worker(model="a")
    add_engine(rig, models=["b"]).kill()
    rig.start("--queue-timeout=300ms", routable=1)
    for call in [rig.chat(model="b"), rig.post("/v1/embeddings", '{"model": "b"}')]:
        status, error = call.error()
        assert (status, error["code"]) == (503, "no_worker")
        assert "has not yet said what it serves" in error["message"]


@pytest.mark.parametrize("owner", ["llamacpp", "sglang", "somebody"])
def test_replicas_that_take_any_name_serve_an_alias_while_one_has_never_answered(rig, owner):
    add_engine(rig, owner=owner, has_metrics=False)
    add_engine(rig).kill()
    rig.start(routable=1)
    assert rig.chat(model="alias").result() == (200, whole_stream(8))


def test_a_name_that_an_engine_refuses_waits_for_the_worker_that_has_never_answered(rig):
    def strict(request):
        if request.body["model"] in request.engine.models:
            request.open().finish()
        else:
            request.reply(404, b"{}")

    known, late = add_engine(rig, script=strict), add_engine(rig, script=strict, models=["b"])
    late.kill()
    rig.start(routable=1)
    wanted, mistyped = rig.chat(model="b"), rig.chat(model="c")
    wait_until(lambda: len(known.attempts) == 2)
    keeps_waiting(rig, "unknown_worker")
    assert rig.chat(model="m").result()[0] == 200
    late.start()
    assert wanted.result() == (200, whole_stream(8))
    assert mistyped.error()[1]["code"] == "model_not_found"
    assert len(known.attempts) == 3


def test_the_status_says_what_each_request_waits_for(rig):
    lost, full = rig.worker(model="a"), rig.worker(lambda a: a.accept().hold(), model="b")
    loading = rig.worker(model="c", state="loading")
    rig.start("--max-worker-requests=1", routable=2)
    wait_for_probes(loading, 2)
    calls = [begin(rig, lost, model="a", user="my secret")]
    lost.kill()
    calls += [rig.chat(model=name, user="my secret") for name in "bbbc"]
    rig.wait_queued(4)
    wait_until(lambda: full.attempts)

    groups = sorted(rig.status()["waiting"], key=lambda group: group["model"])
    keys = ["model", "reason", "count", "resumes", "worker", "fingerprint"]
    assert [[group.pop(key) for key in keys] for group in groups] == [
        ["a", "any_worker", 1, 1, lost.url, "00000000000000f1"],
        ["b", "room", 2, 0, None, None],
        ["c", "starting_worker", 1, 0, loading.url, None],
    ]
    assert groups == [{"longest_s": ANY, "message": ANY}] * 3
    assert b"secret" not in rig.get("/status").result()[1]

    text = run_lockstep("status", f"http://127.0.0.1:{rig.port}").stdout
    (row,) = [line.split() for line in text.splitlines() if " room " in line]
    assert (row[0], row[2], " ".join(row[5:])) == ("2", "b", groups[1]["message"])
    for call in calls:
        call.leave()
    wait_until(lambda: rig.status()["waiting"] == [])


def test_the_status_stays_small_however_many_kinds_of_request_wait(rig):
    names = [f"m{number}" for number in range(40)]
    worker = rig.worker(model=names[0], models=names, state="loading")
    rig.start(routable=0)
    wait_for_probes(worker, 2)
    calls = [rig.chat(model=name) for name in names * 3]
    rig.wait_queued(len(calls))
    groups = rig.status()["waiting"]
    assert [group["count"] for group in groups] == [3] * 32 + [24]
    assert groups[-1]["reason"] == "various"
    for call in calls:
        call.leave()
