"""Fit a table to a width: wrap its headings, or else its text, or else go on in a second table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

GAP = "  "
NARROWEST_TEXT = 12
# No figure is longer, even with its interval. A longer word is a path, and is cut as a last resort.
LONGEST_FIGURE = 32
WORD = re.compile(r"[^\W\d_]{4}")


@dataclass(frozen=True)
class Column:
    heading: str
    cells: Sequence[str]

    @property
    def whole(self) -> int:
        """The width at which nothing wraps."""
        return max(_widest(self.heading.splitlines()), self.cells_whole)

    @property
    def cells_whole(self) -> int:
        """At which only the heading wraps."""
        return _widest([*self.heading.split(), *(line for cell in self.cells for line in cell.splitlines())])

    @property
    def words_whole(self) -> int:
        """At which text wraps at its spaces, and is still easy to read."""
        return max(self._widest_piece, min(self.cells_whole, NARROWEST_TEXT))

    @property
    def figures_whole(self) -> int:
        return min(self._widest_piece, LONGEST_FIGURE)

    @property
    def _widest_piece(self) -> int:
        pieces = [piece for cell in self.cells for piece in ([cell] if _is_figure(cell) else cell.split())]
        return _widest([*self.heading.split(), *pieces])


def table_lines(columns: Sequence[Column], width: int, keys: int) -> Iterator[str]:
    """The first `keys` columns name a row, so each part of a table that is split has them."""
    names, rest = list(columns[:keys]), list(columns[keys:])
    part = names + rest[:1]
    for column in rest[1:]:
        if _span([one.figures_whole for one in (*part, column)]) > width:
            yield from _lines(part, _widths(part, width))
            yield ""
            part = list(names)
        part.append(column)
    yield from _lines(part, _widths(part, width))


def wrapped(text: str, width: int) -> list[str]:
    """Widths are a terminal's, where some characters take two columns."""
    if text.isprintable() and cell_len(text) <= width:
        return [text]
    return [line.plain.rstrip() for line in Text(text).wrap(Console(), width, overflow="fold")]


def _widths(columns: Sequence[Column], width: int) -> list[int]:
    widths = [column.whole for column in columns]
    limits = zip(*((c.cells_whole, c.words_whole, c.figures_whole) for c in columns), strict=True)
    least = next((limit for limit in limits if _span(limit) <= width), [c.figures_whole for c in columns])
    while _span(widths) > width and (spare := [i for i, now in enumerate(widths) if now > least[i]]):
        widths[max(spare, key=widths.__getitem__)] -= 1
    return widths


def _lines(columns: Sequence[Column], widths: Sequence[int]) -> Iterator[str]:
    def row_lines(cells: Sequence[str]) -> Iterator[str]:
        for line in zip_longest(*map(wrapped, cells, widths), fillvalue=""):
            yield GAP.join(map(set_cell_size, line, widths)).rstrip()

    yield from row_lines([column.heading for column in columns])
    yield "-" * _span(widths)
    for row in zip(*(column.cells for column in columns), strict=True):
        yield from row_lines(row)


def _is_figure(cell: str) -> bool:
    """Such as "12 of 12", "35 ms" or "+2.6 [+1.9, +3.3]"."""
    return len(cell) <= LONGEST_FIGURE and not WORD.search(cell)


def _widest(pieces: Sequence[str]) -> int:
    return max([1, *map(cell_len, pieces)])


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1)
