"""Open what a row of `eval` runs: one of the bundle's graphs, or one that is made from its source."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from phasebake.common.progress import Progress
from phasebake.engines.build import build_engines
from phasebake.engines.targets import resolve_targets
from phasebake.runtime.backends.backend import Backend
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.backends.session import Session
from phasebake.runtime.base.extras import require_exporter
from phasebake.runtime.base.files import file_sha256
from phasebake.runtime.base.pixels import UINT8_NHWC
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import MANIFEST_NAME, DepthAverage, Graph
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.errors import PhasebakeError
from phasebake.runtime.selection import select_session

from .keys import key_of
from .methods import Kind, Method, time_sessions
from .shifts import HostFramedSession, ShiftedSession, Shifts, integer_shifts, random_shifts
from .subjects import Subject

PLAIN, UNIFORM, REFINED = Method(), Method(k=4), Method(refine=1.0)
# How near the enlarged image's latency must come to that of the K phases.
LATENCY_TOLERANCE = 0.1
ENLARGING_TRIES = 3


class CannotMake(PhasebakeError):
    """A graph that the bundle lacks cannot be made from its source."""


@dataclass(eq=False)
class Opener:
    """For one subject on one backend. Bundles that it has to make are kept in `folder`."""

    subject: Subject
    backend: Backend
    precision: str
    placement: Placement
    folder: Path
    progress: Progress

    @property
    def bundle(self) -> Bundle:
        return self.subject.bundle

    @cached_property
    def key(self) -> str:
        manifest, where = self.bundle.root / MANIFEST_NAME, self.placement.with_threads(self.backend.name)
        return key_of(file_sha256(manifest), self.subject.size, where, self.precision, self.bundle.bit_depth)

    @cached_property
    def usual_graph(self) -> Graph:
        return self._graph(self.bundle.default_k)

    @property
    def emulated(self) -> bool:
        return self.backend.emulate is not None and not self.usual_graph.floats.exact

    @property
    def other_average(self) -> DepthAverage:
        depth = self.bundle.manifest.model.depth
        return "depth" if depth and depth.average == "logits" else "logits"

    def own_method(self, k: int) -> Method:
        graph = self._graph(k)
        return Method(k, graph.scale, graph.refine, graph.fusion)

    def open(self, kind: Kind, method: Method, size: Size) -> Session:
        """For a control, `method` may be that of the graph whose time it matches."""
        outputs = self.usual_graph.output_names
        match kind:
            case "phases":
                return self._plain(()) if method == PLAIN else self._session(self.bundle, method.k)
            case "enlarged":
                return self._made(PLAIN, size, outputs)
            case "uniform" | "refined":
                return self._made(method, size, outputs)
            case "other-average":
                return self._made(method, size, ["dense"], depth_average=self.other_average)
            case "integer-shifts":
                return self._shifted(integer_shifts(method.k))
            case "random-shifts":
                return self._shifted(random_shifts(method.k, self.bundle.manifest.model.patch_size))

    def size_as_slow_as(self, method: Method, output: str) -> Size:
        """The size at which K=1 takes as long as the graph that it matches, found by exporting and timing."""
        # A ViT's time grows faster than its area, since attention's grows as the square.
        exponent, (height, width) = 4 / 3, self.subject.size
        area, misses = max(1, method.passes) ** (1 / exponent), {}
        is_own = method.refine == self.usual_graph.refine
        matched = (
            self._session(self.bundle, method.k) if is_own else self.open("refined", method, (height, width))
        )
        down, across = (1, 1) if self.usual_graph.frame else self.usual_graph.form.multiples
        with closing(matched):
            for _ in range(ENLARGING_TRIES):
                factor = math.sqrt(area)
                size = down * round(height * factor / down), across * round(width * factor / across)
                with closing(self.open("enlarged", method, size)) as enlarged:
                    ours, theirs = time_sessions([enlarged, matched], output)
                ratio = ours.ratio_to(theirs)
                misses[size] = abs(ratio - 1)
                if misses[size] <= LATENCY_TOLERANCE or (area == 1 and ratio > 1):
                    break
                area = min(max(1, area / ratio ** (1 / exponent)), 2 * max(1, method.passes))
        return min(misses, key=misses.__getitem__)

    def _graph(self, k: int) -> Graph:
        return self.backend.graph_in(self.bundle, k, self.subject.size, self.precision)

    def _plain(self, needed: Sequence[str]) -> Session:
        held = self._graph(1) if 1 in self.bundle.ks and self.own_method(1) == PLAIN else None
        if held and held.phases == ((0, 0),) and set(needed) <= set(held.output_names):
            return self._session(self.bundle, 1)
        return self._made(PLAIN, self.subject.size, (*needed, *self.usual_graph.output_names))

    def _shifted(self, shifts: Shifts) -> Session:
        graph = self.usual_graph
        if not graph.is_framed:
            return ShiftedSession(self._plain(["dense"]), shifts)
        single = self._made(PLAIN, graph.size, ["dense"], frame=None, input=UINT8_NHWC, yuv=None)
        return HostFramedSession(ShiftedSession(single, shifts), graph, self.bundle.manifest.output_stride)

    def _session(self, bundle: Bundle, k: int) -> Session:
        size = self.subject.size if bundle is self.bundle else bundle.sizes[0]
        if self.emulated and self.backend.emulate:
            graph = self.backend.graph_in(bundle, k, size, self.precision)
            return self.backend.emulate(bundle, graph, self.placement, True)
        return select_session(bundle, k, size, self.backend.name, self.precision, self.placement).session

    def _made(self, method: Method, size: Size, outputs: Sequence[str], **changes: Any) -> Session:
        """`changes` go to `export_again`."""
        # With the variance a graph would cost more than the plain model that it stands for.
        names = sorted(set(outputs) - {"variance"})
        out = self.folder / f"bundle-{key_of(self.key, method, size, names, changes)}"
        try:
            if not (out / MANIFEST_NAME).is_file():
                self._export(method, size, out, outputs=names, **changes)
            made = Bundle(out)
            if self.backend.runs_engines:
                targets = resolve_targets(precision=self.precision, device=self.placement.gpu or 0)
                build_engines(made, targets, self.placement.cache_dir, progress=self.progress)
        except PhasebakeError as error:
            raise CannotMake(str(error)) from error
        return self._session(made, method.k)

    def _export(self, method: Method, size: Size, out: Path, **changes: Any) -> None:
        require_exporter("Making a graph that the bundle lacks")
        self.progress(f"Exporting {method.graph_name} at {format_size(size)} from the bundle's source")
        from phasebake.exporter.method.variant import phase_set
        from phasebake.exporter.replay import export_again

        patch = self.bundle.manifest.model.patch_size
        phases = self._graph(method.k).phases if "depth_average" in changes else phase_set(method.k, patch)
        # The backend may run the graph in another precision than its file's.
        like = next(graph for graph in self.bundle.manifest.graphs if graph.path == self.usual_graph.path)
        changes |= {"phases": phases, "size": size, "scale": method.scale, "refine": method.refine}
        # Calibrated on stock photos alone, it would lose to the bundle unfairly.
        if PRECISIONS[like.precision].quantized:
            changes |= {"images": self.subject.scorer.images, "store_images": False}
        export_again(self.bundle, like, out, **changes)
