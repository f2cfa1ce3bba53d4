"""What `eval` compares, and how each is opened: from the bundle, or from one made from its source."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from phasebake.common.progress import Progress
from phasebake.engines.build import build_engines
from phasebake.engines.targets import resolve_targets
from phasebake.runtime.backends.backend import Backend
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.backends.session import Session
from phasebake.runtime.base.extras import require_exporter
from phasebake.runtime.base.files import digest_of, file_sha256
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import MANIFEST_NAME, DepthAverage, Graph, method_name
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.errors import PhasebakeError
from phasebake.runtime.selection import select_session

from ..bench.timing import Entrant, Timing, time_in_turn
from .shifts import ShiftedSession, integer_shifts, random_shifts

Kind = Literal["phases", "random-shifts", "integer-shifts", "enlarged", "other-average", "uniform", "refined"]
# How near the enlarged image's latency must come to that of the K phases.
LATENCY_TOLERANCE = 0.1
ENLARGING_TRIES = 3
TIMING_ROUNDS = 5


@dataclass(frozen=True)
class Method:
    """`k`, `scale` and `refine` are those of its graph, or of the graph whose cost a control matches."""

    kind: Kind
    k: int
    fusion: str = "uniform"
    scale: float = 1.0
    refine: float | None = None

    @property
    def graph_name(self) -> str:
        return method_name(self.k, self.scale, self.refine)

    @property
    def passes(self) -> float:
        """Roughly its time over K=1's."""
        return self.scale**2 * (self.k + (self.refine or 0))


BASELINE = Method("phases", 1)
UNIFORM = Method("uniform", 4)
REFINED = Method("refined", 1, refine=1.0)


def own_method(graph: Graph) -> Method:
    return Method("phases", graph.k, graph.fusion, graph.scale, graph.refine)


class CannotMake(PhasebakeError):
    """A graph that the bundle lacks cannot be made from its source."""


