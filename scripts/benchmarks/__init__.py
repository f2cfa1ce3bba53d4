"""What measures the figures in docs/. scripts/benchmark starts each."""

import phasebake.runtime  # noqa: F401  It turns ONNX Runtime's telemetry off, before a script imports that.
