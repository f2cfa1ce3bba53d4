#!/usr/bin/env python
"""Run the benchmark that the link to this file is named for: scripts/speed-limits runs speed_limits.py."""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    name = Path(sys.argv[0]).name.replace("-", "_")
    runpy.run_module(f"scripts.benchmarks.{name}", run_name="__main__")
