"""The blocks that Llama lacks, on one GPU, against transformers. tests/gpu/run starts these."""

import pytest
from test_cuda_blocks import write
from test_cuda_models import BF16, F16, TOLERANCE, measure
from test_gpu_models import FLAGS

# A step of 80 rows gives the experts their larger tiles, and goes to cuBLAS with widened weights.
STEP = "--max-num-batched-tokens=80"
# By what each shows: family, format, type and settings.
CASES = {
    "sinks-windows-fp4-experts": ("gpt-oss", "mxfp4", BF16, {}),
    "deltanet-scattered-int4-experts": ("qwen3.5-moe", "gptq-ordered", F16, {}),
    "heads-of-512-plain-experts": ("gemma4-moe", None, BF16, {"global_head_dim": 512}),
    "shared-caches-mixed-formats": ("gemma4-e", "ct-mixed", BF16, {}),
    "fp8-experts": ("qwen3-moe", "fp8-block", F16, {}),
    "int8": ("granite", "ct-w8a8", BF16, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_matches_transformers(fleet, tmp_path, case):
    name, format_name, dtype, settings = CASES[case]
    folder, reference = write(tmp_path / "model", name, format_name, **settings)
    worker = fleet.worker(*FLAGS, STEP, f"--dtype={dtype}", model=folder)
    assert measure(worker, reference, dtype, lengths=(100, 9, 1)) < TOLERANCE
