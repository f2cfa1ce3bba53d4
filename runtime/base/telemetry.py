"""Keep the libraries from reporting their use. backends/openvino/library.py does the same for OpenVINO."""

import os


def switch_off_telemetry() -> None:
    """ONNX Runtime reads this once, as it is imported, and the exporter's libraries may import it first."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
