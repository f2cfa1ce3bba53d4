"""Score and time one method. Its scores are kept for a later run; its times, which go stale, are not."""

import platform
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from phasebake.common.progress import Progress
from phasebake.runtime.base.files import digest_of, write_atomic
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import Record
from phasebake.runtime.predictor import Predictor
from phasebake.runtime.selection import Selection
from phasebake.runtime.version import VERSION

from .methods import BASELINE, Method, Opener, time_sessions
from .scoring import Scorer

CHECKPOINT_SECONDS = 10.0


class Conditions(Record):
    size: Size
    where: str


class MethodLatency(Record):
    latency_ms: float | None = None
    relative_latency: float | None = None


class Measurement(NamedTuple):
    conditions: Conditions
    latency: MethodLatency
    statistics: np.ndarray
    """A row for each of the scorer's items."""


def measure(
    method: Method, opener: Opener, scorer: Scorer, folder: Path, baseline: Opener | None, progress: Progress
) -> Measurement:
    """It is timed in turn with the plain K=1 of `baseline`. A damaged file is measured again."""
    key = digest_of(VERSION, platform.node(), opener.digest, scorer.digest, method)[:32]
    output = scorer.output(opener.graph(opener.bundle.default_k).output_names)
    conditions, statistics = _score(
        method, opener, scorer, output, folder / f"scores-{key}.safetensors", progress
    )
    if opener.emulated:  # its time says nothing of any hardware
        return Measurement(conditions, MethodLatency(), statistics)
    progress("timing")
    return Measurement(conditions, _time(method, opener, conditions.size, output, baseline), statistics)


def _score(
    method: Method, opener: Opener, scorer: Scorer, output: str, path: Path, progress: Progress
) -> tuple[Conditions, np.ndarray]:
    conditions, rows = _recall(path)
    if conditions and len(rows) == scorer.count:
        return conditions, np.stack(rows)
    size = conditions.size if conditions else opener.size
    if method.kind == "enlarged" and not conditions:
        progress("finding the size")
        size = opener.size_as_slow_as(method, output)
    with closing(opener.open(method, size)) as session:
        conditions = Conditions(size=size, where=session.where)
        progress(f"{len(rows)} of {scorer.count} {scorer.unit}")
        saved = time.monotonic()
        for row in scorer.statistics(Predictor(opener.bundle, Selection(session)), len(rows)):
            rows.append(row)
            if len(rows) == scorer.count or time.monotonic() - saved > CHECKPOINT_SECONDS:
                metadata = {"conditions": conditions.model_dump_json()}
                write_atomic(path, save({"statistics": np.stack(rows)}, metadata))
                progress(f"{len(rows)} of {scorer.count} {scorer.unit}")
                saved = time.monotonic()
    return conditions, np.stack(rows)


def _recall(path: Path) -> tuple[Conditions | None, list[np.ndarray]]:
    with suppress(OSError, SafetensorError, ValueError, KeyError), safe_open(path, "numpy") as file:
        conditions = Conditions.model_validate_json((file.metadata() or {})["conditions"])
        return conditions, list(file.get_tensor("statistics"))
    return None, []


def _time(method: Method, opener: Opener, size: Size, output: str, baseline: Opener | None) -> MethodLatency:
    with ExitStack() as stack:
        sessions = [stack.enter_context(closing(opener.open(method, size)))]
        if baseline and (baseline, BASELINE) != (opener, method):
            sessions.append(stack.enter_context(closing(baseline.open(BASELINE))))
        timings = time_sessions(sessions, output)
    ratio = timings[0].ratio_to(timings[-1]) if baseline else None
    return MethodLatency(latency_ms=timings[0].median, relative_latency=ratio)
