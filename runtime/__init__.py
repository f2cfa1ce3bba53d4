"""Run a bundle. Nothing in this package imports torch."""

from .base.telemetry import switch_off_telemetry
from .errors import BackendUnavailable, BundleError, CheckFailed, InputError, PhasebakeError
from .predictor import Predictor
from .result import Result
from .rolling import Rolling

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
