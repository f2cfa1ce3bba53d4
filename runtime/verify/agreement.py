"""Compare outputs with a sample of the reference's. docs/reference/method.md gives the method.

Relative L2 alone misses faults in smooth maps: a depth map moved by a pixel, or short of one phase, can
stay within 1e-2. So a sample also holds the error that each such fault would cause, its *signature*.
Rounding noise is uncorrelated with a signature, and the fault itself contains all of it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from ..bundle.precisions import PRECISIONS

SIGNATURE_GATE = 0.5
# Variance is a difference of nearly equal maps, squared.
VARIANCE_GATE_FACTOR = 10
MIN_TELLING_LABELS = 24
# A frame's faintest faults move only nearly tied labels, of which coarse rounding alone moves up to half.
FRAMED_LABEL_SIGNATURE_GATE = 0.7


@dataclass(frozen=True)
class Sample:
    """The reference's outputs for I images, at n flat positions (m for labels) of the output map."""

    positions: np.ndarray  # int32 [n]
    dense: np.ndarray  # float32 [I, C, n]
    signature_channels: np.ndarray  # int32 [c]
    shift_signatures: np.ndarray  # float32 [I, 2, c, n]: change per input pixel, across and down
    phase_signatures: np.ndarray  # float32 [I, faults, c, n]: change under each other fault, as a lost phase
    variance: np.ndarray | None = None  # float32 [I, n]
    label_positions: np.ndarray | None = None  # int32 [m]
    labels: np.ndarray | None = None  # int32 [I, m]
    shifted_labels: np.ndarray | None = None  # int32 [I, 4, m]: moved one input pixel each way
    dropped_labels: np.ndarray | None = None  # int32 [I, faults, m]
    gate_floor: np.ndarray | None = None  # float32 [1]: only where FP32 arithmetic cannot be held to its gate
    choice_gain: np.ndarray | None = None  # float32 [1]: how much refinement's choice magnifies rounding

    @classmethod
    def read(cls, path: Path) -> "Sample":
        return cls(**load_file(path))

    def to_bytes(self) -> bytes:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return save({name: np.ascontiguousarray(a) for name, a in arrays.items() if a is not None})


@dataclass(frozen=True)
class Agreement:
    """Figures are None where the graph has no output to take them from."""

    gate: float
    relative_l2: float | None
    largest_error: float | None
    edge_shift: float | None
    """Misalignment in input pixels: the error weighted by the reference's edges."""
    phase_loss: float | None
    """The largest share of any one phase that is missing, or of the correction that is missing or moved."""
    label_agreement: float | None
    failures: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return not self.failures


def worst_of(verdicts: Iterable[Agreement]) -> Agreement:
    """One that failed, or else the nearest to its gate."""
    return max(
        verdicts, key=lambda v: (not v.passed, (v.relative_l2 or 0) / v.gate, -(v.label_agreement or 0))
    )


def relative_l2(actual: np.ndarray, expected: np.ndarray) -> float:
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(actual - expected) / max(float(np.linalg.norm(expected)), 1e-30))


def take_sample(outputs: Mapping[str, np.ndarray], sample: Sample) -> dict[str, np.ndarray]:
    """Reduce one image's outputs to the sampled positions. A NaN or infinity anywhere shows as NaN."""
    taken = {}
    for name, array in outputs.items():
        positions = sample.label_positions if name == "labels" else sample.positions
        taken[name] = array.reshape(*array.shape[:-2], -1)[..., positions]
        if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
            taken[name][...] = np.nan
    return taken


