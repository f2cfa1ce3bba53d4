"""Write a matplotlib figure."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from PIL import Image
from PIL.PdfParser import PdfParser

from phasebake.runtime.base.extras import require
from phasebake.runtime.base.files import atomic_path
from phasebake.runtime.errors import InputError

from .replacing import check_replaceable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DPI = 130
MAKER = "phasebake"
_MARKS: dict[str, dict[str, Any]] = {
    ".png": {"metadata": {"Software": MAKER}},
    ".jpg": {"pil_kwargs": {"comment": MAKER}},
    ".jpeg": {"pil_kwargs": {"comment": MAKER}},
    ".svg": {"metadata": {"Creator": MAKER}},
    ".pdf": {"metadata": {"Creator": MAKER}},
}
FIGURE_SUFFIXES = tuple(_MARKS)


def check_figure_path(flag: str, path: Path) -> Path:
    """Call this before the slow work that the figure shows."""
    require("eval", "Drawing", "matplotlib")
    path = path.expanduser()
    if path.suffix.lower() not in FIGURE_SUFFIXES or path.is_dir():
        raise InputError(f"{flag} must be a file ending in {', '.join(FIGURE_SUFFIXES)}; got {path}.")
    check_replaceable(flag, path, "a plot of phasebake's", _is_figure)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _is_figure(path: Path) -> bool:
    with suppress(Exception):  # each reader raises its own kinds for a file that it cannot parse
        return _maker_of(path) == MAKER
    return False


def _maker_of(path: Path) -> object:
    """From the file's own metadata: a document that holds one of our figures holds that one's mark too."""
    if path.suffix.lower() == ".svg":
        return ElementTree.parse(path).findtext("{*}metadata/{*}RDF/{*}Work/{*}creator/{*}Agent/{*}title")
    if path.suffix.lower() == ".pdf":
        with path.open("rb") as file, PdfParser(f=file) as document:
            return document.info.Creator
    with Image.open(path, formats=("PNG", "JPEG")) as image:
        return image.info["Software"] if image.format == "PNG" else image.info["comment"].decode()


def save_figure(figure: "Figure", path: Path) -> None:
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=DPI, **_MARKS[path.suffix.lower()])
