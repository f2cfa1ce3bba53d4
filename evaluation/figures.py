"""Write a matplotlib figure."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..runtime.errors import InputError
from ..runtime.extras import require
from ..runtime.files import atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


def check_figure_path(flag: str, path: Path) -> Path:
    """Call this before the slow work that the figure shows."""
    require("eval", "Drawing", "matplotlib")
    path = path.expanduser()
    if path.suffix.lower() not in FIGURE_SUFFIXES or path.is_dir():
        raise InputError(f"{flag} must be a file ending in {', '.join(FIGURE_SUFFIXES)}; got {path}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def save_figure(figure: "Figure", path: Path) -> None:
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=130)
