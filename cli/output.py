"""Results go to stdout; progress and messages go to stderr. Text is never read as markup."""

import json
import logging
import re
import shutil
import sys
import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from typing import Any

from rich import progress as display
from rich.box import Box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from phasebake.common.progress import Progress
from phasebake.common.text import printable

PAGE_WIDTH = 100
_RULE_UNDER_HEADINGS = Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)
_COLUMN_GAP = 2
# A cell without one is a figure, such as "12 of 12", "35 ms" or "+2.6 [+1.9, +3.3]".
_WORD = re.compile(r"[^\W\d_]{4}")


def say(message: str) -> None:
    print(_shown(message), file=sys.stderr, flush=True)


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def steps() -> Generator[Progress]:
    """Shows the step and the time so far: on a terminal in one running line, and in a log in a line each."""
    console, started = Console(stderr=True), time.monotonic()
    if not (sys.stderr.isatty() and console.is_interactive):
        yield lambda step: say(f"[{time.monotonic() - started:4.0f} s] {step}")
        return
    text = display.TextColumn("{task.elapsed:4.0f} s  {task.description}", markup=False)
    with display.Progress(
        display.SpinnerColumn(), text, console=console, transient=True, redirect_stdout=False
    ) as line:
        task = line.add_task("", total=None)
        yield lambda step: line.update(task, description=printable(step))


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None, *, keys: int = 1
) -> None:
    """Columns that do not fit the page go on in another table, after the `keys` columns that name a row."""
    if title:
        print_wrapped(title)
    cells = [["-" if cell is None else _shown(str(cell)) for cell in row] for row in (columns, *rows)]
    by_column = list(zip(*cells, strict=True))
    part = by_column[: keys + 1]
    for column in by_column[keys + 1 :]:
        if not _fits(map(_narrowest, [*part, column])):
            _print_columns(part)
            part = by_column[:keys]
        part.append(column)
    _print_columns(part)


def _print_columns(columns: Sequence[Sequence[str]]) -> None:
    table = Table(box=_RULE_UNDER_HEADINGS, show_edge=False, padding=(0, _COLUMN_GAP - 1, 0, 0))
    must_wrap = _fits(map(_narrowest, columns)) and not _fits(map(_widest, columns))
    for column in columns:
        # Rich narrows the widest column, whatever it holds, unless that has a width.
        is_held = must_wrap and _narrowest(column) >= _widest(column[1:])
        table.add_column(Text(column[0]), width=_narrowest(column) if is_held else None, overflow="fold")
    for row in zip(*(column[1:] for column in columns), strict=True):
        table.add_row(*map(Text, row))
    _print_on_page(table)
    print()


def _narrowest(column: Sequence[str]) -> int:
    """The width that keeps each word and figure whole, unless one would take most of the page."""
    heading, *cells = column
    pieces = [piece for cell in cells for piece in (cell.split() if _WORD.search(cell) else [cell])]
    return min(_widest([*heading.split(), *pieces]), _page_width() * 2 // 3)


def _widest(texts: Iterable[str]) -> int:
    return max([1, *map(cell_len, texts)])


def _fits(widths: Iterable[int]) -> bool:
    return sum(width + _COLUMN_GAP for width in widths) - 1 <= _page_width()


def print_wrapped(text: str) -> None:
    _print_on_page(Text(_shown(text), overflow="fold"))


def _print_on_page(content: RenderableType) -> None:
    console = Console()
    for line in console.render_lines(content, console.options.update_width(_page_width())):
        print("".join(segment.text for segment in line).rstrip())


def _shown(text: str) -> str:
    """A name from a user's file may hold codes that a terminal would obey."""
    return "\n".join(map(printable, text.split("\n")))


def _page_width() -> int:
    return min(PAGE_WIDTH, shutil.get_terminal_size().columns) if sys.stdout.isatty() else PAGE_WIDTH


def figure(value: float | None, style: str) -> str | None:
    return None if value is None else format(value, style)
