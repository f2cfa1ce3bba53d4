"""A transformers DINOv2's or DINOv3's weights, under the names that Meta's code gives them."""

from typing import Any

import torch
from torch import Tensor

from phasebake.exporter.checkpoints.spelling import respell
from phasebake.exporter.families.from_transformers import rotary_frequencies


def meta_tensors(model: Any) -> dict[str, Tensor]:
    frequencies = rotary_frequencies(model)
    gated = any("gate_proj" in name or "weights_in" in name for name in model.state_dict())
    renamed = {
        "embeddings.patch_embeddings.": "patch_embed.proj.",
        "embeddings.position_embeddings": "pos_embed",
        "embeddings.register_tokens": "register_tokens" if frequencies is None else "storage_tokens",
        "embeddings.": "",
        "attention.o_proj": "attn.proj",
        "layer_scale": "ls",
        "lambda1": "gamma",
        "weights_in": "w12",
        "gate_proj": "w1",
        "up_proj": "w2" if gated else "fc1",
        "down_proj": "w3" if gated else "fc2",
    }
    tensors = {}
    for name, tensor in model.state_dict().items():
        name = respell(name)
        for old, new in renamed.items():
            name = name.replace(old, new)
        if tensor.numel():
            tensors[name] = tensor
    for block in (f"blocks.{index}" for index in range(model.config.num_hidden_layers)):
        for kind, absent in (("weight", None), ("bias", torch.zeros(model.config.hidden_size))):
            parts = [tensors.pop(f"{block}.attention.{part}_proj.{kind}", absent) for part in "qkv"]
            tensors[f"{block}.attn.qkv.{kind}"] = torch.cat(parts)
    return tensors if frequencies is None else tensors | {"rope_embed.periods": 1 / frequencies}
