"""The names, context and default length that a worker takes from its settings and its folder."""

import json
import shutil

import pytest


@pytest.mark.parametrize("value", ["auto", "-1"])
def test_an_automatic_context_is_the_longest_that_fits(fleet, value):
    flag = f"--max-model-len={value}"
    assert fleet.worker(flag).status()["max_model_len"] == 4096
    worker = fleet.worker(flag, fleet.kv_cache_size(tokens=96))
    assert worker.status()["max_model_len"] == 96
    usage = worker.complete([5] * 90, max_tokens=50, ignore_eos=True).json()["usage"]
    assert usage["total_tokens"] == 96
    assert worker.complete([5] * 96).status == 400


def test_every_name_is_listed_and_served(fleet):
    worker = fleet.worker("--served-model-name=alias")
    assert (worker.status()["model"], worker.status()["models"]) == ("tiny", ["tiny", "alias"])
    assert [card["id"] for card in worker.call("/v1/models").json()["data"]] == ["tiny", "alias"]
    assert worker.call("/v1/models/alias").json()["id"] == "alias"
    assert worker.complete("Hi", model="alias").json()["model"] == "tiny"
    assert worker.call("/tokenize", {"prompt": "Hi", "model": "alias"}).status == 200
    assert (worker.probe("/v1/models/third"), worker.complete("Hi", model="third").status) == (
        404,
        404,
    )


def test_max_new_tokens_is_the_default_of_a_chat_and_no_ceiling(fleet, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"max_new_tokens": 7}))
    worker = fleet.worker(model=folder)
    calls = [
        worker.chat("Hi", ignore_eos=True),
        worker.chat("Hi", ignore_eos=True, max_tokens=20),
        worker.complete("Hi", ignore_eos=True),
        worker.chat("Hi", ignore_eos=True, min_tokens=9),
        worker.chat("Hi", ignore_eos=True, min_tokens=2),
    ]
    assert [call.json()["usage"]["completion_tokens"] for call in calls] == [7, 20, 16, 9, 7]
