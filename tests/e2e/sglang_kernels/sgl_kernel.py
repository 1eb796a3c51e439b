"""Takes the place of SGLang's compiled kernels, which PyPI has only for GPUs.

On a CPU without AMX, SGLang imports many of them but computes with PyTorch. It calls only the hash
behind seeded sampling.
"""

import torch


@torch.library.custom_op("sgl_kernel::murmur_hash32_cpu", mutates_args=())
def _hash(seeds: torch.Tensor, positions: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """Other bits than the kernel's, but likewise a function of seed, position and column alone."""
    rows = []
    for key in zip(seeds.tolist(), positions.tolist(), strict=True):
        generator = torch.Generator().manual_seed(hash(key))
        rows.append(torch.randint(1 << 32, columns.shape, generator=generator))
    return torch.stack(rows).to(torch.uint32)


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*arguments, **keywords):
        raise NotImplementedError(f"the tests have no stand-in for sgl_kernel.{name}")

    return missing
