"""Which folders and files are a data set's splits, and the one that a command takes."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from phasebake.common.listing import report_passed_over
from phasebake.runtime.errors import InputError

from ..names import some
from .layout import Pair, Split

logger = logging.getLogger("phasebake")

GIVE_FOLDER = "Give --images the folder to read."
SERVING: Mapping[Split, tuple[str, str]] = {"train": ("train", "trainval"), "val": ("val", "test")}
"""The splits that serve for fitting and for scoring, the better first."""
_SPLIT_OF_WORD = {
    "train": "train", "training": "train", "trainval": "trainval",
    "val": "val", "valid": "val", "validation": "val", "test": "test", "testing": "test",
}  # fmt: skip
_SPLIT_NAME = re.compile(rf"({'|'.join(_SPLIT_OF_WORD)})(?:[-_ ]?(?:\d{{4}}|set|data|images))?")


def split_named(name: str) -> str | None:
    """Of a folder, list or key such as `Valid`, `train2017` or `test_set`, but not `train_station`."""
    found = _SPLIT_NAME.fullmatch(name.lower())
    return found and _SPLIT_OF_WORD[found[1]]


def split_mentioned(name: str) -> str | None:
    """Of a file such as `instances_val2017`."""
    words = re.findall("[a-z]+", re.sub("train[-_ +]val", "trainval", name.lower()))
    return next((_SPLIT_OF_WORD[word] for word in reversed(words) if word in _SPLIT_OF_WORD), None)


def nearest_split(folders: Sequence[str]) -> str | None:
    """That of a path which ends as `val`, `val/images` or `val/clip1` do."""
    return next(filter(None, map(split_named, reversed(folders[-2:]))), None)


def split_folder(image: Path, root: Path) -> Path | None:
    """The folder below `root` that puts the image in a split."""
    folders = image.parts[len(root.parts) : -1]
    return next((root.joinpath(*folders[: n + 1]) for n, f in enumerate(folders) if split_named(f)), None)


def split_below(image: Path, root: Path) -> str | None:
    folder = split_folder(image, root)
    return folder and split_named(folder.name)


def announce(split: Split, places: Iterable[Path]) -> None:
    shown = some([str(place) for place in places], 5)
    logger.info("The %s split is %s.", "training" if split == "train" else "validation", shown)


def choose_split(choices: Mapping[Path, str | None], split: Split, remedy: str) -> Path:
    """`choices` have the splits that their names give. One alone, and of no split, serves for both."""
    if list(choices.values()) == [None]:
        return next(iter(choices))
    chosen = _serving(choices, split, next(iter(choices)).parent, remedy)
    if len(chosen) > 1:
        raise InputError(f"{chosen[0]} and {chosen[1]} may each be the {split} split. {remedy}")
    announce(split, chosen)
    return chosen[0]


def split_folders(folder: Path) -> dict[Path, str | None]:
    return {f: name for f in sorted(folder.iterdir()) if (name := split_named(f.name)) and f.is_dir()}


def pairs_of_split(pairs: Sequence[Pair], root: Path, split: Split) -> tuple[Pair, ...]:
    """All of them, unless some images lie in a folder of training images below `root`."""
    folder_of = {image: split_folder(image, root) for image, _ in pairs}
    folders = {folder: split_named(folder.name) for folder in folder_of.values() if folder}
    training = [folder for folder, name in folders.items() if name in SERVING["train"]]
    if not training:
        return tuple(pairs)
    others = [image for image, folder in folder_of.items() if folder is None]
    if others and len(training) == len(folders):
        raise InputError(
            f"{training[0]} may be the training split, but {others[0]} is in no split. {GIVE_FOLDER} "
            f"To read them all, rename {training[0].name}."
        )
    chosen = dict.fromkeys(_serving(folders, split, root, GIVE_FOLDER))
    announce(split, chosen)
    report_passed_over(dict.fromkeys(others, "in no split"))
    return tuple(pair for pair in pairs if folder_of[pair.image] in chosen)


def report_overlap(source: Path, shared: Collection[object]) -> None:
    if shared:
        logger.warning(
            "%d of these images are both trained on and scored, as %s lists them. A score on them says "
            "nothing of new images.",
            *(len(shared), source),
        )


def _serving(choices: Mapping[Path, str | None], split: Split, place: Path, remedy: str) -> list[Path]:
    for wanted in SERVING[split]:
        if found := [path for path, name in choices.items() if name == wanted]:
            return found
    raise InputError(f"{place} has no {split} split, only {some([p.name for p in choices], 5)}. {remedy}")
