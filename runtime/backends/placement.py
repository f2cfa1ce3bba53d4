"""Where the user wants a bundle to run."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..files import StrPath


@dataclass(frozen=True)
class Placement:
    """Where to run, and where engines may come from. With neither `gpu` nor `cpu`, `auto` may take either."""

    gpu: int | None = None
    cpu: bool = False
    cache_dir: Path | None = None
    allow_host_code: bool = False

    @classmethod
    def of(cls, device: int | str | None, cache_dir: StrPath | None, allow_host_code: bool) -> "Placement":
        folder = None if cache_dir is None else Path(cache_dir).expanduser()
        if device is None or str(device) == "cpu":
            return cls(None, device is not None, folder, allow_host_code)
        match = re.fullmatch(r"cuda|(?:cuda:)?(\d+)", str(device))
        if not match:
            raise InputError(f"{device!r} is not a device. Give cpu, cuda, cuda:N or a GPU's number.")
        return cls(int(match[1] or 0), False, folder, allow_host_code)
