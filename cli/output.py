"""Results go to stdout; progress and messages go to stderr. Text is never read as markup."""

import json
import logging
import shutil
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.text import Text

from phasebake.common.text import printable

from .table_layout import Column, table_lines, wrapped

PAGE_WIDTH = 100
FIRST_REMINDER_SECONDS = 30


def say(message: str) -> None:
    print(_shown(message), file=sys.stderr, flush=True)


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def steps(each: bool = True) -> Generator[Callable[[str], None]]:
    """A progress callback: a spinner on a terminal, and elsewhere a timed line for `each` step or a few."""
    started = time.monotonic()

    def log(step: str) -> None:
        say(f"[{time.monotonic() - started:4.0f} s] {step}")

    if sys.stderr.isatty():
        with Console(stderr=True).status("") as status:
            yield lambda step: status.update(Text(printable(step)))
    elif each:
        yield log
    else:
        with _reminders(log) as progress:
            yield progress


@contextmanager
def _reminders(log: Callable[[str], None]) -> Generator[Callable[[str], None]]:
    """Log the step that is under way, each time after twice as long a wait."""
    latest, finished = deque(["Starting"], maxlen=1), threading.Event()

    def remind() -> None:
        wait = FIRST_REMINDER_SECONDS
        while not finished.wait(wait):
            log(latest[0])
            wait *= 2

    thread = threading.Thread(target=remind, daemon=True)
    thread.start()
    try:
        yield latest.append
    finally:
        finished.set()
        thread.join()


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None, *, keys: int = 1
) -> None:
    """Text wraps to fit the page, and a figure never does. The first `keys` columns name a row."""
    cells = [["-" if cell is None else _shown(str(cell)) for cell in row] for row in rows]
    by_column = [Column(heading, [row[i] for row in cells]) for i, heading in enumerate(columns)]
    if title:
        print_wrapped(title)
    print(*table_lines(by_column, _page_width(), keys), "", sep="\n")


def print_wrapped(text: str) -> None:
    print(*wrapped(_shown(text), _page_width()), sep="\n")


def _shown(text: str) -> str:
    """A name from a user's file may hold codes that a terminal would obey."""
    return "\n".join(map(printable, text.split("\n")))


def _page_width() -> int:
    return min(PAGE_WIDTH, shutil.get_terminal_size().columns) if sys.stdout.isatty() else PAGE_WIDTH


def figure(value: float | None, style: str) -> str | None:
    return None if value is None else format(value, style)
