"""A frozen backbone's tokens for each training image, computed once and kept on disk."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load, load_file, save
from torch import Tensor

from phasebake.data.datasets import LabelledImages
from phasebake.exporter.families.backbone import Backbone
from phasebake.exporter.method.reference import resized
from phasebake.exporter.method.refinement import Refinement
from phasebake.exporter.method.variant import UNSHIFTED, Variant
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.vit.layers import Taps
from phasebake.runtime.base.files import write_atomic
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.errors import CheckFailed

from ..options import DEFAULT_MAX_PIXELS

PIXELS_KEPT = 1 << 15


class Zoomed(NamedTuple):
    tokens: Tensor
    """[N, D]"""
    chosen: Tensor
    weights: Tensor


class Encoded(NamedTuple):
    tokens: Tensor
    """[rows, columns, D]"""
    points: Tensor
    """[n, 2] labelled pixels, as (x, y) from -1 to 1 across the canvas."""
    targets: Tensor
    """[n]"""
    zoomed: Zoomed | None = None


class FeatureStore:
    """Memory holds one image and two running sums, however many images there are."""

    def __init__(
        self,
        folder: Path,
        backbone: Backbone,
        taps: Taps,
        device: torch.device,
        size: Size | None = None,
        scale: float = 1.0,
    ) -> None:
        self._folder, self._backbone, self._taps, self.device = folder, backbone, taps, device
        self._size, self._scale, self._tokens = size, scale, 0
        self._kept: list[int] = []
        self._sums = torch.zeros(2, backbone.width * len(taps.layers), dtype=torch.float64)

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, index: int) -> Encoded:
        stored = load_file(self._path(self._kept[index]), device=str(self.device))
        zoomed = (
            Zoomed(stored["zoomed"].float(), stored["chosen"], stored["weights"])
            if "zoomed" in stored
            else None
        )
        return Encoded(stored["tokens"].float(), stored["points"], stored["targets"], zoomed)

    @property
    def moments(self) -> tuple[Tensor, Tensor]:
        """Each feature's mean and variance."""
        mean, mean_square = self._sums / self._tokens
        return mean.float(), (mean_square - mean.square()).clamp(min=0).float()

    @torch.no_grad()
    def add(self, data: LabelledImages, index: int, random: np.random.Generator) -> None:
        """An image with no labelled pixel adds nothing."""
        image, target = data[index]
        labelled = np.flatnonzero(data.is_labelled(target))
        if not len(labelled):
            return
        scaled, variant = self._fitted(image)
        view = self._view(scaled, variant)
        tokens = torch.cat([tap.patches[0] for tap in self._backbone(view, self._taps)], dim=-1).cpu()
        if not tokens.half().isfinite().all():
            raise CheckFailed(f"The backbone gives NaN or infinity on {data.pairs[index].image}.")

        kept = random.choice(labelled, min(len(labelled), PIXELS_KEPT), replace=False)
        centres = np.stack(np.unravel_index(kept, target.shape), axis=1) + 0.5
        on_canvas = centres / target.shape * variant.view_size / variant.canvas
        stored = {
            "tokens": tokens.half(),
            "points": torch.tensor(2 * on_canvas - 1).float().flip(1).contiguous(),
            "targets": torch.tensor(target.flat[kept]),
        }
        write_atomic(self._path(index), save(stored))
        flat = tokens.flatten(0, 1).double()
        self._sums += torch.stack([flat.sum(dim=0), flat.square().sum(dim=0)])
        self._kept.append(index)
        self._tokens += len(flat)

    @torch.no_grad()
    def add_zoomed(self, data: LabelledImages, index: int, chooser: HeadedBackbone, share: float) -> None:
        """Beside an image's own tokens, those that refinement chooses with that head."""
        if not (path := self._path(index)).is_file():
            return
        scaled, variant = self._fitted(data[index].image)
        found = Refinement(
            chooser, torch.tensor(scaled[None], device=self.device), replace(variant, refine=share)
        )
        chosen, weights = found.choose(found.doubts)
        features = found.first_pass.second_pass(found.zoomed, chosen)
        tokens = torch.cat([tap.patches[0, 0] for tap in features], dim=-1).half()
        added = {"zoomed": tokens, "chosen": chosen.contiguous(), "weights": weights}
        write_atomic(path, save(load(path.read_bytes()) | added))

    def _fitted(self, image: np.ndarray) -> tuple[np.ndarray, Variant]:
        patch = self._backbone.patch
        scaled = _scaled(image, self._size, math.ceil(patch / self._scale))
        return scaled, Variant(UNSHIFTED, (scaled.shape[0], scaled.shape[1]), patch, scale=self._scale)

    def _view(self, image: np.ndarray, variant: Variant) -> Tensor:
        """The K=1 view."""
        backbone = self._backbone
        pixels = (torch.tensor(image) / 255 - torch.tensor(backbone.mean)) / torch.tensor(backbone.std)
        pixels, (height, width) = resized(pixels.permute(2, 0, 1)[None], variant.view_size), variant.view_size
        padding = (0, -width % backbone.patch, 0, -height % backbone.patch)
        return F.pad(pixels, padding, mode="reflect").contiguous().to(self.device)

    def _path(self, index: int) -> Path:
        return self._folder / f"{index}.safetensors"


def _scaled(image: np.ndarray, size: Size | None, shortest: int) -> np.ndarray:
    """To fit inside `size`, keeping the aspect ratio."""
    height, width = image.shape[:2]
    if size:
        factor = min(size[0] / height, size[1] / width)
    else:
        factor = min(1, math.sqrt(DEFAULT_MAX_PIXELS / (height * width)))
    new_size = max(shortest, round(width * factor)), max(shortest, round(height * factor))
    return np.asarray(Image.fromarray(image).resize(new_size, Image.Resampling.BILINEAR))