def compare(
    taken: Sequence[Mapping[str, np.ndarray]],
    sample: Sample,
    precision: str,
    tolerance: float | None = None,
    refined: bool = False,
    framed: bool = False,
) -> Agreement:
    """Judge what `take_sample` gave for each of the sample's images."""
    gates = PRECISIONS[precision]
    floor, gain = (0.0 if one is None else one.item() for one in (sample.gate_floor, sample.choice_gain))
    gate = tolerance or max(gates.l2_gate * max(1.0, gain), floor)
    outputs = {name: np.stack([image[name] for image in taken]) for name in taken[0]}
    broken = [name for name, array in outputs.items() if not np.isfinite(array).all()]
    if broken:
        return Agreement(gate, None, None, None, None, None, (f"{broken[0]} holds NaN or infinity",))

    failures = []
    l2 = largest = shift = loss = labels_equal = None
    signature_gate = SIGNATURE_GATE
    if "dense" in outputs:
        error = outputs["dense"].astype(np.float64) - sample.dense
        l2 = max(map(relative_l2, outputs["dense"], sample.dense))
        largest = float(np.abs(error).max())
        if l2 > gate:
            failures.append(f"relative L2 {l2:.1e} is over {gate:.1e}")
        error, expected = error[:, sample.signature_channels], sample.dense[:, sample.signature_channels]
        shifts = _shares(error, sample.shift_signatures, expected, gates.noise_share)
        shift = max(map(abs, shifts))
        loss = max([0.0, *_shares(error, sample.phase_signatures, expected, gates.noise_share)])
    if "labels" in outputs and sample.labels is not None:
        labels_equal = float(np.mean(outputs["labels"] == sample.labels))
        if labels_equal < gates.label_gate:
            failures.append(f"label agreement {labels_equal:.1%} is under {gates.label_gate:.1%}")
        if "dense" not in outputs and sample.shifted_labels is not None and sample.dropped_labels is not None:
            # Labels cannot hold a NaN, and where one class is most of the picture, all of it would pass.
            if (
                not np.ptp(outputs["labels"])
                and np.sum(outputs["labels"] != sample.labels) >= MIN_TELLING_LABELS
            ):
                failures.append("every label is the same, as after an overflow")
            signature_gate = FRAMED_LABEL_SIGNATURE_GATE if framed else gates.label_signature_gate
            shift = _label_share(outputs["labels"], sample.labels, sample.shifted_labels)
            loss = _label_share(outputs["labels"], sample.labels, sample.dropped_labels)
    if shift is not None and shift > signature_gate:
        failures.append(f"edges are misaligned by {shift:.1f} px")
    if loss is not None and loss > signature_gate:
        lost = (
            "the correction or a phase is missing or misplaced"
            if refined
            else "a phase is missing from the mean"
        )
        failures.append("the frame's channels, matrix, range or place are misread, or " * framed + lost)
    if "variance" in outputs and sample.variance is not None:
        # Where the phases agree the variance is rounding noise, so the map's own scale sets a floor.
        floor = gate**2 * np.linalg.norm(np.square(sample.dense, dtype=np.float64).sum(axis=1))
        allowed = VARIANCE_GATE_FACTOR * gate * np.linalg.norm(sample.variance.astype(np.float64)) + floor
        if np.linalg.norm(outputs["variance"].astype(np.float64) - sample.variance) > allowed:
            failures.append(f"variance is off by {relative_l2(outputs['variance'], sample.variance):.1e}")
    return Agreement(gate, l2, largest, shift, loss, labels_equal, tuple(failures))


def _shares(
    error: np.ndarray, signatures: np.ndarray, expected: np.ndarray, noise_share: float
) -> list[float]:
    """How much of each signature the error contains, by least squares."""
    # A signature far fainter than the error, or than FP32 rounding, would only amplify noise.
    floor = max(noise_share * np.sum(error**2), 1e-10 * np.sum(np.square(expected, dtype=np.float64)), 1e-60)
    by_fault = signatures.astype(np.float64).swapaxes(0, 1)
    return [float(np.sum(error * fault) / max(np.sum(fault**2), floor)) for fault in by_fault]


def _label_share(actual: np.ndarray, expected: np.ndarray, faulty: np.ndarray) -> float:
    """Among the labels that a fault would change, the share that changed its way; the worst fault's."""
    shares = [0.0]
    for fault in faulty.swapaxes(0, 1):
        telling = fault != expected
        if telling.sum() >= MIN_TELLING_LABELS:
            shares.append(float(np.mean(actual[telling] == fault[telling])))
    return max(shares)
