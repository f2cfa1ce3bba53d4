"""`NAME.result.json`: it says whose result NAME is, how to read it, and whether it is whole."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from phasebake.runtime.base.files import digest_of
from phasebake.runtime.bundle.manifest import ModelInfo
from phasebake.runtime.errors import InputError

FORMAT = "phasebake-result"
FORMAT_VERSION = 1
RECORD_SUFFIX = ".result.json"


@dataclass(frozen=True)
class Job:
    """An input, and the name of its result in the folder `out`."""

    source: Path
    out: Path
    name: str

    def path(self, suffix: str) -> Path:
        return self.out / (self.name + suffix)

    def is_done(self, settings: Mapping[str, Any]) -> bool:
        """Whether this very input has a whole result, made with these settings."""
        record = read_record(self.path(RECORD_SUFFIX))
        with suppress(OSError, InputError, KeyError, AttributeError):
            return (
                (record["input"], record["settings"]) == (describe_input(self.source), settings)
                and "promised_frames" not in record
                and all((self.out / name).stat().st_size == size for name, size in record["files"].items())
            )
        return False


def record_text(source: Mapping[str, Any], fields: Mapping[str, Any]) -> str:
    head = {"format": FORMAT, "format_version": FORMAT_VERSION, "input": source}
    return json.dumps({**head, **fields}, indent=1) + "\n"


def model_digest(graph_digest: str, model: ModelInfo) -> str:
    """Stored records hold it, so the fields and their spelling must never change."""

    def spelled(record: object, names: str, between: str = ", ") -> str:
        return between.join(f"{name}={getattr(record, name)!r}" for name in names.split())

    source = spelled(model.source, "origin location library revision licence weights_sha256")
    own = spelled(model, "task patch_size mean std class_names", " ")
    depth = model.depth and f"Depth({spelled(model.depth, 'unit range inverse average')})"
    return digest_of(graph_digest, f"source=Source({source}) {own} depth={depth}", *model.class_colours)


def identity(source: Path) -> str:
    return str(source.parent.resolve() / source.name)


def describe_input(source: Path) -> dict[str, Any]:
    try:
        status = source.stat()
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error
    return {"path": identity(source), "bytes": status.st_size, "modified_ns": status.st_mtime_ns}


def is_result(path: Path) -> bool:
    """Whether an earlier run wrote this file, so that results are not taken for inputs."""
    stems = (re.fullmatch(rf"(.+){end}", path.name) for end in (r"\.[a-z-]+\.\w+", r"\.npy"))
    for name in (match[1] for match in stems if match):
        record = read_record(path.with_name(name + RECORD_SUFFIX))
        if record and path.name in {name + RECORD_SUFFIX, *owned_files(record)}:
            return True
    return False


def owned_files(record: Mapping[str, Any]) -> set[str]:
    """The files that runs of a record's input have written, with any options."""
    return {*record.get("files", ()), *record.get("other_files", ())}


def read_record(path: Path) -> dict[str, Any]:
    """The record, or nothing if the file is not one."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(path.read_bytes())
        if record["format"] == FORMAT and isinstance(record["input"]["path"], str):
            owned_files(record)
            return record
    return {}
