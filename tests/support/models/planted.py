"""Plant, in a transformers ViT, the magnitudes that are reported of real DINOv3."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from phasebake.exporter.checkpoints.preprocessing import IMAGENET
from phasebake.exporter.families.from_transformers import blocks
from phasebake.runtime.base.sizes import Size
from tests.support.models import tiny

LOGIT = 3e6
STREAM = 1.5e5


def _query_and_key(model: Any) -> Iterator[Any]:
    linears = {name.rsplit(".", 1)[-1]: module for name, module in blocks(model)[0].named_modules()}
    return (linears[a] if a in linears else linears[b] for a, b in (("q_proj", "query"), ("k_proj", "key")))


@torch.no_grad()
def _outputs_of(modules: Iterable[nn.Module], model: Any, size: Size) -> list[Tensor]:
    seen = []
    hooks = [module.register_forward_hook(lambda _, __, output: seen.append(output)) for module in modules]
    pixels = (torch.tensor(tiny.photo(size, "astronaut")) / 255 - torch.tensor(IMAGENET.mean)) / torch.tensor(
        IMAGENET.std
    )
    model(pixel_values=pixels.permute(2, 0, 1)[None])
    for hook in hooks:
        hook.remove()
    return seen


def largest_logit(model: Any, size: Size = (112, 112)) -> float:
    """In the first block, before any rotation."""
    heads = model.config.num_attention_heads
    query, key = (
        x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in _outputs_of(_query_and_key(model), model, size)
    )
    return float((query @ key.mT).abs().max() / query.shape[-1] ** 0.5)


def largest_in_stream(model: Any, size: Size = (112, 112)) -> float:
    return max(float(output.abs().max()) for output in _outputs_of(blocks(model), model, size))


@torch.no_grad()
def key_bias(model: Any) -> Any:
    _, key = _query_and_key(model)
    key.bias = torch.nn.Parameter(
        1e4 * torch.randn(key.out_features, generator=torch.Generator().manual_seed(2))
    )
    key.bias *= LOGIT / largest_logit(model)
    return model


@torch.no_grad()
def query_key_weights(model: Any) -> Any:
    factor = (LOGIT / largest_logit(model)) ** 0.5
    for linear in _query_and_key(model):
        for parameter in linear.parameters():
            parameter *= factor
    return model


@torch.no_grad()
def residual_stream(model: Any) -> Any:
    """Scale all that writes to the stream. LayerNorm undoes it, so the model's function barely changes."""
    factor = STREAM / largest_in_stream(model)
    for name, parameter in model.named_parameters():
        if name.startswith("embeddings.") or "layer_scale" in name:
            parameter *= factor
    return model


@torch.no_grad()
def massive_channel(model: Any) -> Any:
    """One channel of the stream jumps in the second block, as massive activations do."""
    block: Any = blocks(model)[1]
    down = block.mlp.down_proj if hasattr(block.mlp, "down_proj") else block.mlp.fc2
    down.bias[3] = STREAM / block.layer_scale2.lambda1[3]
    return model


PLANTS = {plant.__name__: plant for plant in (key_bias, query_key_weights, residual_stream, massive_channel)}
