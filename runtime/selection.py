"""Choose a backend, and say why."""

import logging
from dataclasses import dataclass, field

from .backends.backend import Backend
from .backends.placement import Placement
from .backends.registry import BACKENDS, named_backend
from .backends.session import Session
from .bundle import Bundle
from .bundle.precisions import FP32
from .errors import BackendUnavailable, CheckFailed
from .sizes import Size
from .verify.first_load import prove_once

logger = logging.getLogger("phasebake")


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


def select_session(
    bundle: Bundle,
    k: int,
    size: Size,
    backend: str = "auto",
    precision: str | None = None,
    placement: Placement | None = None,
    rolling_phase: int | None = None,
) -> Selection:
    """Open a session. Where its backend asks for that, it has agreed with the reference, now or earlier."""
    named, placement = named_backend(backend), placement or Placement()

    def open_proved(chosen: Backend) -> Session:
        session = chosen.open(bundle, chosen.graph_in(bundle, k, size, precision, rolling_phase), placement)
        if chosen.checked_at_first_load:
            try:
                prove_once(bundle, session)
            except BaseException:
                session.close()
                raise
        return session

    if named:
        return Selection(open_proved(named))

    # A wrong request is no reason to go on.
    bundle.find_graph(k, size, precision or FP32.name, "ort", rolling_phase)
    passed_over: dict[str, str] = {}
    for name, candidate in BACKENDS.items():
        if candidate.ruled_out_by(placement):
            continue
        if candidate.only_when_named:
            passed_over[name] = f"{candidate.only_when_named}, so it runs only when named."
        elif candidate.runs_engines and precision not in (None, bundle.manifest.precision):
            passed_over[name] = f"this bundle's engines are {bundle.manifest.precision}."
        else:
            try:
                return Selection(open_proved(candidate), passed_over)
            except (BackendUnavailable, CheckFailed) as error:
                passed_over[name] = str(error)
    reasons = "".join(f"\n  {name}: {reason}" for name, reason in passed_over.items())
    raise BackendUnavailable(f"No backend can run this bundle here.{reasons}")
