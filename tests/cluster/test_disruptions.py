"""Under streaming load, nothing that is done to a ModelServer fails or cuts a request."""

import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, IncompleteRead

import pytest
from kube import DEADLINE_S, PORT, attempt, condition, eventually, fetch, holds, name_of, names
from load import (
    LONG_TOKENS,
    SHORT_TOKENS,
    Load,
    answer,
    braked_args,
    chat_body,
    undisturbed_answers,
)
from release import Release, is_leaving, processes, small_spec

RESUMES = "lockstep_router_resumes_total"


def test_scaling_from_two_to_four_to_one(chat, expected):
    with Load(chat, [expected]) as load:
        chat.scale(4)
        chat.wait_ready()
        for worker in chat.pods("worker"):
            eventually(lambda pod=worker: chat.status_of(pod)["ranks"][0]["step"] > 0, "its work")
        load.assert_open()

    with Load(chat, [expected]) as load:
        chat.scale(1)
        chat.wait_ready()
        staying = names(pod for pod in chat.pods("worker") if not is_leaving(pod))
        leaving = [pod for pod in load.workers if name_of(pod) not in staying]
        assert len(leaving) == 3
        assert load.wait_for_drain(leaving)
        load.release()
        chat.wait_settled()
    assert len(chat.pods("worker")) == 1
    assert len(chat.pods("router")) == 2


def test_rolling_update_of_workers_and_routers(chat, expected):
    routers = chat.pods("router")
    change = {"podAnnotations": {"test/update": "1"}}
    with Load(chat, [expected]) as load:
        chat.upgrade(**change, router={**chat.values["modelServer"]["router"], **change})
        assert load.wait_for_drain(load.workers)
        assert load.wait_for_drain(routers)
        load.release()
        chat.wait_settled()
    assert not names(load.workers + routers) & names(chat.pods("worker") + chat.pods("router"))


def test_change_of_model(chat, expected, answers_by_model):
    with Load(chat, [expected]) as load:
        chat.upgrade(model="/models/second")
        assert load.wait_for_drain(load.workers)
        load.finish_long_streams()
        assert all(text == expected[key] for key, text in load.answers if key[1] == LONG_TOKENS)
        chat.wait_settled()
        changed = answers_by_model["/models/second"] = undisturbed_answers(chat)
        load.expected.append(changed)
    assert all(changed[key] != expected[key] for key in expected)
    last_key, last_text = load.answers[-1]
    assert last_text == changed[last_key]


def test_old_pods_keep_serving_when_the_new_model_does_not_exist(chat, expected):
    good_values = chat.values
    with Load(chat, [expected]) as load:
        chat.upgrade(model="/models/missing")
        eventually(lambda: holds(chat.get(), "Degraded"), "Degraded")
        server = chat.get()
        assert "/models/missing" in condition(server, "Degraded")["message"]
        assert holds(server, "Available") and not holds(server, "Ready")

        chat.namespace.helm("rollback", chat.name)
        chat.values = good_values
        chat.wait_ready()
        load.assert_open()
    staying = [pod for pod in chat.pods("worker") if not is_leaving(pod)]
    assert names(staying) == names(load.workers)


def test_deleted_worker_pod_finishes_its_streams(chat, expected):
    with Load(chat, [expected]) as load:
        chat.namespace.kubectl("delete", "pod", name_of(load.busiest), "--wait=false")
        assert load.wait_for_drain([load.busiest])
        load.release()
        chat.wait_settled()
    assert name_of(load.busiest) not in names(chat.pods("worker"))


def test_force_deleted_worker_pod(chat, expected):
    resumes = chat.router_total(RESUMES)
    with Load(chat, [expected]) as load:
        chat.namespace.kubectl(
            "delete", "pod", name_of(load.busiest), "--force", "--grace-period=0"
        )
        eventually(lambda: not processes(load.busiest), "the kubelet to kill it")
        eventually(lambda: chat.router_total(RESUMES) > resumes, "its streams to move")
        load.release()
        chat.wait_settled()


@pytest.fixture
def watchful(chat):
    """Its workers find a stall soon enough to wait for."""
    chat.upgrade(extraArgs=braked_args(15))
    chat.wait_settled()
    yield
    chat.upgrade(extraArgs=braked_args())


def test_frozen_rank_is_named_and_its_streams_go_on(chat, watchful, expected, prometheus):
    prometheus.wait_for_samples(chat)
    resumes = chat.router_total(RESUMES)

    with Load(chat, [expected]) as load:
        pod = load.busiest
        before = chat.status_of(pod)
        load.release(frozen=processes(pod)[before["ranks"][1]["pid"]])
        eventually(lambda: chat.status_of(pod)["restarts"] > before["restarts"], "new ranks")
        load.finish_long_streams()
        chat.wait_ready()
    assert chat.router_total(RESUMES) > resumes

    event = rf"Warning +RankStalled .*node node, pod {name_of(pod)}, rank 1, device cpu"
    print(eventually(lambda: re.search(event + ".*", chat.describe()), "the Event")[0])
    incident = eventually(lambda: chat.get()["status"].get("lastIncident"), "the last incident")
    assert (incident["pod"], incident["rank"]) == (name_of(pod), 1)
    (container,) = chat.namespace.get("pods", name_of(pod))["status"]["containerStatuses"]
    assert container["restartCount"] == 0

    alert = (
        'ALERTS{alertname="LockstepRankStalled", alertstate="firing", namespace="serving",'
        f' model_server="chat", node="node", pod="{name_of(pod)}", rank="1"}}'
    )
    eventually(lambda: prometheus.query(alert), "the alert")


