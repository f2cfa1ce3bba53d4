"""Reduce the reference's outputs to the fixed sample that a bundle stores."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.precisions import FP16
from phasebake.runtime.errors import CheckFailed
from phasebake.runtime.verify.agreement import Sample, relative_l2

from ..method.frame import among_near_labels, miscoloured, misplaced, on_frame, picture_of
from ..method.reference import labels_of, marginalize, views
from ..method.refinement import Refinement
from ..method.variant import Variant
from ..model.dense import DenseModel
from ..model.headed import HeadedBackbone
from .refinement_faults import choice_gain, correction_faults, near_tie_error

DENSE_VALUES_PER_IMAGE = 1 << 18
POSITION_RANGE = (128, 8192)
FRAMED_POSITIONS = 2048
LABEL_POSITIONS = 16384
SIGNATURE_CHANNELS = 8
CHANNELS_AT_ONCE = 12
# Ties can go other ways than the one that is tried, and the sample sees more of some than of others.
TIE_FACTOR = 4
MOST_CHOICE_GAIN = 4


def sample_positions(size: Size, count: int) -> Tensor:
    """Flat positions: the corners, an eighth on the border, and the rest anywhere."""
    height, width = size
    if count >= height * width:
        return torch.arange(height * width)
    grid = np.arange(height * width).reshape(size)
    border = np.concatenate([grid[0], grid[-1], grid[:, 0], grid[:, -1]])
    random = np.random.default_rng(0)
    corners = grid[[0, 0, -1, -1], [0, -1, 0, -1]]
    chosen = [corners, random.choice(border, count // 8), random.choice(grid.size, count - count // 8)]
    return torch.from_numpy(np.unique(np.concatenate(chosen)))


class Sampler:
    """Samples a model's reference, in FP64 where FP32 PyTorch would itself be off."""

    def __init__(self, model: DenseModel, in_fp64: bool, beyond_fp32: bool) -> None:
        self._model, self._beyond_fp32 = model, beyond_fp32
        self._reference = copy.deepcopy(model).double() if in_fp64 else model

    def __call__(self, images: np.ndarray, variant: Variant) -> Sample:
        sample = reference_sample(self._reference, images, variant)
        if not self._beyond_fp32:
            return sample
        # The error then comes from a few near ties between logits, so it varies widely between equally
        # exact implementations. Hence the factor.
        own_error = max(map(relative_l2, reference_sample(self._model, images, variant).dense, sample.dense))
        return _with_gate_floor(sample, 10 * own_error)


def _with_gate_floor(sample: Sample, floor: float) -> Sample:
    floor = min(max(floor, 0.0 if sample.gate_floor is None else sample.gate_floor.item()), FP16.l2_gate)
    return replace(sample, gate_floor=np.array([floor], np.float32))


