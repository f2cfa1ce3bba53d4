"""The table that names a layout's labels, and the key by which they are read."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from phasebake.runtime.bundle.manifest import Labelling
from phasebake.runtime.errors import InputError

from .class_table import MAX_CLASSES, ClassTable, check_count, read_class_table
from .labels import ColourKey
from .layouts import Layout
from .names import BACKGROUND, check_kept_apart, check_printable, find_name, means_void, some
from .remembering import remembered_colours, with_remembered_greys

logger = logging.getLogger("phasebake")


def classes_of_masks(
    layout: Layout, table: ClassTable | None, names: Sequence[str] | None, labelling: Labelling | None
) -> tuple[ClassTable | None, ColourKey | None]:
    """The user's class file comes first, then one that lies with the labels, then the head's."""
    if table is None and layout.class_file:
        table = read_class_table(layout.class_file)
        logger.info("The classes are those in %s.", table.path)
    if not (table := with_remembered_greys(table, names, labelling)):
        return None, remembered_colours(labelling)
    check_count(table.path, len(table.names))
    return table, ColourKey(table.colours, str(table.path)) if table.colours else None


def classes_of_shapes(
    layout: Layout, given: ClassTable | None, has_nameless_model: bool
) -> tuple[ClassTable, dict[str, int]]:
    """With the label of each name that has a shape."""
    first, listed = layout.pairs[0].label, [name for name in layout.class_names or () if name]
    source = layout.class_file or (first if first == layout.pairs[-1].label else first.parent)
    used = {s.name: pair.label for pair in reversed(layout.pairs) for s in layout.drawings[pair.image].shapes}
    if not used:
        raise InputError(f"The labels in {source} hold no shapes.")
    for name, path in (dict.fromkeys(listed, source) | used).items():
        check_printable(name, path)
    if given and layout.name != "labelme":  # whose names are typed, and not listed
        check_kept_apart(listed, used, list(given.names.values()), str(given.path))
    if has_nameless_model and not given and layout.name == "labelme" and len(used) > 1:
        raise InputError(
            "The model's classes have no names, and LabelMe's have no numbers. "
            "Give --classes the names, in the model's order."
        )
    if not (table := given and _with_background(given)):
        background = find_name(BACKGROUND, listed := list(dict.fromkeys(listed)))
        others = (name for place, name in enumerate(listed) if place != background and not means_void(name))
        names = list(dict.fromkeys([BACKGROUND, *others]))
        if len(names) > MAX_CLASSES:
            raise InputError(f"{source} names {len(names)} classes, and the limit is {MAX_CLASSES}.")
        table = ClassTable(source, dict(enumerate(names)), {}, numbered=True)
    named, label_of = dict(table.names), {}
    for name, path in ({BACKGROUND: source} | used).items():
        if (place := find_name(name, list(named.values()))) is not None:
            label_of[name] = list(named)[place]
        elif means_void(name):
            label_of[name] = max(named) + 1
            named[label_of[name]] = name
        else:
            raise InputError(
                f"{path} has the class {name!r}, which is not one of those in {table.path} "
                f"({some(list(table.names.values()), 12)})."
            )
    return replace(table, names=named, numbered=True), label_of


def _with_background(table: ClassTable) -> ClassTable:
    if find_name(BACKGROUND, list(table.names.values())) is not None:
        return table
    shift = int(0 in table.names)
    names = {0: BACKGROUND} | {label + shift: name for label, name in table.names.items()}
    return replace(table, names=names, colours={c: label + shift for c, label in table.colours.items()})