def test_killed_supervisor(chat, expected):
    resumes = chat.router_total(RESUMES)
    with Load(chat, [expected]) as load:
        os.kill(processes(load.busiest)[1], signal.SIGKILL)
        eventually(lambda: chat.router_total(RESUMES) > resumes, "its streams to move")
        load.release()
        chat.wait_settled()


def test_evicted_worker_hands_its_streams_over_when_its_drain_ends(namespace, models):
    namespace.claim("models", models)
    release = Release(namespace, "brief")
    release.install(
        {"modelServer": small_spec(replicas=2, drainTimeoutSeconds=1, extraArgs=braked_args())}
    )
    release.wait_ready()

    def evict(pod):
        path = f"/api/v1/namespaces/{namespace.name}/pods/{name_of(pod)}/eviction"
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
        return attempt("kubectl", "create", "--raw", path, "-f", "-", stdin=json.dumps(body))

    with Load(release, [undisturbed_answers(release)]) as load:
        eventually(lambda: evict(load.busiest).returncode == 0, "the disruption budget")
        eventually(lambda: release.router_total(RESUMES + '{reason="drained"}'), "the hand-over")
        load.assert_open()


def test_a_killed_router_cuts_its_streams_and_the_load_notices(chat, expected):
    with pytest.raises((IncompleteRead, ConnectionResetError)), Load(chat, [expected]):
        for router in chat.pods("router"):
            os.kill(processes(router)[1], signal.SIGKILL)
    # Restarted in place, they can answer before the Service hears of their deaths and drops them.
    chat.namespace.kubectl("delete", "pod", *names(chat.pods("router")))
    chat.wait_settled()


def test_a_resumable_stream_outlives_every_router_pod(chat, expected):
    body = json.dumps(chat_body(1, LONG_TOKENS, stream=True))

    def send(headers):
        link = HTTPConnection(chat.host(), PORT, timeout=DEADLINE_S)
        link.request("POST", "/v1/chat/completions", body, chat.headers | headers)
        response = link.getresponse()
        assert response.status == 200, response.read()
        return response

    with send({"X-Resumable": "1"}) as response:
        seen = b"".join(response.readline() for _ in range(30)).decode()
        routers = chat.pods("router")
        for router in routers:
            os.kill(processes(router)[1], signal.SIGKILL)
    chat.namespace.kubectl("delete", "pod", *names(routers))
    chat.wait_settled()
    with send({"Last-Event-ID": re.findall("(?m)^id: (.*)", seen)[-1]}) as response:
        *events, done = re.findall("(?m)^data: (.*)", seen + response.read().decode())

    chunks = list(map(json.loads, events))
    assert done == "[DONE]" and len({chunk["id"] for chunk in chunks}) == 1
    text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    assert text == expected[1, LONG_TOKENS]


def test_operator_restart_touches_nothing(chat, expected):
    def leader():
        return chat.namespace.get("leases", "lockstep-operator-chat")["spec"].get("holderIdentity")

    def generations():
        return [each["metadata"]["generation"] for each in chat.namespace.list("deployments")]

    first_leader, before, pods = leader(), generations(), chat.pods("worker") + chat.pods("router")
    with Load(chat, [expected]) as load:
        chat.namespace.kubectl("delete", "pod", *names(chat.operators()))
        eventually(lambda: leader() not in (first_leader, None, ""), "a new leader")
        eventually(lambda: chat.operators() and holds(chat.operators()[0], "Ready"), "its caches")
        assert generations() == before
        chat.scale(3)
        chat.wait_ready()
        load.assert_open()
    assert names(pods) < names(chat.pods("worker") + chat.pods("router"))


def test_request_at_zero_workers_wakes_the_autoscaler_and_is_answered(chat, expected, prometheus):
    """KEDA's part is played here: it runs the trigger's query and sets the target's scale."""
    scaled = chat.namespace.get("scaledobjects", chat.name)["spec"]
    query, target = scaled["triggers"][0]["metadata"]["query"], scaled["scaleTargetRef"]
    prometheus.wait_for_samples(chat)
    answer(chat)
    eventually(lambda: prometheus.values(query) == [1], "a request that fell between scrapes")

    def is_idle():
        """Listing the models is no work. The window is cut short, to save waiting it out."""
        assert fetch(chat.host(), "/v1/models", headers=chat.headers)[0] == 200
        return prometheus.values(query.replace("[2m]", "[5s]")) == [0]

    eventually(is_idle, "the query to reach zero")
    chat.scale(0)
    chat.wait_ready()

    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(answer, chat) for _ in range(3)]
        eventually(lambda: prometheus.values(query) == [3], "the query to count the queue")
        chat.wait_settled()
        assert not chat.pods("worker") and not any(future.done() for future in waiting)
        group, version = target["apiVersion"].split("/")
        resource = f"{target['kind']}.{version}.{group}/{target['name']}"
        chat.namespace.kubectl("scale", resource, "--replicas=2")
        assert [future.result() for future in waiting] == [expected[1, SHORT_TOKENS]] * 3
