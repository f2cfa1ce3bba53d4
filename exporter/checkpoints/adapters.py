"""Merge PEFT adapters into the weights that they adapt, through PEFT."""

import copy
import sys
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from phasebake.runtime.base.extras import require
from phasebake.runtime.errors import InputError

from .hub import ADAPTER_CONFIG_NAME, Repository
from .library_errors import failing_as
from .spelling import respell
from .tensor_file import read_tensors
from .unused import may_be_dense, report_unused

WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_WRAPPER = "base_model.model."
# With bias="all", a whole layer's biases are saved under these too. Those in use have its plain names.
_WHOLE_LAYER_COPIES = {"modules_to_save", "original_module"}


def without_peft_wrapper(module: nn.Module) -> nn.Module:
    """A PeftModel's own model, as a merged copy. Any other module comes back as it is."""
    if "peft" not in sys.modules or not isinstance(module, sys.modules["peft"].PeftModel):
        return module
    with failing_as(f"PEFT cannot merge {type(module).__name__}"):
        wrapped: Any = copy.deepcopy(module).cpu().float().eval()
        _check_mergeable(wrapped.active_peft_config)
        return wrapped.merge_and_unload(safe_merge=True)


def with_layers_merged(module: nn.Module) -> nn.Module:
    """A copy with plain layers for any adapted ones. PEFT's wrappers stay, for code that names them."""
    if "peft" not in sys.modules:
        return module
    from peft.tuners.tuners_utils import BaseTunerLayer

    paths = [path for path, layer in module.named_modules() if isinstance(layer, BaseTunerLayer)]
    module = copy.deepcopy(module) if paths else module
    with failing_as(f"PEFT cannot merge {type(module).__name__}"):
        for path in paths:
            layer: Any = module.get_submodule(path)
            if not layer.disable_adapters:
                layer.merge(safe_merge=True)
            module.set_submodule(path, layer.get_base_layer())
    return module


@torch.no_grad()
def merge_saved_adapter(model: nn.Module, adapter: Repository) -> nn.Module:
    """PEFT alone would pass over, with a warning, each layer that the model now names otherwise."""
    require("peft", "Merging an adapter", "peft")
    import peft

    if not (file := next(filter(None, map(adapter.optional_file, WEIGHT_FILES)), None)):
        raise InputError(f"The adapter {adapter.location} has no {WEIGHT_FILES[0]}.")
    tensors, old_paths, unused = _renamed(read_tensors(file), model, adapter.location)
    trained_in = (adapter.read_json(ADAPTER_CONFIG_NAME).get("auto_mapping") or {}).get(
        "base_model_class", ""
    )
    report_unused(model, adapter.location, unused, partial(may_be_dense, trained_in))
    own = model.state_dict()
    with failing_as(f"PEFT cannot merge {adapter.location}"):
        config: Any = peft.PeftConfig.from_pretrained(str(adapter.folder))
        _check_mergeable(config)
        # Whole layers that were trained beside the adapter.
        model.load_state_dict({name: tensors.pop(name) for name in own.keys() & tensors.keys()}, strict=False)
        _aim_at(config, old_paths)
        adapted: Any = peft.get_peft_model(model, config)  # pyright: ignore[reportArgumentType]
        tensors = {_WRAPPER + name: tensor for name, tensor in tensors.items()}
        if (
            odd := peft.get_peft_model_state_dict(adapted, save_embedding_layers=False).keys()
            ^ tensors.keys()
        ):
            raise InputError(f"The adapter {adapter.location} and its config differ on {min(odd)}.")
        peft.set_peft_model_state_dict(adapted, tensors)
        return adapted.merge_and_unload(safe_merge=True).eval()


def _renamed(
    saved: dict[str, Tensor], model: nn.Module, location: str
) -> tuple[dict[str, Tensor], dict[str, str], list[str]]:
    """The tensors under the model's names; each adapted layer's path when it was saved; and what is left."""
    own = {respell(name): name for name in model.state_dict()}
    layers = {
        respell(f"{path}."): path for path, layer in model.named_modules() if not list(layer.children())
    }
    parts = {name.partition(".")[0] for name in own}
    tensors, old_paths, unused = {}, {}, []
    for key, tensor in saved.items():
        if _WHOLE_LAYER_COPIES & set(key.split(".")):
            continue
        old = key.removeprefix(_WRAPPER).replace(".base_layer.", ".")
        # It may have been trained inside a model with a classifier, which holds the backbone under this name.
        bare = old.removeprefix(f"{getattr(model, 'base_model_prefix', '')}.")
        name = next((n for n in map(respell, (old, bare)) if n.partition(".")[0] in parts), None)
        if name is None:
            unused.append(old)
        elif name in own:
            tensors[own[name]] = tensor
        elif layer := next((layer for layer in layers if name.startswith(layer)), None):
            within = name.removeprefix(layer)
            tensors[f"{layers[layer]}.{within}"], old_paths[layers[layer]] = tensor, old[: -len(within) - 1]
        else:
            raise InputError(f"The adapter {location} has {old}, which fits no layer of its base model.")
    if not old_paths:
        raise InputError(
            f"The adapter {location} adapts no layer of its base model. It has {min(saved, default='none')}."
        )
    return tensors, old_paths, unused


def _aim_at(config: Any, old_paths: dict[str, str]) -> None:
    """Make the config name exactly these layers."""
    from peft.utils.other import get_pattern_key

    config.target_modules, config.task_type = "|".join(old_paths), None
    for name in ("modules_to_save", "exclude_modules", "layers_to_transform", "layers_pattern"):
        if hasattr(config, name):
            setattr(config, name, None)
    if getattr(config, "bias", "none") != "none":  # they are in the model already
        config.bias = "none"
    for name in ("rank_pattern", "alpha_pattern"):
        if pattern := getattr(config, name, None):
            keys = {path: get_pattern_key(pattern, old) for path, old in old_paths.items()}
            setattr(config, name, {path: pattern[key] for path, key in keys.items() if key in pattern})


def _check_mergeable(config: Any) -> None:
    if config.is_prompt_learning:
        raise InputError(
            f"A {config.peft_type.value} adapter adds tokens, and cannot be merged into the weights."
        )
