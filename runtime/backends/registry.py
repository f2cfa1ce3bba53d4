"""Every backend, in the order that `auto` considers them."""

from importlib import import_module

from ..errors import InputError
from .backend import Backend

# Each declares BACKENDS, and imports its library only when one is loaded.
MODULES = (
    ".tensorrt.engine_session",
    ".ort.on_gpu",
    ".openvino.session",
    ".ort.on_cpu",
)
BACKENDS: dict[str, Backend] = {
    backend.name: backend for module in MODULES for backend in import_module(module, __package__).BACKENDS
}
AUTO = "auto"


def named_backend(name: str) -> Backend | None:
    """None for `auto`."""
    if name != AUTO and name not in BACKENDS:
        raise InputError(f"There is no backend {name!r}. Choose from {', '.join([AUTO, *BACKENDS])}.")
    return BACKENDS.get(name)
