"""Put products into files."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from ..media.drawing import label_palette
from ..media.video import FrameTiming, VideoWriter
from ..result import Result
from .products import KINDS, Products
from .staging import Staging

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


def write_legend(staging: Staging, legend: np.ndarray | None) -> None:
    if legend is not None:
        Image.fromarray(legend).save(staging.path(".legend.png"), compress_level=1)


class FrameWriter(ExitStack):
    """Opens a video's files at its first frame, and closes them on exit."""

    def __init__(self, staging: Staging, timing: FrameTiming) -> None:
        super().__init__()
        self._staging, self._timing = staging, timing
        self._videos: dict[str, VideoWriter] = {}
        self._stacks: dict[str, _ArrayStack] = {}

    def write(self, stamp: int, products: Products, result: Result | None) -> None:
        for kind, plane in products.planes.items():
            if kind not in self._videos:
                path = self._staging.path(f".{kind}.{'mp4' if plane.ndim == 3 else 'mkv'}")
                self._videos[kind] = self.enter_context(VideoWriter(path, self._timing, plane))
            self._videos[kind].write(stamp, plane)
        for suffix, array in _arrays(result).items():
            if suffix not in self._stacks:
                self._stacks[suffix] = _ArrayStack(self._staging.path(suffix), array)
                self.callback(self._stacks[suffix].close)
            self._stacks[suffix].append(array)
        self._staging.facts |= products.facts | {"frames": self._staging.facts.get("frames", 0) + 1}


class _ArrayStack:
    """A .npy file that grows along its first axis. NumPy's header leaves room to rewrite that axis."""

    def __init__(self, path: Path, first: np.ndarray) -> None:
        self._file = path.open("wb")
        self._header: dict[str, Any] = {"descr": first.dtype.str, "fortran_order": False}
        self._shape, self._count = first.shape, 0
        self._write_header()

    def append(self, array: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(array).data)
        self._count += 1

    def close(self) -> None:
        with self._file:
            self._file.seek(0)
            self._write_header()

    def _write_header(self) -> None:
        np.lib.format.write_array_header_1_0(
            self._file, self._header | {"shape": (self._count, *self._shape)}
        )


def _arrays(result: Result | None) -> dict[str, np.ndarray]:
    """Labels have a picture that holds them exactly, so they get an array only where there are no logits."""
    outputs = {} if result is None else result.outputs
    return {_ARRAYS[name]: a for name, a in outputs.items() if name != "labels" or "dense" not in outputs}
