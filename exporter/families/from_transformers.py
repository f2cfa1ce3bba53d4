"""Load and convert transformers' ViTs."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from phasebake.runtime.errors import InputError

from ..checkpoints.preprocessing import IMAGENET, Usual, read_image_processor
from ..checkpoints.pretrained import load_transformers
from ..checkpoints.spelling import BLOCKS, respell
from ..checkpoints.unused import may_be_dense, report_unused
from ..vit.weights import Activation, BlockWeights, VitWeights
from .family import Config, Family, Library
from .state_dict import WAY_OUT, StateDict, Unsupported

_ACTIVATIONS: dict[str, Activation] = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "quick_gelu": "quick_gelu",
    "silu": "silu",
    "swish": "silu",
    "relu": "relu",
}
_POOLING = ("pooler", "head")


def _config_of(module: Any) -> Config:
    models = sys.modules.get("transformers.modeling_utils")  # none of its models exists without it
    is_theirs = models and isinstance(module, models.PreTrainedModel)
    return {"model_type": module.config.model_type} if is_theirs else {}


def _adopt(module: Any) -> Any:
    import transformers

    if not type(module).__name__.endswith("Backbone"):
        tower = getattr(module, "vision_model", None)
        # A bare DINOv3 names its blocks as its base model.
        base = module if hasattr(module, "embeddings") else module.base_model
        model = tower if isinstance(tower, transformers.PreTrainedModel) else base
        model.config.name_or_path = module.config.name_or_path
        used, kind = set(model.parameters()), type(module).__name__
        beside = [name for name, parameter in module.named_parameters() if parameter not in used]
        report_unused(model, kind, beside, partial(may_be_dense, kind))
        return _without_pooling(model)
    # A `...Backbone` has its `...Model`'s weights, and returns a list of feature maps.
    config = module.config
    if list(module.out_features) != module.stage_names[-1:] or not getattr(config, "apply_layernorm", True):
        raise InputError(
            f"This {type(module).__name__} gives {', '.join(module.out_features)}, and only the last stage, "
            f"normed, is taken from one. Wrap it in a module that returns your map. {WAY_OUT}"
        )
    model = transformers.AutoModel.from_config(config)
    model.load_state_dict(module.state_dict())
    return model


def _without_pooling(model: Any) -> Any:
    """So that a checkpoint has one digest, whichever class loaded it."""
    for module in (model, *model.children()):
        for name in _POOLING:
            if hasattr(module, name):
                setattr(module, name, None)
                module.use_head = False
    return model


def _last_tokens(model: Any, views: Tensor) -> Tensor:
    return model(pixel_values=views).last_hidden_state


def at_any_size(model: Any, views: Tensor, **arguments: Any) -> Tensor:
    """For the models that resize their positions only when asked."""
    return model(pixel_values=views, interpolate_pos_encoding=True, **arguments).last_hidden_state


def blocks(model: Any) -> nn.ModuleList:
    return next(module for name, module in model.named_modules() if re.fullmatch(BLOCKS, name))


def final_norm(model: Any) -> nn.Module:
    return next(module for name, module in model.named_modules() if respell(f"{name}.") == "norm.")


def rotary_frequencies(model: Any) -> Tensor | None:
    return next((table for name, table in model.named_buffers() if name.endswith("inv_freq")), None)


def convert(model: Any, antialias_positions: bool = False, apart: Sequence[str] = ()) -> VitWeights:
    """The caller sees to the weights whose names start as one of `apart`."""
    config = model.config
    if not isinstance(config.patch_size, int):
        raise Unsupported(f"its patch_size is {config.patch_size}, and must be one number")
    state = StateDict({respell(name): tensor for name, tensor in model.state_dict().items()})
    state.drop("embeddings.mask_token", *(f"{name}." for name in _POOLING), *apart)
    frequencies, width, eps = rotary_frequencies(model), config.hidden_size, config.layer_norm_eps
    embed = state.linear("embeddings.patch_embeddings")

    def tokens(*names: str) -> Tensor:
        found = (state.optional(f"embeddings.{name}") for name in names)
        return torch.cat(
            [embed.bias.new_zeros(0, width), *(t.reshape(-1, width) for t in found if t is not None)]
        )

    classes, positions = tokens("cls_token", "distillation_token"), None
    if frequencies is None:
        table = state.take("embeddings.position_embeddings").reshape(-1, width)
        side = _side_of_positions(config)
        if len(table) > side**2:
            classes = classes + table[: -(side**2)]
        positions = table[-(side**2) :].unflatten(0, (side, side))
    weights = VitWeights(
        patch=config.patch_size,
        heads=config.num_attention_heads,
        embed=embed,
        prefix=torch.cat([classes, tokens("register_tokens")]),
        blocks=tuple(_block(state, f"blocks.{i}", config) for i in range(config.num_hidden_layers)),
        first_norm=state.norm("first_norm", eps) if state.has("first_norm.weight") else None,
        final_norm=state.norm("norm", eps),
        positions=positions,
        antialias_positions=antialias_positions,
        rotary_frequencies=frequencies,
    )
    state.check_empty()
    return weights


def _side_of_positions(config: Any) -> int:
    sides = [config.image_size] if isinstance(config.image_size, int) else config.image_size
    if len(set(sides)) > 1:
        raise Unsupported(f"its image_size is {sides}, and transformers resizes square position tables only")
    return sides[0] // config.patch_size


def _block(state: StateDict, name: str, config: Any) -> BlockWeights:
    activation = "silu" if getattr(config, "use_swiglu_ffn", False) else config.hidden_act
    if activation not in _ACTIVATIONS:
        raise Unsupported(f"its activation is {activation!r}, and not one of {', '.join(_ACTIVATIONS)}")
    if state.has(f"{name}.mlp.weights_in.weight"):
        gate, up = state.linear(f"{name}.mlp.weights_in").split(2)
    else:
        gated = state.has(f"{name}.mlp.gate_proj.weight")
        gate = state.linear(f"{name}.mlp.gate_proj") if gated else None
        up = state.linear(f"{name}.mlp.up_proj")
    return BlockWeights(
        attention_norm=state.norm(f"{name}.norm1", config.layer_norm_eps),
        query=state.linear(f"{name}.attention.q_proj"),
        key=state.linear(f"{name}.attention.k_proj"),
        value=state.linear(f"{name}.attention.v_proj"),
        attention_out=state.scaled_linear(f"{name}.attention.o_proj", f"{name}.layer_scale1.lambda1"),
        mlp_norm=state.norm(f"{name}.norm2", config.layer_norm_eps),
        up=up,
        gate=gate,
        down=state.scaled_linear(f"{name}.mlp.down_proj", f"{name}.layer_scale2.lambda1"),
        activation=_ACTIVATIONS[activation],
    )


def family(
    name: str,
    model_types: Sequence[str],
    run: Callable[[Any, Tensor], Tensor] = _last_tokens,
    class_name: str = "AutoModel",
    usual: Callable[[Any], Usual] = lambda _: IMAGENET,
    unused: Sequence[str] = (),
    **fields: Any,
) -> Family:
    """`usual` is asked where there is no image processor. A checkpoint may have or lack `unused` weights.

    `fields` are those of Family that are not the common ones.
    """
    library = Library(
        "transformers",
        load=lambda repository: _without_pooling(
            load_transformers(repository, class_name, ["mask_token", "pooler.", *unused])
        ),
        preprocessing=lambda model, repository: read_image_processor(model, repository, usual(model)),
        run=run,
        config_of=_config_of,
        adopt=_adopt,
        packages=("transformers",),
    )
    common = {"convert": convert, "blocks": blocks, "final_norm": final_norm}
    return Family(name, library, lambda config: config.get("model_type") in model_types, **common | fields)
