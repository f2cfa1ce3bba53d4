"""Fusions on tiny models, with weights far from their start, where most of them are only the mean."""

import numpy as np
import torch

from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.fusions.catalogue import TRAINED, UNTRAINED, apply_fusion, new_fusion
from phasebake.exporter.model.fusions.fusion_file import FusionSettings
from tests.support.models import tiny

SIZE = (45, 62)
KINDS = TRAINED | UNTRAINED
EVERY_TASK = [(name, task) for name, kind in KINDS.items() for task in kind.tasks]


def variant_for(model, k, **changes):
    patch = model.info.patch_size
    return Variant(**{"phases": phase_set(k, patch), "size": SIZE, "patch": patch} | changes)


def photos(*names):
    return torch.from_numpy(np.stack([tiny.photo(SIZE, name) for name in names or ["chelsea"]]))


def fresh(model, name, k, **settings):
    if name in UNTRAINED:
        return apply_fusion(model, name, [])
    if name.startswith("tuned"):
        settings = {"tuned_blocks": 1} | settings
    return new_fusion(model, name, k, FusionSettings(**settings))


def disturbed(model, name, k, **settings):
    fusion, generator = fresh(model, name, k, **settings), torch.Generator().manual_seed(3)
    for tensor in fusion.stored().values() if name in TRAINED else ():
        spread = 0.5 / tensor[0].numel() ** 0.5 if tensor.ndim > 1 else 0.1
        tensor += spread * torch.randn(tensor.shape, generator=generator)
    return fusion


def save(fusion, path):
    path.write_bytes(fusion.files()["fusion"])
    return path
