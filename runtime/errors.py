"""Errors whose message is meant for the user. The command prints it without a traceback."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager


class PhasebakeError(Exception):
    """A run failed."""

    exit_status = 1


class InputError(PhasebakeError, ValueError):
    """An option or a file is wrong."""

    exit_status = 2


class BundleError(InputError):
    """A bundle is damaged, incomplete or too new."""


class BackendUnavailable(PhasebakeError):
    """A backend or builder cannot work here. The message says what would mend it."""


class NotInstalled(BackendUnavailable):
    """It is absent, and not broken."""


class CheckFailed(PhasebakeError):
    """A graph or an engine disagrees with the reference."""


@contextmanager
def library_errors(library: str, action: str, kind: type[PhasebakeError] = PhasebakeError) -> Generator[None]:
    """For a library whose exceptions have no common base class."""
    try:
        yield
    except PhasebakeError:
        raise
    except Exception as error:
        raise kind(f"{library} could not {action}: {' '.join(str(error).split())}") from error


def spell_choices(names: Iterable[str]) -> str:
    """As in "a, b or c"."""
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last
