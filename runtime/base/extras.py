"""Optional dependencies, and the command that installs each."""

from importlib.util import find_spec

from ..errors import NotInstalled


def install_command(extra: str) -> str:
    return f'pip install ".[{extra}]" (in the phasebake checkout)'


def is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # the parent of a dotted name is missing
        return False


def require(extra: str, purpose: str, *modules: str) -> None:
    """Raise, naming the extra to install, unless all of `modules` are there."""
    missing = [module for module in modules if not is_installed(module)]
    if missing:
        raise NotInstalled(f"{purpose} needs {', '.join(missing)}. Run: {install_command(extra)}")


def require_exporter(purpose: str) -> None:
    require("export", purpose, "torch", "transformers", "timm", "onnxscript", "skimage")
