"""The options that the training commands share."""

import re
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import torch
from safetensors import SafetensorError, safe_open

from phasebake.common.replacing import check_replaceable, files_of_bundle
from phasebake.exporter.model.fusions import fusion_file
from phasebake.exporter.model.heads import head_file
from phasebake.exporter.option_values import read_sizes
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.errors import BackendUnavailable, InputError


def read_one_size(command: str, size: str | Size | None) -> Size | None:
    sizes = [None] if size is None else read_sizes(size)
    if len(sizes) > 1:
        raise InputError(f"`{command}` takes one --size.")
    return sizes[0]


def choose_device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not (match := re.fullmatch(r"cpu|cuda(?::(0|[1-9]\d{0,2}))?", name)):
        raise InputError(f"{name!r} is not a device. Give cpu, cuda or cuda:N.")
    if name != "cpu" and int(match[1] or 0) >= torch.cuda.device_count():
        raise BackendUnavailable(f"PyTorch sees {torch.cuda.device_count()} GPUs here, so it has no {name}.")
    return torch.device(name)


def check_out_file(path: Path, kind: Literal["head", "fusion"]) -> Path:
    path = path.expanduser()
    if path.is_dir():
        raise InputError(f"--out must be a file, such as {path / f'{kind}.safetensors'}; {path} is a folder.")
    if path.exists() and path.name in files_of_bundle(path.parent):
        raise InputError(f"--out would replace {path}, which is part of a bundle. Give another name.")
    key = {"head": head_file, "fusion": fusion_file}[kind].METADATA_KEY
    check_replaceable("--out", path, f"a {kind} of phasebake's", partial(_has_metadata, key))
    path.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path.parent).close()  # fail now, not after the training
    return path


def _has_metadata(key: str, path: Path) -> bool:
    with suppress(SafetensorError), safe_open(path, "numpy") as file:
        return key in (file.metadata() or {})
    return False
