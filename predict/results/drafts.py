"""A result while it is written, and how its files get their names. None replaces a file that is not its own.

An image's files are staged under hidden names. Those of a video or a stream grow under visible ones, so that
a run which is cut short leaves what it made.
"""

import logging
import os
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from phasebake.runtime.base.files import naming_failures, write_atomic
from phasebake.runtime.base.scratch import locked, scratch_path

from ..video.growing import GrowingFile
from .naming import candidate_names
from .records import RECORD_SUFFIX, Job, owned_files, read_record, record_text

logger = logging.getLogger("phasebake")


@dataclass
class Draft:
    job: Job
    """Under the name that the files have, once they have one."""
    source: Mapping[str, Any]
    """The input, as it was before it was read."""
    settings: Mapping[str, Any]
    facts: dict[str, Any] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    """Where each is now, by its suffix."""
    found_taken: list[Job] = field(default_factory=list)

    def take_free_name(self, suffixes: Collection[str]) -> None:
        """For files that end so. No file has the name yet, so they replace nothing."""
        self.job.out.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            job = replace(self.job, name=self.job.name + f"-{number}" * (number > 1))
            files = {suffix: job.path(suffix) for suffix in suffixes}
            if not any(map(os.path.lexists, files.values())):
                with suppress(FileExistsError), closing(GrowingFile(job.path(RECORD_SUFFIX))) as record:
                    record.write(self._record(job, files, unfinished=True).encode())
                    record.commit()  # of two runs, only one can
                    self.job, self.files = job, files
                    return
            self.found_taken.append(job)

    def save_record(self, **more: object) -> None:
        write_atomic(self.job.path(RECORD_SUFFIX), self._record(self.job, self.files, **more))

    def publish(self, wanted: Job) -> None:
        """Move the files into place together, over nothing but this input's own earlier result."""
        # Another run, or the user, may have taken the name since it was chosen.
        jobs = (replace(wanted, name=name) for name in chain([wanted.name], candidate_names(wanted.source)))
        job = next(filter(self._claim, jobs))
        claimed = owned_files(read_record(job.path(RECORD_SUFFIX)))
        others = sorted(claimed - {job.name + suffix for suffix in self.files})
        record = self._record(job, self.files, **({"other_files": others} if others else {}))
        for suffix, path in self.files.items():
            path.replace(job.path(suffix))
        write_atomic(job.path(RECORD_SUFFIX), record)
        self.job = job

    def _claim(self, job: Job) -> bool:
        """Create each file that is not this input's already. Of two runs, only one can."""
        earlier = read_record(job.path(RECORD_SUFFIX))
        if earlier and (earlier["input"]["path"] != self.source["path"] or earlier.get("unfinished")):
            return False
        present = {name for name in owned_files(earlier) if (job.out / name).is_file()}
        new = [job.path(suffix) for suffix in self.files if job.name + suffix not in present]
        with suppress(FileExistsError), ExitStack() as undo:
            for path in new if earlier else [job.path(RECORD_SUFFIX), *new]:
                path.touch(exist_ok=False)
                undo.callback(path.unlink, missing_ok=True)
            # While the files move into place, the record claims them and vouches for nothing.
            claimed = sorted(present | {path.name for path in new})
            write_atomic(job.path(RECORD_SUFFIX), record_text(self.source, {"other_files": claimed}))
            undo.pop_all()
            return True
        return False

    def _record(self, job: Job, files: Mapping[str, Path], **more: object) -> str:
        sizes = {job.name + end: path.stat().st_size if path.exists() else 0 for end, path in files.items()}
        return record_text(self.source, {"settings": self.settings, "files": sizes} | self.facts | more)


@contextmanager
def staged(draft: Draft) -> Generator[Callable[[str], Path]]:
    """Gives a hidden path for each suffix. Nothing is replaced unless the block succeeds."""
    job = draft.job
    job.out.mkdir(parents=True, exist_ok=True)
    with naming_failures(job.path(".*")), ExitStack() as stack:

        def hidden_path(suffix: str) -> Path:
            draft.files[suffix] = stack.enter_context(scratch_path(job.out, job.path(suffix).suffix))
            return draft.files[suffix]

        yield hidden_path
        draft.publish(job)


@contextmanager
def kept_if_cut_short(draft: Draft) -> Generator[None]:
    try:
        with naming_failures(draft.job.path(".*")):
            yield
    except BaseException:
        if draft.files:
            with suppress(OSError):  # on a full disk, the record of a moment ago stays
                draft.save_record(unfinished=True)
            logger.warning("The frames so far are kept in %s.", draft.job.path(".*"))
        raise


@contextmanager
def unfinished_until_whole(draft: Draft) -> Generator[None]:
    """Written as NAME.unfinished, beside any earlier result, which it replaces only once it is whole."""
    job, draft.job = draft.job, replace(draft.job, name=f"{draft.job.name}.unfinished")
    job.out.mkdir(parents=True, exist_ok=True)
    with locked(job.out.resolve(), wait=True), kept_if_cut_short(draft):
        yield
        unfinished = draft.job
        draft.publish(job)
    unfinished.path(RECORD_SUFFIX).unlink(missing_ok=True)
    with locked(job.out.resolve(), wait=False) as is_alone:  # else another run may still be writing them
        for attempt in draft.found_taken if is_alone and "promised_frames" not in draft.facts else ():
            _remove_if_superseded(attempt, draft)


def _remove_if_superseded(attempt: Job, whole: Draft) -> None:
    """A whole result holds every frame of an attempt with the same input and settings."""
    record = read_record(attempt.path(RECORD_SUFFIX))
    is_alike = (record.get("input"), record.get("settings")) == (whole.source, whole.settings)
    if is_alike and record.get("unfinished"):
        for path in [path for path in attempt.out.iterdir() if path.name in owned_files(record)]:
            path.unlink()
        attempt.path(RECORD_SUFFIX).unlink()
