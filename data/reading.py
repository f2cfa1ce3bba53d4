"""Read the values of any layout's labels, with the table that names them."""

import logging
from collections.abc import Sequence

from phasebake.runtime.bundle.manifest import Labelling
from phasebake.runtime.errors import InputError

from .class_table import ClassTable, check_count, read_class_table
from .labels import ColourKey, Mask, read_mask
from .layouts import Layout, Pair
from .names import BACKGROUND, find_name, loosely
from .remembering import remembered_colours, with_remembered_greys
from .shapes import number_names

logger = logging.getLogger("phasebake")


class MaskReader:
    """The user's class file comes first, then one that lies with the labels, then the head's."""

    def __init__(
        self,
        layout: Layout,
        table: ClassTable | None,
        names: Sequence[str] | None,
        labelling: Labelling | None,
        has_model: bool,
    ) -> None:
        if table is None and layout.class_file:
            table = read_class_table(layout.class_file)
            if has_model and layout.class_file_is_optional and not _is_of_use(table, names):
                logger.warning("The model has none of the names in %s, so labels go by number.", table.path)
                table = None
            else:
                logger.info("The classes are those in %s.", table.path)
        self.table = table = with_remembered_greys(table, names, labelling)
        if table is None:
            self._key = remembered_colours(labelling)
        else:
            check_count(table.path, len(table.names))
            self._key = ColourKey(table.colours, str(table.path)) if table.colours else None
        self.settings = self._key and self._key.labels

    def __call__(self, pair: Pair) -> Mask:
        return read_mask(pair.label, self._key)


class ShapeReader:
    def __init__(self, layout: Layout, table: ClassTable | None, has_nameless_model: bool) -> None:
        self._drawings, first = layout.drawings, layout.pairs[0].label
        used = {s.name: p.label for p in reversed(layout.pairs) for s in self._drawings[p.image].shapes}
        source = layout.class_file or (first if first == layout.pairs[-1].label else first.parent)
        if not used:
            raise InputError(f"The labels in {source} hold no shapes.")
        listed = filter(None, layout.class_names or ())
        self.table, self.settings = number_names(listed, used, table, source)
        if has_nameless_model and not table and layout.name == "labelme" and len(used) > 1:
            raise InputError(
                "The model's classes have no names, and LabelMe's have no numbers. "
                "Give --classes the names, in the model's order."
            )

    def __call__(self, pair: Pair) -> Mask:
        return Mask(self._drawings[pair.image].mask(self.settings))


def _is_of_use(table: ClassTable, names: Sequence[str] | None) -> bool:
    own = (name for name in table.names.values() if loosely(name) != BACKGROUND)
    return bool(table.colours) or any(find_name(name, names or ()) is not None for name in own)
