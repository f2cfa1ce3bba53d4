"""Export the real DINOv2 models in FP16, and print their margins for docs/performance.md.

Each export has default flags but for K, the size and four of scikit-image's photos. Its plan is then run on
each photo, through the whole baked model, with FP32 sums and with FP16 sums. Needs the export and cpu extras.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import torch
from skimage import data

from phasebake.evaluation.bench.torch_session import TorchSession
from phasebake.exporter import export
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.dense import DenseModel
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.precision.arithmetic import TrueArithmetic
from phasebake.exporter.vit.plan import Plan, name_of
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.verify.first_load import check_session, stored_reference

from .segmentation_runs import TITLES

PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")


def plans_baked_by(model: DenseModel) -> list[Plan]:
    """A list that gains each plan as it is baked, since a bundle holds only its changes."""
    made: list[Plan] = []
    bake = model.bake

    def keep(variant: Variant, plan: Plan) -> torch.nn.Module:
        made.append(plan)
        return bake(variant, plan)

    model.bake = keep
    return made


def row(backbone: str, size: str, k: int) -> str:
    model = load_model(backbone)
    plans = plans_baked_by(model)
    with tempfile.TemporaryDirectory() as folder:
        photos = [getattr(data, name)() for name in PHOTOS]
        exported = export(model, k=k, size=size, images=photos, out=Path(folder, "bundle"), engines=False)
        bundle, plan, last = Bundle(exported), plans[-1], exported.report.checks[-1]
        assert last.agreement and plan.precision.may_sum_narrowly
        baked = model.bake(Variant.of_graph(bundle, last.graph), plan)
        session = TorchSession("baked", last.graph, torch.device("cpu"), lambda x, _: {"dense": baked(x)[0]})
        with TrueArithmetic(fp16_sums=True):
            narrow = check_session(session, stored_reference(bundle, last.graph))
    stages = [plan.at(place) for place in plan.places]
    sums = sum(stage.wide_sums and not stage.wide for stage in stages)
    wide = ", ".join(name_of(p) for p in plan.places if plan.at(p).wide or plan.at(p).wide_logits)
    errors = f"{last.agreement.relative_l2:.1e} | {narrow.relative_l2:.1e}{'' if narrow.passed else ' FAILS'}"
    return f"| {TITLES.get(backbone, backbone)} | {size} | {k} | {errors} | {sums} | {wide or '-'} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbones", nargs="+", default=list(TITLES))
    print(
        "| model | size | K | FP32 sums | FP16 sums | stages given FP32 sums | in FP32 |\n"
        + "| --- " * 7
        + "|"
    )
    for case in product(parser.parse_args().backbones, ("224x224", "360x480"), (1, 4)):
        print(row(*case), flush=True)
