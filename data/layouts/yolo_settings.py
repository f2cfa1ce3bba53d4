"""The images that YOLO's data.yaml lists for each split."""

import logging
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from phasebake.common.listing import IMAGE_SUFFIXES
from phasebake.runtime.errors import InputError

from ..documents import read_yaml
from .files import image_files, list_files, read_list
from .layout import Split
from .paths import Disk, Parts, in_other_splits, written_parts
from .splits import GIVE_FOLDER, SERVING, announce, report_overlap, split_named

logger = logging.getLogger("phasebake")

SETTINGS_FILES = ("data.yaml", "data.yml", "dataset.yaml")
_NOTHING = ("", "~", "null", "Null", "NULL", [])


class _Place(NamedTuple):
    path: Path
    written: Parts
    guessed: bool
    """Nothing is there as written, and `path` only ends alike."""


class _Listed(NamedTuple):
    image: _Place
    folder: Path
    """The one that is listed, or else the image's own."""
    entry: _Place


def listed_images(settings: Path, images: Path, split: Split) -> dict[Path, Path] | None:
    """The split's images, each with its listed folder. None where `images` is to be read as it is."""
    splits = _Splits(settings, images)
    if not splits.entries:
        return None
    others: list[_Listed] = []
    with suppress(InputError):  # that split need not be on this machine
        others = splits.listed("train" if split == "val" else "val")
    if splits.has_root(images):
        own = splits.listed(split, report=True)
    elif not (own := _inside(images, splits, split, others)):
        return None
    shared = _shared(settings, own, others)
    entries = dict.fromkeys(one.entry for one in own)
    for entry in entries:
        if entry.guessed:
            logger.info("%s names %s, which is not there.", settings, "/".join(entry.written))
    announce(split, (entry.path for entry in entries))
    report_overlap(settings, shared)
    return dict(sorted((one.image.path, one.folder) for one in own))


def _inside(images: Path, splits: "_Splits", split: Split, others: list[_Listed]) -> list[_Listed]:
    """A folder that the user gave may be one split's, or hold several."""
    try:
        return [one for one in splits.listed(split) if one.image.path.is_relative_to(images)]
    except InputError:
        training = {one.image.path for one in others if one.image.path.is_relative_to(images)}
        if split == "val" and 0 < len(training) < len(list_files(images, IMAGE_SUFFIXES)):
            raise
        return []


def _shared(settings: Path, own: list[_Listed], others: list[_Listed]) -> set[Path]:
    """The images that the file puts in both splits. A guess must not lead to those of another entry."""
    written = defaultdict(set)
    for one in own + others:
        written[one.image.path].add(one.image.written)
    for one in own:
        if one.image.guessed and len(written[one.image.path]) > 1:
            raise InputError(
                f"{settings} leads to {'/'.join(one.image.written)}, which is not there. "
                f"{one.image.path} ends alike, but is listed under another path. Correct the path."
            )
    sure = {one.image.path for one in others if not one.image.guessed or len(written[one.image.path]) == 1}
    return sure & {one.image.path for one in own}


class _Splits:
    def __init__(self, settings: Path, images: Path) -> None:
        self._settings, self._disk = settings, Disk()
        content = read_yaml(settings)
        pairs = content.items() if isinstance(content, dict) else ()
        values = {key.lower(): value for key, value in pairs if value not in _NOTHING}
        self.entries = {
            name: self._paths(key, value)
            for key, value in reversed(values.items())
            if (name := split_named(key))
        }
        self._root = self._paths("path", values.get("path", "."))[0]
        root = self._disk.as_written(self._root, [settings.parent])
        self._bases = [root, settings.parent] if root else [settings.parent]
        if self._count_found([images]) > self._count_found(self._bases):
            self._bases = [images]  # the file is kept apart from its data

    def has_root(self, folder: Path) -> bool:
        return any(base.resolve().is_relative_to(folder.resolve()) for base in self._bases)

    def listed(self, split: Split, report: bool = False) -> list[_Listed]:
        name = next((name for name in SERVING[split] if name in self.entries), None)
        if name is None:
            raise InputError(f"{self._settings} has no {split} split. {GIVE_FOLDER}")
        found = []
        for written in self.entries[name]:
            entry = self._needed(written, self._settings, self._bases)
            if entry.path.is_dir():
                for path in image_files(entry.path, report):
                    parts = entry.written + path.relative_to(entry.path).parts
                    found.append(_Listed(_Place(path, parts, entry.guessed), entry.path, entry))
            else:
                for line in read_list(entry.path):
                    image = self._needed(line, entry.path, [entry.path.parent, *self._bases])
                    found.append(_Listed(image, image.path.parent, entry))
        if not found:
            raise InputError(f"The {split} split of {self._settings} lists no image.")
        return found

    def _paths(self, key: str, value: object) -> list[str]:
        paths = value if isinstance(value, list) else [value]
        if not all(isinstance(path, str) and path for path in paths):
            raise InputError(f"{self._settings}: `{key}` must be a path, or a list of paths.")
        return [str(path) for path in paths]

    def _count_found(self, bases: list[Path]) -> int:
        return sum(bool(self._locate(path, bases)) for paths in self.entries.values() for path in paths)

    def _needed(self, written: str, source: Path, bases: list[Path]) -> _Place:
        if found := self._locate(written, bases):
            return found
        raise InputError(f"{source} names {written}, which is not in {bases[0]}.")

    def _locate(self, written: str, bases: list[Path]) -> _Place | None:
        parts = written_parts(written)
        if found := self._disk.as_written(written, bases):
            return _Place(found, parts, guessed=False)
        # Roboflow writes a `..` too many, and other paths are those of the machine that wrote them.
        whole = [part for part in written_parts(self._root) + parts if part != ".."]
        for start in range(len(whole)):
            for found in filter(None, (self._disk.follow(base, whole[start:]) for base in bases)):
                if not in_other_splits(*(p if found.is_dir() else p[:-1] for p in (whole, found.parts))):
                    return _Place(found, parts, guessed=True)
        return None
