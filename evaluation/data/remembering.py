"""What a head keeps of its labels, so that `--classes` and `--ignore-index` are typed once."""

from ...runtime.bundle.manifest import Colour, Labelling, NamedVoid
from .census import Census
from .labels import ColourKey
from .layouts import Layout
from .meaning import Meaning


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


def _is_worth_keeping(void: int, meaning: Meaning, layout: Layout, ignore_index: int | None) -> bool:
    if void in meaning.places:  # if it was only typed, another --ignore-index must undo it
        return void != ignore_index
    # A void shape's label is made up here, and means nothing in a mask.
    return not layout.drawings or void in meaning.value_colours


def _palette_colours(census: Census) -> dict[int, Colour]:
    """Greys were not chosen to be looked at."""
    return census.palette if any(len(set(colour)) > 1 for colour in census.palette.values()) else {}
