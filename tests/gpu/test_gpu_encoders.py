"""Models that embed or score, on one GPU, against transformers. tests/gpu/run starts these."""

import pytest
from test_cuda_encoders import check, write
from test_cuda_models import BF16, F16
from test_gpu_models import FLAGS

LONG = {"max_position_embeddings": 512, "num_attention_heads": 2}
# By what each shows: family, pooling, type and settings.
CASES = {
    "heads-of-32": ("bert", "mean", F16, {**LONG, "hidden_size": 64}),
    "heads-of-64": ("bert-masked", "cls", BF16, {**LONG, "hidden_size": 128}),
    "reranker": ("xlm-roberta-scorer", None, F16, {"max_position_embeddings": 514}),
    "decoder": ("qwen3", "lasttoken", BF16, {"max_position_embeddings": 512}),
}


@pytest.mark.parametrize("case", CASES)
def test_matches_transformers(fleet, tmp_path, case):
    name, pooling, dtype, settings = CASES[case]
    folder = write(tmp_path / "model", name, pooling, **settings)
    worker = fleet.worker(*FLAGS, f"--dtype={dtype}", model=folder)
    check(worker, folder, pooling, dtype, longest=300)
