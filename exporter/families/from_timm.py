"""Convert timm's DINOv2 (a VisionTransformer) and DINOv3 (an Eva)."""

from typing import Any

import torch

from ..vit.weights import BlockWeights, Checkpoint, Linear, VitWeights


def is_supported(architecture: str) -> bool:
    return architecture.startswith("vit_") and ("dinov2" in architecture or "dinov3" in architecture)


def convert(model: Any) -> VitWeights:
    checkpoint = Checkpoint(dict(model.state_dict()))
    tokens = (checkpoint.take("cls_token"), checkpoint.optional("reg_token"))
    prefix = torch.cat([token[0] for token in tokens if token is not None])
    positions = checkpoint.optional("pos_embed")
    if positions is not None:
        covered = 0 if model.no_embed_class else len(prefix)
        prefix = prefix + positions[0, :covered] if covered else prefix
        positions = positions[0, covered:].unflatten(0, model.patch_embed.grid_size)
    rope = getattr(model, "rope", None)
    weights = VitWeights(
        patch=model.patch_embed.patch_size[0],
        heads=model.blocks[0].attn.num_heads,
        embed=checkpoint.linear("patch_embed.proj"),
        prefix=prefix,
        blocks=tuple(_block(checkpoint, f"blocks.{i}", block) for i, block in enumerate(model.blocks)),
        final_norm=checkpoint.norm("norm", model.norm.eps),
        positions=positions,
        antialias_positions=True,
        rotary_frequencies=None if rope is None else 1 / rope.periods.double(),
    )
    checkpoint.check_empty()
    return weights


def _block(checkpoint: Checkpoint, name: str, block: Any) -> BlockWeights:
    query, key, value = checkpoint.linear(f"{name}.attn.qkv").split(3)
    if checkpoint.has(f"{name}.attn.q_bias"):
        query = Linear(query.weight, checkpoint.take(f"{name}.attn.q_bias"))
        key = Linear(key.weight, block.attn.k_bias)  # a buffer that checkpoints leave out
        value = Linear(value.weight, checkpoint.take(f"{name}.attn.v_bias"))
    down = checkpoint.linear(f"{name}.mlp.fc2")
    if checkpoint.has(f"{name}.mlp.fc1_g.weight"):
        gate, up = checkpoint.linear(f"{name}.mlp.fc1_g"), checkpoint.linear(f"{name}.mlp.fc1_x")
    else:
        gate, up = None, checkpoint.linear(f"{name}.mlp.fc1")
        if len(up.weight) == 2 * down.weight.shape[1]:
            gate, up = up.split(2)
    scale_name = "{}.gamma_{}" if checkpoint.has(f"{name}.gamma_1") else "{}.ls{}.gamma"
    attention_scale, mlp_scale = (checkpoint.take(scale_name.format(name, i)) for i in (1, 2))
    return BlockWeights(
        attention_norm=checkpoint.norm(f"{name}.norm1", block.norm1.eps),
        query=query,
        key=key,
        value=value,
        attention_out=checkpoint.linear(f"{name}.attn.proj").times(attention_scale),
        mlp_norm=checkpoint.norm(f"{name}.norm2", block.norm2.eps),
        up=up,
        gate=gate,
        down=down.times(mlp_scale),
        activation="silu" if gate else "gelu",
    )
