"""What rules a hub model out is found before its weights are downloaded."""

import functools
import json
import math
import struct

import pytest
import tokenizer_files
from fake_hub import CONFIG, MODEL, WEIGHTS, FakeHub, Reply, contents
from gpu_machines import machine, needs_emulator
from stub_server import run_lockstep

INDEX = "model.safetensors.index.json"
SHARDS = ["a.safetensors", "b.safetensors"]
FIRST_BYTES = 65536
UP = "model.layers.0.mlp.up_proj.weight"
HEAD = "lm_head.weight"
SHAPES = {
    "model.embed_tokens.weight": [32, 8],
    "model.norm.weight": [8],
    "model.layers.0.input_layernorm.weight": [8],
    "model.layers.0.post_attention_layernorm.weight": [8],
    **{f"model.layers.0.self_attn.{part}_proj.weight": [8, 8] for part in "qkvo"},
    "model.layers.0.mlp.gate_proj.weight": [16, 8],
    "model.layers.0.mlp.down_proj.weight": [8, 16],
    UP: [16, 8],
    HEAD: [32, 8],
}
LEFTOVERS = (".safetensors", ".incomplete")
COMMANDS = {
    "worker": ["worker", "--port=0"],
    "serve": ["serve", "--port=0"],
    "doctor": ["doctor"],
    "latency": ["bench", "latency", "--input-len=4", "--output-len=2"],
}


def header_of(shapes, dtypes=None, padding=0):
    """The start of a safetensors file, and the size of the rest."""
    header, end = {}, 0
    for name, shape in shapes.items():
        dtype = (dtypes or {}).get(name, "BF16")
        size = math.prod(shape) * (2 if dtype.endswith("16") else 1)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]}
        end += size
    text = json.dumps(header).encode() + b" " * padding
    return struct.pack("<Q", len(text)) + text, end


def safetensors(shapes, **options):
    header, size = header_of(shapes, **options)
    return header + b"\x3c" * size


def sharded(shards, **options):
    places = {tensor: name for name, shapes in shards.items() for tensor in shapes}
    files = {name: safetensors(shapes, **options) for name, shapes in shards.items()}
    return {**files, INDEX: json.dumps({"weight_map": places}).encode()}


def in_two(shapes, **options):
    pairs = list(shapes.items())
    return sharded(dict(zip(SHARDS, [dict(pairs[:5]), dict(pairs[5:])], strict=True)), **options)


@functools.cache
def tokenizer():
    return tokenizer_files.build("llama3").to_str().encode()


def described(**config):
    return {
        "config.json": json.dumps(CONFIG | config).encode(),
        "tokenizer.json": tokenizer(),
    }


def model(shapes=SHAPES, dtypes=None, padding=0, **config):
    return described(**config) | in_two(shapes, dtypes=dtypes, padding=padding)


@pytest.fixture
def hub():
    with FakeHub(model()) as hub:
        yield hub


@pytest.fixture
def settings(hub, tmp_path):
    places = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "hub")}
    return places | {"HF_HUB_OFFLINE": "0", "HF_TOKEN": "", "no_proxy": "*"}


@pytest.fixture
def run(settings):
    def run(command, *flags, **environment):
        return run_lockstep(
            *COMMANDS[command], f"--model={MODEL}", *flags, **settings | environment
        )

    return run


@pytest.fixture
def refusal(run, hub, tmp_path):
    def refusal(command, *flags, **environment):
        result = run(command, *flags, **environment)
        assert result.returncode == 1, result
        assert not fetched(hub)
        assert not [path for path in tmp_path.rglob("*") if path.suffix in LEFTOVERS]
        return " ".join(result.stdout.split()) + result.stderr

    return refusal


def fetched(hub, preview=False):
    names = [name for name in hub.commits[hub.refs["main"]] if name.endswith(".safetensors")]
    return [name for name in names for _ in hub.downloads(name, preview)]


