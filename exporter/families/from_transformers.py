"""Convert transformers' DINOv2, DINOv2-with-registers and DINOv3."""

import math
import re
from typing import Any

import torch

from ...runtime.errors import InputError
from ..vit.weights import BlockWeights, Checkpoint, VitWeights

MODEL_TYPES = ("dinov2", "dinov2_with_registers", "dinov3_vit")

# The three families, and the releases of transformers, spell the same weights differently.
_SPELLINGS = (
    (r"^(encoder\.|model\.)?layer\.", "blocks."),
    (r"^layernorm\.", "norm."),
    (r"patch_embeddings\.projection\.", "patch_embeddings."),
    (r"attention\.attention\.(q|k|v)(uery|ey|alue)\.", r"attention.\1_proj."),
    (r"attention\.output\.dense\.", "attention.o_proj."),
    (r"mlp\.fc1\.", "mlp.up_proj."),
    (r"mlp\.(fc2|weights_out)\.", "mlp.down_proj."),
)


def convert(model: Any) -> VitWeights:
    config = model.config
    checkpoint = Checkpoint({_respell(name): tensor for name, tensor in model.state_dict().items()})
    checkpoint.optional("embeddings.mask_token")
    class_token = checkpoint.take("embeddings.cls_token")[0]
    registers = checkpoint.optional("embeddings.register_tokens")
    positions = frequencies = None
    if config.model_type == "dinov3_vit":
        frequencies = next(table for name, table in model.named_buffers() if name.endswith("inv_freq"))
    else:
        table = checkpoint.take("embeddings.position_embeddings")[0]
        side = math.isqrt(len(table) - 1)
        class_token, positions = class_token + table[:1], table[1:].unflatten(0, (side, side))
    weights = VitWeights(
        patch=config.patch_size,
        heads=config.num_attention_heads,
        embed=checkpoint.linear("embeddings.patch_embeddings"),
        prefix=class_token if registers is None else torch.cat([class_token, registers[0]]),
        blocks=tuple(_block(checkpoint, f"blocks.{i}", config) for i in range(config.num_hidden_layers)),
        final_norm=checkpoint.norm("norm", config.layer_norm_eps),
        positions=positions,
        antialias_positions=config.model_type == "dinov2_with_registers",
        rotary_frequencies=frequencies,
    )
    checkpoint.check_empty()
    return weights


def _respell(name: str) -> str:
    for pattern, replacement in _SPELLINGS:
        name = re.sub(pattern, replacement, name)
    return name


def _block(checkpoint: Checkpoint, name: str, config: Any) -> BlockWeights:
    activation = "silu" if getattr(config, "use_swiglu_ffn", False) else config.hidden_act
    if activation not in ("gelu", "silu"):
        raise InputError(f"The activation {activation!r} is not supported; DINO models use gelu or silu.")
    if checkpoint.has(f"{name}.mlp.weights_in.weight"):
        gate, up = checkpoint.linear(f"{name}.mlp.weights_in").split(2)
    else:
        gated = checkpoint.has(f"{name}.mlp.gate_proj.weight")
        gate = checkpoint.linear(f"{name}.mlp.gate_proj") if gated else None
        up = checkpoint.linear(f"{name}.mlp.up_proj")
    attention_scale, mlp_scale = (checkpoint.take(f"{name}.layer_scale{i}.lambda1") for i in (1, 2))
    return BlockWeights(
        attention_norm=checkpoint.norm(f"{name}.norm1", config.layer_norm_eps),
        query=checkpoint.linear(f"{name}.attention.q_proj"),
        key=checkpoint.linear(f"{name}.attention.k_proj"),
        value=checkpoint.linear(f"{name}.attention.v_proj"),
        attention_out=checkpoint.linear(f"{name}.attention.o_proj").times(attention_scale),
        mlp_norm=checkpoint.norm(f"{name}.norm2", config.layer_norm_eps),
        up=up,
        gate=gate,
        down=checkpoint.linear(f"{name}.mlp.down_proj").times(mlp_scale),
        activation=activation,
    )