@torch.no_grad()
def reference_sample(model: DenseModel, images: np.ndarray, variant: Variant) -> Sample:
    """Run the reference on I images, as a session of the variant's graph takes them."""
    channels = model.channels
    count = int(np.clip(DENSE_VALUES_PER_IMAGE // channels, *POSITION_RANGE))
    if variant.is_framed:  # it has up to seven more signatures
        count = min(count, FRAMED_POSITIONS)
    fixed = {
        "positions": sample_positions(variant.framing.grid, count),
        "signature_channels": torch.linspace(0, channels - 1, min(channels, SIGNATURE_CHANNELS)).long(),
    }
    if "labels" in variant.outputs:
        fixed["label_positions"] = sample_positions(variant.framing.grid, LABEL_POSITIONS)
    rows = [_sample_image(model, torch.tensor(image[None]), variant, **fixed) for image in images]
    tie_error = max(float(row.pop("tie_error", 0.0)) for row in rows)
    arrays = fixed | {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
    if variant.refine:
        arrays["choice_gain"] = arrays["choice_gain"].amax(dim=0, keepdim=True).clamp(max=MOST_CHOICE_GAIN)
    sample = Sample(
        **{name: (a.float() if a.is_floating_point() else a.int()).numpy() for name, a in arrays.items()}
    )
    return _with_gate_floor(sample, TIE_FACTOR * tie_error) if tie_error else sample


def _sample_image(
    model: DenseModel,
    given: Tensor,
    variant: Variant,
    positions: Tensor,
    signature_channels: Tensor,
    label_positions: Tensor | None = None,
) -> dict[str, Tensor]:
    # Without the dense map, the labels alone must show a fault, so its signatures are stored as labels.
    fault_positions = label_positions if "dense" not in variant.outputs else None
    watched = positions if fault_positions is None else torch.cat([positions, fault_positions])
    at = partial(_at, variant)
    image = picture_of(given, variant) if variant.is_framed else given
    by_phase: list[Tensor] = []
    faults: list[Tensor] = []

    def observe(aligned: Tensor) -> None:
        by_phase.append(at(aligned[0], watched))

    if variant.refine:
        assert isinstance(model, HeadedBackbone)
        refinement = Refinement(model, image, variant, observe)
        correction = refinement.correction(refinement.doubts)
        outputs = {"dense": refinement.base + refinement.on_output(correction)}
        faults = [
            at(refinement.on_output(error)[0], watched)[None] for error in correction_faults(correction)
        ]
    elif _is_plain_descriptors(model) and "variance" not in variant.outputs:
        refinement, (outputs, by_phase) = None, _few_channels_at_a_time(model, image, variant, watched)
    else:
        refinement, outputs = None, model.reference(image, variant, observe)
    dense = outputs["dense"][0]
    if not (dense.min().isfinite() and dense.max().isfinite()):
        raise CheckFailed("The PyTorch model itself gives NaN or infinity: its weights are damaged.")

    here = at(dense, watched)
    if variant.is_framed:
        for wrong in chain(miscoloured(given, variant), misplaced(given, variant) if variant.frame else ()):
            faults.append((at(_dense_of(model, wrong, variant), watched) - here)[None])
    moves = ((1, 0), (-1, 0), (0, 1), (0, -1))
    shifted = torch.stack([(at(dense, watched, *move) - here) / variant.stride for move in moves])
    dropped = _dropped_phase_errors(model, by_phase) if len(by_phase) > 1 else shifted[:0]
    dropped = torch.cat([dropped, *faults])
    count = len(positions)
    sample = {
        "dense": here[:, :count],
        "shift_signatures": ((shifted[0::2] - shifted[1::2]) / 2)[:, signature_channels, :count],
        "phase_signatures": dropped[:, signature_channels, :count],
    }
    if refinement:
        sample["tie_error"] = torch.tensor(near_tie_error(refinement, outputs["dense"]))
        sample["choice_gain"] = torch.tensor(choice_gain(refinement, outputs["dense"]))
    if "variance" in outputs:
        sample["variance"] = at(outputs["variance"], positions)[0]
    if label_positions is not None:
        logits, width = at(dense, label_positions), variant.framing.grid[1]
        if variant.keeps_to_near_labels(len(dense)):
            logits += among_near_labels(dense, label_positions // width, label_positions % width, variant)
        sample["labels"] = labels_of(logits, 0)
    if fault_positions is not None:
        sample["shifted_labels"] = labels_of((here + shifted)[..., count:], 1)
        sample["dropped_labels"] = labels_of((here + dropped)[..., count:], 1)
    return sample


def _dense_of(model: DenseModel, image: Tensor, variant: Variant) -> Tensor:
    if _is_plain_descriptors(model):
        return _few_channels_at_a_time(model, image, variant.plain(), torch.arange(0))[0]["dense"][0]
    return model.reference(image, variant.plain())["dense"][0]


def _is_plain_descriptors(model: DenseModel) -> bool:
    return type(model) is HeadedBackbone and model.info.task == "descriptors"


class _Answered:
    """The model, where its maps of the views are known."""

    finish = None

    def __init__(self, model: DenseModel, maps: Sequence[Tensor]) -> None:
        self.pixel_mean, self.pixel_std, self._maps = model.pixel_mean, model.pixel_std, iter(maps)

    def __call__(self, _: Tensor, /) -> Tensor:
        return next(self._maps)


def _few_channels_at_a_time(
    model: DenseModel, image: Tensor, variant: Variant, watched: Tensor
) -> tuple[dict[str, Tensor], list[Tensor]]:
    """The reference, and each phase at `watched`. A whole canvas of descriptors would take gigabytes."""
    parts = [model(view).split(CHANNELS_AT_ONCE, dim=1) for view in views(model, image, variant)]
    seen: list[Tensor] = []
    means = [
        marginalize(
            _Answered(model, maps), image, variant, lambda one: seen.append(_at(variant, one[0], watched))
        )
        for maps in zip(*parts, strict=True)
    ]
    by_phase = [torch.cat(seen[phase :: len(parts)]) for phase in range(len(parts))]
    return {"dense": torch.cat([mean["dense"] for mean in means], dim=1)}, by_phase


def _dropped_phase_errors(model: DenseModel, by_phase: list[Tensor]) -> Tensor:
    maps = torch.stack(by_phase)[..., None]  # [K, C, n, 1], the layout that `finish` takes
    mean, without = maps.mean(dim=0, keepdim=True), (maps.sum(dim=0) - maps) / (len(maps) - 1)
    return (model.finish(without) - model.finish(mean) if model.finish else without - mean)[..., 0]


def _at(variant: Variant, maps: Tensor, positions: Tensor, dx: int = 0, dy: int = 0) -> Tensor:
    """The reference's maps at flat positions of the graph's outputs."""
    height, width = variant.framing.grid
    rows, columns = (
        (positions // width + dy).clamp(0, height - 1),
        (positions % width + dx).clamp(0, width - 1),
    )
    return on_frame(maps, rows, columns, variant) if variant.frame else maps[:, rows, columns]
