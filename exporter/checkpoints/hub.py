"""From a short name, hub id or folder to a checkpoint on disk."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ...runtime.errors import InputError
from .download import Gated, download, download_beside, download_if_any, no_such_model

CONFIG_NAME = "config.json"
# In the order that transformers and timm prefer them. An index lists the shards.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


@dataclass(frozen=True)
class Repository:
    """A checkpoint whose config is at hand. The weights come later, once the config is known to be usable."""

    origin: Literal["hub", "folder"]
    location: str
    revision: str | None
    folder: Path
    asked_revision: str | None = None
    """What was asked of the hub, where `revision` is the commit that the files came with."""

    @property
    def config(self) -> dict[str, Any]:
        return self.read_json(CONFIG_NAME)

    def read_json(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        try:
            fields = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read {path}: {error}. A checkpoint folder is what transformers' save_pretrained "
                "or timm's save_for_hf writes."
            ) from error
        if not isinstance(fields, dict):
            raise InputError(f"{path} is not a model's configuration.")
        return fields

    def optional_json(self, name: str) -> dict[str, Any]:
        if self.origin == "hub":
            download_if_any(self.folder, self.location, name, self.asked_revision)
        return self.read_json(name) if (self.folder / name).is_file() else {}

    def fetch_weights(self) -> Path:
        """The folder, once it holds one whole set of weights."""
        if self.origin == "hub":
            first = self._fetch_first_weight_file()
            shards = self.read_json(first).get("weight_map", {}).values() if first.endswith(".json") else ()
            for shard in sorted(set(shards)):
                if not self._fetch(shard):
                    raise InputError(f"{self.location} lacks {shard}, which its {first} names.")
        return self.folder

    def _fetch_first_weight_file(self) -> str:
        own = self.config.get("transformers_weights")
        names = [own] if own else WEIGHT_FILES
        cached = [name for name in names if (self.folder / name).is_file()]
        for name in cached or names:
            if self._fetch(name):
                return name
        raise InputError(f"{self.location} has no weights: it holds none of {', '.join(names)}.")

    def _fetch(self, name: str) -> bool:
        return download_beside(self.folder, self.location, name, self.asked_revision)


def locate(
    name: str | os.PathLike[str], short_names: Mapping[str, str], revision: str | None = None
) -> Repository:
    """A short name wins over a folder of that name; write ./NAME for the folder."""
    if isinstance(name, str) and name.lower() in short_names:
        name = short_names[name.lower()]
    elif (path := Path(name).expanduser()).is_dir():
        return Repository("folder", str(path.resolve()), None, path.resolve())
    elif path.is_file():
        raise InputError(f"{name} is a file. Give the folder that holds config.json and the weights.")
    if not isinstance(name, str) or name.count("/") != 1 or name[0] in "./~":
        raise InputError(
            f"The backbone {str(name)!r} is not a folder, a hub id (OWNER/NAME) "
            f"or one of: {', '.join(short_names)}."
        )
    try:
        config = download(name, CONFIG_NAME, revision)
    except Gated as error:
        if alike := next(
            (short for short in short_names if short in name and short_names[short] != name), None
        ):
            raise Gated(
                f"{error} `--backbone {alike}` takes {short_names[alike]}, which is not gated."
            ) from error
        raise
    if config is None:
        raise no_such_model(name, revision)
    return Repository("hub", name, config.parent.name, config.parent, revision)
