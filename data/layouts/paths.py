"""Find what a path in a label file names. What is there as written comes before any look-alike."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from phasebake.common.text import composed, folded
from phasebake.runtime.errors import InputError

from .splits import nearest_split, split_below, split_folder, split_folders, split_named

Parts = tuple[str, ...]


def written_parts(path: str) -> Parts:
    """Of a path in a file, which may be from any system."""
    return tuple(part for part in re.split(r"[\\/]", path) if part not in ("", "."))


def tidy(path: Path) -> Path:
    """Absolute and with no `..`, so that it can be compared. Links after the last `..` keep their names."""
    parts = path.expanduser().absolute().parts
    after = max((n + 1 for n, part in enumerate(parts) if part == ".."), default=0)
    return Path(os.path.realpath(Path(*parts[:after])), *parts[after:]) if after else Path(*parts)


def in_other_splits(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two folders' paths name different splits, so that neither can stand for the other."""
    return len({nearest_split(first), nearest_split(second)} - {None}) == 2


class Disk:
    """Follows paths whatever their case or Unicode form, and lists each folder at most once."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def follow(self, place: Path, parts: Iterable[str]) -> Path | None:
        for part in parts:
            if not os.path.exists(place / part):  # noqa: PTH110 (Path's raises for a name too long)
                alike = self._listing(place).get(folded(part), [])
                alike = [name for name in alike if composed(name) == composed(part)] or alike
                if len(alike) != 1:
                    return None
                (part,) = alike
            place = tidy(place / part) if part == ".." else place / part
        return place

    def as_written(self, written: str, bases: Iterable[Path]) -> Path | None:
        """From the first of `bases` that has it."""
        parts = written_parts(written)
        if anchor := Path(written).anchor:
            bases, parts = [Path(anchor)], parts[len(written_parts(anchor)) :]
        elif parts[:1] == ("~",):
            bases, parts = [Path.home()], parts[1:]
        return next(filter(None, (self.follow(base, parts) for base in bases)), None)

    def twin(self, folder: Path, part: str, replacement: str) -> Path | None:
        """The folder whose path has `replacement` in place of the last `part`, if there is one."""
        above = next((f for f in (folder, *folder.parents) if folded(f.name) == folded(part)), None)
        found = above and self.follow(
            above.parent, (*written_parts(replacement), *folder.relative_to(above).parts)
        )
        return found if found and found.is_dir() else None

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            self._listings[folder] = defaultdict(list)
            with suppress(OSError):
                for path in folder.iterdir():
                    self._listings[folder][folded(path.name)].append(path.name)
        return self._listings[folder]


def _folders_of_split(folder: Path, split: str | None) -> list[Path]:
    """Where `folder` is another split's, the folders beside it that are like it, but of `split`."""
    return [
        beside / folder.relative_to(own)
        for own in (folder, folder.parent)
        if split and split_named(own.name) not in (None, split)
        for beside, name in split_folders(own.parent).items()
        if name == split
    ]


class ImageFinder:
    """Finds the image that a label file names. `files` are those in `folder`; `split` is the label file's."""

    def __init__(self, files: Sequence[Path], folder: Path, split: str | None = None) -> None:
        self._files, self._folder, self._disk = set(files), folder, Disk()
        splits = {path: split_below(path, folder) for path in files}
        if split and split in splits.values():  # the splits can have images of one name, such as frames
            files = [path for path in files if splits[path] == split]
        self.candidates, self._homes = files, _folders_of_split(folder, split)
        own = {split_folder(path, folder) for path in files if split and splits[path] == split}
        self._split_folders = [f for one in own if one and len(own) == 1 for f in (one, one / "images")]
        self._ending_in: dict[Parts, list[Path]] = defaultdict(list)
        self._wholly: dict[Parts, list[Path]] = defaultdict(list)
        for path in files:
            parts = tuple(map(folded, path.parts[len(folder.parts) :]))
            for start in range(len(parts)):
                self._ending_in[parts[start:]].append(path)
                if all(part == "images" or split_named(part) for part in parts[:start]):
                    self._wholly[parts[start:]].append(path)

    def find(self, written: str, source: Path) -> Path | None:
        """It is outside `folder` where the path leads there."""
        bases = [self._folder, source.parent]
        if source.is_relative_to(self._folder):
            bases = [source.parent, self._folder, self._folder / "images"]
        bases = self._homes + bases
        near = [source.parent, source.parent.parent, *self._folder.parents[:2]]
        bases += near if len(written_parts(written)) > 1 else []
        named = self.as_written(written, bases + self._split_folders)
        if named is None:
            return self._look_alike(written, source, near)
        # A data set that was copied still names the place that it came from.
        copy = named not in self._files and Path(written).anchor and self._look_alike(written, source, [])
        return copy if copy and filecmp.cmp(named, copy, shallow=False) else named

    def as_written(self, written: str, bases: Iterable[Path]) -> Path | None:
        found = self._disk.as_written(written, bases)
        if found is None or found in self._files:
            return found
        if found.is_relative_to(self._folder) or not found.is_file():
            return None  # it is hidden, or no image
        return self._linked.get(found.resolve(), found)

    @cached_property
    def _linked(self) -> dict[Path, Path]:
        return {path.resolve(): path for path in sorted(self._files)}

    def _look_alike(self, written: str, source: Path, near: list[Path]) -> Path | None:
        """One path must be the end of the other: `clip1/0.png` is never `clip2/0.png`."""
        parts = tuple(part for part in written_parts(written) if part != "..")
        for start in range(len(parts)):
            end = parts[start:]
            found = (self._wholly if start else self._ending_in).get(tuple(map(folded, end)), [])
            found = [path for path in found if not in_other_splits(parts[:-1], path.parent.parts)]
            if len(found) > 1:
                found = [path for path in found if composed(path.name) == composed(end[-1])] or found
            if len(found) > 1:
                raise InputError(
                    f"{source} names {written}, which may be {found[0]} or {found[1]}. "
                    "Give --images the folder that it is in."
                )
            if found:
                return found[0]
            if len(end) > 1 and (outside := self.as_written("/".join(end), near)):
                return outside
        return None
