"""Run a bundle. Nothing in this package imports torch."""

import os

from .errors import BackendUnavailable, BundleError, CheckFailed, InputError, PhasebakeError
from .matching import Matches, match
from .predictor import Predictor
from .result import Result
from .rolling import Rolling

__all__ = [
    "BackendUnavailable",
    "BundleError",
    "CheckFailed",
    "InputError",
    "Matches",
    "PhasebakeError",
    "Predictor",
    "Result",
    "Rolling",
    "match",
]

# ONNX Runtime reads this once, as it is imported, and the exporter's libraries may import it first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
