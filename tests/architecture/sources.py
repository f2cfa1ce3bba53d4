from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAYERS = ("runtime", "engines", "exporter", "evaluation", "training", "cli")
"""The packages, lowest first."""


def sources(*folders, pattern="*.py"):
    return sorted(path for folder in folders for path in (ROOT / folder).rglob(pattern))
