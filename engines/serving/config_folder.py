"""Write a server's config and the files that it needs, in a folder that may hold the user's files too.

The config lists the files, and is in place before any of them. So wherever a run is killed, the next one
knows what is phasebake's, and no server finds old files mixed with new ones.
"""

import filecmp
import json
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from phasebake.runtime.base.scratch import clear_leftovers, scratch_path
from phasebake.runtime.errors import InputError

HEADING = "# Written by phasebake."
_LIST = "# Its files: "


@dataclass(frozen=True)
class ConfigFolder:
    config: Path
    settings: str
    files: Mapping[str, Path | bytes]
    """What to copy or write, by its path from the config's folder."""
    unlisted: Callable[[str], Iterable[str] | None]
    """The files of a config that has no list, given its text. None if it is not phasebake's."""

    @property
    def contents(self) -> dict[Path, Path | bytes]:
        """The config is first."""
        text = f"{HEADING}\n{_LIST}{json.dumps(list(self.files))}\n{self.settings}"
        files = {self.config.parent / name: content for name, content in self.files.items()}
        return {self.config: text.encode(), **files}

    def written_earlier(self) -> list[Path]:
        """The config that is there, if it is phasebake's, and those of its files that are there."""
        if not self.config.is_file():
            return []
        text = self.config.read_text(encoding="utf-8", errors="replace")
        listed = next((line for line in text.splitlines() if line.startswith(_LIST)), None)
        try:
            names = map(str, json.loads(listed.removeprefix(_LIST))) if listed else self.unlisted(text)
        except (ValueError, TypeError) as error:
            raise InputError(f"The list of files in {self.config} is damaged. Remove that line.") from error
        if names is None:
            return []
        inside = (name for name in map(Path, names) if not name.is_absolute() and ".." not in name.parts)
        return [self.config, *filter(Path.is_file, (self.config.parent / name for name in inside))]


def write_folders(out: Path, folders: Sequence[ConfigFolder], force: bool) -> None:
    """Each is `out`, or lies in it. Nothing changes until all of them are ready to move into place."""
    contents = {path: content for folder in folders for path, content in folder.contents.items()}
    earlier = [path for folder in folders for path in folder.written_earlier()]
    _check_replaceable(contents, earlier, force)
    out.mkdir(parents=True, exist_ok=True)
    clear_leftovers(out)
    with scratch_path(out, folder=True) as staging:
        staged = {path: staging / str(index) for index, path in enumerate(contents)}
        for path, content in contents.items():
            try:
                if isinstance(content, Path):
                    shutil.copyfile(content, staged[path])
                else:
                    staged[path].write_bytes(content)
            except OSError as error:  # it would name a hidden file
                raise OSError(error.errno, error.strerror, str(path)) from error
        for path in set(earlier) - {folder.config for folder in folders}:
            path.unlink()
            if path.parent != out and not any(path.parent.iterdir()) and not path.parent.is_symlink():
                path.parent.rmdir()
        for path, ready in staged.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(ready, path)


def _check_replaceable(contents: Mapping[Path, Path | bytes], earlier: Sequence[Path], force: bool) -> None:
    for blocker in (p for path in contents for p in path.parents if p.exists() and not p.is_dir()):
        raise InputError(f"{blocker} is a file, where a folder is needed. Give another --out.")
    present = [path for path in contents if path.exists()]
    changed = [path for path in present if not _holds(path, contents[path])]
    for path in (path for path in changed if path not in earlier):
        raise InputError(f"{path} exists, and phasebake did not write it. Move it, or give another --out.")
    # What a killed run left is only completed, which loses nothing.
    if not force and (changed or len(present) == len(contents)):
        path = (changed or present)[0]
        raise InputError(f"{path} exists. --force replaces it, with any edits; or give another --out.")


def _holds(path: Path, content: Path | bytes) -> bool:
    if not path.is_file():
        return False
    if isinstance(content, Path):
        return filecmp.cmp(path, content, shallow=False)
    return path.stat().st_size == len(content) and path.read_bytes() == content
