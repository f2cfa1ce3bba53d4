"""How long work says what it is doing."""

from collections.abc import Callable

Progress = Callable[[str], None]


def no_progress(step: str) -> None:
    pass


def within(stage: str, progress: Progress) -> Progress:
    """It puts the stage before each of its steps."""
    return lambda step: progress(f"{stage}: {step[:1].lower()}{step[1:]}")
