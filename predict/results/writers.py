"""Put products into files."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from phasebake.runtime.base.files import atomic_path
from phasebake.runtime.bundle.classes import label_palette

from ..video.files import FrameTiming, VideoWriter
from ..video.growing import GrowingFile
from .drafts import Draft, staged
from .products import KINDS, Products

SECONDS_BETWEEN_RECORDS = 1
_LEGEND = ".legend.png"
_ARRAYS = {"dense": ".npy", "labels": ".labels.npy", "variance": ".variance.npy"}
SUFFIXES = (*(f".{kind}.{form}" for kind in KINDS for form in ("png", "mp4", "mkv")), *_ARRAYS.values())
"""All that a result can have."""


def write_image(draft: Draft, products: Products) -> None:
    legend = {} if products.class_legend is None else {"legend": products.class_legend}
    with staged(draft) as hidden_path:
        for kind, plane in (products.planes | legend).items():
            image, text = Image.fromarray(plane), PngImagePlugin.PngInfo()
            if image.mode == "L":
                image.putpalette(label_palette(256, products.class_colours).tobytes())
            for key, value in products.facts.get("depth", {}).items() if kind.endswith("depth") else ():
                text.add_text(f"depth_{key}", str(value))
            # On photos the default level takes several times as long, for little.
            image.save(hidden_path(f".{kind}.png"), pnginfo=text, compress_level=1 if plane.ndim == 3 else 6)
        for name, array in products.arrays.items():
            with hidden_path(_ARRAYS[name]).open("wb") as file:
                _write_array(file, array, array.shape)
        draft.facts |= products.facts


class FrameWriter(ExitStack):
    """Opens a video's files at its first frame, keeps its record and legend up to date, and closes them.

    `written` is given the stamp of each frame that is in them.
    """

    def __init__(self, draft: Draft, timing: FrameTiming, written: Callable[[int], None]) -> None:
        super().__init__()
        self._draft, self._timing, self._written = draft, timing, written
        self._files: dict[str, VideoWriter | _ArrayStack] = {}
        self._recorded = time.monotonic()
        self._count_frames()
        self.callback(self._count_frames)

    def write(self, stamp: int, products: Products) -> None:
        parts = {f".{kind}.{'mp4' if p.ndim == 3 else 'mkv'}": p for kind, p in products.planes.items()}
        parts |= {_ARRAYS[name]: array for name, array in products.arrays.items()}
        draft, legend = self._draft, products.class_legend
        draft.facts |= products.facts
        if not self._files:
            draft.take_free_name([*parts] if legend is None else [*parts, _LEGEND])
            self._files = {suffix: self._open(draft.files[suffix], part) for suffix, part in parts.items()}
        for suffix, part in parts.items():
            self._files[suffix].write(stamp, part)
        self._count_frames()
        if legend is not None:
            with atomic_path(draft.files[_LEGEND]) as path:
                Image.fromarray(legend).save(path, compress_level=1)
        if legend is not None or time.monotonic() - self._recorded >= SECONDS_BETWEEN_RECORDS:
            draft.save_record(unfinished=True)
            self._recorded = time.monotonic()
        self._written(stamp)

    def _open(self, path: Path, first: np.ndarray) -> "VideoWriter | _ArrayStack":
        if path.suffix == ".npy":
            return self.enter_context(closing(_ArrayStack(path)))
        return self.enter_context(VideoWriter(path, self._timing, first))

    def _count_frames(self) -> None:
        self._draft.facts["frames"] = min((file.frames for file in self._files.values()), default=0)


class _ArrayStack:
    """A .npy file that grows along its first axis. NumPy's header leaves room to rewrite that axis."""

    def __init__(self, path: Path) -> None:
        self._file, self.frames = GrowingFile(path), 0

    def write(self, _stamp: int, array: np.ndarray) -> None:
        _write_array(self._file, array, (self.frames + 1, *array.shape))
        self._file.commit()
        self.frames += 1

    def close(self) -> None:
        self._file.close()


def _write_array(file: Any, array: np.ndarray, shape: tuple[int, ...]) -> None:
    """Add to a .npy file, which then has that shape. `np.save` would not say why a write fell short."""
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, header)
    file.seek(0, os.SEEK_END)
    file.write(np.ascontiguousarray(array).data)
