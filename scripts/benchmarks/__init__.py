"""What measures the figures in docs/. Each is started through its link in scripts/."""

from phasebake.runtime.telemetry import switch_off_telemetry

switch_off_telemetry()  # before a script imports ONNX Runtime for itself
