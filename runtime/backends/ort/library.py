"""What the ONNX Runtime backends share."""

from functools import partial
from typing import Any

from ...errors import library_errors
from ...machine.installation import installed_version
from ..backend import TritonBackend

ORT_WHEELS = ("onnxruntime", "onnxruntime-gpu")
IN_TRITON = TritonBackend("onnxruntime", "onnxruntime_onnx")
ort_errors = partial(library_errors, "ONNX Runtime")


def wheel_clash() -> str | None:
    """The two wheels install into one folder, and the later silently replaces the other's library."""
    if not all(map(installed_version, ORT_WHEELS)):
        return None
    return "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other."


def session_options(ort: Any) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = 4  # errors arrive as exceptions
    return options
