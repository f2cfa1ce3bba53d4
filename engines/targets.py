"""Decide which builder builds for which GPUs."""

import re
from collections.abc import Sequence

from phasebake.common.lists import split_list
from phasebake.runtime.base.extras import require
from phasebake.runtime.bundle.engine_store import ANY_AMPERE_OR_LATER
from phasebake.runtime.bundle.manifest import Record
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.errors import BackendUnavailable, InputError
from phasebake.runtime.machine.gpus import Gpu, find_gpu
from phasebake.runtime.machine.libraries import (
    BUILDERS,
    RTX,
    BuilderName,
    TensorRtLibrary,
    load_tensorrt,
    tensorrt_libraries,
)


class BuildTarget(Record):
    builder: BuilderName
    version: str
    gpu: str
    gpu_name: str | None = None
    device: int | None = None
    """The local GPU to build on. None builds without one."""
    version_compatible: bool = False

    @property
    def standard(self) -> bool:
        return BUILDERS[self.builder].standard


def resolve_targets(
    builder: str | None = None,
    gpus: str | Sequence[str] | None = None,
    *,
    precision: str = "fp16",
    device: int = 0,
    version_compatible: bool = False,
    hardware_compatible: bool = False,
) -> list[BuildTarget]:
    if builder is not None and builder not in BUILDERS:
        raise InputError(f"The builder must be tensorrt or rtx; got {builder!r}.")
    if gpus is not None and builder and BUILDERS[builder].standard:
        raise InputError(
            "Standard TensorRT builds only for the local GPU: leave out --gpu, or use --builder rtx."
        )
    if gpus is not None and hardware_compatible:
        raise InputError("Give either --gpu or --hardware-compatible, not both.")
    named = None if gpus is None else _read_gpus(gpus)
    library = (
        load_tensorrt(BUILDERS[builder] if builder else RTX) if builder or named else tensorrt_libraries()[0]
    )
    local = None
    if not named and (BUILDERS[library.builder].standard or not hardware_compatible):
        local = _local_gpu(device)
        library = library if builder else tensorrt_libraries(local)[0]
        library.check_runs_on(local)
    require(library.builder, "Building an engine", "polygraphy")
    base = BuildTarget(builder=library.builder, version=library.version, gpu=ANY_AMPERE_OR_LATER)
    if version_compatible and not base.standard:
        raise InputError(
            "--version-compatible needs standard TensorRT; TensorRT-RTX has no lean runtime to embed."
        )

    if named:
        _check_known(named, library)
        targets = [base.model_copy(update={"gpu": gpu}) for gpu in named]
    elif local is None:
        targets = [base]
    else:
        targets = [_local_target(base, local, version_compatible, hardware_compatible)]
    if not PRECISIONS[precision].runs_on_turing and any(target.gpu == "sm75" for target in targets):
        raise InputError(
            f"Turing (sm75) cannot run the {precision.upper()} graph. Export with --precision fp16."
        )
    return targets


def _local_gpu(device: int) -> Gpu:
    try:
        return find_gpu(device)
    except BackendUnavailable as error:
        raise type(error)(f"{error}\nTensorRT-RTX builds without one for a named GPU: --gpu sm89") from error


def _local_target(
    base: BuildTarget, gpu: Gpu, version_compatible: bool, hardware_compatible: bool
) -> BuildTarget:
    if hardware_compatible and gpu.capability < (8, 0):
        raise InputError(
            f"--hardware-compatible needs an Ampere or later GPU to build on; this is {gpu.arch}."
        )
    tuned = base.standard and not hardware_compatible
    return base.model_copy(
        update={
            "gpu": ANY_AMPERE_OR_LATER if hardware_compatible else gpu.arch,
            "gpu_name": gpu.name if tuned else None,
            "device": gpu.index,
            "version_compatible": version_compatible,
        }
    )


def _read_gpus(gpus: str | Sequence[str]) -> list[str]:
    names = []
    for text in split_list(gpus) or [gpus]:
        match = re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)", str(text).strip().lower())
        if not match:
            raise InputError(
                f"{text!r} is not a compute capability. Write it as sm89 (an RTX 40 series GPU)."
            )
        names.append(f"sm{match[1]}{match[2]}")
    return list(dict.fromkeys(names))


def _check_known(gpus: Sequence[str], library: TensorRtLibrary) -> None:
    known = library.named_gpus
    for gpu in gpus:
        if gpu not in known:
            raise InputError(
                f"TensorRT-RTX {library.version} builds for {', '.join(known)}, not {gpu}. For that GPU "
                "(Jetson's, say), copy the bundle to the device and run `phasebake build BUNDLE` there."
            )
