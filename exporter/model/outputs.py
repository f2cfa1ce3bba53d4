"""What each task accepts from a module that is traced whole."""

from contextlib import suppress
from itertools import chain

import torch
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.bundle.manifest import ModelInfo
from phasebake.runtime.errors import InputError


@torch.no_grad()
def checked_shape(module: nn.Module, canvas: Size, info: ModelInfo) -> torch.Size:
    """[1, C, h, w] of the module's map on a canvas."""
    try:
        output = module(_noise(canvas))
    except Exception as error:  # the module is the caller's, and may raise anything
        raise InputError(
            f"The module fails on a {format_size(canvas)} canvas, which is the size plus the phases' shift, "
            f"rounded up to whole patches: {error}"
        ) from error
    if not isinstance(output, Tensor) or not (output.ndim == 4 or output.shape == (1, *canvas)):
        got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise InputError(f"The module must return one [N, C, h, w] tensor; it returned {got}.")
    returned = f"For a {format_size(canvas)} image the module returns {tuple(output.shape)}"
    maps = output if output.ndim == 4 else output[:, None]
    if not maps.is_floating_point():
        raise InputError(
            f"{returned} in {maps.dtype}. Phases are averaged, so return logits, and not labels."
        )
    if output.ndim == 4 and _is_channels_last(module, maps.shape, canvas, info.patch_size):
        raise InputError(
            f"{returned}, with the channels last. Return [N, C, h, w]: add .permute(0, 3, 1, 2)."
        )
    if len(maps) != 1:
        raise InputError(f"{returned}. It must return [N, C, h, w], with one map for each image.")
    if info.task == "depth" and maps.shape[1] != 1:
        raise InputError(
            f"{returned}, and depth is one channel, [N, 1, h, w]. For other maps, use task='dense'."
        )
    if info.task == "segmentation" and maps.shape[1] == 1 and _stays_within_0_and_1(module, maps, canvas):
        raise InputError(
            "The module's one channel stays within 0 and 1, and label 1 is where it is positive, so every "
            "label would be 1. Remove its last sigmoid; or, for the probabilities with no labels, give "
            "--task dense and no --classes."
        )
    return maps.shape


def _stays_within_0_and_1(module: nn.Module, maps: Tensor, canvas: Size) -> bool:
    """A logit may do so on one image by chance, so far brighter, darker and harsher ones are tried too."""
    noise = _noise(canvas)
    others = (module(image) for image in (noise + 10, noise - 10, 30 * noise))
    return not any(one.min() < 0 or one.max() > 1 for one in chain([maps], others))


def _is_channels_last(module: nn.Module, shape: torch.Size, canvas: Size, patch: int) -> bool:
    def tiles(height: int, width: int) -> bool:
        return canvas[0] % max(1, height) == 0 and canvas[0] * width == canvas[1] * height

    first, last = tiles(*shape[2:]), tiles(*shape[1:3])
    if first and not last:
        return False
    # The axis that grows with the image is its width.
    with suppress(Exception):  # it may take one size only
        wider = module(_noise((canvas[0], canvas[1] + 2 * patch))).shape
        if len(wider) == 4 and wider != shape:
            return wider[3] == shape[3]
    return last and not first


def _noise(canvas: Size) -> Tensor:
    return torch.randn(1, 3, *canvas, generator=torch.Generator().manual_seed(0))
