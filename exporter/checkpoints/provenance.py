"""What a bundle records of where its weights came from, and what stays on this machine.

A bundle is shipped, so it names a local checkpoint without its folders. The whole path is kept for the user.
"""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import platformdirs
from torch import Tensor, nn

from phasebake.runtime.base.files import digest_of, write_atomic
from phasebake.runtime.bundle.manifest import LibraryName, Source

from .hub import Repository, split_settings
from .tensor_file import tensor_digest


def describe_source(
    model: nn.Module, repository: Repository | None, library: LibraryName, licence: str | None
) -> Source:
    # Sorted digests of the values alone, since libraries rename and reorder their weights.
    digests = sorted(tensor_digest(t) for t in model.state_dict().values() if isinstance(t, Tensor))
    named = repository and repository.source
    source = Source(
        origin=named.origin if named else "module",
        location=_without_folders(named) if named else type(model).__name__,
        revision=named.revision if named else None,
        library=library,
        licence=licence,
        weights_sha256=hashlib.sha256(bytes.fromhex("".join(digests))).hexdigest(),
    )
    if named and named.full_name != source.location:
        with suppress(OSError):  # with nowhere to keep it, a later command asks for --backbone
            write_atomic(_places_folder(source) / digest_of(named.full_name), os.fsencode(named.full_name))
    return source


def known_places(source: Source) -> list[str]:
    """The full names that this user has loaded the checkpoint under, latest first."""
    with suppress(OSError):
        notes = sorted(_places_folder(source).glob("[!.]*"), key=lambda note: -note.stat().st_mtime_ns)
        return [os.fsdecode(note.read_bytes()) for note in notes]
    return []


def _places_folder(source: Source) -> Path:
    """Not in the cache, which may be cleared at any time: these cannot be made again."""
    settings = json.dumps(sorted(split_settings(source.location)[1].items()))
    key = digest_of(source.origin, source.weights_sha256, settings)
    return platformdirs.user_state_path("phasebake") / "checkpoints" / key


def _without_folders(named: Repository) -> str:
    def short(name: str) -> str:
        return Path(name).name if Path(name).is_absolute() else name

    settings = {key: short(value) for key, value in named.settings.items()}
    return replace(named, location=short(named.location), settings=settings).full_name
