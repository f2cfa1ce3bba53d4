"""Upsample, crop, mean and output stride, folded into two constant matrices.

All four are linear and separable. With the phases' low-resolution maps interleaved into one lattice `L`,
the result is `rows @ L @ columns`, and no K x C x H x W tensor ever exists.
"""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import Phase

from .variant import Variant

# Labels are taken from strips of at most this many logits, so that memory does not grow as C x H x W.
STRIP_ELEMENTS = 1 << 25


def total(parts: Sequence[Tensor]) -> Tensor:
    """`sum` would trace an addition of zero."""
    return sum(parts[1:], parts[0])


def baked_labels(logits: Tensor) -> Tensor:
    """Of [N, C, h, w] logits. One logit gives label 1 where it is positive."""
    return (logits[:, 0] > 0).float() if logits.shape[1] == 1 else logits.argmax(dim=1)


def bilinear_matrix(source: int, target: int) -> Tensor:
    """[target, source] weights of a bilinear resize with half-pixel centres and no antialiasing."""
    centres = ((torch.arange(target, dtype=torch.float64) + 0.5) * source / target - 0.5).clamp(0, source - 1)
    return (1 - (centres[:, None] - torch.arange(source)).abs()).clamp(min=0)


def interpolation_matrix(known: Tensor, wanted: Tensor) -> Tensor:
    """[wanted, known] weights of linear interpolation, constant beyond the ends."""
    gaps = known.diff()
    passed = ((wanted[:, None] - known[:-1]) / gaps).clamp(0, 1)
    return F.pad(passed, (1, 0), value=1) - F.pad(passed, (0, 1))


def centres(length: int, samples: int) -> Tensor:
    """Where each of that many samples lies along a canvas, in pixels from its edge."""
    return (torch.arange(samples, dtype=torch.float64) + 0.5) * (length / samples)


def axis_matrix(
    variant: Variant, axis: int, samples: int, offsets: Sequence[int], at: Sequence[Tensor] | None = None
) -> Tensor:
    """[output, samples * offsets] weights along one axis, with the offsets varying fastest."""
    if at is not None:
        known = centres(variant.canvas[axis], samples)
        return torch.stack([interpolation_matrix(known - d, at[axis]) for d in offsets], dim=-1).flatten(1)
    length = variant.view_size[axis]
    upsample = bilinear_matrix(samples, variant.canvas[axis])
    matrix = torch.stack([upsample[offset : offset + length] for offset in offsets], dim=-1).flatten(1)
    return bilinear_matrix(length, variant.output_size[axis]) @ matrix if variant.resizes_output else matrix


