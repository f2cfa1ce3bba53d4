"""Read the tensors that torch.save or safetensors wrote, and never run a pickle."""

import argparse
import hashlib
import json
import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from phasebake.runtime.errors import InputError

from .library_errors import failing_as

# Meta's checkpoints hold NumPy scalars and a run's arguments beside the weights. These run no code.
_NUMPY_SCALAR = np.float64().__reduce__()[0]
_HARMLESS = [
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    (_NUMPY_SCALAR, "numpy._core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
    argparse.Namespace,
]


def is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"  # its JSON header follows an 8-byte length


def read_pickled_tensors(path: Path) -> Any:
    try:
        # Given a path, torch would go by its suffix.
        with path.open("rb") as file, torch.serialization.safe_globals(_HARMLESS):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is damaged, or holds objects other than weights, and phasebake never runs a pickle. "
            "Save its state dict alone."
        ) from error


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Those in nested dictionaries too, with the keys joined by dots."""
    with failing_as(f"Cannot read weights from {path}"):
        return dict(_flattened(load_file(path) if is_safetensors(path) else read_pickled_tensors(path)))


def read_with_record(path: Path, key: str, kind: str, newest: int) -> tuple[str | None, dict[str, Tensor]]:
    """A safetensors file's tensors, and any versioned JSON that its metadata has under `key`."""
    with safe_open(path, "pt") as file:
        text = (file.metadata() or {}).get(key)
        if text is not None and (version := json.loads(text)["format_version"]) > newest:
            raise InputError(f"{path} is a newer {kind} (format {version}). Upgrade phasebake.")
        return text, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)


def copy_checked(path: Path, tensors: Mapping[str, Tensor], targets: Mapping[str, Tensor]) -> None:
    """Copy the `tensors` of that file into the `targets` of the same names and shapes."""
    for name in sorted({*targets, *tensors}):
        if name not in targets or name not in tensors or tensors[name].shape != targets[name].shape:
            raise InputError(
                f"{path} is damaged: its tensor {name} is missing, unknown or of the wrong shape."
            )
        if not tensors[name].isfinite().all():
            raise InputError(f"{path} is damaged: its tensor {name} holds NaN or infinity.")
        targets[name].copy_(tensors[name])


def tensor_digest(tensor: Tensor) -> str:
    return hashlib.sha256(tensor.detach().float().cpu().contiguous().numpy().data).hexdigest()


def _flattened(content: Any, *path: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield ".".join(path), content
    elif isinstance(content, Mapping):
        for key, value in content.items():
            yield from _flattened(value, *path, str(key))
