"""Start the benchmark that is named: `speed-limits` runs speed_limits.py."""

import ast
import sys
from importlib import import_module
from pathlib import Path

NAMES = (
    *("accuracy", "accuracy-cpu", "accuracy-fusion", "accuracy-refinement", "accuracy-segmentation"),
    *("accuracy-flicker", "accuracy-tune", "gain"),
    *(
        "peers",
        "speed-limits",
        "predict-limits",
        "frames",
        "batches",
        "families",
        "planted",
        "gates",
        "margins",
    ),
)


def summary(name: str) -> str:
    """Read without importing it, which would load torch."""
    source = Path(__file__).with_name(f"{name.replace('-', '_')}.py").read_text(encoding="utf-8")
    return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]


def main() -> None:
    name, *options = sys.argv[1:] or ["--help"]
    if name not in NAMES:
        print("Usage: scripts/benchmark NAME [OPTION...]\n")
        print(*(f"  {known:<23}{summary(known)}" for known in NAMES), sep="\n")
        sys.exit(0 if name in ("--help", "-h") else f"There is no benchmark named {name}.")
    sys.argv = [f"benchmark {name}", *options]
    sys.exit(import_module(f".{name.replace('-', '_')}", __package__).main())


if __name__ == "__main__":
    main()
