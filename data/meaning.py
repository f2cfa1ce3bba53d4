"""Decide which class each value in the masks stands for, or refuse where that is in doubt."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from phasebake.runtime.bundle.manifest import Colour
from phasebake.runtime.errors import InputError

from .census import Census
from .class_table import MAX_CLASSES, ClassTable
from .greys import cut_smooth_edges, number_greys
from .labels import USUAL_IGNORE_INDEX, WHITES
from .layouts import Layout
from .names import find_name, means_void, some

logger = logging.getLogger("phasebake")

VOID = -1


@dataclass(frozen=True)
class Meaning:
    places: Mapping[int, int]
    """The class that a value in the masks stands for. A void value can have one too."""
    classes: int
    names: Sequence[str] | None
    voids: frozenset[int] = frozenset()
    """Values."""
    value_names: Mapping[int, str] = field(default_factory=dict)
    value_colours: Mapping[int, Colour] = field(default_factory=dict)

    def class_of(self, value: int) -> int:
        return VOID if value in self.voids else self.places[value]


@dataclass(frozen=True)
class Known:
    """What the user and the model say. `classes` and `names` are the model's: `fit` has none yet."""

    ignore_index: int | None
    table: ClassTable | None
    classes: int | None
    names: Sequence[str] | None
    remembered_voids: frozenset[int] = frozenset()
    """The labels that were void when the model's head was fitted."""

    @property
    def named_classes(self) -> int | None:
        """How many the masks should have."""
        return len(self.table.names) if self.table else self.classes

    @property
    def given_void(self) -> frozenset[int]:
        return frozenset(() if self.ignore_index is None else (self.ignore_index,))

    @property
    def void_classes(self) -> set[int]:
        """A head keeps its labels' numbers, so those of them that it has a class for."""
        return {label for label in self.remembered_voids if 0 <= label < (self.classes or 0)}


def decide(census: Census, layout: Layout, known: Known) -> Meaning:
    """Where the values are greys, the census is relabelled, and the meaning is that of its labels."""
    census.palettes.check(known.named_classes, census.by_colour)
    greys = None
    if not (layout.drawings or census.by_colour):
        cut_smooth_edges(census, known.table, len(layout.class_values or ()) or known.named_classes)
        if not layout.class_values:
            voids = known.given_void | known.remembered_voids
            known = replace(known, table=known.table and _fitting_reading(census, known.table, voids))
            greys = number_greys(census, known.table, known.classes, known.names, voids)
    if greys:
        meaning = _of_table(census, layout, greys, known)
    elif layout.class_values:
        meaning = _of_layout(census, layout, layout.class_values, known)
    elif not layout.drawings and (white := _white_class(census, known)):
        meaning = _named_in_order(Meaning({0: 0, white: 1}, 2, known.names), known.table)
    elif known.table:
        meaning = _of_table(census, layout, known.table, known)
    else:
        meaning = _of_numbers(census, known)
    voided = {value for value, place in meaning.places.items() if place in known.void_classes}
    return replace(meaning, voids=meaning.voids | voided)


def _fitting_reading(census: Census, table: ClassTable, voids: Collection[int]) -> ClassTable:
    """Numbers that may be part of the names are labels if they are the masks' own."""
    values = census.pixels.keys() - {*voids, *WHITES}
    readings = sorted(filter(None, (table, table.other)), key=lambda reading: not reading.numbered)
    return next((reading for reading in readings if values and values <= reading.names.keys()), table)


def _white_class(census: Census, known: Known) -> int | None:
    """255 is also the usual void, so masks of 0 and 255 are binary only where nothing speaks against it."""
    values, classes = set(census.pixels), known.classes or known.named_classes
    white = min(values.intersection(WHITES) - known.remembered_voids, default=None)
    if not white or values == {white} or known.ignore_index in (*WHITES, *values) or (classes or 0) > white:
        return None
    advice = f"If {white} is void, give --ignore-index {white}."
    if values <= {0, white}:
        if classes in (None, 2):
            return white
        raise InputError(f"The labels hold only 0 and {white}, and there are {classes} classes. {advice}")
    if values <= {0, 1, white} and not any({1, white} <= held for held in census.combinations):
        raise InputError(
            f"{census.first_file[1]} marks with 1, {census.first_file[white]} with {white}, and no file has "
            f"both. If they are one class, save them alike. {advice}"
        )
    return None


