"""Choose a backend, and say why."""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path

from .backends.ort.on_cpu import OrtCpuSession
from .backends.ort.on_gpu import OrtGpuSession
from .backends.session import Session
from .backends.tensorrt.engine_session import TensorRtSession
from .bundle import Bundle
from .bundle.manifest import Graph, Target
from .errors import BackendUnavailable, CheckFailed, InputError
from .files import StrPath
from .sizes import Size
from .verify.first_load import prove_once

logger = logging.getLogger("phasebake")

GRAPH_TARGETS: dict[str, Target] = {
    "tensorrt": "portable",
    "ort-tensorrt": "portable",
    "ort-cuda": "ort",
    "ort-cpu": "ort",
}
"""Each backend, in the order that `auto` considers them, with the kind of graph that it runs."""


@dataclass(frozen=True)
class Placement:
    """Where to run, and where engines may come from. With neither `gpu` nor `cpu`, `auto` may take either."""

    gpu: int | None = None
    cpu: bool = False
    cache_dir: Path | None = None
    allow_host_code: bool = False

    @classmethod
    def of(cls, device: int | str | None, cache_dir: StrPath | None, allow_host_code: bool) -> "Placement":
        folder = None if cache_dir is None else Path(cache_dir).expanduser()
        if device is None or str(device) == "cpu":
            return cls(None, device is not None, folder, allow_host_code)
        match = re.fullmatch(r"cuda|(?:cuda:)?(\d+)", str(device))
        if not match:
            raise InputError(f"{device!r} is not a device. Give cpu, cuda, cuda:N or a GPU's number.")
        return cls(int(match[1] or 0), False, folder, allow_host_code)

    def rules_out(self, backend: str) -> str | None:
        if backend == "ort-cpu":
            return None if self.gpu is None else f"GPU {self.gpu} was asked for."
        return "the CPU was asked for." if self.cpu else None


@dataclass(frozen=True)
class Selection:
    session: Session
    passed_over: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        reasons = (f"  passed over {name}: {reason}" for name, reason in self.passed_over.items())
        return "\n".join([f"Running {self.session.description}", *reasons])

    def announce(self) -> None:
        # A warning, so that ending up on a slower backend shows even where logging is not set up.
        # As text, since a kept log record would keep the session, and its GPU memory, alive.
        logger.log(logging.WARNING if self.passed_over else logging.INFO, "%s", str(self))


def check_backend_name(backend: str) -> None:
    if backend != "auto" and backend not in GRAPH_TARGETS:
        raise InputError(f"There is no backend {backend!r}. Choose from auto, {', '.join(GRAPH_TARGETS)}.")


def open_graph(bundle: Bundle, graph: Graph, backend: str, placement: Placement) -> Session:
    """Load a graph on a named backend, without checking its results."""
    if reason := placement.rules_out(backend):
        raise InputError(f"The {backend} backend cannot be used: {reason}")
    if backend == "ort-cpu":
        return OrtCpuSession(bundle, graph)
    if backend == "tensorrt":
        return TensorRtSession(
            bundle, graph, placement.gpu or 0, placement.cache_dir, placement.allow_host_code
        )
    return OrtGpuSession(bundle, graph, backend, placement.gpu or 0, placement.cache_dir)


def graph_for(
    bundle: Bundle, k: int, size: Size, backend: str, precision: str | None, rolling_phase: int | None = None
) -> Graph:
    default = "fp32" if backend == "ort-cpu" else bundle.manifest.precision
    return bundle.find_graph(k, size, precision or default, GRAPH_TARGETS[backend], rolling_phase)


def select_session(
    bundle: Bundle,
    k: int,
    size: Size,
    backend: str = "auto",
    precision: str | None = None,
    placement: Placement | None = None,
    rolling_phase: int | None = None,
) -> Selection:
    """Open a session. One on a GPU has agreed with the reference there, now or earlier."""
    check_backend_name(backend)
    placement = placement or Placement()

    def open_proved(name: str) -> Session:
        session = open_graph(
            bundle, graph_for(bundle, k, size, name, precision, rolling_phase), name, placement
        )
        if name != "ort-cpu":
            try:
                prove_once(bundle, session)
            except BaseException:
                session.close()
                raise
        return session

    if backend != "auto":
        return Selection(open_proved(backend))

    graph_for(bundle, k, size, "ort-cpu", precision, rolling_phase)  # a wrong request is no reason to go on
    passed_over: dict[str, str] = {}
    for name in GRAPH_TARGETS:
        if placement.rules_out(name):
            continue
        if name == "ort-tensorrt":
            passed_over[name] = "it builds for minutes at first load, so it runs only when named."
        elif name == "tensorrt" and precision not in (None, bundle.manifest.precision):
            passed_over[name] = f"this bundle's engines are {bundle.manifest.precision}."
        else:
            try:
                return Selection(open_proved(name), passed_over)
            except (BackendUnavailable, CheckFailed) as error:
                passed_over[name] = str(error)
    reasons = "".join(f"\n  {name}: {reason}" for name, reason in passed_over.items())
    raise BackendUnavailable(f"No backend can run this bundle here.{reasons}")
