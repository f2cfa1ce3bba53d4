"""Every family, and the one that a checkpoint or a loaded model belongs to."""

import copy
from importlib import import_module

from torch import nn

from phasebake.runtime.base.files import StrPath
from phasebake.runtime.errors import InputError, spell_choices

from ..checkpoints.adapters import without_peft_wrapper
from ..checkpoints.hub import Repository, locate
from ..checkpoints.module_file import run_function, split_function
from ..checkpoints.preprocessing import Normalisation
from .backbone import Backbone
from .family import Family
from .meta import META
from .state_dict import WAY_OUT

# Each declares FAMILIES. The first that recognises a model takes it.
MODULES = (
    ".dinov2",
    ".dinov3",
    ".plain_vit",
    ".clip",
    ".eva",
)
FAMILIES: list[Family] = [
    family for module in MODULES for family in import_module(module, __package__).FAMILIES
]
SHORT_NAMES = {name: hub_id for family in FAMILIES for name, hub_id in family.short_names.items()}

Named = StrPath | Repository | nn.Module
"""All that can stand for a backbone."""


def find_checkpoint(name: StrPath | Repository, revision: str | None = None) -> Repository:
    """It runs no code, so the name may come from a bundle."""
    return name if isinstance(name, Repository) else locate(name, SHORT_NAMES, revision)


def resolve(named: Named) -> Repository | nn.Module:
    """For a name that the user gave: FILE.py:FUNCTION is run."""
    if function := split_function(named):
        named = run_function(*function)
    return without_peft_wrapper(named) if isinstance(named, nn.Module) else find_checkpoint(named)


def family_of(module: nn.Module) -> Family | None:
    return next((family for family in FAMILIES if family.recognises(family.library.config_of(module))), None)


def is_backbone(module: nn.Module) -> bool:
    """A subclass with a `forward` of its own only holds one."""
    family, package = family_of(module), getattr(module.forward, "__module__", "").partition(".")[0]
    return family is not None and (package in family.library.packages or not family.library.packages)


def load_backbone(named: Named, normalisation: Normalisation | None = None) -> Backbone:
    """`normalisation` is for a loaded model."""
    source = resolve(named)
    if isinstance(source, nn.Module):
        if (family := family_of(source)) and is_backbone(source):
            model = family.library.adopt(copy.deepcopy(source).cpu().float())
            return Backbone(family, model, None, normalisation)
        raise _unknown("This", type(source).__name__)
    if source.file:
        model = META.load(source)
        family = family_of(model)
        assert family
        return Backbone(family, model, source)
    config = source.config
    for family in FAMILIES:
        if family.recognises(config):
            return Backbone(family, family.library.load(source), source)
    raise _unknown(source.location, config.get("model_type") or config.get("architecture"))


def _unknown(what: str, kind: object) -> InputError:
    known = spell_choices(dict.fromkeys(family.name for family in FAMILIES))
    return InputError(f"{what} is a {kind} model, not a {known} backbone. {WAY_OUT}")
