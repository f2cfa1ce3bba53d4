"""Meta's own DINOv2 and DINOv3: their files, and the models that their code makes."""

import math
from typing import Any

import torch
from torch import nn

from ..checkpoints.hub import Repository
from ..checkpoints.preprocessing import IMAGENET, Normalisation, ask_for_normalisation
from ..vit.weights import BlockWeights, Linear, Norm, VitWeights
from .family import Config, Family, Library
from .meta_file import meta_vit_of, plain_names, read_meta_file
from .meta_vit import MetaSettings, MetaVit
from .state_dict import Unsupported

WEB_OR_SATELLITE = {
    "DINOv3 trained on web images (LVD-1689M)": IMAGENET,
    "satellite images (SAT-493M)": Normalisation((0.430, 0.411, 0.296), (0.213, 0.156, 0.143)),
}


def _config_of(module: nn.Module) -> Config:
    if isinstance(module, MetaVit):
        return {"meta_rotary": module.periods is not None}
    if any(kind.__name__ == "DinoVisionTransformer" for kind in type(module).__mro__):
        return {"meta_rotary": hasattr(module, "rope_embed")}
    return {}


def _blocks(model: Any) -> nn.ModuleList:
    chunks = model.blocks if getattr(model, "chunked_blocks", False) else [model.blocks]
    return nn.ModuleList(block for chunk in chunks for block in chunk if not isinstance(block, nn.Identity))


def _adopt(model: Any) -> MetaVit:
    if isinstance(model, MetaVit):
        return model
    block: Any = _blocks(model)[0]
    if not isinstance(activation := getattr(block.mlp, "act", nn.GELU()), nn.GELU):
        raise Unsupported(f"its activation is a {type(activation).__name__}")
    if (rope := getattr(model, "rope_embed", None)) and rope.normalize_coords != "separate":
        raise Unsupported(f"its rope_embed.normalize_coords is {rope.normalize_coords!r}")
    if rope and rope.dtype != torch.float32:
        raise Unsupported(f"its rope_embed.dtype is {rope.dtype}, which rounds the angles; set it to float32")
    resizing = getattr(model, "interpolate_offset", 0.0), getattr(model, "interpolate_antialias", False)
    settings = MetaSettings(block.attn.num_heads, block.norm1.eps, *resizing)
    return meta_vit_of(plain_names(model.state_dict()), settings)


def _preprocessing(model: MetaVit, repository: Repository | None) -> Normalisation:
    if model.settings.may_be_satellite:
        cause = f"{repository.location if repository else 'This'} may be a satellite model"
        raise ask_for_normalisation(cause, repository, WEB_OR_SATELLITE)
    return IMAGENET


META = Library(
    "torch",
    load=read_meta_file,
    preprocessing=_preprocessing,
    run=lambda model, views: model(views),
    config_of=_config_of,
    adopt=_adopt,
    packages=("dinov2", "dinov3"),
)


def family(name: str, rotary: bool, licence: str) -> Family:
    def recognises(config: Config) -> bool:
        return config.get("meta_rotary") is rotary

    return Family(name, META, recognises, _convert, _blocks, lambda model: model.norm, licence)


def _convert(source: Any) -> VitWeights:
    model = _adopt(source)
    class_token, positions = model.class_token[0], None
    if model.positions is not None:
        table = model.positions[0]
        class_token = class_token + table[:1]
        positions = table[1:].unflatten(0, (math.isqrt(len(table) - 1), -1))
    return VitWeights(
        patch=model.embed.kernel_size[0],
        heads=model.settings.heads,
        embed=_linear(model.embed),
        prefix=torch.cat([class_token, *([] if model.registers is None else [model.registers[0]])]).detach(),
        blocks=tuple(map(_block, model.blocks)),
        final_norm=_norm(model.norm),
        positions=positions,
        antialias_positions=model.settings.antialias,
        position_offset=model.settings.offset,
        rotary_frequencies=None if model.periods is None else 1 / model.periods.double(),
    )


def _block(block: Any) -> BlockWeights:
    gate, up = _linear(block.up).split(2) if block.gated else (None, _linear(block.up))
    query, key, value = _linear(block.qkv).split(3)
    return BlockWeights(
        attention_norm=_norm(block.norm1),
        query=query,
        key=key,
        value=value,
        attention_out=_linear(block.out).times(block.scale1.detach()),
        mlp_norm=_norm(block.norm2),
        up=up,
        gate=gate,
        down=_linear(block.down).times(block.scale2.detach()),
        activation="silu" if block.gated else "gelu",
    )


def _linear(layer: Any) -> Linear:
    return Linear(layer.weight.detach().flatten(1), layer.bias.detach())


def _norm(layer: nn.LayerNorm) -> Norm:
    return Norm(layer.weight.detach(), layer.bias.detach(), layer.eps)
