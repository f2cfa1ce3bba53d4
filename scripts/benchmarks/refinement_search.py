"""Try other ways to refine on CamVid's training videos, each scored with a head that never saw it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.cli.output import say
from phasebake.evaluation import metrics
from phasebake.evaluation.data.datasets import SegmentationData
from phasebake.exporter.families.registry import load_backbone
from phasebake.exporter.method.reference import resized
from phasebake.exporter.method.refinement import LEAST_AREA
from phasebake.exporter.model.fusions.trained import zeroed
from phasebake.exporter.model.heads.segmentation import SegmentationHead
from phasebake.exporter.vit.layers import Taps
from phasebake.runtime.progress import no_progress
from phasebake.runtime.sizes import Size
from phasebake.training.heads import fit_head, loop
from phasebake.training.heads.features import PIXELS_KEPT, Encoded, Zoomed

from .fusion_runs import FOLDS
from .refinement_lab import Certainty, Head, Lab, Level, Looked, Seen, margin

CLASSES = 11
Scores = dict[str, dict[str, float]]


def entropy(logits: Tensor, grid: Size) -> Tensor:
    return np.log(CLASSES) - torch.special.entr(resized(logits.softmax(dim=1), grid)).sum(dim=1).flatten()


def margin_after_upsampling(logits: Tensor, grid: Size) -> Tensor:
    return margin(resized(logits, grid), grid)


def doubt(rarity: float) -> Certainty:
    """As the product chooses, with a class's area to minus that power. The product's is 0.5."""

    def certainty(logits: Tensor, grid: Size) -> Tensor:
        likely = resized(logits.softmax(dim=1), grid)[0].flatten(1)
        return 1 / ((likely.mean(dim=1) + LEAST_AREA) ** -rarity @ (likely * (1 - likely)) + 1e-9)

    return certainty


LEVELS = {
    "share 1": Level(1),
    "zoom 1.5": Level(0.5, zoom=1.5),
    "zoom 3": Level(0.5, zoom=3),
    "choice by entropy": Level(0.5, certainty=entropy),
    "margin of the upsampled logits": Level(0.5, certainty=margin_after_upsampling),
    "9 blocks, share 0.67": Level(0.67, blocks=9),
}
DOUBTS = (
    ("**choice by doubt, as shipped**", 0.5, 0.05),
    ("doubt, with a fade of 0.2", 0.5, 0.2),
    ("doubt, with the fourth root of the area", 0.25, 0.05),
)
# Each takes about K=1's FLOPs.
SCALED = ((0.6, 1.8), (0.7, 1.1), (0.8, 0.6))


class InMemory(list[Encoded]):
    device = torch.device("cpu")

    @property
    def moments(self) -> tuple[Tensor, Tensor]:
        variance, mean = torch.var_mean(torch.cat([one.tokens.flatten(0, 1) for one in self]), dim=0)
        return mean, variance


def encoded(seen: Seen, target: np.ndarray, looked: Looked | None = None) -> Encoded:
    kept = np.random.default_rng(0).choice(np.flatnonzero(target >= 0), PIXELS_KEPT, replace=False)
    centres = (np.stack(np.unravel_index(kept, target.shape), axis=1) + 0.5) / target.shape
    points = torch.tensor(2 * centres * seen.variant.view_size / seen.variant.canvas - 1).float().flip(1)
    zoomed = looked and Zoomed(looked.tokens, looked.chosen, looked.weights())
    return Encoded(
        seen.tokens[0][0].permute(1, 2, 0).contiguous(), points, torch.tensor(target.flat[kept]), zoomed
    )


def without(fold: Sequence[int], examples: Sequence[Encoded]) -> InMemory:
    return InMemory(one for index, one in enumerate(examples) if index not in fold)


@torch.enable_grad()
def fitted(examples: InMemory, plain: bool = False) -> Head:
    """As `fit` trains it; or with plain cross-entropy."""
    loss = fit_head.segmentation_loss(examples, CLASSES, *((0, 0) if plain else ()))
    dropout, random = 0 if plain else fit_head.DROPOUT, np.random.default_rng(0)
    weight, bias, norm, _ = loop.train(
        examples, CLASSES, loss, fit_head.MIN_STEPS, dropout, random, no_progress
    )
    folded = SegmentationHead(weight, bias, norm, Taps((0,))).folded()
    return lambda tokens: F.conv2d(tokens, folded.weight.float()[..., None, None], folded.bias.float())


@torch.enable_grad()
def lattice_filter(head: Head, examples: InMemory) -> Callable[[Tensor, Looked], Tensor]:
    """A 5x5 convolution over the refined logits at the candidates, trained with the head frozen."""
    conv: nn.Conv2d = zeroed(nn.Conv2d(CLASSES, CLASSES, 5, padding=2, padding_mode="replicate"))
    optimiser, loss = (
        torch.optim.AdamW(conv.parameters(), 3e-3),
        fit_head.segmentation_loss(examples, CLASSES),
    )
    schedule, random = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 800), np.random.default_rng(0)
    refined = []
    for one in examples:
        assert one.zoomed
        logits = head(one.tokens.permute(2, 0, 1)[None])[0].permute(1, 2, 0)
        correction = loop.correction_of(
            logits, head(one.zoomed.tokens.T[None, :, None])[0, :, 0].T, *one.zoomed[1:]
        )
        grid = (correction.shape[0], correction.shape[1])
        refined.append(resized(logits.permute(2, 0, 1)[None], grid) + correction.permute(2, 0, 1))
    spread = torch.cat(refined).std()
    for index in random.integers(len(examples), size=800):
        drawn, maps = random.integers(PIXELS_KEPT, size=loop.PIXELS_AN_IMAGE), refined[index]
        logits = loop.sample((maps + conv(maps / spread))[0].permute(1, 2, 0), examples[index].points[drawn])
        optimiser.zero_grad()
        loss(logits, examples[index].targets[drawn]).backward()
        optimiser.step()
        schedule.step()
    return lambda logits, looked: conv(
        (resized(logits, looked.grid) + looked.correction(head, logits)) / spread
    )


def alternatives(lab: Lab, image: np.ndarray, head: Head) -> Iterator[tuple[str, Tensor]]:
    seen, four = Seen(lab, image), Seen(lab, image, k=4)
    logits, two = head(seen.tokens[0]), four.mean(head, slice(0, 4, 3))
    yield "K=1", seen.on_image(logits)
    yield "K=2", four.on_image(two)
    yield "K=4", four.on_image(four.mean(head))
    looked = seen.look(logits, Level(0.5))
    yield "share 0.5", seen.on_image(logits, looked.correction(head, logits))
    yield "no fade", seen.on_image(logits, looked.correction(head, logits, fade=0))
    yield "a fade over half", seen.on_image(logits, looked.correction(head, logits, fade=0.5))
    yield "three quarters of the correction", seen.on_image(logits, 0.75 * looked.correction(head, logits))
    for name, rarity, fade in DOUBTS:
        looked = seen.look(logits, Level(0.5, certainty=doubt(rarity)))
        yield name, seen.on_image(logits, looked.correction(head, logits, fade))
    for name, level in LEVELS.items():
        yield name, seen.on_image(logits, seen.look(logits, level).correction(head, logits))
    first = seen.look(logits, Level(0.75)).correction(head, logits)
    so_far = resized(logits, seen.variant.zoomed_grid) + first
    second = seen.look(so_far, Level(0.25, zoom=4)).correction(head, so_far)
    yield "share 0.75, then 0.25 at zoom 4", seen.on_image(logits, first, second)
    yield "K=2, share 0.5", four.on_image(two, four.look(two, Level(0.5)).correction(head, two))
    yield "share 1.4", seen.on_image(logits, seen.look(logits, Level(1.4)).correction(head, logits))
    for scale, share in SCALED:
        small = Seen(lab, image, scale=scale)
        logits = head(small.tokens[0])
        correction = small.look(logits, Level(share)).correction(head, logits)
        yield f"scale {scale}, share {share}", small.on_image(logits, correction)


@torch.no_grad()
def search(backbone: str, train: Path, void: int) -> Scores:
    """Each setting's scores, as the mean over the folds."""
    data, lab = (
        SegmentationData(train / "images", train / "labels", ignore_index=void),
        Lab(load_backbone(backbone)),
    )
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((len(FOLDS), 3, 2, CLASSES)))

    def score(name: str, fold: int, logits: Tensor, target: np.ndarray) -> None:
        totals[name][fold] += metrics.segmentation_statistics(
            logits.max(dim=0).indices.numpy(), target, CLASSES
        )

    plain = [encoded(Seen(lab, image), target) for image, target in (data[i] for i in range(len(data)))]
    heads = [fitted(without(fold, plain)) for fold in FOLDS]
    for number, (fold, head) in enumerate(zip(FOLDS, heads, strict=True)):
        say(f"Fold {number + 1} of {len(FOLDS)}")
        cross_entropy = fitted(without(fold, plain), plain=True)
        for image, target in (data[index] for index in fold):
            for name, logits in alternatives(lab, image, head):
                score(name, number, logits, target)
        for setting, scale, share in (("share 0.5", 1, 0.5), ("scale 0.7, share 1.1", 0.7, 1.1)):
            examples = InMemory()
            for image, target in (data[index] for index in range(len(data)) if index not in fold):
                seen = Seen(lab, image, scale=scale)
                examples.append(encoded(seen, target, seen.look(head(seen.tokens[0]), Level(share))))
            both, smooth = fitted(examples), lattice_filter(head, examples)
            for image, target in (data[index] for index in fold):
                seen = Seen(lab, image, scale=scale)
                for name, one in (
                    ("the lattice filter", head),
                    ("fit --refine", both),
                    ("a cross-entropy head", cross_entropy),
                ):
                    logits = one(seen.tokens[0])
                    looked = seen.look(logits, Level(share))
                    added = [smooth(logits, looked)] if one is head else []
                    score(
                        f"{setting}, {name}",
                        number,
                        seen.on_image(logits, looked.correction(one, logits), *added),
                        target,
                    )
                if scale == 1:
                    score(
                        "K=1, a cross-entropy head",
                        number,
                        seen.on_image(cross_entropy(seen.tokens[0])),
                        target,
                    )
        for name, by_fold in totals.items():
            say(f"  {name}: {metrics.segmentation_scores(by_fold[number])['miou']:.2f}")
    by_name = {name: list(map(metrics.segmentation_scores, by_fold)) for name, by_fold in totals.items()}
    return {
        name: {s: float(np.mean([f[s] for f in folds])) for s in folds[0]} for name, folds in by_name.items()
    }
