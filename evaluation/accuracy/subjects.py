"""Which graphs of which bundles `eval` scores."""

from collections.abc import Sequence
from dataclasses import dataclass

from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import InputError
from phasebake.runtime.geometry.framing import nearest_size
from phasebake.runtime.images.loading import load_image

from .scoring import Scorer


@dataclass(frozen=True)
class Subject:
    """One bundle at one size."""

    bundle: Bundle
    scorer: Scorer
    size: Size
    ks: Sequence[int]
    prefix: str
    """Tells its rows from those of the other subjects."""


def check_comparable(bundles: Sequence[Bundle]) -> None:
    first, *others = bundles
    for position, bundle in enumerate(others, 1):
        if bundle.root in (earlier.root for earlier in bundles[:position]):
            raise InputError(f"{bundle.root} is given twice.")
        if (task := bundle.manifest.model.task) != first.manifest.model.task:
            raise InputError(
                f"{first.root} gives {first.manifest.model.task} and {bundle.root} gives {task}, "
                "so they cannot share a table."
            )


def subjects_of(
    scored: Sequence[tuple[Bundle, Scorer]], ks: Sequence[int], sizes: Sequence[Size]
) -> list[Subject]:
    """Each bundle takes those of `ks` and `sizes` that it has. By default, every K at its nearest size."""
    bundles = [bundle for bundle, _ in scored]
    for bundle in bundles:
        try:
            _check_held(bundle, bundles, ks, sizes)
        except InputError as error:
            raise InputError(f"{bundle.root}: {error}") from None
    image = load_image(scored[0][1].images[0], bundles[0].bit_depth).shape[:2]
    chosen = [
        (bundle, scorer, size)
        for bundle, scorer in scored
        for size in dict.fromkeys(sizes or [nearest_size(image, bundle.sizes)])
        if size in bundle.sizes
    ]
    several_sizes = len({size for _, _, size in chosen}) > 1

    def prefix(bundle: Bundle, size: Size) -> str:
        parts = [_short_name(bundle, bundles)] * (len(bundles) > 1) + [format_size(size)] * several_sizes
        return f"{' '.join(parts)}: " if parts else ""

    return [
        Subject(bundle, scorer, size, [k for k in bundle.ks if k in ks or not ks], prefix(bundle, size))
        for bundle, scorer, size in chosen
    ]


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