class Separable(nn.Module):
    """[N, C, h, w] maps, resampled by [H, h] and [W, w] matrices. `batch` is the most that N can be."""

    rows: Tensor
    columns: Tensor

    def __init__(self, rows: Tensor, columns: Tensor, dtype: torch.dtype, batch: int = 1) -> None:
        super().__init__()
        self.batch = batch
        self.reach = [(int(used[0]), int(used[-1]) + 1) for used in (row.nonzero() for row in rows)]
        self.register_buffer("rows", rows.to(dtype))
        self.register_buffer("columns", columns.T.contiguous().to(dtype))

    def forward(self, maps: Tensor) -> Tensor:
        return self.rows @ (self._lattice(maps) @ self.columns)

    def labels(self, maps: Tensor) -> Tensor:
        """`forward`'s labels, in strips. With the classes last, OpenVINO's ArgMax is far slower."""
        lattice = self._lattice(maps)
        step = max(1, STRIP_ELEMENTS // (self.batch * lattice.shape[1] * self.columns.shape[1]))
        strips = []
        for top in range(0, len(self.rows), step):
            reach = self.reach[top : top + step]
            band = slice(min(first for first, _ in reach), max(last for _, last in reach))
            logits = self.rows[top : top + step, band] @ (lattice[:, :, band] @ self.columns)
            strips.append(baked_labels(logits))
        return torch.cat(strips, dim=1)

    def _lattice(self, maps: Tensor) -> Tensor:
        return maps.to(self.rows.dtype)


def to_output(rows: Tensor, columns: Tensor, variant: Variant, dtype: torch.dtype) -> Separable:
    """By matrices that lead to the image, and on to the output stride."""
    height, width = variant.output_size
    rows, columns = bilinear_matrix(len(rows), height) @ rows, bilinear_matrix(len(columns), width) @ columns
    return Separable(rows, columns, dtype, variant.batch)


class Align(Separable):
    """The mean of [K * N, C, h, w] maps, phase-major, in the image's coordinates.

    It is taken at the output's pixels, or `at` those positions down and across the unshifted canvas.
    """

    order: Tensor

    def __init__(
        self,
        variant: Variant,
        phases: Sequence[Phase],
        map_size: Size,
        dtype: torch.dtype,
        at: Sequence[Tensor] | None = None,
    ) -> None:
        dxs, dys = sorted({dx for dx, _ in phases}), sorted({dy for _, dy in phases})
        rows = axis_matrix(variant, 0, map_size[0], dys, at) / len(phases)
        super().__init__(rows, axis_matrix(variant, 1, map_size[1], dxs, at), dtype, variant.batch)
        self.k, self.blocks = len(phases), (len(dys), len(dxs))
        # Index K stands for the zeros of an absent phase.
        order = [phases.index((dx, dy)) if (dx, dy) in phases else self.k for dy in dys for dx in dxs]
        self.in_order = order == list(range(self.k))
        self.register_buffer("order", torch.tensor(order))

    def _lattice(self, maps: Tensor) -> Tensor:
        """[N, C, h * dy, w * dx]"""
        maps = maps.to(self.rows.dtype).reshape(self.k, -1, *maps.shape[1:])
        if not self.in_order:
            maps = torch.cat([maps, torch.zeros_like(maps[:1])]).index_select(0, self.order)
        lattice = maps.reshape(*self.blocks, *maps.shape[1:]).permute(2, 3, 4, 0, 5, 1)
        return lattice.reshape(*lattice.shape[:2], self.rows.shape[1], -1)


class CropAlign(nn.Module):
    """`Align` for maps that already cover the canvas pixel for pixel, where matrices would only copy."""

    def __init__(self, variant: Variant, phases: Sequence[Phase]) -> None:
        super().__init__()
        self.phases, self.size = tuple(phases), variant.view_size

    def forward(self, maps: Tensor) -> Tensor:
        (height, width), by_phase = self.size, maps.float().chunk(len(self.phases))
        crops = [
            m[..., dy : dy + height, dx : dx + width]
            for m, (dx, dy) in zip(by_phase, self.phases, strict=True)
        ]
        return total(crops) / len(crops)

    def labels(self, maps: Tensor) -> Tensor:
        return baked_labels(self(maps))


def aligner(
    variant: Variant, phases: Sequence[Phase], map_size: Size, dtype: torch.dtype
) -> Align | CropAlign:
    if map_size == variant.canvas and not variant.resizes_output:
        return CropAlign(variant, phases)
    return Align(variant, phases, map_size, dtype)


class AlignEach(nn.Module):
    """[K * N, C, h, w] maps to K aligned maps at the variant's stride."""

    def __init__(self, variant: Variant, map_size: Size, dtype: torch.dtype) -> None:
        super().__init__()
        phases = variant.active_phases
        self.aligners = nn.ModuleList(aligner(variant, [phase], map_size, dtype) for phase in phases)

    def forward(self, maps: Tensor) -> list[Tensor]:
        return list(self.in_turn(maps))

    def in_turn(self, maps: Tensor) -> Iterator[Tensor]:
        """For a caller that is done with each map before the next, so that only one is held."""
        return (align(one) for align, one in zip(self.aligners, maps.chunk(len(self.aligners)), strict=True))