@pytest.fixture
def serves(fleet, settings):
    def serves(*flags, **environment):
        fleet.worker("--threads=1", *flags, model=MODEL, environment=settings | environment)

    return serves


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--tp=3", "must be from 1 to 2"),
        ("--max-model-len=5000", "more than the model's 2048 positions"),
        ("--quantization=awq", "awq"),
    ],
)
def test_a_flag_that_the_config_rules_out(hub, refusal, flag, cause):
    assert cause in refusal("worker", flag)
    assert not fetched(hub, preview=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_looks_at_the_headers(hub, refusal, command):
    hub.push(model(SHAPES | {UP: [8, 16]}))
    assert UP in refusal(command)
    assert fetched(hub, preview=True) == SHARDS


FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: model({name: SHAPES[name] for name in SHAPES if name != UP}), f"lack {UP}"),
        (lambda: model(SHAPES | {"model.adapter": [4]}), "hold model.adapter"),
        (lambda: model(dtypes={UP: "F8_E4M3"}), "has no quantization_config"),
        (lambda: model(dtypes={UP: "F8_E4M3"}, quantization_config=FP8), "weight_scale"),
        (lambda: model(quantization_config=FP8), "but no weight is"),
        (lambda: model() | {SHARDS[1]: model()[SHARDS[1]][:-1]}, "1 byte shorter"),
        (lambda: model() | {SHARDS[1]: b"\xff" * 100}, "not a safetensors file"),
        (lambda: model() | {SHARDS[1]: b""}, SHARDS[1]),
        (lambda: described() | {WEIGHTS: safetensors(SHAPES | {UP: [8, 16]})}, UP),
        (lambda: model() | {"tokenizer.json": b'{"model": {"type": "WordPiece"}}'}, "WordPiece"),
        (lambda: model() | {"chat_template.jinja": b"{% if %}"}, "line 1"),
        (lambda: model() | {"processor_config.json": b'{"chat_template": "{% if %}"}'}, "line 1"),
        (lambda: model() | {"quantize_config.json": b'{"bits": 3, "group_size": 8}'}, "bits"),
    ],
)
def test_files_that_would_not_load(hub, refusal, make, cause):
    hub.push(make())
    assert cause in refusal("worker")


def test_weights_that_cannot_fit_the_memory(hub, refusal):
    sizes = {"vocab_size": 1 << 22, "hidden_size": 1 << 17, "head_dim": 4}
    grow = {32: 1 << 22, 8: 1 << 17}
    shapes = {name: [grow.get(side, side) for side in shape] for name, shape in SHAPES.items()}
    for part in "qkvo":
        shapes[f"model.layers.0.self_attn.{part}_proj.weight"][part == "o"] = 8
    header, size = header_of(shapes)
    start = header.ljust(FIRST_BYTES, b"\0")
    hub.push(described(**sizes) | {WEIGHTS: start})
    whole = {"X-Linked-Size": len(header) + size}
    hub.fault(WEIGHTS, lambda reply: reply.headers.update(whole), method="HEAD", status=[302])
    assert "the weights take 2048.0 GiB" in refusal("worker")


def test_a_batch_that_would_not_fit(refusal):
    assert "the context holds 4" in refusal("latency", "--max-model-len=4")


@needs_emulator
@pytest.mark.parametrize(
    ("config", "flags", "cause"),
    [
        ({}, [], "heads have size 4, and on a GPU"),
        ({}, ["--dtype=float32"], "is for CPUs"),
        *(
            ({"architectures": [name]}, ["--dtype=half"], f"{name} overflow --dtype float16")
            for name in ["Gemma3ForCausalLM", "Gemma4ForCausalLM", "GptOssForCausalLM"]
        ),
    ],
)
def test_what_a_gpu_cannot_run(hub, refusal, config, flags, cause):
    hub.push(model(**config, num_key_value_heads=2, vocab_size_per_layer_input=32))
    assert cause in refusal("worker", "--device=cuda", *flags, **machine())


def test_a_good_model_is_looked_at_once_and_then_fetched_once(hub, serves):
    serves()
    assert fetched(hub, preview=True) == fetched(hub) == SHARDS
    hub.requests.clear()
    serves()
    assert len(hub.requests) == 1
    serves(HF_HUB_OFFLINE="1")
    assert len(hub.requests) == 1


def test_doctor_judges_by_the_headers_or_by_what_is_cached(hub, run, serves):
    def weights(**environment):
        result = run("doctor", "--json", **environment)
        assert result.returncode == 0, result
        return json.loads(result.stdout)["model"]["weight_bytes"]

    # The config names no type, which means float32.
    stored = 2 * sum(map(math.prod, SHAPES.values()))
    assert weights() == stored
    assert not fetched(hub)
    assert weights(HF_HUB_OFFLINE="1") == 2 * stored
    serves()
    assert weights() == weights(HF_HUB_OFFLINE="1") == stored


