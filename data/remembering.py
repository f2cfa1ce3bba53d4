"""What a head keeps of its labels, so that `--classes` and `--ignore-index` are typed once."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from phasebake.runtime.bundle.manifest import Colour, Labelling, NamedVoid

from .census import Census
from .class_table import ClassTable
from .greys import look_like_greys
from .labels import ColourKey, greys_of
from .layouts import Layout
from .meaning import Meaning
from .names import find_name


def remember(meaning: Meaning, census: Census, layout: Layout, ignore_index: int | None) -> Labelling | None:
    """None if the defaults read these labels as well."""
    shown = meaning.value_colours or _palette_colours(census)
    colour_of = {place: shown[value] for value, place in meaning.places.items() if value in shown}
    void_label = ignore_index
    if layout.class_values and ignore_index is not None and ignore_index <= max(layout.class_values):
        void_label = meaning.places.get(ignore_index)
    labelling = Labelling(
        colours=tuple(colour_of.get(index) for index in range(meaning.classes)) if colour_of else (),
        by_colour=bool(meaning.value_colours),
        void_label=void_label,
        named_voids=tuple(
            NamedVoid(label=value, name=name, colour=meaning.value_colours.get(value))
            for value, name in meaning.value_names.items()
            if value in meaning.voids and _is_worth_keeping(value, meaning, layout, ignore_index)
        ),
        yolo_names=(layout.class_names or ()) if layout.name == "yolo" else (),
    )
    return None if labelling == Labelling() else labelling


def remembered_voids(labelling: Labelling | None, ignore_index: int | None) -> frozenset[int]:
    if labelling is None:
        return frozenset()
    typed = [labelling.void_label] if ignore_index is None and labelling.void_label is not None else []
    return frozenset([*typed, *(void.label for void in labelling.named_voids)])


def remembered_colours(labelling: Labelling | None) -> ColourKey | None:
    if labelling is None or not labelling.by_colour:
        return None
    labels = {colour: index for index, colour in enumerate(labelling.colours) if colour}
    labels |= {void.colour: void.label for void in labelling.named_voids if void.colour}
    return ColourKey(labels, "the class file of the head")


def with_remembered_greys(
    table: ClassTable | None, names: Sequence[str] | None, labelling: Labelling | None
) -> ClassTable | None:
    """A head that was fitted on greys knows the grey of each name, though these masks may lack some."""
    key = remembered_colours(labelling)
    if not (labelling and names and key and greys_of(key.labels)) or (table and table.colours):
        return table
    named = dict(enumerate(names)) | {void.label: void.name for void in labelling.named_voids}
    if table is None:
        return ClassTable(Path(key.source), dict(sorted(named.items())), key.labels, numbered=True)
    labels, own = list(table.names), list(table.names.values())
    places = {grey: find_name(named[label], own) for grey, label in key.labels.items()}
    colours = {grey: labels[place] for grey, place in places.items() if place is not None}
    is_complete = len(set(colours.values())) == len(places) and not look_like_greys(labels)
    return replace(table, colours=colours) if is_complete else table


def _is_worth_keeping(void: int, meaning: Meaning, layout: Layout, ignore_index: int | None) -> bool:
    if void in meaning.places:  # if it was only typed, another --ignore-index must undo it
        return void != ignore_index
    # A void shape's label is made up here, and means nothing in a mask.
    return not layout.drawings or void in meaning.value_colours


def _palette_colours(census: Census) -> dict[int, Colour]:
    """Greys were not chosen to be looked at."""
    colours = census.palettes.colours
    return colours if any(len(set(colour)) > 1 for colour in colours.values()) else {}
