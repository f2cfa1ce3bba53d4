"""A frozen backbone's tokens for each training image, computed once and kept on disk."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor

from ...evaluation.data.datasets import LabelledImages
from ...exporter.families.backbone import Backbone
from ...exporter.vit.layers import Taps
from ...runtime.errors import CheckFailed
from ...runtime.sizes import Size
from ..options import DEFAULT_MAX_PIXELS

PIXELS_KEPT = 1 << 15


class Encoded(NamedTuple):
    tokens: Tensor
    """[rows, columns, D]"""
    points: Tensor
    """[n, 2] labelled pixels, as (x, y) from -1 to 1 across the canvas."""
    targets: Tensor
    """[n]"""


class FeatureStore:
    """Memory holds one image and two running sums, however many images there are."""

    def __init__(self, folder: Path, backbone: Backbone, taps: Taps, device: torch.device) -> None:
        self._folder, self._backbone, self._taps, self.device = folder, backbone, taps, device
        self._images = self._tokens = 0
        self._sums = torch.zeros(2, backbone.width * len(taps.layers), dtype=torch.float64)

    def __len__(self) -> int:
        return self._images

    def __getitem__(self, index: int) -> Encoded:
        stored = load_file(self._path(index), device=str(self.device))
        return Encoded(stored["tokens"].float(), stored["points"], stored["targets"])

    @property
    def moments(self) -> tuple[Tensor, Tensor]:
        """Each feature's mean and variance."""
        mean, mean_square = self._sums / self._tokens
        return mean.float(), (mean_square - mean.square()).clamp(min=0).float()

    @torch.no_grad()
    def add(self, data: LabelledImages, index: int, size: Size | None, random: np.random.Generator) -> None:
        """An image with no labelled pixel adds nothing."""
        image, target = data[index]
        labelled = np.flatnonzero(data.is_labelled(target))
        if not len(labelled):
            return
        scaled = _scaled(image, size, self._backbone.patch)
        view = self._view(scaled)
        tokens = torch.cat([tap.patches[0] for tap in self._backbone(view, self._taps)], dim=-1).cpu()
        if not tokens.half().isfinite().all():
            raise CheckFailed(f"The backbone gives NaN or infinity on {data.pairs[index].image}.")

        kept = random.choice(labelled, min(len(labelled), PIXELS_KEPT), replace=False)
        centres = np.stack(np.unravel_index(kept, target.shape), axis=1) + 0.5
        on_canvas = centres / target.shape * scaled.shape[:2] / tuple(view.shape[2:])
        stored = {
            "tokens": tokens.half(),
            "points": torch.tensor(2 * on_canvas - 1).float().flip(1).contiguous(),
            "targets": torch.tensor(target.flat[kept]),
        }
        save_file(stored, self._path(self._images))
        flat = tokens.flatten(0, 1).double()
        self._sums += torch.stack([flat.sum(dim=0), flat.square().sum(dim=0)])
        self._images, self._tokens = self._images + 1, self._tokens + len(flat)

    def _view(self, image: np.ndarray) -> Tensor:
        """The K=1 view."""
        backbone = self._backbone
        pixels = (torch.tensor(image) / 255 - torch.tensor(backbone.mean)) / torch.tensor(backbone.std)
        padding = (0, -image.shape[1] % backbone.patch, 0, -image.shape[0] % backbone.patch)
        return F.pad(pixels.permute(2, 0, 1)[None], padding, mode="reflect").contiguous().to(self.device)

    def _path(self, index: int) -> Path:
        return self._folder / f"{index}.safetensors"


def _scaled(image: np.ndarray, size: Size | None, patch: int) -> np.ndarray:
    """To fit inside `size`, keeping the aspect ratio."""
    height, width = image.shape[:2]
    if size:
        factor = min(size[0] / height, size[1] / width)
    else:
        factor = min(1, math.sqrt(DEFAULT_MAX_PIXELS / (height * width)))
    new_size = max(patch, round(width * factor)), max(patch, round(height * factor))
    return np.asarray(Image.fromarray(image).resize(new_size, Image.Resampling.BILINEAR))
