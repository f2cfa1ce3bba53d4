"""`NAME.result.json`: written last, it says whose result NAME is, how to read it, and that it is whole."""

import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from ..files import atomic_path, digest_of, write_atomic

FORMAT = "phasebake-result"
FORMAT_VERSION = 1
RECORD_SUFFIX = ".result.json"
# File systems take 255 bytes, and the suffixes need some.
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Job:
    source: Path
    out: Path
    name: str

    def path(self, suffix: str) -> Path:
        return self.out / (self.name + suffix)

    def is_done(self, settings: Mapping[str, Any]) -> bool:
        """Whether this very input has a whole result, made with these settings."""
        record = _read(self.path(RECORD_SUFFIX))
        with suppress(OSError, KeyError, AttributeError):
            return (record["input"], record["settings"]) == (describe_input(self.source), settings) and all(
                (self.out / name).stat().st_size == length for name, length in record["files"].items()
            )
        return False


@dataclass
class Staging:
    """A result's files under hidden names, and what its record will say of them."""

    job: Job
    stack: ExitStack
    paths: dict[str, Path] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)

    def path(self, suffix: str) -> Path:
        self.paths[suffix] = self.stack.enter_context(atomic_path(self.job.path(suffix)))
        return self.paths[suffix]


@contextmanager
def staged_result(job: Job, source: Mapping[str, Any], settings: Mapping[str, Any]) -> Generator[Staging]:
    """Nothing is replaced unless the block succeeds. `source` describes the input before it was read."""
    head = {"format": FORMAT, "format_version": FORMAT_VERSION, "input": source}
    with ExitStack() as stack:
        staging = Staging(job, stack)
        yield staging
        files = {job.name + suffix: path.stat().st_size for suffix, path in staging.paths.items()}
        # While the files move into place, the record claims the name and vouches for nothing.
        write_atomic(job.path(RECORD_SUFFIX), json.dumps(head))
    record = head | {"settings": settings, "files": files} | staging.facts
    write_atomic(job.path(RECORD_SUFFIX), json.dumps(record, indent=1) + "\n")


def describe_input(source: Path) -> dict[str, Any]:
    status = source.stat()
    return {"path": _identity(source), "bytes": status.st_size, "modified_ns": status.st_mtime_ns}


def is_result(path: Path) -> bool:
    """Whether an earlier run wrote this picture or video, so that results are not taken for inputs."""
    match = re.fullmatch(r"(.+)\.[a-z-]+\.(?:png|mp4|mkv)", path.name)
    return match is not None and bool(_read(path.with_name(match[1] + RECORD_SUFFIX)))


def name_jobs(sources: Sequence[Path], out: Path, suffixes: Sequence[str]) -> list[Job]:
    """Give each input a name whose files are neither another input's, of any run, nor anyone else's."""
    present = list(out.iterdir()) if out.is_dir() else []
    taken = {_folded(path.name) for path in present}
    earlier = {
        record["input"]["path"]: path.name.removesuffix(RECORD_SUFFIX)
        for path in present
        if path.name.endswith(RECORD_SUFFIX) and (record := _read(path))
    }

    def is_free(name: str) -> bool:
        return taken.isdisjoint(_folded(name + suffix) for suffix in (RECORD_SUFFIX, *suffixes))

    def claim(name: str) -> None:
        # Two names can meet only in the record, or in arrays: "a" + ".variance.npy", "a.variance" + ".npy".
        arrays = (suffix for suffix in suffixes if suffix.endswith(".npy"))
        taken.update(_folded(name + suffix) for suffix in (RECORD_SUFFIX, *arrays))

    for name in earlier.values():
        claim(name)
    stems = Counter(_folded(source.stem) for source in sources)
    whole_names = Counter(_folded(source.name) for source in sources)
    jobs = []
    for source in sources:
        # Where inputs are alike, none gets the short name, which would not tell which it is.
        alike = (stems[_folded(source.stem)] > 1) + (whole_names[_folded(source.name)] > 1)
        name = earlier.get(_identity(source)) or next(filter(is_free, _candidates(source, alike)))
        claim(name)
        jobs.append(Job(source, out, name))
    return jobs


def _candidates(source: Path, skipped: int) -> Iterator[str]:
    with_kind = source.stem + source.suffix.replace(".", "-")
    names = [source.stem, with_kind, f"{source.parent.resolve().name}-{with_kind}".lstrip(".")]
    names = [_shortened(name) for name in names]
    yield from names[skipped:]
    yield from (f"{names[-1]}-{digest_of(ascii(_identity(source)), attempt)[:6]}" for attempt in count())


def _shortened(name: str) -> str:
    while len(os.fsencode(name)) > _LONGEST_NAME:
        name = name[:-1]
    return name


def _folded(name: str) -> str:
    """Some file systems tell neither case nor the encodings of an accent apart."""
    return unicodedata.normalize("NFC", name).casefold()


def _identity(source: Path) -> str:
    return str(source.parent.resolve() / source.name)


def _read(path: Path) -> dict[str, Any]:
    """The record, or nothing if the file is not one."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(path.read_bytes())
        if record["format"] == FORMAT and isinstance(record["input"]["path"], str):
            return record
    return {}
