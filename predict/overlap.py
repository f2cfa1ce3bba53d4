"""Decode before and write after the current inference, each on a thread and each one item deep."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def groups_ahead(items: Iterable[T], count: int) -> Generator[Iterator[list[T]]]:
    """Lists of up to `count` items. The next is being made while the caller works on one."""
    remaining = iter(items)

    def take() -> list[T]:
        return list(islice(remaining, count))

    def groups() -> Iterator[list[T]]:
        coming = pool.submit(take)
        while group := coming.result():
            coming = pool.submit(take)
            yield group

    with ThreadPoolExecutor(1) as pool:
        yield groups()


@contextmanager
def behind() -> Generator[Callable[[Callable[[], None]], None]]:
    """A function that starts a task once the one before has ended, and raises that one's error."""
    running: list[Future[None]] = []

    def finish() -> None:
        if running:
            running.pop().result()

    def start(task: Callable[[], None]) -> None:
        finish()
        running.append(pool.submit(task))

    with ThreadPoolExecutor(1) as pool:
        yield start
        finish()
