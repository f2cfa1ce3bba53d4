"""Keep the libraries' warnings and progress bars off the terminal."""

import logging
import sys
import warnings
from collections.abc import Generator
from contextlib import ExitStack, contextmanager


@contextmanager
def quiet_libraries() -> Generator[None]:
    with ExitStack() as undo, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        # transformers is slow to import, and other libraries' models do without it.
        if (bars := sys.modules.get("transformers.utils.logging")) and bars.is_progress_bar_enabled():
            undo.callback(bars.enable_progress_bar)
            bars.disable_progress_bar()
        yield
