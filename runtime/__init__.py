"""Run a bundle. Nothing in this package imports torch."""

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
