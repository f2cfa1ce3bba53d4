"""Move a result's files into place together, over nothing but that input's own earlier result."""

from collections.abc import Collection, Generator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from phasebake.runtime.base.files import naming_failures, write_atomic
from phasebake.runtime.base.scratch import scratch_path

from .naming import candidate_names
from .records import RECORD_SUFFIX, Job, owned_files, read_record, record_text


@dataclass
class Staging:
    """A result's files under hidden names, and what its record will say of them.

    Once they are in place, `job` has the name that they got.
    """

    job: Job
    stack: ExitStack
    paths: dict[str, Path] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)

    def path(self, suffix: str) -> Path:
        self.paths[suffix] = self.stack.enter_context(scratch_path(self.job.out, Path(f"a{suffix}").suffix))
        return self.paths[suffix]


@contextmanager
def staged_result(job: Job, source: Mapping[str, Any], settings: Mapping[str, Any]) -> Generator[Staging]:
    """Nothing is replaced unless the block succeeds. `source` describes the input before it was read."""
    job.out.mkdir(parents=True, exist_ok=True)
    with naming_failures(job.path(".*")), ExitStack() as stack:
        staging = Staging(job, stack)
        yield staging
        # Another run, or the user, may have taken the name since it was chosen.
        jobs = (replace(job, name=name) for name in chain([job.name], candidate_names(job.source)))
        staging.job = job = next(one for one in jobs if _claim(one, source, staging.paths))
        files = {job.name + suffix: path.stat().st_size for suffix, path in staging.paths.items()}
        for suffix, path in staging.paths.items():
            path.replace(job.path(suffix))
    others = owned_files(read_record(job.path(RECORD_SUFFIX))) - set(files)
    record = {"settings": settings, "files": files} | staging.facts
    if others:
        record["other_files"] = sorted(others)
    write_atomic(job.path(RECORD_SUFFIX), record_text(source, record))


def _claim(job: Job, source: Mapping[str, Any], suffixes: Collection[str]) -> bool:
    """Create each file that is not this input's already. Of two runs, only one can."""
    earlier = read_record(job.path(RECORD_SUFFIX))
    if earlier and (earlier["input"]["path"] != source["path"] or earlier.get("unfinished")):
        return False
    present = {name for name in owned_files(earlier) if (job.out / name).is_file()}
    new = [job.path(suffix) for suffix in suffixes if job.name + suffix not in present]
    try:
        with ExitStack() as undo:
            for path in new if earlier else [job.path(RECORD_SUFFIX), *new]:
                path.touch(exist_ok=False)
                undo.callback(path.unlink, missing_ok=True)
            # While the files move into place, the record claims them and vouches for nothing.
            claimed = sorted(present | {path.name for path in new})
            write_atomic(job.path(RECORD_SUFFIX), record_text(source, {"other_files": claimed}))
            undo.pop_all()
    except FileExistsError:
        return False
    return True
