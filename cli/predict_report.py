"""The JSON document that `predict` prints, for files and streams alike."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from .output import print_json

LISTS = ("written", "skipped", "failed", "incomplete", "passed_over")


def print_report(out: Path, lists: Mapping[str, Sequence[object]]) -> None:
    print_json({"format_version": 1, "out": str(out), **{name: [] for name in LISTS}, **lists})
