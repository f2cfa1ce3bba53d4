"""All that the rest of phasebake knows of a backend. docs/architecture.md says how to add one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..bundle import Bundle
from ..bundle.manifest import Graph, Target
from ..bundle.precisions import FP32
from ..errors import InputError
from ..sizes import Size
from .placement import Placement
from .session import Session


class TritonBackend(NamedTuple):
    name: str
    platform: str


@dataclass(frozen=True)
class Backend:
    name: str
    device: Literal["cpu", "gpu"]
    target: Target
    """The kind of graph that it runs."""
    load: Callable[[Bundle, Graph, Placement], Session]
    """Raises BackendUnavailable, with the remedy, where the backend cannot work."""
    probe: Callable[[], str]
    """For `doctor`: says what worked, or raises as `load` does."""
    checked_at_first_load: bool = True
    runs_engines: bool = False
    """It runs what `build` made of a graph, and so only the bundle's own precision."""
    only_when_named: str | None = None
    """Why `auto` never takes it."""
    emulate: Callable[[Bundle, Graph, bool], Session] | None = None
    """Loads a graph of any precision and target. With True, each tensor is rounded to its declared type."""
    triton: TritonBackend | None = None
    """What runs the same files in a Triton server."""

    @property
    def on_gpu(self) -> bool:
        return self.device == "gpu"

    def ruled_out_by(self, placement: Placement) -> str | None:
        if self.on_gpu:
            return "the CPU was asked for." if placement.cpu else None
        return None if placement.gpu is None else f"GPU {placement.gpu} was asked for."

    def is_tried_unnamed(self, placement: Placement) -> bool:
        return not (self.only_when_named or self.ruled_out_by(placement))

    def usual_precision(self, bundle: Bundle) -> str:
        return bundle.manifest.precision if self.on_gpu else FP32.name

    def graph_in(
        self,
        bundle: Bundle,
        k: int,
        size: Size,
        precision: str | None = None,
        rolling_phase: int | None = None,
    ) -> Graph:
        return bundle.find_graph(
            k, size, precision or self.usual_precision(bundle), self.target, rolling_phase
        )

    def serves(self, bundle: Bundle, graph: Graph) -> bool:
        """Whether this is a graph that it runs when no precision is asked for."""
        suits = graph.precision == self.usual_precision(bundle) and graph.target in (self.target, "portable")
        return suits and graph == self.graph_in(bundle, graph.k, graph.size, None, graph.rolling_phase)

    def open(self, bundle: Bundle, graph: Graph, placement: Placement) -> Session:
        """Load a graph, without checking its results."""
        if reason := self.ruled_out_by(placement):
            raise InputError(f"The {self.name} backend cannot be used: {reason}")
        return self.load(bundle, graph, placement)
