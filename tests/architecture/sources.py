from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAYERS = (
    "runtime",
    "common",
    "engines",
    "checks",
    "predict",
    "data",
    "exporter",
    "evaluation",
    "training",
    "cli",
)
"""The packages, lowest first."""


def sources(*folders, pattern="*.py"):
    return sorted(path for folder in folders for path in (ROOT / folder).rglob(pattern))
