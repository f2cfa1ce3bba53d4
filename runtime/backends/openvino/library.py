"""Import OpenVINO so that it reports to nobody, and ask what it makes of this CPU."""

import sys
import threading
from functools import cache, partial
from typing import Any

from ...base.extras import import_required, install_command
from ...bundle.precisions import BF16, FP32, Precision
from ...errors import BackendUnavailable, library_errors

OLDEST_VERSION = (2026, 3)
PRECISION_HINT = "INFERENCE_PRECISION_HINT"
_TELEMETRY = "openvino_telemetry"
_importing = threading.Lock()
openvino_errors = partial(library_errors, "OpenVINO")


def import_openvino() -> Any:
    """`import openvino` sends a usage event, unless its telemetry package is absent. So that is hidden."""
    with _importing:
        present = sys.modules.get(_TELEMETRY)
        sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
        try:
            openvino = import_required("openvino", "This backend", "openvino")
        finally:
            del sys.modules[_TELEMETRY]
            if present:
                sys.modules[_TELEMETRY] = present
    if tuple(map(int, openvino.__version__.split(".")[:2])) < OLDEST_VERSION:
        raise BackendUnavailable(
            f"OpenVINO {version_of(openvino)} cannot read phasebake's attention. "
            f"Run: {install_command('openvino')}"
        )
    return openvino


def version_of(openvino: Any) -> str:
    return openvino.__version__.partition("-")[0]


@cache
def core() -> Any:
    return import_openvino().Core()


def openvino_type(precision: Precision) -> Any:
    return getattr(import_openvino().Type, precision.name.replace("fp", "f"))


@cache
def native_arithmetics() -> tuple[Precision, ...]:
    """Fastest first. BF16 counts where OpenVINO itself would take it; on Arm it would take FP16."""
    openvino = import_openvino()
    with openvino_errors("run a one-operator graph", BackendUnavailable):
        value = openvino.opset13.parameter([1], openvino.Type.f32)
        compiled = core().compile_model(openvino.Model([openvino.opset13.relu(value)], [value]), "CPU")
        compiled.create_infer_request().infer()
    return (BF16, FP32) if compiled.get_property(PRECISION_HINT) == openvino.Type.bf16 else (FP32,)
