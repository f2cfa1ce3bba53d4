"""Load and convert timm's ViTs: a VisionTransformer, or an Eva."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size

from ..checkpoints.preprocessing import read_timm_config
from ..checkpoints.pretrained import load_timm, report_timm_head
from ..vit.weights import Activation, BlockWeights, Linear, Norm, VitWeights
from .family import Config, Family, Library
from .state_dict import StateDict, Unsupported

_ACTIVATIONS: dict[str, Activation] = {
    "GELU": "gelu",
    "GELUTanh": "gelu_tanh",
    "QuickGELU": "quick_gelu",
    "SiLU": "silu",
    "ReLU": "relu",
}
# A layer with no weights could change the arithmetic unnoticed, so each class must be one of these.
_LAYERS = {
    *("Block", "EvaBlock", "Attention", "AttentionRope", "EvaAttention", "Mlp", "GluMlp", "SwiGLU"),
    *("Linear", "LayerNorm", "LayerScale", "Dropout", "DropPath", "Identity", "PatchEmbed", "Conv2d"),
    *_ACTIVATIONS,
}
_AFTER_POOLING = ("attn_pool.", "fc_norm.", "head.", "head_dist.")


def _config_of(module: nn.Module) -> Config:
    if not sys.modules.get("timm"):
        return {}
    from timm.models import Eva, VisionTransformer

    if not isinstance(module, VisionTransformer | Eva):
        return {}
    # One that was made from its class has no name, and takes any of its kind.
    unnamed = "eva02_tiny_patch14_224" if isinstance(module, Eva) else "vit_tiny_patch16_224"
    return {"architecture": getattr(module, "pretrained_cfg", {}).get("architecture", unnamed)}


def _adopt(model: Any) -> Any:
    from timm.layers.format import Format

    head = [name for name in model.state_dict() if name.startswith(("head.", "head_dist."))]
    report_timm_head(model, type(model).__name__, head)
    model.reset_classifier(0)
    # What `dynamic_img_size=True` does when a model is made.
    model.dynamic_img_size, embed = True, model.patch_embed
    embed.strict_img_size, embed.flatten, embed.output_fmt = False, False, Format.NHWC
    return model


def _run(model: Any, views: Tensor) -> Tensor:
    _retable(getattr(model, "rope", None), model.patch_embed.dynamic_feat_size(views.shape[2:]))
    return model.forward_features(views)


def _retable(rope: Any, grid: Size) -> None:
    """One that was made for a fixed size keeps that size's table, whatever it is asked for."""
    if getattr(rope, "pos_embed", None) is not None:
        rope.update_feat_shape(list(grid))


TIMM = Library("timm", load_timm, read_timm_config, _run, _config_of, _adopt, ("timm",))


def family(
    name: str,
    takes: Callable[[str], object],
    licence: str | None = None,
    short_names: Mapping[str, str] | None = None,
) -> Family:
    """`takes` is given the name of an architecture."""

    def recognises(config: Config) -> bool:
        return "architecture" in config and bool(takes(str(config["architecture"])))

    return Family(
        name, TIMM, recognises, convert, attrgetter("blocks"), attrgetter("norm"), licence, short_names or {}
    )


def defined_in(*files: str) -> Callable[[str], bool]:
    """Takes the architectures of those files of timm.models."""

    def takes(architecture: str) -> bool:
        from timm.models import is_model_in_modules

        return is_model_in_modules(architecture, files)

    return takes


def convert(model: Any) -> VitWeights:
    for part in (model.patch_embed, *model.blocks):
        for layer in part.modules():
            if type(layer).__name__ not in _LAYERS:
                raise Unsupported(f"it has a {type(layer).__name__}")
    state = StateDict(dict(model.state_dict()))
    state.drop(*_AFTER_POOLING)
    embed = state.linear("patch_embed.proj")
    tokens = map(state.optional, ("cls_token", "dist_token", "reg_token"))
    prefix = torch.cat([embed.bias.new_zeros(0, len(embed.bias)), *(t[0] for t in tokens if t is not None)])
    positions = state.optional("pos_embed")
    if positions is not None:
        covered = 0 if model.no_embed_class else len(prefix)
        prefix = prefix + positions[0, :covered] if covered else prefix
        positions = positions[0, covered:].unflatten(0, model.patch_embed.grid_size)
    weights = VitWeights(
        patch=model.patch_embed.patch_size[0],
        heads=model.blocks[0].attn.num_heads,
        embed=embed,
        prefix=prefix,
        blocks=tuple(_block(state, f"blocks.{i}", block) for i, block in enumerate(model.blocks)),
        first_norm=_norm(state, "norm_pre", model),
        final_norm=_norm(state, "norm", model),
        positions=positions,
        antialias_positions=True,
    )
    state.check_empty()
    return _with_rotation(weights, rope) if (rope := getattr(model, "rope", None)) else weights


