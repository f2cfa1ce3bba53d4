"""Check the folder for the results, and choose the name of each."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from phasebake.common.text import folded
from phasebake.runtime.base.files import digest_of
from phasebake.runtime.base.scratch import clear_leftovers
from phasebake.runtime.errors import InputError

from .records import RECORD_SUFFIX, Job, identity, read_record

# File systems take 255 bytes, and the suffixes need some.
_LONGEST_NAME = 200


def results_folder(out: Path) -> Path:
    """`--out`, which need not be there yet."""
    out = out.expanduser()
    clear_leftovers(out)
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"--out must be a folder, and {nearest} is a file.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write to {nearest}. Give another --out.")
    return out


def name_jobs(sources: Sequence[Path], out: Path, suffixes: Sequence[str]) -> list[Job]:
    """Give each input a name whose files are neither another input's, of any run, nor anyone else's."""
    present = list(out.iterdir()) if out.is_dir() else []
    taken = {folded(path.name) for path in present}
    records = [(p, record) for p in present if p.name.endswith(RECORD_SUFFIX) and (record := read_record(p))]
    records = [(path, record) for path, record in records if not record.get("unfinished")]
    # An input whose result had to move has two records, and the later one counts.
    records.sort(key=lambda pair: pair[0].stat().st_mtime_ns)
    earlier = {record["input"]["path"]: path.name.removesuffix(RECORD_SUFFIX) for path, record in records}

    def is_free(name: str) -> bool:
        return taken.isdisjoint(folded(name + suffix) for suffix in (RECORD_SUFFIX, *suffixes))

    def claim(name: str) -> None:
        # Two names can meet only in the record, or in arrays: "a" + ".variance.npy", "a.variance" + ".npy".
        arrays = (suffix for suffix in suffixes if suffix.endswith(".npy"))
        taken.update(folded(name + suffix) for suffix in (RECORD_SUFFIX, *arrays))

    for name in earlier.values():
        claim(name)
    stems = Counter(folded(source.stem) for source in sources)
    whole_names = Counter(folded(source.name) for source in sources)
    jobs = []
    for source in sources:
        # Where inputs are alike, none gets the short name, which would not tell which it is.
        alike = (stems[folded(source.stem)] > 1) + (whole_names[folded(source.name)] > 1)
        name = earlier.get(identity(source)) or next(filter(is_free, candidate_names(source, alike)))
        claim(name)
        jobs.append(Job(source, out, name))
    return jobs


def candidate_names(source: Path, skipped: int = 0) -> Iterator[str]:
    with_kind = source.stem + source.suffix.replace(".", "-")
    names = [source.stem, with_kind, f"{source.parent.resolve().name}-{with_kind}".lstrip(".")]
    names = [_shortened(name) for name in names]
    yield from names[skipped:]
    yield from (f"{names[-1]}-{digest_of(ascii(identity(source)), attempt)[:6]}" for attempt in count())


def _shortened(name: str) -> str:
    while len(os.fsencode(name)) > _LONGEST_NAME:
        name = name[:-1]
    return name
