"""List a data set's files, and pair them by name."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from phasebake.common.listing import IMAGE_SUFFIXES, report_passed_over, why_passed_over
from phasebake.common.text import composed, folded
from phasebake.runtime.errors import InputError

from ..documents import YAML_SUFFIXES, read_text
from ..names import some
from .paths import tidy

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
    path = tidy(path)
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


def image_files(folder: Path, report: bool = True) -> list[Path]:
    files = list_files(folder, IMAGE_SUFFIXES, report)
    if not files:
        raise InputError(f"{folder} holds no images.")
    return files


def _walk(folder: Path, suffixes: Collection[str]) -> Iterator[tuple[Path, str | None]]:
    for path in sorted(existing_folder(folder).iterdir()):
        if path.name.startswith(".") or not path.is_dir():
            yield path, why_passed_over(path, suffixes)
        elif not folder.resolve().is_relative_to(path.resolve()):  # a link to a folder above would never end
            yield from _walk(path, suffixes)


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


def respelled(files: Mapping[str, Path], keys: Collection[str]) -> dict[str, Path]:
    """`files`, each under the one of `keys` that differs from its own only in case, where no other does."""
    spare, strays = defaultdict(list), defaultdict(list)
    for key in set(keys) - files.keys():
        spare[folded(key)].append(key)
    for key in files.keys() - set(keys):
        strays[folded(key)].append(key)
    new = {own[0]: spare[form][0] for form, own in strays.items() if len(own) == len(spare[form]) == 1}
    return {new.get(key, key): path for key, path in files.items()}


def read_list(path: Path, names: Collection[str] = ()) -> list[str]:
    """A file with a name a line. One that begins with # is a comment, unless it is one of `names`."""
    lines = (line.strip() for line in read_text(path).splitlines())
    return [line for line in lines if line and (not line.startswith("#") or composed(line) in names)]


def class_file_in(folder: Path, names: Sequence[str] = _CLASS_FILES) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def some_files(paths: Sequence[Path]) -> str:
    return some([path.name for path in paths], 5)


def report_unlabelled(images: Iterable[Path], labelled: Collection[Path], why: str) -> None:
    report_passed_over({path: why for path in images if path not in labelled})
