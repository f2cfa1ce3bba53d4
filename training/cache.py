"""The outputs of a frozen backbone's blocks, on disk.

A file is named by all that decides its content: the weights, the view's own pixels and the block. So one
folder serves every head, fusion and seed, K=2 reuses half of K=4, and an entry cannot go stale.
"""

import copy
import hashlib
import math
import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from phasebake.exporter.families.backbone import Backbone
from phasebake.exporter.method.reference import views
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.fusions.trained import Cached
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.head import Descriptors, Head
from phasebake.runtime.base.files import write_atomic
from phasebake.runtime.base.scratch import clear_leftovers
from phasebake.runtime.errors import InputError


class ActivationCache:
    """`backbone` stays on the CPU, where it is exported. `option` is what the user moves the folder with."""

    def __init__(
        self, folder: Path, backbone: Backbone, device: torch.device, option: str = "TMPDIR"
    ) -> None:
        self.folder, self.device, self._option, self.cpu_backbone = folder, device, option, backbone
        self.backbone = backbone if device.type == "cpu" else copy.deepcopy(backbone).to(device)
        self._headless = self.model_with(Descriptors(backbone.width, backbone.depth))
        folder.mkdir(parents=True, exist_ok=True)
        clear_leftovers(folder)

    def model_with(self, head: Head) -> HeadedBackbone:
        """On the device, with a copy of the head."""
        return HeadedBackbone(self.backbone, copy.deepcopy(head)).to(self.device)

    def check_room(self, variants: Sequence[Variant], layers: Sequence[int], bytes_a_pixel: int = 0) -> None:
        """Refuse now what would fill the disk hours from now. Files that are there may all be reused."""
        tokens = sum(one.k * (self.backbone.prefix + math.prod(one.grid)) for one in variants)
        pixels = sum(math.prod(one.view_size) for one in variants)
        needed = 4 * tokens * len(layers) * self.backbone.width + (4 + bytes_a_pixel) * pixels
        held = sum(path.stat().st_size for path in self.folder.glob("*.safetensors"))
        if needed - held > (free := shutil.disk_usage(self.folder).free):
            raise InputError(
                f"The activations of these images take {needed / 1e9:.1f} GB, and {self.folder} "
                f"has {free / 1e9:.1f} GB free. Give another {self._option}, fewer images or a smaller "
                "--size."
            )

    @torch.no_grad()
    def fill(self, image: np.ndarray, variant: Variant, layers: Sequence[int]) -> dict[int, list[Path]]:
        """Run the views of a uint8 [H, W, 3] image that the folder lacks. Returns each block's K files."""
        files: dict[int, list[Path]] = {layer: [] for layer in layers}
        for view in views(self._headless, torch.tensor(image[None], device=self.device), variant):
            name = _name_of(self.backbone.source.weights_sha256.encode() + save({"view": view.cpu()}))
            for layer, paths in files.items():
                paths.append(self.folder / f"{name}-block{layer}.safetensors")
            if missing := [layer for layer in layers if not files[layer][-1].is_file()]:
                for layer, stream in self._run(view, missing).items():
                    write_atomic(files[layer][-1], save({"stream": stream}))
        return files

    def streams(self, files: dict[int, list[Path]]) -> Cached:
        """Each block's [K, tokens, D] output, prefix tokens included."""
        loaded = {layer: [self.load(path, "stream")[0] for path in own] for layer, own in files.items()}
        # One view is not copied, so on a CPU only the part that is used is read.
        return {layer: torch.stack(own) if own[1:] else own[0][None] for layer, own in loaded.items()}

    def keep(self, tensors: dict[str, Tensor]) -> Path:
        content = save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
        write_atomic(path := self.folder / f"{_name_of(content)}.safetensors", content)
        return path

    def load(self, path: Path, name: str) -> tuple[Tensor, dict[str, Tensor]]:
        """The tensor of that name, and the file's others."""
        try:
            tensors = load_file(path, device=str(self.device))
            return tensors.pop(name), tensors
        except (SafetensorError, KeyError) as error:
            raise InputError(f"The cached activations in {path} are damaged. Delete that file.") from error

    def _run(self, view: Tensor, layers: Iterable[int]) -> dict[int, Tensor]:
        layer_of, streams = {self.backbone.blocks[layer]: layer for layer in layers}, {}

        def keep(block: torch.nn.Module, _: Any, output: Any) -> None:
            streams[layer_of[block]] = (output[0] if isinstance(output, tuple) else output)[0].cpu().clone()

        with ExitStack() as hooks:
            for block in layer_of:
                hooks.enter_context(block.register_forward_hook(keep))
            self._headless(view)
        return streams


def _name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
