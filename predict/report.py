"""What a run tells: its pace as it goes, and what became of each input."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

logger = logging.getLogger("phasebake")

SECONDS_BETWEEN_REPORTS = 2


@dataclass
class PredictionReport:
    """docs/reference/formats.md gives the entries' fields. The incomplete are among the failed too."""

    out: Path
    written: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    incomplete: list[dict[str, Any]] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)
    passed_over: dict[Path, str] = field(default_factory=dict)

    @property
    def exit_status(self) -> int:
        if not self.failed:
            return 0
        return 1 if self.written or self.skipped or self.incomplete else 2

    def document(self) -> dict[str, Any]:
        return {
            "format_version": 1,
            "out": str(self.out),
            "written": self.written,
            "skipped": self.skipped,
            "failed": [{"input": str(path), "error": error} for path, error in self.failed.items()],
            "incomplete": self.incomplete,
            "passed_over": [{"input": str(path), "reason": why} for path, why in self.passed_over.items()],
        }

    def log_failures(self) -> None:
        for error in self.failed.values():
            logger.error("error: %s", error)


class Throughput:
    """Counts frames, and now and then reports their number and how many come a second."""

    def __init__(self, report: Callable[[int, float], None]) -> None:
        self._report, self._count = report, 0
        self._began = self._reported = time.monotonic()

    def count_frame(self) -> None:
        self._count += 1
        if (now := time.monotonic()) - self._reported >= SECONDS_BETWEEN_REPORTS:
            self._reported = now
            self._report(self._count, self._count / (now - self._began))
