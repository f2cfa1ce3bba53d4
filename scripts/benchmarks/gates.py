"""Measure how far a backend's rounding, and each fault on top of it, lie from the gates.

Each bundle needs the dense output. The change that a fault makes to PyTorch's map is added to the backend's.
"""

import argparse
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from phasebake.cli.output import figure, print_table
from phasebake.exporter.bundling.sampling import reference_sample
from phasebake.exporter.calibration import REFERENCE_PHOTOS, fill_size, list_photos
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.dense import DenseModel
from phasebake.exporter.model.sources import model_of
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.images.loading import load_image
from phasebake.runtime.selection import select_session
from phasebake.runtime.verify.agreement import Agreement, compare, take_sample
from phasebake.runtime.verify.first_load import stored_reference


@torch.no_grad()
def faults_of(model: DenseModel, image: np.ndarray, variant: Variant) -> Iterator[tuple[str, np.ndarray]]:
    by_phase: list[torch.Tensor] = []
    mean = model.reference(torch.tensor(image[None]), variant, by_phase.append)["dense"][0].numpy()
    yield "none", np.zeros_like(mean)
    for axis in (1, 2):
        moved = mean.take(np.arange(1, mean.shape[axis] + 1), axis, mode="clip")
        yield "shift", (moved - mean) / variant.stride
    for one in by_phase:
        yield "dropped phase", (mean - one[0].numpy()) / (len(by_phase) - 1)


def rows_of(bundle: Bundle, backend: str, photos: str | None) -> Iterator[tuple[object, ...]]:
    model = model_of(bundle)
    with closing(select_session(bundle, bundle.default_k, bundle.sizes[0], backend).session) as session:
        graph, images = session.graph, stored_reference(bundle, session.graph)[0]
        if photos:
            images = np.stack(
                [fill_size(load_image(one), graph.size) for one in list_photos(photos, REFERENCE_PHOTOS)]
            )
        maps = [session.run(image[None], ["dense"])["dense"][0] for image in images]
    variant = Variant.of_graph(bundle, graph)
    faults = [list(faults_of(model, image, variant)) for image in images]
    for outputs in [graph.output_names] + [("labels",)] * ("labels" in graph.output_names):
        sample = reference_sample(model, images, replace(variant, outputs=outputs))
        verdicts: dict[str, list[Agreement]] = {}
        for same_fault in zip(*faults, strict=True):
            dense = (clean + change for clean, (_, change) in zip(maps, same_fault, strict=True))
            results = ({"dense": one, "labels": one.argmax(axis=0)} for one in dense)
            taken = [take_sample({name: result[name] for name in outputs}, sample) for result in results]
            verdicts.setdefault(same_fault[0][0], []).append(compare(taken, sample, graph.precision))
        (clean,), shifted, dropped = verdicts.values()
        yield (
            f"{bundle.root.name}, {graph.precision}, {' and '.join(outputs)}",
            figure(clean.relative_l2, ".1e"),
            figure(clean.label_agreement, ".1%"),
            f"{clean.edge_shift:.2f} / {min(v.edge_shift or 0 for v in shifted):.2f}",
            f"{clean.phase_loss:.2f} / {min(v.phase_loss or 0 for v in dropped):.2f}",
            "yes" if clean.passed and not any(v.passed for v in shifted + dropped) else "NO",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="+", type=Bundle)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--images", help="judge on these, and not on the photos that it was calibrated on")
    arguments = parser.parse_args()
    rows = [
        row for bundle in arguments.bundles for row in rows_of(bundle, arguments.backend, arguments.images)
    ]
    columns = ("bundle", "rel. L2", "labels", "shift: without / with", "dropped phase: without / with")
    print_table((*columns, "told apart"), rows)
