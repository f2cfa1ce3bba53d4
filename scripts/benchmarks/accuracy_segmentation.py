"""Score and time every head and method on streets and people, and rewrite that part of docs/accuracy.md."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from phasebake.exporter import export
from phasebake.exporter.families.registry import load_backbone
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.decoder import DecoderHead
from phasebake.exporter.model.heads.decoder_layers import DecoderLayers
from phasebake.exporter.model.heads.segmentation import SegmentationHead
from phasebake.exporter.vit.layers import Taps
from phasebake.runtime.backends.openvino.library import native_arithmetics
from phasebake.runtime.bundle import Bundle

from .segmentation_page import write_section
from .segmentation_pieces import Pieces, run_pieces, time_labels
from .segmentation_runs import (
    DATA_SETS,
    DECODER,
    LAST_BLOCK,
    LINEAR,
    ON_BASE,
    ON_FEW_IMAGES,
    SMALL,
    Run,
    every_method,
)

MANY_CLASSES = 150
COST_ROUNDS = 25


def with_many_classes(pieces: Pieces) -> dict[str, Bundle]:
    """The heads' weights are random, which changes no timing."""
    backbone, taps, bundles = load_backbone(SMALL), Taps((2, 5, 8, 11)), {}
    torch.manual_seed(0)
    weight = torch.randn(MANY_CLASSES, len(taps.layers) * backbone.width) / backbone.width
    linear = SegmentationHead(weight, torch.zeros(MANY_CLASSES), None, taps)
    decoder = DecoderHead(linear, DecoderLayers(weight.shape[1], MANY_CLASSES))
    torch.nn.init.normal_(decoder.layers.out.weight, std=0.1)
    for name, head in ((LINEAR, linear), (DECODER, decoder)):
        if not (out := pieces.folder / f"many-classes-{name}").is_dir():
            size = DATA_SETS["camvid"].size
            export(HeadedBackbone(backbone, head), k=1, size=size, precision="fp32", engines=False, out=out)
        bundles[name] = Bundle(out)
    return bundles


def cost(pieces: Pieces) -> dict[str, dict[str, dict[str, list[float]]]]:
    """Each head's milliseconds at K=1, by its classes and by what runs it."""
    fitted = {head: pieces.bundle(Run("camvid", head)) for head in (LAST_BLOCK, LINEAR, DECODER)}
    places = [("ort-cpu", "fp32"), *(("openvino", arithmetic.name) for arithmetic in native_arithmetics())]
    return {
        classes: {
            f"`{backend}`, {precision.upper()}": time_labels(
                {head: (bundle, precision) for head, bundle in bundles.items()}, backend, COST_ROUNDS
            )
            for backend, precision in places
        }
        for classes, bundles in (("11", fitted), (str(MANY_CLASSES), with_many_classes(pieces)))
    }


def by_name(pieces: Pieces) -> dict[str, Callable[[], Any]]:
    runs = [*(run for data in DATA_SETS for run in every_method(data)), *ON_BASE, *ON_FEW_IMAGES]
    return pieces.of_runs(runs) | {
        "decoder-cost": partial(cost, pieces),
        "decoder-proof": partial(pieces.proof, Run("camvid", DECODER, 2)),
    }


def main() -> None:
    run_pieces(__doc__, by_name, write_section)
