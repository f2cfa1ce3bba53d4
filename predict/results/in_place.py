"""A result that is written under its visible names, so that a run which is cut short leaves what it made."""

import logging
import os
from collections.abc import Collection, Generator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import count
from typing import Any

from phasebake.runtime.base.files import naming_failures, write_atomic
from phasebake.runtime.base.scratch import locked

from ..video.growing import GrowingFile
from .records import RECORD_SUFFIX, Job, owned_files, read_record, record_text
from .staging import staged_result

logger = logging.getLogger("phasebake")

_UNFINISHED = ".unfinished"


class InPlace:
    """It takes a name that no file has, so it replaces nothing. From `begin` on, `job` has that name."""

    def __init__(self, job: Job, source: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        self.job, self._source, self._settings = job, source, settings
        self.facts: dict[str, Any] = {"frames": 0}
        self.suffixes: Collection[str] = ()
        self.taken: list[Job] = []
        """The names that it found in use."""

    def begin(self, suffixes: Collection[str]) -> None:
        """Take the name, for files that end so."""
        self.job.out.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            job = replace(self.job, name=self.job.name + f"-{number}" * (number > 1))
            if not any(os.path.lexists(job.path(suffix)) for suffix in suffixes):
                with suppress(FileExistsError), closing(GrowingFile(job.path(RECORD_SUFFIX))) as record:
                    record.write(self._record(job, suffixes, is_finished=False).encode())
                    record.commit()  # of two runs, only one can
                    self.job, self.suffixes = job, suffixes
                    return
            self.taken.append(job)

    def save_record(self, is_finished: bool = False) -> None:
        write_atomic(self.job.path(RECORD_SUFFIX), self._record(self.job, self.suffixes, is_finished))

    def _record(self, job: Job, suffixes: Collection[str], is_finished: bool) -> str:
        files = {path.name: path.stat().st_size if path.exists() else 0 for path in map(job.path, suffixes)}
        mark = {} if is_finished else {"unfinished": True}
        return record_text(self._source, {"settings": self._settings, "files": files} | self.facts | mark)


@contextmanager
def result_in_place(job: Job, source: Mapping[str, Any], settings: Mapping[str, Any]) -> Generator[InPlace]:
    """Its record says `unfinished` until the caller saves it as finished."""
    result = InPlace(job, source, settings)
    try:
        with naming_failures(job.path(".*")):
            yield result
    except BaseException:
        if result.suffixes:
            with suppress(OSError):  # on a full disk, the record of a moment ago stays
                result.save_record()
            logger.warning("The frames so far are kept in %s.", result.job.path(".*"))
        raise


@contextmanager
def video_result(job: Job, source: Mapping[str, Any], settings: Mapping[str, Any]) -> Generator[InPlace]:
    """Written as NAME.unfinished, beside any earlier result, which it replaces only once it is whole."""
    job.out.mkdir(parents=True, exist_ok=True)
    unfinished, folder = replace(job, name=job.name + _UNFINISHED), job.out.resolve()
    with locked(folder, wait=True), result_in_place(unfinished, source, settings) as result:
        yield result
        with staged_result(job, source, settings) as staging:
            staging.paths |= {suffix: result.job.path(suffix) for suffix in result.suffixes}
            staging.facts |= result.facts
    result.job.path(RECORD_SUFFIX).unlink(missing_ok=True)
    result.job = staging.job
    with locked(folder, wait=False) as is_alone:  # else another run may still be writing them
        for attempt in result.taken if is_alone and "promised_frames" not in result.facts else ():
            _remove_if_superseded(attempt, source, settings)


def _remove_if_superseded(attempt: Job, source: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    """A whole result holds every frame of an attempt with the same input and settings."""
    record = read_record(attempt.path(RECORD_SUFFIX))
    if record.get("unfinished") and (record["input"], record.get("settings")) == (source, settings):
        for path in [path for path in attempt.out.iterdir() if path.name in owned_files(record)]:
            path.unlink()
        attempt.path(RECORD_SUFFIX).unlink()
