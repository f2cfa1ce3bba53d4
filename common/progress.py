"""How long work says what it is doing."""

from collections.abc import Callable

Progress = Callable[[str], None]


def no_progress(step: str) -> None:
    pass