def test_dummy_weights_need_no_headers(hub, run, serves):
    hub.push(described())
    serves("--load-format=dummy")
    assert run("doctor", "--load-format=dummy").returncode == 0


def test_a_tied_matrix_that_is_stored_twice_passes(hub, serves):
    files = sharded({SHARDS[0]: {name: SHAPES[name] for name in SHAPES if name != HEAD}})
    places = json.loads(files[INDEX])["weight_map"] | {HEAD: SHARDS[1]}
    files[INDEX] = json.dumps({"weight_map": places}).encode()
    # Only this copy starts beyond the first request.
    files[SHARDS[1]] = safetensors({HEAD: SHAPES[HEAD]}, padding=FIRST_BYTES)
    hub.push(described(tie_word_embeddings=True) | files)
    serves()


def test_a_long_header_takes_two_requests_and_a_cut_is_resumed(hub, refusal):
    files = model(SHAPES | {UP: [8, 16]}, padding=100_000)
    hub.push(files)
    hub.alter(SHARDS[1], cut_at=5, preview=True)
    assert UP in refusal("worker")
    for name, firsts in zip(SHARDS, [[0], [0, 5]], strict=True):
        last = 7 + struct.unpack_from("<Q", files[name])[0]
        expected = [*(f"bytes={first}-65535" for first in firsts), f"bytes=65536-{last}"]
        assert [each.headers["range"] for each in hub.downloads(name, preview=True)] == expected


@pytest.mark.parametrize("padding", [0, 100_000])
def test_a_hub_that_ignores_ranges_is_hung_up_on(hub, run, serves, padding):
    hub.ranges = False
    spare = {"model.rotary_emb.inv_freq": [200_000]}
    hub.push(described() | {WEIGHTS: safetensors(SHAPES | {UP: [8, 16]} | spare, padding=padding)})
    hub.hold(WEIGHTS, at=200_000, preview=True)
    assert UP in run("worker", HF_HUB_DOWNLOAD_TIMEOUT="600").stderr
    hub.push(described() | {WEIGHTS: safetensors(SHAPES | spare, padding=padding)})
    serves()


def test_a_hub_that_refuses_ranges_serves_too(hub, serves):
    hub.fault(SHARDS[0], lambda _: Reply(416), preview=True, times=100)
    serves()


def test_an_update_that_would_not_load_leaves_the_old_copy_in_use(hub, serves):
    serves()
    hub.push(model(SHAPES | {UP: [8, 16]}))
    hub.requests.clear()
    serves()
    assert not fetched(hub)


def test_only_what_the_text_model_needs_is_fetched(hub, serves, tmp_path):
    text = CONFIG | {"model_type": "mistral", "num_key_value_heads": 2, "architectures": None}
    wrapper = {"model_type": "mistral3", "text_config": text, "tie_word_embeddings": False}
    tower = {"vision_tower.ln_pre.weight": [8], "multi_modal_projector.norm.weight": [8]}
    shapes = {f"language_model.{name}": shape for name, shape in SHAPES.items()}
    files = described() | sharded({SHARDS[0]: tower, SHARDS[1]: shapes | {"vision_tower.x": [1]}})
    files |= {"config.json": json.dumps(wrapper).encode(), "processor_config.json": b"{}"}
    copies = ["consolidated.safetensors", "original/model.safetensors", "metal/model.bin"]
    hub.push(files | dict.fromkeys([*copies, "original/config.json", "tekken.json"], b"again"))
    serves()
    serves(HF_HUB_OFFLINE="1")
    del files[SHARDS[0]]
    (snapshot,) = tmp_path.glob("hub/*/snapshots/*")
    assert contents(snapshot) == files
    asked = {each.path.split(snapshot.name + "/")[1] for each in hub.requests[1:]}
    assert asked == set(files)


@pytest.mark.release
def test_no_format_is_refused_for_what_its_headers_leave_out(hub, serves, tmp_path):
    import quantised

    for name in quantised.FORMATS:
        family = "gpt-oss" if name == "mxfp4" else "llama3.2"
        hub.push(contents(quantised.write(tmp_path / name, name, family)))
        hub.requests.clear()
        serves(HF_HUB_CACHE=str(tmp_path / f"cache-{name}"))
        assert fetched(hub, preview=True)
