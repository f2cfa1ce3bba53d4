"""Hold the installed CUDA packages against the driver, and give the command that mends them."""

import json
import re
from pathlib import Path
from urllib.parse import unquote

from ..base.extras import CHECKOUT, PYTHON, install_command, installed_package, pip_command

OLDEST_DRIVERS = {12: 525, 13: 580}
"""For each major version of CUDA that phasebake has extras for."""
_FIRST_ORT_FOR_CUDA_13 = (1, 27)
_JETSON_MARK = Path("/etc/nv_tegra_release")


def version_tuple(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:4]))


def installed_version(name: str) -> str | None:
    return package.version if (package := installed_package(name)) else None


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


def remedy(driver: int | None) -> str:
    """The one step that gives this machine working GPU backends."""
    if _JETSON_MARK.exists():
        needs = "A Jetson needs JetPack 6.1 or later, and a venv made with --system-site-packages."
        for_cuda_13 = pip_command("install", "polygraphy", "cuda-bindings>=13,<14")
        command = for_cuda_13 if (driver or 0) >= 13000 else install_command("jetson")
        return f"{needs} If you have both, run: {command}"
    if driver is None or driver // 1000 < min(OLDEST_DRIVERS):
        return f"Install NVIDIA's driver {max(OLDEST_DRIVERS.values())} or later."
    installed = set(cuda_packages().values())
    major = min(driver // 1000, max(installed or OLDEST_DRIVERS), max(OLDEST_DRIVERS))
    extra = f"cuda{major}"
    if installed - {major}:  # PyTorch pins its own, so the others cannot be changed beside it
        return _in_a_new_venv(extra)
    return f"Run: {reinstall_command(extra) if installed_version('onnxruntime') else install_command(extra)}"


def reinstall_command(extra: str) -> str:
    """ONNX Runtime's two wheels share their files, so both must go before either comes."""
    return f"{pip_command('uninstall', 'onnxruntime', 'onnxruntime-gpu')} && {install_command(extra)}"


def _in_a_new_venv(extra: str) -> str:
    install = f"{PYTHON} -m venv .venv-{extra} && .venv-{extra}/bin/python -m pip install"
    if origin := _origin():
        return f'Run: {install} "phasebake[{extra}] @ {origin}"'
    wheel = f"./phasebake-{installed_version('phasebake')}-py3-none-any.whl"
    return f'In a folder that holds the wheel, run: {install} "{wheel}[{extra}]"'


def _origin() -> str:
    """The URL of the wheel, folder or commit that phasebake came from. Empty if that is unknown or gone."""
    own = installed_package("phasebake")
    if own is None:
        return CHECKOUT.as_uri()
    record = json.loads(own.read_text("direct_url.json") or "{}")
    url = record.get("url", "")
    if vcs := record.get("vcs_info"):
        return f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    is_gone = url.startswith("file://") and not Path(unquote(url.removeprefix("file://"))).exists()
    return "" if is_gone else url
