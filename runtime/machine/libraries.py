"""The two TensorRT libraries, and which of them load here."""

from dataclasses import dataclass
from typing import Any, Literal

from ..base.extras import import_required, install_command, is_installed
from ..errors import BackendUnavailable, NotInstalled
from .gpus import Gpu, check_driver, driver_version
from .installation import builds_of, remedy, version_tuple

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

    @property
    def named_gpus(self) -> list[str]:
        """TensorRT-RTX's, which builds and runs for no others."""
        return [name.lower() for name in self.module.ComputeCapability.__members__ if name.startswith("SM")]

    def check_runs_on(self, gpu: Gpu) -> None:
        builder = BUILDERS[self.builder]
        check_driver(gpu.driver, builds_of(builder.module.replace("_", "-") + "-cu{}-libs"))
        if not builder.standard and gpu.arch not in self.named_gpus:
            raise NotInstalled(
                f"TensorRT-RTX {self.version} runs on {', '.join(self.named_gpus)}, and {gpu.name} is "
                f"{gpu.arch}. It needs standard TensorRT. {remedy(gpu.driver)}"
            )


def load_tensorrt(builder: Builder) -> TensorRtLibrary:
    module = import_required(builder.name, f"The {builder.name} builder", builder.module)
    if version_tuple(module.__version__) < builder.oldest:
        oldest = ".".join(map(str, builder.oldest))
        raise BackendUnavailable(f"TensorRT {module.__version__} is too old: install {oldest} or later.")
    return TensorRtLibrary(builder.name, module.__version__, module)


def tensorrt_libraries(gpu: Gpu | None = None) -> list[TensorRtLibrary]:
    """The libraries that load, and that can run on `gpu` if one is given. Standard TensorRT is first."""
    libraries: list[TensorRtLibrary] = []
    problems: list[BackendUnavailable] = []
    for builder in (builder for builder in BUILDERS.values() if is_installed(builder.module)):
        try:
            library = load_tensorrt(builder)
            if gpu:
                library.check_runs_on(gpu)
            libraries.append(library)
        except BackendUnavailable as error:
            problems.append(error)
    if libraries:
        return libraries
    if problems:
        raise problems[0]
    if driver := driver_version():
        raise NotInstalled(f"TensorRT is not installed. {remedy(driver)}")
    raise NotInstalled(f"TensorRT is not installed. To build with no GPU, run: {install_command('rtx')}")