class Opener:
    """Opens methods on one backend, at one size. Bundles that it has to make are kept in `folder`."""

    def __init__(
        self,
        bundle: Bundle,
        size: Size,
        backend: Backend,
        precision: str | None,
        placement: Placement,
        folder: Path,
        photos: Sequence[Path],
        progress: Progress,
    ) -> None:
        self._photos = photos
        self.bundle, self.size, self.backend = bundle, size, backend
        self._placement, self._folder, self._progress = placement, folder, progress
        self._sample = backend.graph_in(bundle, bundle.default_k, size, precision)
        self.precision = self._sample.precision
        self.emulated = backend.emulate is not None and not self._sample.floats.exact
        self.digest = digest_of(
            file_sha256(bundle.root / MANIFEST_NAME),
            size,
            placement.with_threads(backend.name),
            self.precision,
            bundle.bit_depth,
        )

    @property
    def other_average(self) -> DepthAverage:
        depth = self.bundle.manifest.model.depth
        return "depth" if depth and depth.average == "logits" else "logits"

    def graph(self, k: int) -> Graph:
        return self.backend.graph_in(self.bundle, k, self.size, self.precision)

    def open(self, method: Method, enlarged_to: Size | None = None) -> Session:
        if method.kind == "enlarged":
            assert enlarged_to is not None
            return self._session(self._made(BASELINE, enlarged_to, self._sample.output_names), 1)
        if method in (UNIFORM, REFINED):
            return self._session(self._made(method, self.size, self._sample.output_names), method.k)
        if method.kind == "other-average":
            made = self._made(method, self.size, ("dense",), self.other_average)
            return self._session(made, method.k)
        if method.kind == "phases":
            return self._session(self.bundle, method.k) if method != BASELINE else self._single(())
        patch = self.bundle.manifest.model.patch_size
        shifts = (
            random_shifts(method.k, patch) if method.kind == "random-shifts" else integer_shifts(method.k)
        )
        return ShiftedSession(self._single(("dense",)), shifts)

    def size_as_slow_as(self, method: Method, output: str) -> Size:
        """The size at which K=1 takes as long as the graph that it matches, found by exporting and timing."""
        # A ViT's time grows faster than its area, since attention's grows as the square.
        exponent = 4 / 3
        area, misses = max(1, method.passes) ** (1 / exponent), {}
        with closing(self._matched(method)) as matched:
            for _ in range(ENLARGING_TRIES):
                size = round(self.size[0] * math.sqrt(area)), round(self.size[1] * math.sqrt(area))
                with closing(self.open(method, size)) as enlarged:
                    ours, theirs = time_sessions([enlarged, matched], output)
                ratio = ours.ratio_to(theirs)
                misses[size] = abs(ratio - 1)
                if misses[size] <= LATENCY_TOLERANCE or (area == 1 and ratio > 1):
                    break
                area = min(max(1, area / ratio ** (1 / exponent)), 2 * max(1, method.passes))
        return min(misses, key=misses.__getitem__)

    def _matched(self, control: Method) -> Session:
        is_own = control.refine == self._sample.refine
        return self._session(self.bundle, control.k) if is_own else self.open(REFINED)

    def _single(self, needed: Sequence[str]) -> Session:
        """The plain model: one phase, and no learned fusion."""
        held = self.graph(1) if 1 in self.bundle.ks else None
        plain = held and own_method(held) == BASELINE and held.phases == ((0, 0),)
        if held and plain and set(needed) <= set(held.output_names):
            return self._session(self.bundle, 1)
        return self._session(self._made(BASELINE, self.size, (*needed, *self._sample.output_names)), 1)

    def _session(self, bundle: Bundle, k: int) -> Session:
        size = self.size if bundle is self.bundle else bundle.sizes[0]
        if self.emulated and self.backend.emulate:
            graph = self.backend.graph_in(bundle, k, size, self.precision)
            return self.backend.emulate(bundle, graph, self._placement, True)
        return select_session(bundle, k, size, self.backend.name, self.precision, self._placement).session

    def _made(
        self, method: Method, size: Size, outputs: Sequence[str], average: DepthAverage | None = None
    ) -> Bundle:
        # With the variance a graph would cost more than the plain model that it stands for.
        names = sorted(set(outputs) - {"variance"})
        out = self._folder / f"bundle-{digest_of(self.digest, method, size, names, average)[:16]}"
        try:
            if not (out / MANIFEST_NAME).is_file():
                self._export(method, size, names, average, out)
            made = Bundle(out)
            if self.backend.runs_engines:
                targets = resolve_targets(precision=self.precision, device=self._placement.gpu or 0)
                build_engines(made, targets, self._placement.cache_dir, progress=self._progress)
        except PhasebakeError as error:
            raise CannotMake(str(error)) from error
        return made

    def _export(
        self, method: Method, size: Size, outputs: Sequence[str], average: DepthAverage | None, out: Path
    ) -> None:
        require_exporter("Making a graph that the bundle lacks")
        self._progress(f"Exporting {method.graph_name} at {format_size(size)} from the bundle's source")
        from phasebake.exporter.method.variant import phase_set
        from phasebake.exporter.replay import export_again

        patch = self.bundle.manifest.model.patch_size
        phases = self.graph(method.k).phases if average else phase_set(method.k, patch)
        # The backend may run the graph in another precision than its file's.
        like = next(graph for graph in self.bundle.manifest.graphs if graph.path == self._sample.path)
        changes = {"phases": phases, "size": size, "scale": method.scale, "refine": method.refine}
        if PRECISIONS[
            like.precision
        ].quantized:  # on stock photos alone, it would lose to the bundle unfairly
            changes |= {"images": self._photos, "store_images": False}
        export_again(self.bundle, like, out, average, outputs=outputs, **changes)


def time_sessions(sessions: Sequence[Session], *outputs: str, rounds: int | None = None) -> list[Timing]:
    """As `bench` does, on noise: a ViT's time does not depend on what it is shown."""
    random = np.random.default_rng(0)
    noise = (random.integers(0, 256, session.graph.images_shape, np.uint8) for session in sessions)
    entrants = [
        # Another bundle's graph may lack the output that is scored.
        Entrant(
            one,
            images,
            [name for name in outputs if name in one.graph.output_names] or one.graph.output_names[:1],
        )
        for one, images in zip(sessions, noise, strict=True)
    ]
    return time_in_turn(entrants, rounds or TIMING_ROUNDS)
