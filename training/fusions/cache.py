"""The outputs of frozen blocks, on disk.

A file is named by all that decides its content: weights, pixels, canvas, phase and block. So one folder
serves every fusion, seed and head, K=2 reuses half of K=4, and an entry cannot go stale.
"""

import hashlib
import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from phasebake.exporter.method.reference import views
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.runtime.base.files import digest_of, write_atomic
from phasebake.runtime.errors import InputError

FORMAT_VERSION = 1


class StreamCache:
    """`model` is the one without a fusion, whose weights training never changes."""

    def __init__(self, folder: Path, model: HeadedBackbone, layers: Sequence[int]) -> None:
        self.folder, self.model, self.layers = folder, model, tuple(layers)

    def check_room(self, images: int, variant: Variant) -> None:
        """Refuse now what would fill the disk hours from now. Files that are there may all be reused."""
        backbone = self.model.backbone
        tokens = backbone.prefix + math.prod(variant.canvas) // variant.patch**2
        needed = 4 * images * variant.k * len(self.layers) * tokens * backbone.width
        self.folder.mkdir(parents=True, exist_ok=True)
        held = sum(path.stat().st_size for path in self.folder.glob("*-block*.safetensors"))
        if needed - held > (free := shutil.disk_usage(self.folder).free):
            raise InputError(
                f"The activations of {images} images take {needed / 1e9:.1f} GB, and {self.folder} has "
                f"{free / 1e9:.1f} GB free. Give another --cache-dir, fewer images or a smaller --size."
            )

    def fill(self, image: np.ndarray, variant: Variant) -> str:
        """Run the phases of a uint8 [H, W, 3] image that the folder lacks. Returns the key for `read`."""
        pixels = hashlib.sha256(image.tobytes()).hexdigest()
        info = self.model.info
        key = digest_of(FORMAT_VERSION, info.source.weights_sha256, info.mean, info.std, image.shape, pixels)
        for index in range(variant.k):
            paths = {layer: self._path(key, variant, index, layer) for layer in self.layers}
            if not all(path.is_file() for path in paths.values()):
                for layer, stream in self._run(image, replace(variant, rolling_phase=index)).items():
                    write_atomic(paths[layer], save({"stream": stream}))
        return key

    def read(self, key: str, variant: Variant) -> dict[int, Tensor]:
        """Each block's [K, tokens, D] output, prefix tokens included."""
        return {
            layer: torch.stack([_load(self._path(key, variant, index, layer)) for index in range(variant.k)])
            for layer in self.layers
        }

    def _path(self, key: str, variant: Variant, index: int, layer: int) -> Path:
        scaled = () if variant.scale == 1 else (variant.view_size,)
        name = digest_of(key, variant.canvas, variant.phases[index], *scaled)[:32]
        return self.folder / f"{name}-block{layer}.safetensors"

    @torch.no_grad()
    def _run(self, image: np.ndarray, one_phase: Variant) -> dict[int, Tensor]:
        backbone, streams = self.model.backbone, {}
        layer_of = {backbone.blocks[layer]: layer for layer in self.layers}

        def keep(block: torch.nn.Module, _: Any, output: Any) -> None:
            streams[layer_of[block]] = (output[0] if isinstance(output, tuple) else output)[0].cpu().clone()

        (view,) = views(self.model, torch.tensor(image[None], device=self.model.pixel_mean.device), one_phase)
        hooks = [block.register_forward_hook(keep) for block in layer_of]
        try:
            backbone(view, self.model.head.taps)
        finally:
            for hook in hooks:
                hook.remove()
        return streams


def _load(path: Path) -> Tensor:
    try:
        return load_file(path)["stream"]
    except (SafetensorError, KeyError) as error:
        raise InputError(f"The cached activations in {path} are damaged. Delete that file.") from error
