"""Choose a backend, and say why."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from .backends.backend import Backend
from .backends.forks import keep_in_forks
from .backends.placement import ANYWHERE, Placement
from .backends.registry import BACKENDS, named_backend
from .backends.session import Session
from .base.sizes import Size, format_size
from .bundle import Bundle
from .bundle.manifest import Graph
from .bundle.precisions import FP32, PRECISIONS
from .errors import BackendUnavailable, CheckFailed, InputError, PhasebakeError
from .verify.first_load import prove_once

logger = logging.getLogger("phasebake")


@dataclass(frozen=True)
class Selection:
    session: Session
    passed_over: dict[str, str] = field(default_factory=dict)
    unasked_cpu: bool = False
    """`auto` took a CPU backend, and with it an arithmetic that the user may not expect."""

    def __str__(self) -> str:
        reasons = (f"  passed over {name}: {reason}" for name, reason in self.passed_over.items())
        return "\n".join([f"Running {self.session.description}", *reasons])

    def announce(self, sizes: Sequence[Size]) -> None:
        """Each input runs at the nearest of `sizes`, of which the first is the session's own."""
        text = str(self).replace(format_size(sizes[0]), " or ".join(map(format_size, sizes)), 1)
        # A warning, so that it shows even where logging is not set up.
        # As text, since a kept log record would keep the session, and its GPU memory, alive.
        level = logging.WARNING if self.passed_over or self.unasked_cpu else logging.INFO
        logger.log(level, "%s", text)


def open_proved(bundle: Bundle, backend: Backend, graph: Graph, placement: Placement) -> Session:
    """Open a session. Where its backend asks for that, it has agreed with the reference, now or earlier."""
    session = keep_in_forks(backend.open(bundle, graph, placement))
    if backend.checked_at_first_load or graph.path in bundle.manifest.unchecked:
        try:
            session.warm_up()
            prove_once(bundle, session)
        except BaseException:
            session.close()
            raise
    return session


def select_session(
    bundle: Bundle,
    k: int,
    size: Size,
    backend: str = "auto",
    precision: str | None = None,
    placement: Placement = ANYWHERE,
) -> Selection:
    if named := named_backend(backend):
        return Selection(open_proved(bundle, named, named.graph_in(bundle, k, size, precision), placement))

    check_request(bundle, k, size, precision, placement)
    passed_over: dict[str, str] = {}
    absent: dict[str, str] = {}
    for candidate in _in_order(precision):
        name = candidate.name
        if candidate.ruled_out_by(placement):
            continue
        if reason := candidate.why_absent(placement):
            absent[name] = reason
        elif candidate.only_when_named:
            passed_over[name] = f"{candidate.only_when_named}, so it runs only when named."
        elif candidate.runs_engines and precision not in (None, bundle.manifest.precision):
            passed_over[name] = f"this bundle's engines are {bundle.manifest.precision}."
        else:
            try:
                arithmetics = [precision] if precision else candidate.usual_precisions(bundle)
                for graph in _graphs_in(bundle, candidate, k, size, arithmetics):
                    try:
                        session = open_proved(bundle, candidate, graph, placement)
                        return Selection(session, passed_over, not candidate.on_gpu)
                    except CheckFailed as error:
                        is_last = graph.precision == arithmetics[-1]
                        passed_over[name if is_last else f"{name} in {graph.precision}"] = str(error)
            except InputError:
                raise
            except PhasebakeError as error:  # a CUDA error, too little memory or a failed first run too
                passed_over[name] = str(error)
    reasons = "".join(f"\n  {name}: {reason}" for name, reason in (absent | passed_over).items())
    raise BackendUnavailable(f"No backend can run this bundle here.{reasons}")


def check_request(bundle: Bundle, k: int, size: Size, precision: str | None, placement: Placement) -> None:
    """Refuse what no backend could serve. A precision that the bundle lacks may still be this CPU's own."""
    try:
        bundle.find_graph(k, size, precision or FP32.name, "ort")
    except InputError:
        for backend in BACKENDS.values():
            if precision and backend.arithmetics and backend.is_tried_unnamed(placement):
                with suppress(BackendUnavailable):
                    if _graphs_in(bundle, backend, k, size, [precision]):
                        return
        raise


def _graphs_in(bundle: Bundle, backend: Backend, k: int, size: Size, precisions: list[str]) -> list[Graph]:
    graphs = []
    for precision in precisions:
        with suppress(InputError):
            graphs.append(backend.graph_in(bundle, k, size, precision))
    return graphs


def _in_order(precision: str | None) -> list[Backend]:
    """Whoever asks for FP32 by name gets the backend that the export was validated on, if it is there."""
    exact = precision in PRECISIONS and PRECISIONS[precision].exact
    return sorted(BACKENDS.values(), key=lambda backend: exact and backend.arithmetics is not None)