def _named_in_order(meaning: Meaning, table: ClassTable | None) -> Meaning:
    """Where the values are fixed, the table's lines are those of the classes."""
    if table is None:
        return meaning
    value_of = dict(zip(table.names, meaning.places, strict=False))
    colours = {value_of[label]: colour for colour, label in table.colours.items() if label in value_of}
    return replace(meaning, names=meaning.names or tuple(table.names.values()), value_colours=colours)


def _of_layout(census: Census, layout: Layout, class_values: Sequence[int], known: Known) -> Meaning:
    found = [find_name(name, known.names or ()) for name in layout.class_names or ()]
    places = [place for place in found if place is not None]
    by_name = len(set(places)) == len(class_values)
    for count in (None if by_name else known.classes, known.table and len(known.table.names)):
        if count not in (None, len(class_values)):
            raise InputError(
                f"{layout.name} has {len(class_values)} classes, not {count}. "
                "To read the labels as they are, give --layout folder."
            )
    possible = range(max(class_values) + 1)
    ignored = known.given_void | (known.remembered_voids - set(possible))
    _check_values(
        census, set(census.pixels) - ignored, possible, "For converted labels, give --layout folder."
    )
    meaning = Meaning(
        dict(zip(class_values, places if by_name else range(len(class_values)), strict=True)),
        known.classes or len(class_values),
        known.names or (None if known.table else layout.class_names),
        ignored | (census.pixels.keys() - set(class_values)),
    )
    return _named_in_order(meaning, known.table)


def _usual_void(census: Census, limit: int | None, known: Known) -> frozenset[int]:
    """255 is void by custom, unless it can be a class, or the user names another."""
    if known.ignore_index is None and (limit <= USUAL_IGNORE_INDEX if limit else census.in_bytes):
        return frozenset({USUAL_IGNORE_INDEX})
    return known.given_void


def _labelled_values(census: Census, voids: Collection[int]) -> list[int]:
    if values := sorted(value for value in census.pixels if value not in voids):
        return values
    raise InputError(f"Every pixel of the labels in {census.folder} is void.")


def _of_numbers(census: Census, known: Known) -> Meaning:
    voids = _usual_void(census, known.classes, known) | known.remembered_voids
    values = _labelled_values(census, voids)
    classes = known.classes or min(max(values[-1], 0) + 1, MAX_CLASSES)
    if values[0] >= 1 and values[-1] == known.classes:
        raise InputError(
            f"The labels run from {values[0]} to {classes}, and the model's classes from 0 to {classes - 1}. "
            "If they count from 1, give --classes a file that numbers them, with lines such as: 1,sky"
        )
    _check_values(census, values, range(classes))
    return Meaning({value: value for value in range(classes)}, classes, known.names, voids)


