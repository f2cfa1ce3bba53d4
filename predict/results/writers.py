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
from phasebake.runtime.result import Result

from ..pictures.drawing import label_palette
from ..video.files import FrameTiming, VideoWriter
from ..video.growing import GrowingFile
from .in_place import InPlace
from .products import KINDS, Products
from .staging import Staging

SECONDS_BETWEEN_RECORDS = 1
LEGEND = ".legend.png"
_ARRAYS = {"dense": ".npy", "labels": ".labels.npy", "variance": ".variance.npy"}
SUFFIXES = (*(f".{kind}.{form}" for kind in KINDS for form in ("png", "mp4", "mkv")), *_ARRAYS.values())
"""All that a result can have."""


def write_image(staging: Staging, products: Products, result: Result | None) -> None:
    """`result` is given where its arrays are wanted too."""
    for kind, plane in products.planes.items():
        image, text = Image.fromarray(plane), PngImagePlugin.PngInfo()
        if image.mode == "L":
            image.putpalette(label_palette(256, products.class_colours).tobytes())
        for key, value in products.facts.get("depth", {}).items() if kind.endswith("depth") else ():
            text.add_text(f"depth_{key}", str(value))
        # On photos the default level takes several times as long, for little.
        image.save(staging.path(f".{kind}.png"), pnginfo=text, compress_level=1 if plane.ndim == 3 else 6)
    for suffix, array in _arrays(result).items():
        # np.save would not say why a write fell short.
        with staging.path(suffix).open("wb") as file:
            array = np.ascontiguousarray(array)
            np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
            file.write(array.data)
    staging.facts |= products.facts


def write_legend(path: Path, legend: np.ndarray) -> None:
    Image.fromarray(legend).save(path, compress_level=1)


class FrameWriter(ExitStack):
    """Opens a video's files at its first frame, keeps its record and legend up to date, and closes them."""

    def __init__(self, target: InPlace, timing: FrameTiming, legend: Callable[[], np.ndarray | None]) -> None:
        super().__init__()
        self._target, self._timing, self._legend = target, timing, legend
        self._files: dict[str, VideoWriter | _ArrayStack] = {}
        self._recorded, self._classes = time.monotonic(), None
        self.callback(self._count_frames)

    def write(self, stamp: int, products: Products, result: Result | None) -> None:
        parts = {f".{kind}.{'mp4' if p.ndim == 3 else 'mkv'}": p for kind, p in products.planes.items()}
        parts |= _arrays(result)
        target, classes = self._target, products.facts.get("classes")
        target.facts |= products.facts
        if not self._files:
            target.begin([*parts, LEGEND] if classes else [*parts])
            self._files = {suffix: self._open(target.job.path(suffix), p) for suffix, p in parts.items()}
        for suffix, part in parts.items():
            self._files[suffix].write(stamp, part)
        self._count_frames()
        if classes != self._classes or time.monotonic() - self._recorded >= SECONDS_BETWEEN_RECORDS:
            if classes != self._classes and (legend := self._legend()) is not None:
                with atomic_path(target.job.path(LEGEND)) as path:
                    write_legend(path, legend)
            target.save_record()
            self._recorded, self._classes = time.monotonic(), classes

    def _open(self, path: Path, first: np.ndarray) -> "VideoWriter | _ArrayStack":
        if path.suffix == ".npy":
            return self.enter_context(closing(_ArrayStack(path)))
        return self.enter_context(VideoWriter(path, self._timing, first))

    def _count_frames(self) -> None:
        self._target.facts["frames"] = min((file.frames for file in self._files.values()), default=0)


class _ArrayStack:
    """A .npy file that grows along its first axis. NumPy's header leaves room to rewrite that axis."""

    def __init__(self, path: Path) -> None:
        self._file: Any = GrowingFile(path)
        self.frames = 0

    def write(self, _stamp: int, array: np.ndarray) -> None:
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": (self.frames + 1, *array.shape)}
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(self._file, header)
        self._file.seek(0, os.SEEK_END)
        self._file.write(np.ascontiguousarray(array).data)
        self._file.commit()
        self.frames += 1

    def close(self) -> None:
        self._file.close()


def _arrays(result: Result | None) -> dict[str, np.ndarray]:
    """Labels have a picture that holds them exactly, so they get an array only where there are no logits."""
    outputs = {} if result is None else result.outputs
    return {_ARRAYS[name]: a for name, a in outputs.items() if name != "labels" or "dense" not in outputs}
