"""Hold the installed CUDA packages against the driver, and give the command that mends them."""

import re
from importlib import metadata
from pathlib import Path

OLDEST_DRIVERS = {12: 525, 13: 580}
"""For each major version of CUDA that phasebake has extras for."""
_FIRST_ORT_FOR_CUDA_13 = (1, 27)
_JETSON_MARK = Path("/etc/nv_tegra_release")


def version_tuple(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:4]))


def installed_version(name: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=name)), None)


def builds_of(pattern: str) -> dict[str, int]:
    """The installed packages that `pattern` names with a major version of CUDA in its braces."""
    names = {pattern.format(major): major for major in OLDEST_DRIVERS}
    return {name: major for name, major in names.items() if installed_version(name)}


def onnxruntime_build() -> dict[str, int]:
    version = installed_version("onnxruntime-gpu")
    return (
        {"onnxruntime-gpu": 12 if version_tuple(version) < _FIRST_ORT_FOR_CUDA_13 else 13} if version else {}
    )


def cuda_packages() -> dict[str, int]:
    """Each one's major version of CUDA."""
    packages = onnxruntime_build()
    for pattern in ("tensorrt-cu{}-libs", "tensorrt-rtx-cu{}-libs", "nvidia-cudnn-cu{}"):
        packages |= builds_of(pattern)
    if bindings := installed_version("cuda-bindings"):
        packages["cuda-bindings"] = version_tuple(bindings)[0]
    return packages


def describe_driver(driver: int) -> str:
    return f"CUDA {driver // 1000}.{driver % 1000 // 10}"


def too_new_for(driver: int, packages: dict[str, int]) -> str | None:
    """`driver` is the version of CUDA that it serves, such as 12040."""
    newer = {name: major for name, major in packages.items() if major > driver // 1000}
    if not newer:
        return None
    major = max(newer.values())
    release = f" (driver {OLDEST_DRIVERS[major]} or later)" if major in OLDEST_DRIVERS else ""
    needed = f"CUDA {major}{release} is needed by {', '.join(newer)}"
    return f"The driver serves {describe_driver(driver)}, and {needed}."


def mixed_cudnn() -> str | None:
    if len(builds := builds_of("nvidia-cudnn-cu{}")) < 2:
        return None
    return f"{' and '.join(builds)} are both installed, and overwrite each other."


def remedy(driver: int | None) -> str:
    """The one step that gives this machine working GPU backends."""
    if _JETSON_MARK.exists():
        return "Install as docs/jetson.md shows."
    if driver is None or driver // 1000 < min(OLDEST_DRIVERS):
        return f"Install NVIDIA's driver {max(OLDEST_DRIVERS.values())} or later."
    installed = set(cuda_packages().values())
    major = min(driver // 1000, max(installed or OLDEST_DRIVERS), max(OLDEST_DRIVERS))
    install = f'pip install ".[cuda{major}]"'
    if installed - {major}:  # PyTorch pins its own, so the others cannot be changed beside it
        command = f"python -m venv .venv-cuda{major} && .venv-cuda{major}/bin/{install}"
    elif installed_version("onnxruntime"):
        command = f"pip uninstall -y onnxruntime onnxruntime-gpu && {install}"
    else:
        command = install
    return f"In the phasebake checkout, run: {command}"
