"""Run a bundle. Nothing in this package imports torch."""

from .errors import BackendUnavailable, BundleError, CheckFailed, InputError, PhasebakeError
from .predictor import Predictor
from .result import Result
from .rolling import Rolling
from .telemetry import switch_off_telemetry

__all__ = [
    "BackendUnavailable",
    "BundleError",
    "CheckFailed",
    "InputError",
    "PhasebakeError",
    "Predictor",
    "Result",
    "Rolling",
]

switch_off_telemetry()
