"""Finding and downloading models, against a hub on loopback and once against the real one."""

import contextlib
import json
import os
import pty
import socket
import ssl
import subprocess
from pathlib import Path

import pytest
from fake_hub import (
    CONTENT,
    DEADLINE_S,
    FILES,
    MODEL,
    REFUSED,
    SMALL,
    WEIGHTS,
    FakeHub,
    Reply,
    User,
    checksum,
    contents,
    wait_until,
)
from paths import DEFAULT_MODEL, tool

INDEX = "model.safetensors.index.json"
UNNEEDED = {
    "README.md": b"words",
    "consolidated.safetensors": b"the same weights again",
    "pytorch_model.bin": b"and again",
    "original/model.safetensors": b"and again",
    "onnx/config.json": b"{}",
}


def index_of(*shards):
    return json.dumps({"weight_map": {f"t{i}": name for i, name in enumerate(shards)}}).encode()


def without(files, unwanted):
    return {name: content for name, content in files.items() if name != unwanted}


@pytest.fixture
def hub():
    with FakeHub({**FILES, **UNNEEDED}) as hub:
        yield hub


@pytest.fixture
def user(tmp_path, hub):
    user = User(tmp_path, hub)
    yield user
    for process in user.processes:
        process.kill()
        process.wait()


@pytest.fixture
def dead_url():
    """A port that is ours and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def ranges(hub):
    return [request.headers.get("range") for request in hub.downloads(WEIGHTS)]


# What is fetched, and where it goes


@pytest.mark.parametrize("redirects", [True, False], ids=["hub", "mirror"])
def test_only_the_needed_files_go_into_the_standard_layout(hub, user, redirects):
    hub.redirects = redirects
    found = user.locate()
    commit = hub.refs["main"]
    snapshot = user.repository / "snapshots" / commit
    size = sum(map(len, FILES.values()))
    assert found == {"folder": str(snapshot), "commit": commit, "done": size, "total": size}
    assert contents(snapshot) == FILES
    assert os.readlink(snapshot / WEIGHTS) == f"../../blobs/{user.blob.name}"
    assert contents(user.repository / "refs") == {"main": commit.encode()}
    assert contents(user.blob.parent) == {checksum(*file): file[1] for file in FILES.items()}
    assert f"downloading {MODEL}" in user.log and "\x1b" not in user.log

    hub.requests.clear()
    assert user.locate()["folder"] == str(snapshot)
    assert len(hub.requests) == 1


def test_the_index_decides_which_shards_are_fetched(hub, user):
    shards = {"a 1#.safetensors": b"first", "b.safetensors": b"second"}
    needed = {**SMALL, **shards, INDEX: index_of(*shards, "b.safetensors")}
    hub.push({**needed, **UNNEEDED})
    folder = Path(user.locate()["folder"])
    assert contents(folder) == needed
    (folder / "b.safetensors").resolve().unlink()
    assert "lacks b.safetensors" in user.refusal(HF_HUB_OFFLINE="1")
    assert user.gets() == needed


def test_weights_can_be_left_out(hub, user):
    assert user.gets("--no-weights") == SMALL
    assert user.gets("--no-weights", HF_HUB_OFFLINE="1") == SMALL
    assert f"lacks {WEIGHTS}" in user.refusal(HF_HUB_OFFLINE="1")
    assert user.gets() == FILES
    hub.push({**FILES, WEIGHTS: b"newer"})
    assert user.gets("--no-weights") == SMALL
    assert user.gets(HF_HUB_OFFLINE="1") == FILES


def test_revisions(hub, user):
    first = hub.refs["main"]
    changed = {**FILES, "tokenizer_config.json": b"{ }"}
    hub.push(changed, ref="refs/pr/1")
    for offline in ["0", "1"]:
        assert user.gets("--revision", "refs/pr/1", HF_HUB_OFFLINE=offline) == changed
        assert user.gets("--revision", first, HF_HUB_OFFLINE=offline) == FILES
    assert list(contents(user.repository / "refs")) == ["refs/pr/1"]
    assert len(hub.downloads(WEIGHTS)) == 1
    assert "no such branch" in user.refusal("--revision", "v9")
    assert "is not a branch" in user.refusal("--revision", "../../x")


@pytest.mark.parametrize(
    ("env", "cache"),
    [
        ({"XDG_CACHE_HOME": "x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "h", "HF_HUB_CACHE": "c"}, "c"),
        ({"HF_HOME": ""}, ".cache/huggingface/hub"),
    ],
)
def test_the_environment_places_the_cache(user, env, cache):
    assert (user.home / user.locate(**env)["folder"]).parents[2] == user.home / cache


def test_a_volume_without_links_holds_the_files_themselves(user):
    folder = Path(user.locate(HF_HUB_DISABLE_SYMLINKS="1")["folder"])
    assert contents(folder) == FILES
    assert not (folder / WEIGHTS).is_symlink()


def test_a_terminal_gets_a_bar(user):
    screen, terminal = pty.openpty()
    process = user.start(stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # EIO, once the program has gone
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    user.finish(process)
    assert b"\r[####################] 100% of 3.0 MB" in shown
    assert shown.endswith(b"\n")


# Refusals


def test_a_folder_is_used_as_it_is(hub, user):
    (user.home / MODEL).mkdir(parents=True)
    assert user.locate() == {"folder": MODEL, "commit": "", "done": 0, "total": 0}
    assert not hub.requests


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("./qwen", "cannot open the model folder ./qwen: No such file"),
        ("models/acme/tiny", "neither a folder nor a hub id"),
        ("acme/../tiny", "neither a folder nor a hub id"),
        ("acme--tiny", "neither a folder nor a hub id"),
        ("", "neither a folder nor a hub id"),
        ("tiny.gguf", "is a file; give the folder"),
    ],
)
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, user, model, cause):
    (user.home / "tiny.gguf").touch()
    assert cause in user.refusal(model=model)
    assert not hub.requests


def test_an_unknown_model_leaves_nothing_behind(user):
    message = user.refusal(model="acme/tiyn")
    assert "no such folder" in message and "no such model" in message and "HF_TOKEN" in message
    assert not user.cache.exists()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({**FILES, "config.json": b'{"architectures": ["GPT2LMHeadModel"]}'}, "GPT2LMHeadModel"),
        ({**SMALL, "pytorch_model.bin": CONTENT}, "PyTorch .bin"),
        ({"tiny-q4.gguf": CONTENT}, "GGUF"),
        (without(FILES, "tokenizer.json"), "has no tokenizer.json"),
        (
            {**SMALL, INDEX: index_of("a.safetensors", "b.safetensors"), "a.safetensors": CONTENT},
            "has no b.safetensors",
        ),
        (
            {**SMALL, INDEX: index_of("../../../a.safetensors"), "../../../a.safetensors": CONTENT},
            "directly inside the folder",
        ),
    ],
    ids=["architecture", "bin", "gguf", "tokenizer", "shard", "escape"],
)
def test_an_unusable_model_is_refused_before_its_weights_are_fetched(hub, user, files, cause):
    hub.push(files)
    assert cause in user.refusal()
    assert all(request.server == "hub" for request in hub.requests)


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"X-Linked-ETag": '"../../../escaped"'}, "is no checksum"),
        ({"X-Linked-Size": 10**15}, "needs 1000000.00 GB more"),
        ({"X-Linked-Size": 10**30}, "no usable size"),
        ({"X-Linked-Size": 1000}, "more than the 1000 bytes"),
    ],
)
def test_the_description_of_a_file_is_checked(hub, user, headers, cause):
    hub.fault(WEIGHTS, lambda reply: reply.headers.update(headers), method="HEAD", status=[302])
    assert cause in user.refusal()
    assert not user.blob.exists()


@pytest.mark.parametrize(
    "body", [b"<html>Sign in</html>", b'{"sha": "../..", "siblings": [{"rfilename": "a"}]}']
)
def test_the_listing_is_checked(hub, user, body):
    hub.alter("/main", body=body)
    assert "did not answer with a commit" in user.refusal()


def test_redirects_are_bounded_and_stay_on_http(hub, user):
    hub.fault("/main", lambda _: Reply(302, {"Location": (user.home / "file").as_uri()}))
    assert "not https" in user.refusal()
    hub.fault("/main", lambda _: Reply(302, {"Location": "main"}), times=100)
    assert "lead nowhere" in user.refusal()


# Tokens and TLS


def test_a_gated_model_is_explained(hub, user):
    hub.gate = "hf_right"
    message = user.refusal()
    assert f"gated: accept its terms at {hub.url}/{MODEL}, and set HF_TOKEN" in message
    assert "HTTP 401" in message
    message = user.refusal(HF_TOKEN="hf_wrong")
    assert "has not been granted access" in message and "HTTP 403" in message
    assert "hf_wrong" not in user.log


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(hub, user, source):
    hub.gate = "hf_right"
    user.cache.parent.mkdir(parents=True)
    (user.cache.parent / "token").write_bytes(b"hf_right\r\n" if source == "file" else b"hf_stale")
    assert user.gets(HF_TOKEN="hf_right\n" if source == "variable" else "") == FILES
    seen = {(request.server, request.headers.get("authorization")) for request in hub.requests}
    assert seen == {("hub", "Bearer hf_right"), ("cdn", None)}


def test_a_token_cannot_add_a_header(hub, user):
    assert "copy it again" in user.refusal(HF_TOKEN="hf_one\r\nX-Two: 2")
    assert "hf_one" not in user.log
    assert not hub.requests


def test_certificates_are_checked_and_tls_is_never_dropped(user):
    key, certificate = str(user.home / "key.pem"), str(user.home / "certificate.pem")
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext"
    subprocess.run(
        [*command.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with FakeHub(FILES, tls) as hub:
        user.env["HF_ENDPOINT"] = hub.url + "/"
        assert "SSL_CERT_FILE" in user.refusal()
        assert "not https" in user.refusal(SSL_CERT_FILE=certificate)
        hub.redirects = False
        assert user.gets(CURL_CA_BUNDLE=certificate) == FILES


# Failures on the way


@pytest.mark.parametrize("redirects", [True, False], ids=["hub", "mirror"])
def test_cuts_are_resumed_for_as_long_as_the_download_advances(hub, user, redirects):
    hub.redirects = redirects
    hub.alter(WEIGHTS, cut_at=400_000, times=6)
    assert user.gets() == FILES
    assert ranges(hub) == [None] + [f"bytes={400_000 * cut}-" for cut in range(1, 7)]
    assert "secret" not in user.log


def test_a_killed_download_is_resumed_by_the_next(hub, user):
    hub.hold(WEIGHTS, at=1_500_000)
    process = user.start()
    user.wait_for_bytes(1_500_000)
    process.kill()
    assert "has no revision" in user.refusal(HF_HUB_OFFLINE="1")
    assert user.gets() == FILES
    assert ranges(hub) == [None, "bytes=1500000-"]


@pytest.mark.parametrize(
    "reply",
    [
        Reply(200, body=CONTENT),
        Reply(206, {"Content-Range": "bytes 5-2999999/3000000"}, CONTENT[5:]),
        Reply(416),
    ],
    ids=["whole", "other", "refused"],
)
def test_a_server_that_cannot_resume_starts_over(hub, user, reply):
    user.leave_partial(CONTENT[:1000])
    hub.fault(WEIGHTS, lambda _: reply)
    assert user.gets() == FILES
    assert "checksum" not in user.log


@pytest.mark.parametrize("partial", [b"junk", CONTENT + b"!", CONTENT], ids=["bad", "long", "done"])
def test_whatever_was_left_behind_the_result_is_right(hub, user, partial):
    user.leave_partial(partial)
    assert user.gets() == FILES
    assert bool(hub.downloads(WEIGHTS)) == (partial != CONTENT)


@pytest.mark.parametrize("name", [WEIGHTS, "tokenizer.json"], ids=["sha256", "sha1"])
def test_wrong_content_never_enters_the_cache(hub, user, name):
    hub.alter(name, body=FILES[name][:-1] + b"?", times=2)
    assert f"{name}: it failed its checksum" in user.refusal()
    assert not list(user.blob.parent.glob(checksum(name, FILES[name]) + "*"))


def test_passing_faults_are_retried(hub, user):
    hub.fault("/main", lambda _: Reply(429, {"Retry-After": 2}))
    hub.alter("/main", cut_at=10)
    hub.fault("config.json", lambda _: Reply(503), method="HEAD")
    hub.fault(WEIGHTS, lambda _: Reply(403, body=b"the signature has expired"))
    assert user.gets() == FILES
    assert "HTTP 429; trying again in 2.0 s" in user.log
    assert user.log.count("trying again") == 4


def test_a_stalled_download_is_given_up_and_resumed(hub, user):
    hub.hold(WEIGHTS, at=1000)
    assert user.gets(HF_HUB_DOWNLOAD_TIMEOUT="2") == FILES
    assert "nothing arrived for 2 s" in user.log
    assert "bytes=1000-" in ranges(hub)


def test_retries_end_and_name_the_host_without_its_password(user, dead_url):
    message = user.refusal(HF_ENDPOINT=dead_url.replace("//", "//me:secret@"))
    assert message.startswith(f"cannot get {MODEL}: {dead_url}: ")
    assert user.log.count("trying again") == 4
    assert "secret" not in user.log


def test_cancelling_ends_a_download_and_keeps_its_bytes(hub, user):
    hub.hold(WEIGHTS, at=1000)
    process = user.start(HF_HUB_DOWNLOAD_TIMEOUT="600")
    user.wait_for_bytes(1000)
    process.terminate()
    assert "cancelled" in user.finish(process, REFUSED)
    assert user.partial.read_bytes() == CONTENT[:1000]


# The cached copy


def test_offline_mode_sends_nothing(hub, user):
    assert "HF_HUB_OFFLINE" in user.refusal(HF_HUB_OFFLINE="1")
    assert not hub.requests
    user.locate()
    hub.requests.clear()
    assert user.gets(HF_HUB_OFFLINE="True") == FILES
    assert not hub.requests


def test_the_cached_copy_serves_when_the_hub_is_down(user, dead_url):
    user.locate()
    assert user.gets(HF_ENDPOINT=dead_url) == FILES
    assert "using the cached copy" in user.log and "trying again" not in user.log


def test_a_failed_update_leaves_the_old_copy_in_use(hub, user):
    user.locate()
    newer = {**FILES, WEIGHTS: b"newer"}
    hub.push(newer)
    hub.alter(WEIGHTS, body=b"wrong", times=2)
    assert user.gets() == FILES
    assert user.gets(HF_HUB_OFFLINE="1") == FILES
    assert user.gets() == newer
    assert user.gets(HF_HUB_OFFLINE="1") == newer


@contextlib.contextmanager
def read_only_cache(user):
    if os.geteuid() == 0:
        user.wrapper = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    subprocess.run(["chmod", "-R", "a-w", user.cache], check=True)
    try:
        yield
    finally:
        subprocess.run(["chmod", "-R", "u+w", user.cache], check=True)


def test_a_read_only_cache(hub, user):
    user.locate()
    with read_only_cache(user):
        assert user.gets() == FILES
        assert user.log == ""
        hub.push({**FILES, WEIGHTS: b"newer"})
        assert user.gets() == FILES
        assert "using the cached copy" in user.log and "Permission denied" in user.log
        assert "HF_HOME can name another place" in user.refusal("--revision", hub.refs["main"])


def test_a_cached_copy_without_added_tokens_serves_until_it_can_get_them(hub, user, dead_url):
    whole = {**FILES, "added_tokens.json": b'{"<x>": 31}'}
    hub.push(whole)
    os.unlink(f"{user.locate()['folder']}/added_tokens.json")
    assert user.gets(HF_HUB_OFFLINE="1") == user.gets(HF_ENDPOINT=dead_url) == FILES
    with read_only_cache(user):
        assert user.gets() == user.gets("--revision", hub.refs["main"]) == FILES
        assert "using the cached copy" in user.log
    assert user.gets() == whole


# Sharing the cache


def wait_for_log(process, text):
    assert any(text in line for line in iter(process.stderr.readline, ""))


def test_sixteen_processes_share_one_download(hub, user):
    release = hub.hold(WEIGHTS, at=1_000_000)
    user.env["HF_HUB_DOWNLOAD_TIMEOUT"] = "600"
    processes = [user.start() for _ in range(16)]
    for process in processes:
        wait_for_log(process, WEIGHTS)
    release.set()
    for process in processes:
        assert contents(user.finish(process)["folder"]) == FILES
    assert {name: len(hub.downloads(name)) for name in FILES} == {
        name: 1 if content else 0 for name, content in FILES.items()
    }


def test_cancelling_ends_the_wait_for_a_lock(user):
    with user.holding_the_lock():
        process = user.start()
        wait_for_log(process, "waiting for another process")
        process.terminate()
        assert "cancelled" in user.finish(process, REFUSED)


@pytest.mark.slow
def test_a_lock_whose_holder_is_stuck_is_named(user):
    with user.holding_the_lock():
        assert f"another process holds {user.lock}" in user.refusal(HF_HUB_DOWNLOAD_TIMEOUT="1")


def test_huggingface_hub_reads_our_cache_and_respects_our_lock(hub, user):
    release = hub.hold(WEIGHTS, at=1000)
    ours = user.start(HF_HUB_DOWNLOAD_TIMEOUT="600")
    user.wait_for_bytes(1000)
    theirs = user.python(
        "import filelock\n"
        "try:\n"
        f"    filelock.FileLock({str(user.lock)!r}).acquire(timeout=0)\n"
        "except filelock.Timeout:\n"
        "    print('locked')"
    )
    assert theirs.communicate(timeout=DEADLINE_S)[0] == "locked\n"
    release.set()
    folder = user.finish(ours)["folder"]

    theirs = user.python(
        "scan = hub.scan_cache_dir()\n"
        "print(scan.warnings, [(repo.repo_id, list(repo.refs)) for repo in scan.repos])\n"
        f"print(hub.hf_hub_download({MODEL!r}, {WEIGHTS!r}))",
        HF_HUB_OFFLINE="1",
    )
    assert theirs.communicate(timeout=DEADLINE_S)[0].splitlines() == [
        f"[] [('{MODEL}', ['main'])]",
        f"{folder}/{WEIGHTS}",
    ]


def test_we_wait_for_huggingface_hub_and_use_its_files(hub, user):
    release = hub.hold(WEIGHTS, at=1000)
    theirs = user.python(
        f"for name in {list(FILES)!r}: hub.hf_hub_download({MODEL!r}, name)",
        HF_HUB_DOWNLOAD_TIMEOUT="600",
    )
    user.processes.append(theirs)
    wait_until(lambda: hub.downloads(WEIGHTS))
    ours = user.start()
    wait_for_log(ours, "waiting for another process")
    release.set()
    assert contents(user.finish(ours)["folder"]) == FILES
    assert theirs.wait(DEADLINE_S) == 0
    assert len(hub.downloads(WEIGHTS)) == len(hub.downloads("tokenizer.json")) == 1


@pytest.mark.hub
@pytest.mark.slow
def test_the_default_model_downloads_and_loads(tmp_path):
    def run(name, *arguments):
        env = {**os.environ, "HF_HUB_CACHE": str(tmp_path)}
        return json.loads(subprocess.check_output([tool(name), *arguments], env=env))

    folder = run("model_locate", DEFAULT_MODEL)["folder"]
    assert {"config.json", "tokenizer.json", WEIGHTS} <= set(os.listdir(folder))
    assert run("model_inspect", "config", folder)["parameters"] == 134_515_008
    assert run("model_inspect", "weights", folder)["type"] == "bfloat16"
    (Path(folder) / WEIGHTS).resolve().unlink()  # pytest keeps its last temporary folders
