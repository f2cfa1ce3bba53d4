"""All that the rest of phasebake knows of a backend. docs/architecture.md says how to add one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..base.extras import is_installed
from ..base.sizes import Size
from ..bundle import Bundle
from ..bundle.manifest import Graph, Target
from ..bundle.precisions import FP32, PRECISIONS, Precision
from ..errors import InputError, spell_choices
from ..machine.gpus import NO_GPU, has_gpu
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
    checked_at_first_load: bool = True
    runs_in_forks: bool = False
    """A session still runs in a child that was forked after it loaded."""
    runs_engines: bool = False
    """It runs what `build` made of a graph, and so only the bundle's own precision."""
    only_when_named: str | None = None
    """Why `auto` never takes it."""
    emulate: Callable[[Bundle, Graph, Placement, bool], Session] | None = None
    """Loads a graph of any precision and target. With True, each tensor is rounded to its declared type."""
    triton: TritonBackend | None = None
    """What runs the same files in a Triton server."""
    arithmetics: Callable[[], Sequence[Precision]] | None = None
    """Where the CPU decides: the precisions that it can run an FP32 graph in, fastest first."""
    optional_module: str | None = None
    """Where this is not installed, `auto` goes on without a word."""

    @property
    def on_gpu(self) -> bool:
        return self.device == "gpu"

    def ruled_out_by(self, placement: Placement) -> str | None:
        if self.on_gpu:
            return "the CPU was asked for." if placement.cpu else None
        return None if placement.gpu is None else f"GPU {placement.gpu} was asked for."

    def why_absent(self, placement: Placement) -> str | None:
        """A reason to leave it out that the user need not mend."""
        if self.on_gpu and placement.gpu is None and not has_gpu():
            return NO_GPU
        if self.optional_module and not is_installed(self.optional_module):
            return f"{self.optional_module} is not installed."
        return None

    def is_tried_unnamed(self, placement: Placement) -> bool:
        return not (self.only_when_named or self.ruled_out_by(placement) or self.why_absent(placement))

    def usual_precisions(self, bundle: Bundle) -> list[str]:
        """What it runs when no precision is asked for. `auto` tries the later ones if the first fails."""
        exported = PRECISIONS[bundle.manifest.precision]
        if self.on_gpu or exported.quantized:
            return [exported.name]
        return [precision.name for precision in self.arithmetics()] if self.arithmetics else [FP32.name]

    def graph_in(
        self,
        bundle: Bundle,
        k: int,
        size: Size,
        precision: str | None = None,
        rolling_phase: int | None = None,
    ) -> Graph:
        """Its `precision` is the arithmetic that it will run in, and so names its gates."""
        precision = precision or self.usual_precisions(bundle)[0]
        quantized = precision in PRECISIONS and PRECISIONS[precision].quantized
        if quantized and self.on_gpu:  # the ort graph is the CPUs', and has nodes that CUDA lacks
            return bundle.find_graph(k, size, precision, "portable", rolling_phase)
        if not self.arithmetics or precision not in PRECISIONS or quantized:
            return bundle.find_graph(k, size, precision, self.target, rolling_phase)
        exact = bundle.find_graph(k, size, FP32.name, self.target, rolling_phase)
        if precision not in (native := [arithmetic.name for arithmetic in self.arithmetics()]):
            raise InputError(
                f"On this CPU, {self.name} computes in {spell_choices(native)}, and not in {precision}."
            )
        return exact.model_copy(update={"precision": precision})

    def open(self, bundle: Bundle, graph: Graph, placement: Placement) -> Session:
        """Load a graph, without checking its results."""
        if reason := self.ruled_out_by(placement):
            raise InputError(f"The {self.name} backend cannot be used: {reason}")
        return self.load(bundle, graph, placement)
