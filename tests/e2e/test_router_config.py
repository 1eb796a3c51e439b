"""The router's --config file, which it reads again when it changes."""

import threading

from stub_server import refusal, run_lockstep
from waiting import wait_until


def listing(*workers):
    return "# The fleet\nworker:\n" + "".join(f"  - {worker.url}\n" for worker in workers)


def start(rig, path, text):
    path.write_text(text)
    rig.start(f"--config={path}", discover=True, routable=text.count("http://"))


def urls(rig):
    return {entry["url"] for entry in rig.status()["workers"]}


def test_workers_and_tuning_follow_the_file_and_streams_carry_on(rig, tmp_path):
    release = threading.Event()
    old = rig.worker(lambda attempt: attempt.accept().emit(1).hold(release).finish())
    new = rig.worker(state="loading")
    path = tmp_path / "router.yaml"
    start(rig, path, listing(old))
    call = rig.chat()
    call.read_event()

    # As the kubelet updates a mounted ConfigMap.
    (tmp_path / "next").write_text(listing(new) + "max_queued_requests: 0\napi-key: secret\n")
    (tmp_path / "link").symlink_to("next")
    (tmp_path / "link").replace(path)
    wait_until(lambda: "reloaded" in rig.log())
    assert urls(rig) == {new.url}
    assert rig.chat().error()[1]["code"] == "queue_full"
    assert "--api-key has changed, which takes a restart" in rig.log()
    assert "secret" not in rig.log()
    release.set()
    assert call.result() == (200, old.attempts[0].answer())


def test_a_reload_keeps_every_key_and_notices_a_change_in_any(rig, tmp_path):
    path, text = tmp_path / "router.yaml", listing(rig.worker())
    rig.headers = {"Authorization": "Bearer secret-b"}
    start(rig, path, text + "api-key: [secret-a, secret-b]\n")
    for count, keys in enumerate(["[secret-a, secret-b]", "[secret-a, secret-c]"], 1):
        (tmp_path / "next").write_text(f"{text}api-key: {keys}\n")
        (tmp_path / "next").replace(path)
        wait_until(lambda expected=count: rig.log().count("reloaded") == expected)
        assert rig.log().count("--api-key has changed, which takes a restart") == count - 1
        assert rig.get("/status").result()[0] == 200
    assert "secret" not in rig.log()


def test_a_bad_file_keeps_the_old_settings_and_names_the_line(rig, tmp_path):
    kept, other = rig.worker(), rig.worker()
    path = tmp_path / "router.yaml"
    start(rig, path, listing(kept))
    cases = [
        (listing(other) + "polcy: least-load\n", "line 4: "),
        (listing(other) + "\npolicy: fastest\n", "line 5: "),
        (listing(other) + "\n\n  - ftp://w\n", "line 6: --worker"),
        (listing(other) + "\n\n\nwarm-up: '3s\n", "line 7: invalid YAML"),
        ("", "name the workers"),
        (None, "No such file"),
    ]
    for count, (text, message) in enumerate(cases, 1):
        if text is None:
            path.unlink()
        else:
            (tmp_path / "next").write_text(text)
            (tmp_path / "next").replace(path)
        wait_until(lambda expected=message: expected in rig.log())
        assert rig.metric("reloads_total", outcome="refused") == count
        assert urls(rig) == {kept.url}
        assert rig.chat().result()[0] == 200
    path.write_text(listing(kept, other))
    rig.wait_routable(2)


def test_a_bad_worker_in_the_first_file_names_its_line(tmp_path):
    path = tmp_path / "router.yaml"
    path.write_text("port: 0\nworker-dns:\n  - pods:80\n  - pods\n")
    assert f"{path}: line 4: --worker-dns" in refusal(run_lockstep("router", "--config", path))
