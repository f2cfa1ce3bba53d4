"""Call another library quietly, and give its failure as one line."""

from collections.abc import Generator
from contextlib import contextmanager

from phasebake.runtime.errors import InputError, PhasebakeError

from ..quiet import quiet_libraries


@contextmanager
def failing_as(what: str) -> Generator[None]:
    try:
        with quiet_libraries():
            yield
    except PhasebakeError:
        raise
    except Exception as error:  # the libraries raise many kinds for a damaged checkpoint
        raise InputError(f"{what}: {' '.join(str(error).split())[:300]}") from error
