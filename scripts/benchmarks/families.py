"""Print the figures of docs/performance.md: each kind's FP16 export, then the time of a user's own decoder.

Needs the export, cpu, peft and rtx extras, and a quiet machine for the times.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import peft
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.cli.output import say
from phasebake.evaluation.bench.timing import Entrant, time_in_turn
from phasebake.exporter import export
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.selection import select_session
from phasebake.runtime.verify.first_load import stored_reference
from tests.support.models import decoded, planted, tiny
from tests.support.models.meta_names import meta_tensors

from .accuracy import ROOT, phasebake
from .subject import WIDTH, write_head

SIZE, CLASSES = (360, 480), 11
OWN_MODULE = f"""
import sys
sys.path.append({str(ROOT)!r})
from tests.support.models import decoded, planted, tiny

def build():
    return decoded.Decoded(planted.key_bias(tiny.full_size("dinov2")), {CLASSES})
"""


def kinds(folder: Path) -> Iterator[tuple[str, Any]]:
    """Two blocks of two heads, each as wide as the real ones."""

    def wide(kind: str) -> Any:
        return tiny.make_backbone(kind, **{"embed_dim" if kind in tiny.TIMM_KINDS else "hidden_size": 128})

    for kind in tiny.KINDS:
        yield kind, wide(kind)
    for kind, settings in (("dinov2", ":heads=2"), ("dinov3", "")):
        torch.save(meta_tensors(wide(kind)), folder / "weights.pth")
        yield f"meta-{kind}", f"{folder / 'weights.pth'}{settings}"
        yield f"eomt-{kind}", tiny.make_eomt(kind, hidden_size=128)
    lora = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    yield "lora", peft.get_peft_model(wide("dinov2"), lora)
    yield "own module", decoded.Decoded(wide("dinov2"), CLASSES)
    yield "real ViT-B", "google/vit-base-patch16-224"


def build_each(folder: Path) -> None:
    print("| kind | FP32 | FP16 | fused |\n| --- | --- | --- | --- |")
    for name, backbone in kinds(folder):
        exported = export(backbone, size=(96, 160), gpu="sm89", out=folder / "bundle")
        exact, *_, half = (check.agreement.relative_l2 for check in exported.report.checks if check.agreement)
        record = exported.engines[0].record
        fused = f"{record.fused_attention} of {record.attention_blocks}"
        print(f"| {name} | {exact:.1e} | {half:.1e} | {fused} |", flush=True)


class DecoderAlone(nn.Module):
    """On tokens that cost next to nothing to make."""

    def __init__(self) -> None:
        super().__init__()
        self.decoder = decoded.decoder(WIDTH, CLASSES)

    def forward(self, views: Tensor) -> Tensor:
        return self.decoder(F.max_pool2d(views, 14).repeat(1, WIDTH // 3, 1, 1))


def time_decoder(folder: Path) -> None:
    (folder / "own.py").write_text(OWN_MODULE)
    flags = ("--task", "segmentation", "--size", "360x480", "--gpu", "sm89", "--out", folder / "own")
    phasebake("export", "--backbone", f"{folder / 'own.py'}:build", *flags)
    backbone, head = (
        planted.key_bias(tiny.full_size("dinov2")),
        write_head(folder / "head.pth", classes=CLASSES),
    )
    options: dict[str, Any] = {"size": SIZE, "precision": "fp32", "engines": False}
    export(backbone, head=head, out=folder / "linear", **options)
    export(DecoderAlone(), patch_size=14, task="segmentation", out=folder / "decoder", **options)
    names, entrants = ("own", "linear", "decoder"), []
    with ExitStack() as stack:
        for bundle in (Bundle(folder / name) for name in names):
            session = stack.enter_context(closing(select_session(bundle, 4, SIZE, "ort-cpu").session))
            entrants.append(Entrant(session, stored_reference(bundle, session.graph)[0], ["labels"]))
        timings = time_in_turn(entrants, 7, say)
    for name, timing in zip(names, timings, strict=True):
        print(f"{name}: {timing.ratio_to(timings[1]):.3f} of the linear head's time")


def main() -> None:
    parts = {"kinds": build_each, "decoder": time_decoder}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        for name in [only] if only else parts:
            parts[name](Path(folder))
