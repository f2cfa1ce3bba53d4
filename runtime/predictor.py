"""The runtime's front door."""

import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any, Protocol, cast

import numpy as np

from .backends.placement import ANYWHERE, Placement
from .backends.registry import BACKENDS
from .backends.session import Session, run_images
from .base.files import StrPath
from .base.pixels import RGB, PixelForm, is_yuv
from .base.sizes import Size, SizeLike, parse_size
from .bundle import Bundle
from .bundle.classes import LabelClass, classes_of
from .bundle.manifest import check_bit_depth
from .bundle.precisions import FP32
from .errors import InputError, PhasebakeError
from .geometry.framing import Framing, check_dense_size, is_tiled, nearest_size
from .geometry.resampling import argmax_labels
from .geometry.scaling import scale
from .geometry.tiling import tile
from .images.frames import FrameLike, read_frame
from .latencies import largest_k_within
from .result import Result, check_unit_length, choose_outputs, make_unit_length, restored
from .rolling import Rolling
from .selection import Selection, open_proved, select_session
from .verify.agreement import Sample


class DeviceImage(Protocol):
    """An image in GPU memory in the form of the graph's input, such as a CUDA tensor or a CuPy array."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


class Predictor:
    """One K of a bundle on one backend. Threads may share it. See docs/reference/runtime.md."""

    def __init__(
        self,
        bundle: Bundle,
        selection: Selection,
        sizes: Sequence[Size] = (),
        placement: Placement = ANYWHERE,
        sizing: str = "resize",
        bit_depth: int | None = None,
    ) -> None:
        self.bundle, self.model = bundle, bundle.manifest.model
        self.bit_depth = bit_depth or bundle.bit_depth
        self.selection = selection
        self.sizing = sizing
        self.graph = selection.session.graph
        """At the first size. The others differ only in their shapes."""
        self.k, self.outputs, self.backend = self.graph.k, self.graph.output_names, selection.session.backend
        self.sizes = tuple(sizes) or (self.graph.size,)
        self._input_sizes = (self.graph.frame,) if self.graph.frame else self.sizes
        self._placement, first = placement, (self.graph.input_size, None)
        self._sessions: dict[tuple[Size, int | None], Session] = {first: selection.session}
        self._lock, self._process = threading.Lock(), os.getpid()

    @classmethod
    def load(
        cls,
        bundle: StrPath,
        k: int | None = None,
        backend: str = "auto",
        *,
        size: SizeLike | None = None,
        sizing: str = "resize",
        precision: str | None = None,
        device: int | str | None = None,
        cache_dir: StrPath | None = None,
        max_latency_ms: float | None = None,
        allow_host_code: bool = False,
        threads: int | None = None,
        bit_depth: int | None = None,
    ) -> "Predictor":
        """Open a bundle at `k`, or at the largest K that `phasebake bench` timed within `max_latency_ms`."""
        check_bit_depth(bit_depth)
        opened = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
        is_tiled(sizing, opened.manifest.graphs[0].frame)
        placement = Placement.of(device, cache_dir, allow_host_code, threads)
        sizes = opened.sizes if size is None else [parse_size(size)]

        def select(k: int) -> Selection:
            return select_session(opened, k, sizes[0], backend, precision, placement)

        if max_latency_ms is None:
            selection = select(opened.default_k if k is None else k)
        elif k is None:
            selection = largest_k_within(opened, max_latency_ms, select)
            sizes = sizes[:1]  # the budget was checked at this size alone
        else:
            raise InputError("Give either K or a latency budget, not both.")
        selection.announce(sizes)
        return cls(opened, selection, sizes, placement, sizing, bit_depth)

    def __call__(
        self,
        image: FrameLike | DeviceImage,
        outputs: Sequence[str] | None = None,
        *,
        pixels: str | None = None,
        yuv: str | None = None,
        sizing: str | None = None,
        native_grid: bool = False,
        unit_length: bool = False,
    ) -> Result:
        """The result on the image's own grid, or with `native_grid` on the graph's.

        An array is RGB, unless `pixels` names another form, such as "bgr" or "nv12".
        """
        shaping: dict[str, Any] = {"sizing": sizing, "native_grid": native_grid, "unit_length": unit_length}
        return self.batch([image], outputs, pixels=pixels, yuv=yuv, **shaping)[0]

    def batch(
        self,
        images: Iterable[FrameLike | DeviceImage],
        outputs: Sequence[str] | None = None,
        *,
        pixels: str | None = None,
        yuv: str | None = None,
        sizing: str | None = None,
        native_grid: bool = False,
        unit_length: bool = False,
    ) -> list[Result]:
        """One result for each image, in order. The images may differ in size."""
        if yuv is None and is_yuv(str(pixels).lower()):
            yuv = self.graph.yuv  # said once, at the export
        form = PixelForm.named(pixels or RGB.name, yuv)
        one_array = False
        if isinstance(images, np.ndarray) and images.dtype == np.uint8:
            one_array = images.ndim < 3 or form.size_of(images.shape) is not None
        if one_array or isinstance(images, str | PathLike) or not isinstance(images, Iterable):
            raise InputError("`batch` takes a list of images. For one image, call the predictor itself.")
        names = choose_outputs(outputs, self.outputs)
        tiled = is_tiled(self.sizing if sizing is None else sizing, self.graph.frame)
        if unit_length:
            check_unit_length(self.model.task)
        at_once = tiled or outputs is not None or "labels" not in names
        results: dict[int, Result] = {}
        waiting: dict[Size, list[tuple[int, Framing, np.ndarray]]] = {}
        for index, given in enumerate(images):
            if hasattr(given, "__cuda_array_interface__"):
                if unit_length:
                    raise InputError("unit_length works on the host. Normalise a device result yourself.")
                results[index] = self._run_on_device(cast(DeviceImage, given), form, names)
                continue
            image = read_frame(given, pixels, yuv, self.bit_depth)
            framing = self.framing(image.size)
            if native_grid and not tiled:  # tiles keep the image's scale, so the two grids are one
                framing = replace(framing, native=True)
            if "dense" in names and at_once:
                check_dense_size(self.graph.channels, framing, "labels" in self.outputs)
            if tiled and framing.image != framing.graph:
                session, model = self._session(framing.graph), self.model
                relative = model.task == "depth" and not (model.depth and model.depth.unit == "metres")
                maps = tile(
                    scale(image, image.size), session, names, model.patch_size, framing.stride, relative
                )
                results[index] = Result(maps, framing.cell_size)
                continue
            waiting.setdefault(framing.graph, []).append(
                (index, framing, framing.apply(image, self.graph.form))
            )
            if len(waiting[framing.graph]) == self.graph.batch:
                results |= self._run_framed(waiting.pop(framing.graph), names, at_once)
        for group in waiting.values():
            results |= self._run_framed(group, names, at_once)
        if unit_length:
            for result in results.values():
                make_unit_length(result)
        return [results[index] for index in range(len(results))]

    @cached_property
    def classes(self) -> tuple[LabelClass, ...]:
        """Each label's name and colour. Empty unless the task is segmentation."""
        if self.model.task != "segmentation":
            return ()
        # Of a graph that gives labels alone, only the reference's sample shows how many logits there are.
        graph, file = self.graph, self.bundle.file
        return classes_of(
            self.model, lambda: graph.channels or Sample.read(file(graph.reference)).dense.shape[1]
        )

    def rolling(self) -> Rolling:
        """A new stream for one fixed camera, which runs one of the K phases on each frame."""
        if self.k == 1:
            raise InputError("Rolling mode spreads K phases over K frames, so it needs a K above 1.")
        if self.sizing == "tile":
            raise InputError("Rolling mode resizes each frame; it cannot tile.")
        self.bundle.find_graph(self.k, self.graph.size, FP32.name, "ort", rolling_phase=0)
        return Rolling(self.model, self.k, self.framing, self._session, self.bit_depth)

    def framing(self, size: Size) -> Framing:
        """Which of the bundle's inputs an image of this size goes to, and how `resize` scales it."""
        return Framing(size, nearest_size(size, self._input_sizes), self.bundle.manifest.output_stride)

    def close(self) -> None:
        if os.getpid() != self._process:  # the sessions, and perhaps the lock, are the parent's
            self._sessions, self._lock = {}, threading.Lock()
        with self._lock:
            while self._sessions:
                self._sessions.popitem()[1].close()

    def __enter__(self) -> "Predictor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _session(self, size: Size, rolling_phase: int | None = None) -> Session:
        """Opened on first use, on the backend and in the precision already chosen."""
        if os.getpid() != self._process and not BACKENDS[self.backend].runs_in_forks:
            raise PhasebakeError(
                f"{self.backend} cannot run in a forked process. Start workers with multiprocessing's "
                '"spawn" method, and load a predictor in each.'
            )
        with self._lock:
            if not self._sessions:
                raise PhasebakeError("This predictor is closed.")
            if (size, rolling_phase) not in self._sessions:
                backend, bundle = BACKENDS[self.backend], self.bundle
                graph = backend.graph_in(bundle, self.k, size, self.graph.precision, rolling_phase)
                self._sessions[size, rolling_phase] = open_proved(bundle, backend, graph, self._placement)
            return self._sessions[size, rolling_phase]

    def _run_on_device(self, image: DeviceImage, form: PixelForm, names: tuple[str, ...]) -> Result:
        """Converting or resizing would need a host copy, so only the graph's own input will do."""
        if form != self.graph.form:
            raise InputError(
                f"A device image is not converted: this one is given as {form}, and the bundle takes "
                f"{self.graph.form}. Name the form with pixels=, or export with the camera's --input."
            )
        shape = tuple(image.__cuda_array_interface__["shape"])
        fitting = (size for size in self._input_sizes if self.graph.batch_axes(shape, size) is not None)
        size = next(fitting, self._input_sizes[0])
        return Result(self._session(size).run_on_device(image, names), self.framing(size).cell_size)

    def _run_framed(
        self, group: Sequence[tuple[int, Framing, np.ndarray]], names: tuple[str, ...], at_once: bool
    ) -> dict[int, Result]:
        indices, framings, images = zip(*group, strict=True)
        # An earlier phasebake's graph gives label 0 everywhere for one logit.
        relabel = "labels" in names and self.graph.channels == 1
        needs_logits = relabel or (
            "labels" in names and "dense" in self.outputs and any(framing.resamples for framing in framings)
        )
        fetched = tuple(dict.fromkeys([*names, "dense"])) if needs_logits else names
        runs = run_images(self._session(framings[0].graph), images, fetched)
        if relabel:
            runs = [maps | {"labels": argmax_labels(maps["dense"], 1)} for maps in runs]
        return {
            i: restored(framing, maps, names, at_once)
            for i, framing, maps in zip(indices, framings, runs, strict=True)
        }
