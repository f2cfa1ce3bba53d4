"""Optional dependencies, and the command that installs each.

phasebake is not on PyPI, so no command asks for it by name alone: that could fetch a stranger's package.
"""

import os
import re
import shlex
import shutil
import sys
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import BackendUnavailable, NotInstalled, library_errors

PYTHON = f'"{sys.executable}"' if os.name == "nt" else shlex.quote(sys.executable)
CHECKOUT = Path(__file__).resolve().parents[2]
"""Where the code is, if it runs without having been installed."""


def is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # the parent of a dotted name is missing
        return False


def installed_package(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name)), None)


def require(extra: str, purpose: str, *modules: str) -> None:
    """Raise, with the command that installs the extra, unless all of `modules` are there."""
    missing = [module for module in modules if not is_installed(module)]
    if missing:
        raise NotInstalled(f"{purpose} needs {', '.join(missing)}. Run: {install_command(extra)}")


def import_required(extra: str, purpose: str, module: str) -> Any:
    require(extra, purpose, module)
    with library_errors(module, "be imported", BackendUnavailable):
        return import_module(module)


def require_exporter(purpose: str) -> None:
    require("export", purpose, "torch", "transformers", "timm", "onnxscript", "skimage")


def install_command(extra: str) -> str:
    """It names the extra's own packages, and so needs neither the wheel nor the checkout."""
    own = installed_package("phasebake")
    of_extra = re.compile(rf"(.+?)(?:;| and) extra == '{extra}'")
    lines = (line.replace('"', "'") for line in (own and own.requires) or ())
    packages = [found[1] for line in lines if (found := of_extra.fullmatch(line))]
    return pip_command("install", *packages or [f"{CHECKOUT}[{extra}]"])


def pip_command(action: str, *packages: str) -> str:
    """`install` or `uninstall`, for the running interpreter, whose environment need not be the active one."""
    # Double quotes are the only kind that every shell knows.
    listed = " ".join(name if re.fullmatch(r"[\w-]+", name) else f'"{name}"' for name in packages)
    has_pip = is_installed("pip")
    if not has_pip and shutil.which("uv"):
        return f"uv pip {action} --python {PYTHON} {listed}"
    command = f"{PYTHON} -m pip {action}{' -y' * (action == 'uninstall')} {listed}"
    return command if has_pip else f"{PYTHON} -m ensurepip && {command}"