def _norm(state: StateDict, name: str, owner: nn.Module) -> Norm | None:
    """`owner` holds it, under the last part of the name."""
    layer = getattr(owner, name.rpartition(".")[2], None)
    if layer is None or isinstance(layer, nn.Identity):
        return None
    if not isinstance(layer, nn.LayerNorm):
        raise Unsupported(f"its {name} is a {type(layer).__name__}")
    return state.norm(name, layer.eps)


def _block(state: StateDict, name: str, block: Any) -> BlockWeights:
    if state.has(f"{name}.attn.qkv.weight"):
        query, key, value = state.linear(f"{name}.attn.qkv").split(3)
    else:
        query, key, value = (state.linear(f"{name}.attn.{part}_proj") for part in "qkv")
    if state.has(f"{name}.attn.q_bias"):
        query = Linear(query.weight, state.take(f"{name}.attn.q_bias"))
        key = Linear(key.weight, block.attn.k_bias)  # a buffer that checkpoints leave out
        value = Linear(value.weight, state.take(f"{name}.attn.v_bias"))
    if hasattr(block.mlp, "fc1_g"):
        gate, up = state.linear(f"{name}.mlp.fc1_g"), state.linear(f"{name}.mlp.fc1_x")
    elif hasattr(block.mlp, "gate_last"):
        gate, up = state.linear(f"{name}.mlp.fc1").split(2)[:: -1 if block.mlp.gate_last else 1]
    else:
        gate, up = None, state.linear(f"{name}.mlp.fc1")
    activation = _ACTIVATIONS.get(type(block.mlp.act).__name__)
    if activation is None:
        raise Unsupported(f"its activation is a {type(block.mlp.act).__name__}")
    scale = f"{name}.gamma_{{}}" if hasattr(block, "gamma_1") else f"{name}.ls{{}}.gamma"
    return BlockWeights(
        attention_norm=state.norm(f"{name}.norm1", block.norm1.eps),
        query=query,
        key=key,
        value=value,
        attended_norm=_norm(state, f"{name}.attn.norm", block.attn),
        attention_out=state.scaled_linear(f"{name}.attn.proj", scale.format(1)),
        mlp_norm=state.norm(f"{name}.norm2", block.norm2.eps),
        up=up,
        gate=gate,
        hidden_norm=_norm(state, f"{name}.mlp.norm", block.mlp),
        down=state.scaled_linear(f"{name}.mlp.fc2", scale.format(2)),
        activation="gelu_tanh" if getattr(block.mlp.act, "approximate", None) == "tanh" else activation,
    )


def _with_rotation(weights: VitWeights, rope: Any) -> VitWeights:
    kind, by_halves = type(rope).__name__, getattr(rope, "rotate_half", False)
    if kind not in ("RotaryEmbeddingCat", "RotaryEmbeddingDinoV3"):
        raise Unsupported(f"its rotary encoding is a {kind}")
    as_metas = ("separate", 0, "ij")
    if hasattr(rope, "periods") and (rope.normalize_coords, rope.grid_offset, rope.grid_indexing) == as_metas:
        weights = replace(weights, rotary_frequencies=1 / rope.periods.double())
    else:
        weights = replace(weights, rotary_table=partial(_angles, rope, by_halves))
    if by_halves:
        return weights
    # It turns neighbouring channels together, and we turn one half with the other. Logits ignore the order.
    order = torch.arange(weights.width).reshape(weights.heads, -1, 2).mT.flatten()

    def reordered(linear: Linear) -> Linear:
        return Linear(linear.weight[order], linear.bias[order])

    blocks = (replace(b, query=reordered(b.query), key=reordered(b.key)) for b in weights.blocks)
    return replace(weights, blocks=tuple(blocks))


def _angles(rope: Any, by_halves: bool, grid: Size) -> Tensor:
    _retable(rope, grid)
    angles = torch.atan2(*rope.get_embed(list(grid)).double().cpu().chunk(2, dim=-1))
    return angles.chunk(2, dim=-1)[0] if by_halves else angles[:, ::2]
