"""Choose the photos that a bundle stores, so that a wrong engine fails on them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from phasebake.runtime.errors import CheckFailed
from phasebake.runtime.verify.agreement import MIN_TELLING_LABELS, Sample

from ..calibration import REFERENCE_PHOTOS, stock_photos, stored_form
from ..method.variant import Variant

# Unlike each other, so that a model of any subject may find something in one. None has a known copyright.
MORE_STOCK = (
    *("astronaut", "coffee", "chelsea", "rocket", "brick", "grass", "gravel", "camera", "coins"),
    *("immunohistochemistry", "hubble_deep_field", "retina", "cell", "text"),
)
Samples = Mapping[Variant, Sample]


def telling_references(
    images: np.ndarray,
    variants: Sequence[Variant],
    sample: Callable[[np.ndarray, Variant], Sample],
    of_own_photos: Samples,
    others: Sequence[str],
) -> tuple[np.ndarray, Samples]:
    """The photos of one size, and their samples: `images`, or else the best of the stock photos `others`.

    A dense map shows a fault on any photo. Labels show one only at their edges, and a model of one subject
    may give a stock photo a single label.
    """

    def first_blind(samples: Samples) -> Variant | None:
        return next((v for v in variants if _hides_a_fault(samples[v], of_own_photos.get(v))), None)

    samples = {variant: sample(images, variant) for variant in variants}
    if (blind := first_blind(samples)) and others:
        pool = stored_form(stock_photos(others), blind)
        blindness = [-_changed_labels(sample(photo[None], blind)).min() for photo in pool]
        images = pool[np.argsort(blindness, kind="stable")[:REFERENCE_PHOTOS]]
        samples = {variant: sample(images, variant) for variant in variants}
        blind = first_blind(samples)
    if blind:
        raise CheckFailed(
            f"The labels of {blind.name} have too few edges on the photos that the bundle would store, so "
            "a wrong engine could pass its check. No bundle was written. Use --outputs dense,labels; or "
            "export with --store-images, and --images that show your classes and may be shipped."
        )
    return images, samples


def _hides_a_fault(stored: Sample, own: Sample | None) -> bool:
    """A lost phase may change next to no label of any photo, so it is owed only if the user's show it."""
    if stored.shifted_labels is None:
        return False
    owed = np.arange(len(changed := _changed_labels(stored))) <= stored.shifted_labels.shape[1]
    if own:
        owed |= _changed_labels(own) >= MIN_TELLING_LABELS
    return bool((changed[owed] < MIN_TELLING_LABELS).any())


def _changed_labels(sample: Sample) -> np.ndarray:
    """How many labels each fault changes: an overflow to one label, then each shift, then each lost phase."""
    assert sample.labels is not None and sample.shifted_labels is not None
    assert sample.dropped_labels is not None
    flat = np.full_like(sample.labels[:, None], np.bincount(sample.labels.ravel()).argmax())
    faulty = np.concatenate([flat, sample.shifted_labels, sample.dropped_labels], axis=1)
    return (faulty != sample.labels[:, None]).sum(axis=(0, 2))
