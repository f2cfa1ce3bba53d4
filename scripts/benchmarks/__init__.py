"""What measures the figures in docs/. scripts/benchmark starts each."""

from phasebake.runtime.base.telemetry import switch_off_telemetry

switch_off_telemetry()  # before a script imports ONNX Runtime for itself
