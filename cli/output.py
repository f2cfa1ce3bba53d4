"""Results go to stdout; progress and messages go to stderr. Text is never read as markup."""

import json
import logging
import sys
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# In a pipe or a log, rows stay whole.
PIPE_WIDTH = 400


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def steps() -> Generator[Callable[[str], None]]:
    """A progress callback: a spinner on a terminal, and a timed line for each step elsewhere."""
    started = time.monotonic()
    if not sys.stderr.isatty():
        yield lambda step: say(f"[{time.monotonic() - started:4.0f} s] {step}")
        return
    with Console(stderr=True).status("") as status:
        yield lambda step: status.update(Text(step))


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    table = Table(
        title=title and Text(title),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
    )
    for column in columns:
        table.add_column(Text(column), overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if cell is None else str(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else PIPE_WIDTH).print(table)
    print()


def figure(value: float | None, style: str) -> str | None:
    return None if value is None else format(value, style)
