"""The two TensorRT libraries, and which of them load here."""

import re
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

from ..errors import BackendUnavailable
from ..extras import install_command, is_installed, require

BuilderName = Literal["tensorrt", "rtx"]


@dataclass(frozen=True)
class Builder:
    name: BuilderName
    """Also that of its extra."""
    module: str
    standard: bool
    """Standard TensorRT tunes a plan on the local GPU. RTX compiles at load, so it builds without one."""
    oldest: tuple[int, ...] = ()
    element_limit_before: tuple[int, ...] = ()
    """The first version that builds a tensor of 2^31 elements."""


# NvInfer.h states the limit up to 10.10.
STANDARD = Builder("tensorrt", "tensorrt", standard=True, oldest=(10, 3), element_limit_before=(10, 11))
RTX = Builder("rtx", "tensorrt_rtx", standard=False)
BUILDERS: dict[str, Builder] = {builder.name: builder for builder in (STANDARD, RTX)}


@dataclass(frozen=True)
class TensorRtLibrary:
    builder: BuilderName
    version: str
    module: Any


def version_tuple(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:4]))


def load_tensorrt(builder: Builder) -> TensorRtLibrary:
    name = builder.module
    require(builder.name, f"The {builder.name} builder", name)
    try:
        module = import_module(name)
    except (ImportError, OSError) as error:
        raise BackendUnavailable(f"{name} is installed but does not load: {error}") from error
    if version_tuple(module.__version__) < builder.oldest:
        oldest = ".".join(map(str, builder.oldest))
        raise BackendUnavailable(f"TensorRT {module.__version__} is too old: install {oldest} or later.")
    return TensorRtLibrary(builder.name, module.__version__, module)


def tensorrt_libraries() -> list[TensorRtLibrary]:
    """The libraries that load, standard TensorRT first."""
    libraries, problems = [], []
    for builder in BUILDERS.values():
        if is_installed(builder.module):
            try:
                libraries.append(load_tensorrt(builder))
            except BackendUnavailable as error:
                problems.append(str(error))
    if not libraries:
        missing = f"TensorRT is not installed. Run: {install_command('tensorrt')}; or use the rtx extra."
        raise BackendUnavailable(" ".join(problems) or missing)
    return libraries
