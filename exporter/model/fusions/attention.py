"""The paper's learned phase-feature attention (its equation 6), on aligned features at stride 4."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.runtime.bundle.manifest import Phase

from ...method.align import axis_matrix, bilinear_matrix, to_output, total
from ...method.reference import align_each, at_stride, resized
from ...method.variant import Variant
from ...vit.layers import Affine, Features
from ...vit.plan import Plan
from ...vit.weights import Linear
from .graph import FusionStage, baked_linear
from .trained import Cached, Prediction, TrainedFusion, sample_aligned, zeroed

WORKING_STRIDE = 4
EMBEDDING_WIDTH = 16
# Every gate may close at once, and the result is then the mean.
GATE_FLOOR = 1e-3


class PhaseScorer(nn.Module):
    """`shift` and `gain` are the mean and deviation of each tap's tokens, measured and then fixed."""

    shift: Tensor
    gain: Tensor

    def __init__(self, taps: int, width: int, k: int, hidden: tuple[int, int]) -> None:
        super().__init__()
        self.embeddings = nn.Parameter(torch.randn(k, EMBEDDING_WIDTH))
        self.first = nn.Linear(2 * taps * width + EMBEDDING_WIDTH, hidden[0])
        self.second = nn.Linear(*hidden)
        self.last: nn.Linear = zeroed(nn.Linear(hidden[1], 1))
        self.register_buffer("shift", torch.zeros(taps))
        self.register_buffer("gain", torch.ones(taps))

    def forward(self, stack: Tensor) -> Tensor:
        """[K, ..., 1] scores of [K, ..., D] features."""
        variance, scores = (stack - stack.mean(dim=0)).square().mean(dim=0), []
        for features, embedding in zip(stack, self.embeddings, strict=True):
            joined = torch.cat([features, variance, embedding.expand(*features.shape[:-1], -1)], dim=-1)
            scores.append(self.last(F.gelu(self.second(F.gelu(self.first(joined))))))
        return torch.stack(scores)

    def join(self, features: list[Features]) -> Tensor:
        """The taps side by side, [B, h, w, D], at unit scale."""
        return torch.cat([tap.patches / gain for tap, gain in zip(features, self.gain, strict=True)], dim=-1)

    def normalise(self, fused: Tensor, class_tokens: Sequence[Tensor]) -> list[Features]:
        """LayerNorm on each tap, back to the scale that the frozen head was trained on."""
        taps = zip(fused.chunk(len(self.gain), dim=-1), self.gain, self.shift, class_tokens, strict=True)
        return [
            Features(F.layer_norm(x, x.shape[-1:]) * gain + shift, token) for x, gain, shift, token in taps
        ]


class PhaseAttention(TrainedFusion[PhaseScorer]):
    fusion_name = "attention"
    hidden: ClassVar[tuple[int, int]] = (1024, 256)

    def add_weights(self) -> None:
        taps, width = len(self.head.taps.layers), self.backbone.width
        self.learned = PhaseScorer(taps, width, len(self.phases), self.hidden)

    @staticmethod
    def weigh(scores: Tensor) -> Tensor:
        """Scores to weights that sum to one along the first axis."""
        return scores.softmax(dim=0)

    def fuse(self, images: Tensor, variant: Variant) -> Tensor:
        by_phase = list(self.features_by_phase(images, variant))
        working = replace(variant, stride=WORKING_STRIDE)
        tokens = (self.learned.join(features).permute(0, 3, 1, 2) for features in by_phase)
        stack = torch.stack(
            [at_stride(one, working).permute(0, 2, 3, 1) for one in align_each(tokens, variant)]
        )
        fused = (self.weigh(self.learned(stack)) * stack).sum(dim=0)
        class_tokens = [
            torch.stack([f.class_token for f in tap]).mean(dim=0) for tap in zip(*by_phase, strict=True)
        ]
        maps = self.head_maps(self.learned.normalise(fused, class_tokens))
        return at_stride(resized(maps, variant.view_size), variant)

    def bake_stage(self, variant: Variant, plan: Plan) -> FusionStage:
        return _BakedAttention(self, variant, plan)

    def calibrate(self, examples: Sequence[Cached], variant: Variant) -> None:
        by_tap = zip(*(self.features(example, variant) for example in examples), strict=True)
        tokens = [torch.cat([features.patches for features in tap]) for tap in by_tap]
        self.learned.shift = torch.stack([tap.mean() for tap in tokens])
        deviations = torch.stack([tap.std(dim=-1, correction=0).mean() for tap in tokens])
        self.learned.gain = deviations.clamp(min=1e-3)

    def at_pixels(self, cached: Cached, variant: Variant, pixels: Tensor) -> Prediction:
        features = self.features(cached, variant)
        stack = sample_aligned(self.learned.join(features).permute(0, 3, 1, 2), variant, pixels)
        fused = (self.weigh(self.learned(stack)) * stack).sum(dim=0)
        class_tokens = [tap.class_token.mean(dim=0, keepdim=True) for tap in features]
        # The pixels are unrelated, so each is an image of its own to a head that upsamples.
        apart = self.learned.normalise(fused[:, None, None], [t.expand(len(fused), -1) for t in class_tokens])
        values = self.head_maps(apart)[:, :, 0, 0]
        if self.info.task != "segmentation":
            return Prediction(values)
        with torch.no_grad():
            # A segmentation head is linear, so it may follow the sampling.
            taps = zip(stack[:, None].chunk(len(features), dim=-1), self.learned.gain, features, strict=True)
            logits = self.head_maps([Features(x * gain, tap.class_token) for x, gain, tap in taps])
        return Prediction(values, fused, stack, logits[:, :, 0].mT)


