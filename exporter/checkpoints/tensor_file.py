"""Read the tensors that torch.save or safetensors wrote, and never run a pickle."""

import argparse
import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from phasebake.runtime.errors import InputError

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
    try:
        return dict(_flattened(load_file(path) if is_safetensors(path) else read_pickled_tensors(path)))
    except InputError:
        raise
    except Exception as error:  # torch and safetensors raise many kinds for a damaged file
        raise InputError(f"Cannot read weights from {path}: {' '.join(str(error).split())[:200]}") from error


def _flattened(content: Any, *path: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield ".".join(path), content
    elif isinstance(content, Mapping):
        for key, value in content.items():
            yield from _flattened(value, *path, str(key))
