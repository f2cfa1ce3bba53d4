"""The runtime's front door."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .backends.selection import Placement, Selection, select_session
from .backends.session import Session
from .bundle import Bundle, StrPath
from .errors import InputError
from .images import ImageLike, load_image
from .latencies import largest_k_within
from .result import Result
from .sizes import SizeLike, format_size, parse_size


class Predictor:
    """One K of a bundle on one backend. It may be called from several threads."""

    def __init__(self, bundle: Bundle, selection: Selection) -> None:
        self.bundle = bundle
        self.selection = selection
        self._session = selection.session

    @classmethod
    def load(
        cls,
        bundle: StrPath,
        k: int | None = None,
        backend: str = "auto",
        *,
        size: SizeLike | None = None,
        precision: str | None = None,
        device: int | str | None = None,
        cache_dir: StrPath | None = None,
        max_latency_ms: float | None = None,
        allow_host_code: bool = False,
    ) -> "Predictor":
        opened = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
        placement = Placement.of(device, cache_dir, allow_host_code)
        first_size = opened.sizes[0] if size is None else parse_size(size)
        selections: list[Selection] = []

        def open_k(k: int) -> Session:
            selections.append(select_session(opened, k, first_size, backend, precision, placement))
            return selections[-1].session

        if max_latency_ms is None:
            open_k(opened.default_k if k is None else k)
        elif k is None:
            largest_k_within(opened, max_latency_ms, open_k)
        else:
            raise InputError("Give either K or a latency budget, not both.")
        selections[-1].announce()
        return cls(opened, selections[-1])

    @property
    def k(self) -> int:
        return self._session.graph.k

    @property
    def backend(self) -> str:
        return self._session.backend

    def __call__(self, image: ImageLike | Any, outputs: Sequence[str] | None = None) -> Result:
        if hasattr(image, "__cuda_array_interface__"):
            return Result(self._session.run_on_device(image, self._output_names(outputs)))
        return self.batch([image], outputs)[0]

    def batch(self, images: Iterable[ImageLike], outputs: Sequence[str] | None = None) -> list[Result]:
        graph = self._session.graph
        names = self._output_names(outputs)
        arrays = [load_image(image) for image in images]
        for array in arrays:
            if array.shape[:2] != graph.size:
                raise InputError(f"The image must be {format_size(graph.size)}; got {array.shape}.")
        results = []
        for start in range(0, len(arrays), graph.batch):
            group = arrays[start : start + graph.batch]
            maps = self._session.run(np.stack(group + group[-1:] * (graph.batch - len(group))), names)
            results += [Result({name: maps[name][slot] for name in names}) for slot in range(len(group))]
        return results

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> "Predictor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _output_names(self, outputs: Sequence[str] | None) -> tuple[str, ...]:
        held = self._session.graph.output_names
        names = held if outputs is None else (outputs,) if isinstance(outputs, str) else tuple(outputs)
        if not names or not set(names) <= set(held):
            raise InputError(f"This bundle's outputs are {', '.join(held)}; got {list(names)}.")
        return names
