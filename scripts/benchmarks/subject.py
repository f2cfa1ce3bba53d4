"""The model that the speed figures are of: DINOv2-S with a 150-class linear head.

The head's weights are random, which changes no timing.
"""

import subprocess
import sys
from pathlib import Path

import torch

from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.sources import model_of
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle import Bundle

CLASSES, WIDTH = 150, 384


def write_head(path: Path, width: int = WIDTH, classes: int = CLASSES) -> Path:
    generator = torch.Generator().manual_seed(0)
    state = {
        "decode_head.conv_seg.weight": torch.randn(classes, width, 1, 1, generator=generator) / width**0.5,
        "decode_head.conv_seg.bias": torch.zeros(classes),
        **{
            f"decode_head.bn.{name}": value
            for name, value in torch.nn.BatchNorm2d(width).state_dict().items()
        },
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"state_dict": state}, path)
    return path


def run_export(folder: Path, *flags: str) -> None:
    """The whole command, in a new process."""
    command = [sys.executable, "-m", "phasebake.cli", "export", "--no-engines", "--out", str(folder), *flags]
    subprocess.run(command, check=True, stdout=sys.stderr)


def bundle_in(folder: Path, *flags: str, classes: int = CLASSES) -> Bundle:
    """Exported on first use. Delete the folder to export it again."""
    if not folder.is_dir():
        head = write_head(folder.parent / "head.pth", classes=classes)
        run_export(folder, "--backbone", "dinov2", "--head", str(head), *flags)
    return Bundle(folder)


def flops_of(bundle: Bundle, size: Size, k: int = 4) -> int:
    model = model_of(bundle)
    assert isinstance(model, HeadedBackbone)
    return model.flops(Variant.of_graph(bundle, bundle.exact_graph(k, size)))


def linear_share(bundle: Bundle, size: Size, k: int = 4) -> float:
    """Of the FLOPs, those that are not attention's two products."""
    model, graph = model_of(bundle), bundle.exact_graph(k, size)
    assert isinstance(model, HeadedBackbone)
    scores = graph.attention_blocks * model.attention_scores(Variant.of_graph(bundle, graph))
    return 1 - 4 * scores * (model.backbone.width / model.backbone.heads) / flops_of(bundle, size, k)
