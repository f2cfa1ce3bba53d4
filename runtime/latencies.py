"""Latencies that `phasebake bench` measured on this machine, and the K that fits a budget."""

import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from .backends.session import Session
from .base.files import digest_of, user_cache, write_atomic
from .bundle import Bundle
from .bundle.manifest import Record
from .errors import InputError
from .selection import Selection


class Latency(Record):
    format_version: Literal[1] = 1
    median_ms: float
    p95_ms: float


def store_latency(bundle: Bundle, session: Session, latency: Latency) -> None:
    write_atomic(_path(bundle, session), latency.model_dump_json())


def largest_k_within(bundle: Bundle, budget_ms: float, select: Callable[[int], Selection]) -> Selection:
    """Open the largest K whose measured p95, host to host, is within the budget."""
    if not budget_ms > 0:
        raise InputError(f"The latency budget must be a positive number of milliseconds, not {budget_ms}.")
    too_slow = []
    for k in reversed(bundle.ks):
        session = (selection := select(k)).session
        try:
            latency = Latency.model_validate_json(_path(bundle, session).read_bytes())
        except (OSError, ValidationError):
            session.close()
            untimed = f"{session.description} has not been timed on this machine."
            raise InputError(f"{untimed} Run: phasebake bench {bundle.root}") from None
        if latency.p95_ms <= budget_ms:
            return selection
        session.close()
        too_slow.append(f"K={k} takes {latency.p95_ms:.1f} ms")
    raise InputError(f"No K fits in {budget_ms:g} ms: {', '.join(too_slow)} (p95). Export a smaller size.")


def _path(bundle: Bundle, session: Session) -> Path:
    # The machine is in the key because one home folder can be mounted on many.
    machine = (platform.node(), platform.machine(), os.cpu_count())
    key = digest_of(*machine, session.identity, bundle.graph_digest(session.graph))
    return user_cache() / "latencies" / f"{key}.json"
