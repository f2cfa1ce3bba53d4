"""Phase sets, and the geometry of one exported graph."""

import math
from dataclasses import dataclass, replace
from typing import Any

from phasebake.runtime.base.pixels import RGB, PixelForm
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph, Phase
from phasebake.runtime.errors import InputError
from phasebake.runtime.geometry.framing import Framing

UNSHIFTED: tuple[Phase, ...] = ((0, 0),)
ZOOM = 2
"""Refinement sees the image this many times as large as the first pass does."""


def phase_set(k: int, patch: int) -> tuple[Phase, ...]:
    half, quarter = patch // 2, patch // 4

    def square(*offsets: int) -> tuple[Phase, ...]:
        return tuple((dx, dy) for dy in offsets for dx in offsets)

    phases = {
        1: UNSHIFTED,
        2: ((0, 0), (half, half)),
        4: square(0, half),
        8: square(0, half) + square(quarter, half + quarter),
        16: square(0, quarter, half, half + quarter),
    }[k]
    if len(set(phases)) < k:
        raise InputError(f"A patch of {patch} pixels is too small for K={k}.")
    return phases


@dataclass(frozen=True)
class Variant:
    """All that shapes a graph, apart from the weights and their precision."""

    phases: tuple[Phase, ...]
    size: Size
    """The image that is shifted: the graph's input, unless it has a `frame`. The ViT sees `view_size`."""
    patch: int
    stride: int = 1
    batch: int = 1
    outputs: tuple[str, ...] = ("dense",)
    phase_chunk: int | None = None
    rolling_phase: int | None = None
    """Run only this one of the phases, on the canvas of them all."""
    scale: float = 1.0
    refine: float | None = None
    """Run this many zoomed tokens in a second pass, for each patch of the canvas."""
    variable_batch: bool = False
    planar: bool = False
    """The graph's input is float32 [N, 3, H, W]."""
    frame: Size | None = None
    """The graph takes frames of this size, fits them to `size`, and brings the maps back onto them."""
    form: PixelForm = RGB

    def __post_init__(self) -> None:
        # Reflection cannot reach further than the image is long.
        if any(
            side < self.patch or padded >= 2 * side
            for side, padded in zip(self.view_size, self.canvas, strict=True)
        ):
            scaled = "" if self.scale == 1 else f" at scale {self.scale:g}"
            side = math.ceil(2 * self.patch / self.scale)
            raise InputError(
                f"{format_size(self.size)}{scaled} is too small for K={self.k} with {self.patch}-pixel "
                f"patches. Any size from {side}x{side} up works."
            )

    @classmethod
    def of_graph(cls, bundle: Bundle, graph: Graph) -> "Variant":
        """The inverse of `graph_fields`."""
        return cls(
            phases=bundle.exact_graph(graph.k, graph.size).phases,  # a rolling graph lists only its own
            size=graph.size,
            patch=bundle.manifest.model.patch_size,
            stride=bundle.manifest.output_stride,
            batch=graph.batch,
            outputs=graph.output_names,
            phase_chunk=graph.phase_chunk,
            rolling_phase=graph.rolling_phase,
            scale=graph.scale,
            refine=graph.refine,
            variable_batch=graph.variable_batch,
            planar=graph.planar,
            frame=graph.frame,
            form=graph.form,
        )

    def graph_fields(self) -> dict[str, Any]:
        """What the manifest says of each of this variant's graphs."""
        names = ("k", "size", "canvas", "phase_chunk", "rolling_phase", "scale", "refine")
        names += ("batch", "variable_batch", "frame")
        fields = {"phases": self.active_phases, "pixels": self.form.name, "yuv": self.form.yuv}
        return fields | {name: getattr(self, name) for name in names}

    def plain(self, **changes: Any) -> "Variant":
        """The same geometry, for one RGB image's dense map from all the phases at once."""
        one_image = replace(self, batch=1, variable_batch=False, frame=None, form=RGB)
        return replace(one_image, outputs=("dense",), phase_chunk=None, rolling_phase=None, **changes)

    @property
    def fits_first_format(self) -> bool:
        return not (self.refine or self.scale != 1 or self.variable_batch or self.planar)

    @property
    def is_framed(self) -> bool:
        return bool(self.frame) or self.form != RGB

    @property
    def framing(self) -> Framing:
        """From the graph's input to `size`. Its `grid` is that of the graph's outputs."""
        return Framing(self.frame or self.size, self.size, self.stride)

    def keeps_to_near_labels(self, classes: int) -> bool:
        """Whether a frame's pixel chooses among its four nearest labels, and not among all the classes.

        At a stride the logits are too coarse for that, and few enough to be resampled whole.
        """
        return self.framing.resamples and self.stride == 1 and classes > 4

    @property
    def k(self) -> int:
        return len(self.phases)

    @property
    def active_phases(self) -> tuple[Phase, ...]:
        return self.phases if self.rolling_phase is None else (self.phases[self.rolling_phase],)

    @property
    def view_size(self) -> Size:
        """The image that is shifted and padded to the canvas, and that the maps are aligned on."""
        return round(self.size[0] * self.scale), round(self.size[1] * self.scale)

    @property
    def canvas(self) -> Size:
        height = self.view_size[0] + max(dy for _, dy in self.phases)
        width = self.view_size[1] + max(dx for dx, _ in self.phases)
        return self.patch * math.ceil(height / self.patch), self.patch * math.ceil(width / self.patch)

    @property
    def grid(self) -> Size:
        return self.canvas[0] // self.patch, self.canvas[1] // self.patch

    @property
    def zoomed_grid(self) -> Size:
        """Of refinement's candidates."""
        return ZOOM * self.grid[0], ZOOM * self.grid[1]

    @property
    def zoomed_tokens(self) -> int:
        """How many of the candidates are chosen."""
        return max(1, round(self.refine * math.prod(self.grid))) if self.refine else 0

    @property
    def output_size(self) -> Size:
        return math.ceil(self.size[0] / self.stride), math.ceil(self.size[1] / self.stride)

    @property
    def resizes_output(self) -> bool:
        return self.output_size != self.view_size

    @property
    def phases_at_once(self) -> int:
        return min(self.phase_chunk or self.k, len(self.active_phases))

    @property
    def name(self) -> str:
        rolling = "" if self.rolling_phase is None else f"-phase{self.rolling_phase}"
        return f"k{self.k}{rolling}-{format_size(self.size)}"
