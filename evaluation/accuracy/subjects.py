"""Which graphs of which bundles `eval` scores, and on what."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from safetensors import safe_open

from phasebake.common.listing import IMAGE_SUFFIXES
from phasebake.common.lists import spread
from phasebake.data.homography import find_pairs
from phasebake.data.layouts import NoLabels
from phasebake.data.layouts.files import existing_folder, list_files
from phasebake.data.unlabelled import unlabelled_images
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import class_count
from phasebake.runtime.errors import InputError
from phasebake.runtime.geometry.framing import nearest_size
from phasebake.runtime.images.loading import load_image

from .flicker import FlickerScorer
from .label_options import LabelOptions
from .scoring import MatchingScorer, Scorer, scorer_of

# Beside labels, where only its mean is shown. It costs three runs an image.
MOST_FOR_FLICKER = 64


@dataclass(frozen=True)
class Subject:
    """One bundle at one size."""

    bundle: Bundle
    scorers: Sequence[Scorer]
    """The first gives the headline score."""
    size: Size
    ks: Sequence[int]
    prefix: str
    """Tells its rows from those of the other subjects."""

    @property
    def scorer(self) -> Scorer:
        return self.scorers[0]


def subjects_of(
    bundles: Sequence[Bundle],
    given: LabelOptions,
    depth_range: tuple[float, float] | None = None,
    ks: Sequence[int] = (),
    sizes: Sequence[Size] = (),
    *,
    labelled: bool = True,
    flicker: bool = True,
) -> list[Subject]:
    """Each bundle takes those of `ks` and `sizes` that it has. By default, every K at its nearest size."""
    _check_comparable(bundles)
    for bundle in bundles:
        try:
            _check_held(bundle, bundles, ks, sizes)
        except InputError as error:
            raise InputError(f"{bundle.root}: {error}") from None
    scorers = _scorers(bundles, given, depth_range, labelled, flicker)
    image = load_image(scorers[0][0].images[0], bundles[0].bit_depth).shape[:2]
    chosen = [
        (bundle, own, size)
        for bundle, own in zip(bundles, scorers, strict=True)
        for size in dict.fromkeys(sizes or [nearest_size(image, bundle.sizes)])
        if size in bundle.sizes
    ]
    several_sizes = len({size for _, _, size in chosen}) > 1

    def prefix(bundle: Bundle, size: Size) -> str:
        parts = [_short_name(bundle, bundles)] * (len(bundles) > 1) + [format_size(size)] * several_sizes
        return f"{' '.join(parts)}: " if parts else ""

    return [
        Subject(bundle, own, size, [k for k in bundle.ks if k in ks or not ks], prefix(bundle, size))
        for bundle, own, size in chosen
    ]


def make_scorer(
    bundle: Bundle, given: LabelOptions, depth_range: tuple[float, float] | None = None
) -> Scorer:
    """Pair and check the data for the bundle's task."""
    model = bundle.manifest.model
    if model.task in ("segmentation", "depth"):
        count = _class_count(bundle) if model.task == "segmentation" else None
        data = replace(given, bit_depth=bundle.bit_depth).read(model.task, "val", depth_range, model, count)
        return scorer_of(data, count, model.depth)
    given.check_suit(model.task, depth_range)
    if model.task != "descriptors":
        raise InputError("This bundle's maps have no stated meaning to score. Export the module with a task.")
    if given.labels is not None:
        raise InputError("This bundle has no head: its descriptors are scored by matching, without --labels.")
    return MatchingScorer(find_pairs(Path(given.images)))


def _scorers(
    bundles: Sequence[Bundle],
    given: LabelOptions,
    depth_range: tuple[float, float] | None,
    labelled: bool,
    flicker: bool,
) -> list[list[Scorer]]:
    """Each bundle's. Flicker stands alone only where nothing shows that the user has labels."""
    task, folder = bundles[0].manifest.model.task, existing_folder(Path(given.images))
    expected = given.describe_labels or depth_range is not None or not flicker
    if expected and not labelled:
        raise InputError(
            "--no-labels measures flicker alone, so it takes neither --no-flicker nor any label's option."
        )
    # Only these two tasks' labels are ever found without being named.
    if not expected and not (labelled and task in ("segmentation", "descriptors")):
        return [[FlickerScorer(unlabelled_images(folder, task, not labelled), task)]] * len(bundles)
    try:
        scorers = [make_scorer(bundle, given, depth_range) for bundle in bundles]
    except InputError as error:
        if expected or not list_files(folder, IMAGE_SUFFIXES):
            raise
        if not isinstance(error, NoLabels):
            raise InputError(f"{error} To measure flicker alone, give --no-labels.") from error
        images = unlabelled_images(error.folder, task, False, report=task != "segmentation")
        return [[FlickerScorer(images, task)]] * len(bundles)
    beside = [FlickerScorer(spread(scorers[0].images, MOST_FOR_FLICKER), task)] if flicker else []
    return [[scorer, *beside] for scorer in scorers]


def _class_count(bundle: Bundle) -> int | None:
    """None for a labels-only graph of a module, which records it nowhere."""
    manifest = bundle.manifest
    if channels := manifest.graphs[0].channels:
        return class_count(channels)
    if manifest.head:
        with safe_open(bundle.file(manifest.head), "numpy") as file:
            return class_count(len(file.get_tensor("bias")))
    return len(manifest.model.class_names) if manifest.model.class_names else None


def _check_comparable(bundles: Sequence[Bundle]) -> None:
    first, *others = bundles
    for position, bundle in enumerate(others, 1):
        if bundle.root in (earlier.root for earlier in bundles[:position]):
            raise InputError(f"{bundle.root} is given twice.")
        if (task := bundle.manifest.model.task) != first.manifest.model.task:
            raise InputError(
                f"{first.root} gives {first.manifest.model.task} and {bundle.root} gives {task}, "
                "so they cannot share a table."
            )


def _check_held(bundle: Bundle, bundles: Sequence[Bundle], ks: Sequence[int], sizes: Sequence[Size]) -> None:
    """What no bundle has, or this one has none of, is refused in the bundle's own words."""
    for k in ks:
        if not any(k in other.ks for other in bundles) or not set(ks) & set(bundle.ks):
            bundle.exact_graph(k, bundle.sizes[0])
    for size in sizes:
        if not any(size in other.sizes for other in bundles) or not set(sizes) & set(bundle.sizes):
            bundle.exact_graph(bundle.default_k, size)


def _short_name(bundle: Bundle, bundles: Sequence[Bundle]) -> str:
    """As few of the last parts of its path as tell all the bundles apart."""
    length = 1
    while len({one.root.parts[-length:] for one in bundles}) < len({one.root for one in bundles}):
        length += 1
    return "/".join(bundle.root.parts[-length:])