class LearnedReliability(PhaseAttention):
    """Non-competitive: each phase gets a gate of its own, where attention has a softmax."""

    fusion_name = "reliability"
    hidden = (256, 64)

    @staticmethod
    def weigh(scores: Tensor) -> Tensor:
        gates = scores.sigmoid() + GATE_FLOOR
        return gates / gates.sum(dim=0, keepdim=True)


class _BakedAttention(FusionStage):
    """The first layer is linear, so its part for the features runs on the tokens, before they are aligned,
    and its part for the variance runs once for all phases."""

    by_embedding: Tensor

    def __init__(self, fusion: PhaseAttention, variant: Variant, plan: Plan) -> None:
        super().__init__()
        scorer, dtype, working = fusion.learned, plan.align_dtype, replace(variant, stride=WORKING_STRIDE)
        self.scorer, self.weigh, self.dtype, self.head = scorer, fusion.weigh, dtype, fusion.bake_head(plan)
        width = (scorer.first.in_features - EMBEDDING_WIDTH) // 2
        own, variance, embedding = scorer.first.weight.detach().split([width, width, EMBEDDING_WIDTH], dim=1)
        self.own = Affine(Linear(own, torch.zeros(len(own))), dtype)
        self.variance = Affine(Linear(variance, scorer.first.bias.detach()), dtype)
        self.register_buffer("by_embedding", (scorer.embeddings.detach() @ embedding.T).to(dtype))
        self.second, self.last = baked_linear(scorer.second, dtype), baked_linear(scorer.last, dtype)
        self.aligners = nn.ModuleList(_AlignTokens(working, phase, dtype) for phase in variant.phases)
        self.size, map_size = working.output_size, fusion.head.map_size(working.output_size)
        rows, columns = (bilinear_matrix(map_size[axis], variant.view_size[axis]) for axis in (0, 1))
        self.resample = to_output(rows, columns, variant, dtype)

    def forward(self, features: list[Features]) -> Tensor:
        k, tokens = len(self.aligners), self.scorer.join(features).to(self.dtype)
        own = self.own(tokens.flatten(0, 2)).unflatten(0, tokens.shape[:3]).chunk(k)
        stack = [align(one) for align, one in zip(self.aligners, tokens.chunk(k), strict=True)]
        mean = total(stack) / k
        shared = self.variance(total([(one - mean) * (one - mean) for one in stack]) / k)
        firsts = (
            align(x + bias) + shared
            for align, x, bias in zip(self.aligners, own, self.by_embedding, strict=True)
        )
        scores = torch.stack([self.last(F.gelu(self.second(F.gelu(first)))) for first in firsts])
        weights = self.weigh(scores.float()).to(self.dtype)
        fused = total([weights[index] * one for index, one in enumerate(stack)])
        class_tokens = [tap.class_token.unflatten(0, (k, -1)).mean(dim=0) for tap in features]
        return self.head(self.scorer.normalise(fused.float().unflatten(0, (-1, *self.size)), class_tokens))


class _AlignTokens(nn.Module):
    """One phase's [N, h, w, D] tokens to [N * cells, D] at the working stride."""

    rows: Tensor
    columns: Tensor

    def __init__(self, working: Variant, phase: Phase, dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("rows", axis_matrix(working, 0, working.grid[0], [phase[1]]).to(dtype))
        self.register_buffer("columns", axis_matrix(working, 1, working.grid[1], [phase[0]]).to(dtype))

    def forward(self, tokens: Tensor) -> Tensor:
        return (self.rows @ (self.columns @ tokens).flatten(2)).reshape(-1, tokens.shape[-1])
