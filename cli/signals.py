"""The signals that ask a command to stop."""

import signal
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def handling(numbers: Iterable[int], handle: Callable[[int], None]) -> Generator[None]:
    """A signal that is ignored, as under nohup, stays so."""
    previous = {
        number: signal.signal(number, lambda number, _: handle(number))
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
