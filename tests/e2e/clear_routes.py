"""Mixtures whose experts never nearly tie, so that 16 bits choose the same ones as float32.

    checkpoints.write(folder, "qwen3-moe", adjust=clear_routes.separate)

The first channels of the residual, one for each expert, are set aside. In a token's embedding, as
many of them are positive as experts are chosen. The blocks add little to them, and no norm changes
a sign. Each router reads them in an order of its own, so the choice differs by token and by layer.
"""

import re

import torch

ROUTER = r"(mlp\.gate|router(\.layer|\.proj)?)\.(weight|bias)$"
BLOCK_OUTPUT = r"o_proj|out_proj|down_proj|output_linear"


def _chosen(config):
    return getattr(config, "top_k_experts", None) or config.num_experts_per_tok


def separate(model):
    """A model without experts stays as it is."""
    weights = dict(model.named_parameters())
    routers = [weight for name, weight in weights.items() if re.search(ROUTER, name)]
    if not routers:
        assert not any(".experts." in name for name in weights)
        return
    count = len(routers[0])

    channels = model.get_input_embeddings().weight[:, :count]
    is_chosen = torch.rand_like(channels).argsort() < _chosen(model.config)
    channels.uniform_(0.5, 1).mul_(is_chosen * 2 - 1)

    for name, weight in weights.items():
        if re.search(BLOCK_OUTPUT, name):
            transposed = model.config.model_type == "gpt_oss" and "experts" in name
            outputs = -1 if transposed or name.endswith("bias") else -2
            weight.narrow(outputs, 0, count).div_(64)

    for router in routers:
        gain = router.norm(dim=-1).mean()
        router.div_(16)
        if router.dim() == 2:
            router[range(count), torch.randperm(count)] = 3 * gain