def _of_table(census: Census, layout: Layout, table: ClassTable, known: Known) -> Meaning:
    named = dict(table.names)
    if table.numbered and known.ignore_index is None and max(named) == USUAL_IGNORE_INDEX > len(named):
        del named[USUAL_IGNORE_INDEX]
    voids = _usual_void(census, max(named) + 1, known) | (known.remembered_voids - named.keys())
    values = _labelled_values(census, voids)
    shift = int(not (table.numbered or census.by_colour) and _counts_from_one(values, table, known))
    named = {value + shift: name for value, name in named.items()}
    voids |= known.remembered_voids - named.keys()
    voids |= _void_by_name({value: name for value, name in named.items() if value not in voids}, known)
    if not table.numbered and not shift and values[0] == 0 and values[-1] == len(named):
        advice = f"If 0 is void and the names count from 1, give --ignore-index 0; if {len(named)} is void, "
        _check_values(census, values, list(named), f"{advice}--ignore-index {len(named)}.")
    values = _labelled_values(census, voids)
    _check_values(census, values, list(named))
    may_be_headed = not (table.numbered or table.colours or known.names or 0 in voids)
    if may_be_headed and (last := max(named)) not in {*values, *voids} and 0 in values:
        logger.warning(
            "%r, the last name in %s, has no pixel. If the first line, %r, is a heading, remove it: "
            "every name is then off by one.",
            *(named[last], table.path, named[0]),
        )

    if known.classes is None:
        # The head keeps the files' numbers, so that its labels are the user's own.
        last = max(value for value, name in named.items() if not (value in voids and means_void(name)))
        names = tuple(named.get(value, "unused" if value else "void") for value in range(last + 1))
        places = {value: value for value in range(len(names))}
    elif known.names:
        names, places = known.names, _by_name(census, named, voids, known.names, known.ignore_index)
    else:
        places = _by_order(named, voids, known.classes, table, layout)
        name_of = {places[value]: name for value, name in named.items() if value in places}
        names = tuple(name_of.get(index, "unused") for index in range(known.classes))
    listed = {value + shift: name for value, name in table.names.items()}
    colours = {value + shift: colour for colour, value in table.colours.items()}
    return Meaning(places, len(names), names, voids, listed, colours)


def _counts_from_one(values: list[int], table: ClassTable, known: Known) -> bool:
    if values[0] >= 1 and values[-1] == len(table.names):
        return True
    # The last class can be absent from these masks, and the head still shows how the lines were counted.
    classes = {value: name for value, name in table.names.items() if not means_void(name)}
    return 0 in known.remembered_voids | known.given_void and all(
        find_name(name, known.names or ()) == value + 1 for value, name in classes.items()
    )


def _void_by_name(named: Mapping[int, str], known: Known) -> set[int]:
    """A class that the model was trained to predict stays one, as does one that a head cannot do without."""
    voids = [value for value, name in named.items() if means_void(name)]
    if known.names:
        place_of = {value: find_name(named[value], known.names) for value in voids}
        kept = [value for value in voids if place_of[value] not in {None, *known.void_classes}]
    else:
        kept = voids[: max(0, 2 - len(named) + len(voids))]
    for value in kept:
        why = "the model has that class" if known.names else "there is only one other"
        logger.info(
            "%r is read as a class, since %s. To ignore it, give --ignore-index %d.", named[value], why, value
        )
    return set(voids) - set(kept)


def _by_name(
    census: Census, named: Mapping[int, str], voids: Collection[int], names: Sequence[str], ignore: int | None
) -> dict[int, int]:
    places = {}
    for value, name in named.items():
        place = value if name in names[value : value + 1] else find_name(name, names)
        if place is not None:
            places[value] = place
        elif value in census.pixels and value not in voids:
            raise InputError(
                f"{census.first_file[value]} has the class {name!r}, which is not one of the model's "
                f"({some(names, 12)}). If it is void, give --ignore-index {value}."
            )
    numbered_alike = all(places.get(value) == value for value in named if value not in voids)
    if numbered_alike and ignore is not None and 0 <= ignore < len(names):
        places.setdefault(ignore, ignore)
    return places


def _by_order(
    named: Mapping[int, str], voids: Collection[int], classes: int, table: ClassTable, layout: Layout
) -> dict[int, int]:
    kept = [value for value in named if value not in voids]
    # Shapes have no numbers of their own, so only the count can show that they are the model's classes.
    if max(kept) == classes - 1 or (max(kept) < classes and not layout.drawings):
        return {value: value for value in range(classes)}
    if len(kept) == classes:
        return {value: index for index, value in enumerate(kept)}
    raise InputError(f"{table.path} gives {len(kept)} classes, and the model has {classes}.")


def _check_values(census: Census, values: Collection[int], possible: Sequence[int], advice: str = "") -> None:
    if wrong := sorted(set(values) - set(possible)):
        span = f"out of the range {possible[0]} to {possible[-1]}"
        raise InputError(
            f"{census.first_file[wrong[0]]} has the label {wrong[0]}, "
            f"{'which has no name' if possible[0] < wrong[0] < possible[-1] else span}. "
            f"{advice or f'If it is void, give --ignore-index {wrong[0]}.'}"
        )
