"""Find where a module runs a backbone's blocks, and run it with other results in their place."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.errors import InputError

from ..families.backbone import checked_weights, patch_embedding
from ..families.family import Family
from ..families.registry import family_of
from ..families.state_dict import Unsupported
from ..vit.layers import Taps, Vit
from ..vit.plan import Plan
from ..vit.weights import VitWeights

_SAME, _NUDGE, _ROOM = FP32.l2_gate, 2.0**-21, 30


class CannotGraft(InputError):
    pass


@dataclass(frozen=True)
class Held:
    """A backbone inside a module."""

    model: nn.Module
    family: Family

    def weights(self) -> VitWeights:
        return checked_weights(self.family, self.model)


def held_backbone(module: nn.Module) -> Held | None:
    """The outermost that converts. Where there are some and none does, it raises the last one's cause."""
    refusal = None
    for part in module.modules():
        if (family := family_of(part)) and any(isinstance(layer, nn.Conv2d) for layer in part.modules()):
            try:
                checked_weights(family, part)
                return Held(part, family)
            except Unsupported as error:
                refusal = CannotGraft(error.reason)
    if refusal:
        raise refusal
    return None


@dataclass(frozen=True)
class Graft:
    """How a module uses its backbone on one canvas."""

    held: Held
    canvas: Size
    """Of the backbone's input, which the module may have padded or resized."""
    depth: int
    wrapper: type | None
    """Some libraries' blocks return their tokens in a list or a tuple."""

    def vit(self, plan: Plan) -> Vit:
        return Vit(self.held.weights(), self.canvas, Taps((self.depth - 1,), normed=False), plan)

    def run(self, module: nn.Module, views: Tensor, streams_of: Callable[[Tensor], Sequence[Tensor]]) -> Any:
        """`streams_of` takes the backbone's input, and gives each block's output."""
        embed, blocks = patch_embedding(self.held.model), self.held.family.blocks(self.held.model)
        streams: list[Tensor] = []

        def output(index: int, *_: Any, **__: Any) -> Any:
            return self.wrapper([streams[index]]) if self.wrapper else streams[index]

        with ExitStack() as undo:
            undo.enter_context(embed.register_forward_pre_hook(lambda _, x: streams.extend(streams_of(x[0]))))
            for index, block in enumerate(blocks):
                undo.enter_context(_forward_replaced(block, partial(output, index)))
            return module(views)


@contextmanager
def _forward_replaced(block: nn.Module, forward: Callable[..., Any]) -> Generator[None]:
    """The block stays in its place, so that the module's hooks on it still run."""
    own, block.forward = vars(block).get("forward"), forward
    try:
        yield
    finally:
        del block.forward
        if own is not None:
            block.forward = own


@torch.no_grad()
def probe(module: nn.Module, held: Held, canvas: Size) -> Graft:
    """Watch one run, then see that our ViT in the blocks' place gives the same result."""
    views, others = torch.randn(2, 1, 3, *canvas, generator=torch.Generator().manual_seed(0))
    embed, blocks = patch_embedding(held.model), list(held.family.blocks(held.model))
    sizes: list[torch.Size] = []
    calls: list[tuple[nn.Module, type]] = []
    with ExitStack() as hooks:
        hooks.enter_context(embed.register_forward_pre_hook(lambda _, given: sizes.append(given[0].shape)))
        for block in blocks:
            hooks.enter_context(block.register_forward_hook(lambda b, _, out: calls.append((b, type(out)))))
        expected = module(views)
    if len(sizes) != 1 or not calls or [block for block, _ in calls] != blocks[: len(calls)]:
        raise CannotGraft("it does not run the backbone's blocks once each, in order")
    returned = calls[0][1]
    graft = Graft(held, (sizes[0][2], sizes[0][3]), len(calls), None if returned is Tensor else returned)
    # Very large attention logits make FP32 itself inexact, and a nudge shows by how much.
    allowed = max(_SAME * expected.norm(), _ROOM * (module(views * (1 + _NUDGE)) - expected).norm())
    module(others)  # so that nothing which it kept from an earlier run can pass for new
    with suppress(Exception):  # the module is the caller's
        vit = graft.vit(Plan(FP32))
        if (graft.run(module, views, partial(block_outputs, vit)) - expected).norm() <= allowed:
            return graft
    raise CannotGraft("it reads from inside the backbone's blocks, or changes what they take or do")


def block_outputs(vit: Vit, pixels: Tensor) -> list[Tensor]:
    return [stream.unflatten(0, (pixels.shape[0], -1)) for stream in vit.streams(pixels)]
