"""What the ONNX Runtime backends share."""

from collections.abc import Generator
from contextlib import contextmanager
from importlib import import_module, metadata
from typing import Any

import numpy as np

from ...errors import PhasebakeError
from ...extras import require
from ..backend import TritonBackend

ORT_WHEELS = ("onnxruntime", "onnxruntime-gpu")
IN_TRITON = TritonBackend("onnxruntime", "onnxruntime_onnx")


def import_onnxruntime(extra: str) -> Any:
    require(extra, "This backend", "onnxruntime")
    return import_module("onnxruntime")


def wheel_clash() -> str | None:
    """The two wheels install into one folder, and the later silently replaces the other's library."""
    installed = [wheel for wheel in ORT_WHEELS if any(True for _ in metadata.distributions(name=wheel))]
    if len(installed) < 2:
        return None
    return (
        "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other. Run: "
        "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"
    )


def session_options(ort: Any) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = 4  # errors arrive as exceptions
    return options


@contextmanager
def ort_errors(action: str, kind: type[PhasebakeError] = PhasebakeError) -> Generator[None]:
    """ONNX Runtime's exceptions have no common base class."""
    try:
        yield
    except PhasebakeError:
        raise
    except Exception as error:
        raise kind(f"ONNX Runtime could not {action}: {error}") from error


def example_graph() -> str:
    return import_module("onnxruntime.datasets").get_example("sigmoid.onnx")


def run_example(session: Any) -> str:
    spec = session.get_inputs()[0]
    with ort_errors("run a one-operator graph"):
        session.run(None, {spec.name: np.zeros(spec.shape, np.float32)})
    return f"ran a graph on {session.get_providers()[0]}"
