"""A backbone as its own library runs it, with the preprocessing and provenance of its weights."""

from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from phasebake.runtime.bundle.manifest import Source

from ..checkpoints.hub import Repository
from ..checkpoints.licence import licence_of
from ..checkpoints.preprocessing import Normalisation, named_normalisation
from ..checkpoints.provenance import describe_source
from ..vit.layers import Features, Taps
from ..vit.weights import VitWeights
from .family import Family
from .state_dict import Unsupported

Call = tuple[tuple[Any, ...], dict[str, Any]]
"""What a block is given: the stream first, then such things as rotary tables."""


class _Embedded(Exception):
    """Stops the model at its first block."""


def patch_embedding(model: nn.Module) -> nn.Conv2d:
    return next(module for module in model.modules() if isinstance(module, nn.Conv2d))


def checked_weights(family: Family, model: nn.Module) -> VitWeights:
    weights, embed = family.convert(model), patch_embedding(model)
    if embed.in_channels != 3:
        raise Unsupported(f"it takes {embed.in_channels} input channels, and RGB has 3")
    if {*embed.kernel_size, *embed.stride} != {weights.patch} or embed.padding not in ("valid", (0, 0)):
        raise Unsupported(f"its patches are not squares side by side: {embed}")
    for block in weights.blocks:
        if {len(part.weight) for part in (block.query, block.key, block.value)} != {weights.width}:
            raise Unsupported("its queries, keys and values are not all as wide as its tokens")
    return weights


def _source_of(family: Family, model: nn.Module, repository: Repository | None) -> Source:
    is_original = repository is not None and repository.source.location in family.short_names.values()
    licence = family.licence if is_original else licence_of(model, repository, family.licence)
    return describe_source(model, repository, family.library.name, licence)


class Backbone(nn.Module):
    """Holds the unmodified model. `normalisation` and `source` replace those that would be read."""

    def __init__(
        self,
        family: Family,
        model: Any,
        repository: Repository | None,
        normalisation: Normalisation | None = None,
        source: Source | None = None,
    ) -> None:
        super().__init__()
        self.family = family
        self.model: Any = model.eval().requires_grad_(False)
        weights = checked_weights(family, model)
        given = normalisation or named_normalisation(repository)
        self.mean, self.std = given or family.library.preprocessing(model, repository)
        self.patch, self.width, self.heads = weights.patch, weights.width, weights.heads
        self.depth, self.prefix = len(weights.blocks), weights.leading_tokens(len(weights.blocks))
        self.source = source or _source_of(family, model, repository)

    def weights(self) -> VitWeights:
        return self.family.convert(self.model)

    @cached_property
    def blocks(self) -> nn.ModuleList | nn.Sequential:
        return self.family.blocks(self.model)

    @cached_property
    def final_norm(self) -> nn.Module:
        return self.family.final_norm(self.model)

    def forward(self, views: Tensor, taps: Taps) -> list[Features]:
        """The library's own features for normalised [B, 3, H, W] views."""
        outputs: dict[nn.Module, Tensor] = {}

        def keep(block: nn.Module, _: Any, output: Any) -> None:
            outputs[block] = output[0] if isinstance(output, tuple) else output

        tapped = [self.blocks[index] for index in taps.layers]
        with ExitStack() as hooks:
            for block in tapped:
                hooks.enter_context(block.register_forward_hook(keep))
            last = self.family.library.run(self.model, views)
        tokens = [outputs[block] for block in tapped]
        if taps.normed:
            by_layer = zip(taps.layers, tokens, strict=True)
            tokens = [last if layer == self.depth - 1 else self.final_norm(t) for layer, t in by_layer]
        grid = (views.shape[2] // self.patch, views.shape[3] // self.patch)
        return [Features(t[:, self.prefix :].unflatten(1, grid), t[:, 0]) for t in tokens]

    def first_call(self, views: Tensor) -> Call:
        """What the library gives the first block. No block is run."""
        calls: list[Call] = []

        def stop(_: nn.Module, args: Any, kwargs: Any) -> None:
            calls.append((args, kwargs))
            raise _Embedded

        with self.blocks[0].register_forward_pre_hook(stop, with_kwargs=True), suppress(_Embedded):
            self.family.library.run(self.model, views)
        return calls[0]
