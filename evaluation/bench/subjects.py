"""What is timed of each bundle. All of it is settled before the slow work begins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from phasebake.common.text import printable
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.errors import InputError
from phasebake.runtime.geometry.framing import Framing, check_dense_size
from phasebake.runtime.result import choose_outputs

from .frames import Camera, stored_photos
from .results import Benched


@dataclass(frozen=True)
class Subject:
    bundle: Bundle
    about: Benched
    graphs: Sequence[Graph]
    camera: Camera | None
    frames: np.ndarray | None = None


def subjects_of(
    bundles: Sequence[Bundle],
    ks: Sequence[int] | None,
    sizes: Sequence[Size] | None,
    outputs: Sequence[str] | None,
    camera: Camera | None,
) -> list[Subject]:
    subjects, first = [], bundles[0]
    for bundle, name in zip(bundles, names_of(bundles), strict=True):
        try:
            graphs = [bundle.exact_graph(k, size) for size in sizes or bundle.sizes for k in ks or bundle.ks]
            read = _outputs(bundle, graphs[0], outputs, camera)
        except InputError as error:
            raise InputError(f"{bundle.root}: {error}") from None
        about = Benched(
            name=printable(name),
            model=printable(bundle.manifest.model.source.location),
            sizes=tuple(dict.fromkeys(format_size(graph.size) for graph in graphs)),
            input=graphs[0].input_text,
            batch=graphs[0].batch,
            outputs=read,
            reference_in_fp64=bundle.manifest.reference_precision == "fp64",
        )
        subjects.append(Subject(bundle, about, graphs, camera))
    # The same frames for all, since the way back depends on what they show.
    frames = camera and camera.frames(stored_photos(first, first.manifest.graphs[0]))
    return [replace(subject, frames=frames) for subject in subjects]


def names_of(bundles: Sequence[Bundle]) -> list[str]:
    """Their folders' names, with as many parents as tell them apart."""
    roots, length = [bundle.root for bundle in bundles], 1
    if twice := [root for root in roots if roots.count(root) > 1]:
        raise InputError(f"{twice[0]} is given twice.")
    while len({root.parts[-length:] for root in roots}) < len(roots):
        length += 1
    return ["/".join(root.parts[-length:]) for root in roots]


def _outputs(
    bundle: Bundle, graph: Graph, asked: Sequence[str] | None, camera: Camera | None
) -> tuple[str, ...]:
    has_labels = "labels" in graph.output_names
    read = choose_outputs(
        ["labels"] if asked is None and camera and has_labels else asked, graph.output_names
    )
    if camera and "dense" in read:
        check_dense_size(
            graph.channels, Framing(camera.size, graph.size, bundle.manifest.output_stride), has_labels
        )
    return read
