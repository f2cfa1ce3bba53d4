"""Find a data set's files and splits."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath

from ....runtime.errors import InputError
from ....runtime.media.listing import IMAGE_SUFFIXES, report_passed_over, why_passed_over
from ..documents import YAML_SUFFIXES, read_text
from ..names import some
from .layout import Split

logger = logging.getLogger("phasebake")

SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation", "test")}
ANY_SPLIT = frozenset(name for names in SPLIT_NAMES.values() for name in names)
_CLASS_FILES = (
    "labelmap.txt",
    "label_colors.txt",
    "class_dict.csv",
    "_classes.csv",
    "class_names.txt",
    "classes.txt",
)
# Labels and their lists lie among the images in many layouts.
_EXPECTED_SUFFIXES = (".json", ".txt", ".csv", ".cache", *YAML_SUFFIXES)


def existing_folder(path: Path) -> Path:
    path = path.expanduser().absolute()
    if not path.is_dir():
        raise InputError(f"There is no folder {path}.")
    return path


def list_files(folder: Path, suffixes: Collection[str], report: bool = False) -> list[Path]:
    """Those at any depth."""
    reasons = dict(_walk(folder, suffixes))
    if report:
        report_passed_over(
            {p: why for p, why in reasons.items() if why and p.suffix.lower() not in _EXPECTED_SUFFIXES}
        )
    return [path for path, reason in reasons.items() if not reason]


def image_files(folder: Path) -> list[Path]:
    files = list_files(folder, IMAGE_SUFFIXES, report=True)
    if not files:
        raise InputError(f"{folder} holds no images.")
    return files


def _walk(folder: Path, suffixes: Collection[str]) -> Iterator[tuple[Path, str | None]]:
    for path in sorted(existing_folder(folder).iterdir()):
        if path.name.startswith(".") or not path.is_dir():
            yield path, why_passed_over(path, suffixes)
        elif not folder.resolve().is_relative_to(path.resolve()):  # a link to a folder above would never end
            yield from _walk(path, suffixes)


def composed(name: str) -> str:
    """macOS and Linux spell accents differently."""
    return unicodedata.normalize("NFC", name)


def stem_in(folder: Path, path: Path) -> str:
    return composed(path.relative_to(folder).with_suffix("").as_posix())


def by_key(files: Iterable[Path], key_of: Callable[[Path], str]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in files:
        first = found.setdefault(composed(key_of(path)), path)
        if first != path:
            raise InputError(f"{first} and {path} have the same name, so they cannot be paired. Remove one.")
    return found


def by_stem(files: Iterable[Path], folder: Path) -> dict[str, Path]:
    return by_key(files, lambda path: stem_in(folder, path))


def written_parts(path: str) -> tuple[str, ...]:
    """Of a path in a file, which may be from any system."""
    return PureWindowsPath(composed(path.strip())).parts


class ImageFinder:
    """Finds the image that a label file names by a path from another folder or machine."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for path in files:
            self._by_name[composed(path.name)].append(path)

    def find(self, written: str, source: Path) -> Path | None:
        """The one whose path ends most like it, and of those the least deep."""
        parts = written_parts(written)

        def rank(path: Path) -> tuple[int, int]:
            own = Path(composed(str(path))).parts
            return -sum(own[-n:] == parts[-n:] for n in range(1, len(parts) + 1)), len(own)

        found = sorted(self._by_name.get(parts[-1] if parts else "", ()), key=rank)
        if len(found) > 1 and rank(found[0]) == rank(found[1]):
            raise InputError(
                f"{source} names {written}, which may be {found[0]} or {found[1]}. "
                "Give --images the folder that it is in."
            )
        return found[0] if found else None


def read_list(path: Path) -> list[str]:
    """A file with a name a line."""
    lines = (line.strip() for line in read_text(path).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def class_file_in(folder: Path, names: Sequence[str] = _CLASS_FILES) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def choose_split(choices: Mapping[str, Path], split: Split, remedy: str) -> Path:
    """`choices` are by their names in lower case. One alone serves, unless it is the other split."""
    chosen = next((choices[name] for name in SPLIT_NAMES[split] if name in choices), None)
    if chosen is None and len(choices) == 1 and not choices.keys() & ANY_SPLIT:
        (chosen,) = choices.values()
    if chosen is None:
        paths = list(choices.values())
        raise InputError(f"{paths[0].parent} has no {split} split, only {some_files(paths)}. {remedy}")
    logger.info("The %s split is %s.", "training" if split == "train" else "validation", chosen)
    return chosen


def some_files(paths: Sequence[Path]) -> str:
    return some([path.name for path in paths], 5)


def report_unlabelled(images: Iterable[Path], labelled: Collection[Path], why: str) -> None:
    report_passed_over({path: why for path in images if path not in labelled})
