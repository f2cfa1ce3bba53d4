"""Where the user wants a bundle to run."""

import re
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

from ..base.files import StrPath
from ..errors import InputError

MAX_THREADS = 1024


@dataclass(frozen=True)
class Placement:
    """Where to run, and where engines may come from. With neither `gpu` nor `cpu`, `auto` may take either."""

    gpu: int | None = None
    cpu: bool = False
    cache_dir: Path | None = None
    allow_host_code: bool = False
    threads: int | None = None
    """On a CPU. None leaves it to the library, which takes one for each core."""

    @classmethod
    def of(
        cls,
        device: int | str | None,
        cache_dir: StrPath | None,
        allow_host_code: bool,
        threads: int | None = None,
    ) -> "Placement":
        if threads is not None and not (isinstance(threads, Integral) and 1 <= threads <= MAX_THREADS):
            raise InputError(f"--threads must be a whole number from 1 to {MAX_THREADS}; got {threads!r}.")
        cpu, gpu = str(device) == "cpu", re.fullmatch(r"cuda|(?:cuda:)?(\d+)", str(device))
        if not (device is None or cpu or gpu):
            raise InputError(f"{device!r} is not a device. Give cpu, cuda, cuda:N or a GPU's number.")
        folder = None if cache_dir is None else Path(cache_dir).expanduser()
        return cls(int(gpu[1] or 0) if gpu else None, cpu, folder, allow_host_code, threads and int(threads))

    def with_threads(self, identity: str) -> str:
        """A CPU session's identity. A latency holds only for the threads that it was measured with."""
        return identity if self.threads is None else f"{identity}, {self.threads} threads"


ANYWHERE = Placement()
