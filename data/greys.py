"""Masks that are pictures in grey, whose values are no class numbers."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from phasebake.runtime.errors import InputError

from .census import Census
from .class_table import MAX_CLASSES, ClassTable
from .labels import USUAL_IGNORE_INDEX, WHITES, greys_of
from .names import some

logger = logging.getLogger("phasebake")

# Class numbers lie close together. Greys that were chosen to be seen do not.
_LEAST_STEP = 16
_DARKEST_OBJECT = 32
# Of a value's pixels. A region of 4x4 has a quarter inside, and a smooth edge next to none.
_INSIDE_SHARE = 0.2
_FEWEST_INSIDE = 4
# Of the pixels in no region. Thin classes have next to none on slopes, and even JPEG's noise has more.
_SLOPE_SHARE = 0.1


def cut_smooth_edges(census: Census, table: ClassTable | None, classes: int | None) -> None:
    """Relabel each value as black or white, if the masks were black and white until they were smoothed."""
    values = sorted(census.pixels)
    regions = [value for value in values if _has_regions(census, value)]
    blends = sorted(set(values[1:-1]) - set(regions))
    is_listed = table and any(set(blends) <= set(own) for own in (table.names, greys_of(table.colours)))
    if is_listed or not regions or not _are_smooth_edges(census, blends):
        return
    white = WHITES[values[-1] > WHITES[0]]
    found = (
        f"{census.first_file[blends[len(blends) // 2]]} has greys along its edges, as after smooth resizing"
    )
    if third := [value for value in regions if value not in (0, white)]:
        why = f"An edge passes through other labels' values, such as {third[-1]}, so it cannot be read."
    elif classes not in (None, 2) or not (values[0] >= 0 and 0.75 * white < values[-1] <= white):
        why = f"That can be undone only for two classes, 0 and {white}."
    else:
        logger.warning("%s. The masks are read as two classes, cut at half of %d.", found, white)
        census.relabel({value: white * (value > white // 2) for value in values})
        return
    raise InputError(f"{found}. {why} Resize the original masks by nearest neighbour, and save them as PNG.")


def _has_regions(census: Census, value: int) -> bool:
    return census.inside[value] >= max(_FEWEST_INSIDE, _INSIDE_SHARE * census.pixels[value])


def _are_smooth_edges(census: Census, blends: list[int]) -> bool:
    """`blends` are the values that have no region, apart from the darkest and the lightest."""
    if len(blends) < max(2, len(census.pixels) / 3) or blends[-1] < 2 * _DARKEST_OBJECT:
        return False
    pixels = sum(census.pixels[value] for value in blends)
    # Where many small classes fill the picture, the first is as rare as the others.
    has_ground = 2 * pixels < census.pixels.total() or census.pixels[0] > 4 * pixels / len(blends)
    return has_ground and sum(census.on_slopes[value] for value in blends) >= _SLOPE_SHARE * pixels


def look_like_greys(values: Iterable[int]) -> bool:
    ordered = sorted(values)
    lightest = max((value for value in ordered if value not in WHITES), default=0)
    return (
        (_DARKEST_OBJECT <= lightest <= WHITES[0] or lightest >= MAX_CLASSES)
        and ordered[0] >= 0
        and all(lighter - darker >= _LEAST_STEP for darker, lighter in pairwise(ordered))
    )


def number_greys(
    census: Census,
    table: ClassTable | None,
    classes: int | None,
    names: Sequence[str] | None,
    voids: Collection[int],
) -> ClassTable | None:
    """Relabel greys, and give their labels' table. None for class numbers. `classes` are the model's."""
    values, label_of = sorted(census.pixels), {}
    if table and table.numbered and look_like_greys(table.names):
        if set(values) <= {*table.names, *voids, USUAL_IGNORE_INDEX} and max(table.names) >= (classes or 0):
            listed = {grey: name for grey, name in table.names.items() if grey not in voids}
            label_of, table = _in_order(listed, table.path, voids)
    elif table and table.colours:
        label_of = _by_colour(census, table, voids)
    elif _need_meaning(values, table, classes, voids):
        own = list(table.names.values()) if table else names
        named = _by_count(census, own, len(own) if own else classes, voids)
        label_of, table = _in_order(named, table.path if table else census.folder, voids)
    if not (table and label_of):
        return None
    unchanged = set(voids) - table.names.keys()
    census.relabel({value: value if value in unchanged else label_of.get(value, value) for value in values})
    return table


def _need_meaning(
    values: Sequence[int], table: ClassTable | None, classes: int | None, voids: Collection[int]
) -> bool:
    limit = max(table.names) + 2 if table else classes or 0  # names may count from 1
    return look_like_greys({*values, *voids}) and max(set(values) - set(WHITES), default=-1) >= limit


def _by_colour(census: Census, table: ClassTable, voids: Collection[int]) -> dict[int, int]:
    label_of = greys_of(table.colours)
    values = census.pixels.keys() - {*voids, USUAL_IGNORE_INDEX}
    if values <= label_of.keys():
        return label_of
    if (values & label_of.keys()) - table.names.keys():  # otherwise the masks may hold indices
        stray = min(values - label_of.keys())
        raise InputError(
            f"{census.first_file[stray]} has the grey {stray}, and the classes' greys are "
            f"{_some(label_of)}. If it is void, give --ignore-index {stray}."
        )
    return {}


def _by_count(
    census: Census, names: Sequence[str] | None, count: int | None, voids: Collection[int]
) -> dict[int, str]:
    """Each grey's name, from dark to light."""
    values = sorted(census.pixels)
    greys = values if count == len(values) else [value for value in values if value not in voids]
    # With nothing else to go by, white may be a class or void.
    if count == len(greys) or (count is None and (voids or values[-1] not in WHITES)):
        return dict(zip(greys, names or [f"grey {grey}" for grey in greys], strict=True))
    counted = "" if count is None else f", and there are {count} classes"
    raise InputError(
        f"The masks hold the greys {_some(values)}, which are no class numbers{counted}. The lightest is in "
        f"{census.first_file[values[-1]]}. Say what they mean: give --classes a file with a line for each, "
        f"such as {values[-1]},road; or --ignore-index, if one is void."
    )


def _in_order(
    named: Mapping[int, str], path: Path, voids: Collection[int]
) -> tuple[dict[int, int], ClassTable]:
    """The greys become the classes' colours, which a head remembers. A void 0 keeps its label."""
    label_of = {grey: label for label, grey in enumerate(named, int(0 in voids and 0 not in named))}
    colours = {(grey, grey, grey): label for grey, label in label_of.items() if max(named) <= WHITES[0]}
    names = {label_of[grey]: name for grey, name in named.items()}
    return label_of, ClassTable(path, names, colours, numbered=True)


def _some(greys: Iterable[int]) -> str:
    return some(list(map(str, sorted(greys))), 12)
