"""From a short name, hub id, folder or file to a checkpoint on disk."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from phasebake.runtime.base.files import StrPath
from phasebake.runtime.errors import InputError, PhasebakeError

from .download import download, download_beside, download_if_any, is_cached, no_such_model

CONFIG_NAME = "config.json"
ADAPTER_CONFIG_NAME = "adapter_config.json"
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
    file: Path | None = None
    """Set where the checkpoint is one file of tensors, with no config."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """What the user added to its name, as in FILE.pth:heads=6."""
    adapter: "Repository | None" = None
    """To be merged into these weights."""

    @property
    def source(self) -> "Repository":
        """The one that the user named."""
        return self.adapter or self

    @property
    def full_name(self) -> str:
        return ":".join([self.location, *map("=".join, self.settings.items())])

    def check_settings(self, *known: str) -> None:
        if unknown := [name for name in self.settings if name not in known]:
            raise InputError(
                f"{self.location} has no setting {unknown[0]}. It takes: {', '.join(known) or 'none'}."
            )

    @property
    def config(self) -> dict[str, Any]:
        return {} if self.file else self.read_json(CONFIG_NAME)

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

    def optional_file(self, name: str) -> Path | None:
        if self.origin == "hub":
            download_if_any(self.folder, self.location, name, self.asked_revision)
        return self.folder / name if not self.file and (self.folder / name).is_file() else None

    def optional_json(self, name: str) -> dict[str, Any]:
        return self.read_json(name) if self.optional_file(name) else {}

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


def split_settings(name: StrPath) -> tuple[StrPath, dict[str, str]]:
    found = re.fullmatch(r"(.+?)((?::\w+=[^:]*)+)", str(name))
    if not found or Path(name).expanduser().exists():
        return name, {}
    bare = found[1] if isinstance(name, str) else Path(found[1])
    return bare, dict(re.findall(r":(\w+)=([^:]*)", found[2]))


def locate(name: StrPath, short_names: Mapping[str, str], revision: str | None = None) -> Repository:
    """For an adapter it gives the base model, which carries the adapter."""
    name, settings = split_settings(name)
    found = replace(_locate(name, short_names, revision), settings=settings)
    if found.file:
        return found
    if not (found.folder / ADAPTER_CONFIG_NAME).is_file():
        found.check_settings("mean", "std")
        return found
    found.check_settings("base", "mean", "std")
    config, way_out = found.read_json(ADAPTER_CONFIG_NAME), f"Name it: --backbone {found.location}:base=MODEL"
    if not (named := settings.get("base") or config.get("base_model_name_or_path")):
        raise InputError(f"The adapter {found.location} does not record its base model. {way_out}")
    try:
        base = _locate(str(named), short_names, None if "base" in settings else config.get("revision"))
    except InputError as error:
        raise InputError(f"Cannot find the base model of the adapter: {error} {way_out}") from error
    if base.file or not (base.folder / CONFIG_NAME).is_file():
        raise InputError(
            f"The adapter's base, {base.location}, is not a model with a {CONFIG_NAME}. {way_out}"
        )
    resolved = {"base": base.location} if "base" in settings else {}
    return replace(base, adapter=replace(found, settings=settings | resolved))


def home_of(model: Any) -> Repository | None:
    """The checkpoint that a transformers model says it was loaded from, if it can still be had."""
    with suppress(PhasebakeError):
        if name := getattr(getattr(model, "config", None), "name_or_path", None):
            return _locate(name, {}, None)
    return None


def _locate(name: StrPath, short_names: Mapping[str, str], revision: str | None) -> Repository:
    """A short name wins over a folder of that name; write ./NAME for the folder."""
    if isinstance(name, str) and name.lower() in short_names:
        name = short_names[name.lower()]
    elif (path := Path(name).expanduser()).is_dir():
        return Repository("folder", str(path.resolve()), None, path.resolve())
    elif path.is_file():
        if (
            path.name in (CONFIG_NAME, ADAPTER_CONFIG_NAME, *WEIGHT_FILES)
            and (path.parent / CONFIG_NAME).exists()
        ):
            raise InputError(f"{name} is a file. Give the folder that holds config.json and the weights.")
        return Repository("folder", str(path.resolve()), None, path.resolve().parent, file=path.resolve())
    elif path.suffix in (".pth", ".pt"):
        raise InputError(f"There is no file {name}.")
    if not isinstance(name, str) or name.count("/") != 1 or name[0] in "./~":
        raise InputError(
            f"The backbone {str(name)!r} is not a folder, a file, a hub id (OWNER/NAME) "
            f"or one of: {', '.join(short_names)}."
        )
    if (config := _download_config(name, revision)) is None:
        raise no_such_model(name, revision)
    return Repository("hub", name, config.parent.name, config.parent, revision)


def _download_config(name: str, revision: str | None) -> Path | None:
    # Offline, the cache cannot say that an adapter has no config.json, so ask for the adapter's first.
    if is_cached(name, ADAPTER_CONFIG_NAME, revision):
        return download(name, ADAPTER_CONFIG_NAME, revision)
    return download(name, CONFIG_NAME, revision) or download(name, ADAPTER_CONFIG_NAME, revision)
