"""The licence that a model's card states."""

from contextlib import suppress
from typing import Any

import yaml
from huggingface_hub import metadata_load

from ..quiet import quiet_libraries
from .download import DownloadNeeded
from .hub import Repository, home_of

UNKNOWN = "unknown"


def licence_of(model: Any, repository: Repository | None, original: str | None = None) -> str:
    """`original` is that of the weights that the model descends from, which a card cannot lift."""
    repository = repository or home_of(model)
    own = _on_card(repository) or (getattr(model, "pretrained_cfg", None) or {}).get("license")
    if own and original and own.lower() != original.lower():
        own = f"{own}; for the weights that it descends from, {original}"
    else:
        own = original or own or UNKNOWN
    if repository and repository.adapter:
        return f"{own}; for the adapter, {_on_card(repository.adapter) or UNKNOWN}"
    return own


def _on_card(repository: Repository | None) -> str | None:
    # A card that cannot be had or read stops no export.
    with suppress(DownloadNeeded, OSError, ValueError, yaml.YAMLError), quiet_libraries():
        if repository and (card := repository.optional_file("README.md")):
            fields = metadata_load(card) or {}
            names = fields.get("license_name") or fields.get("license")
            parts = [*(names if isinstance(names, list) else [names]), fields.get("license_link")]
            return " ".join(", ".join(str(part) for part in parts if part).split()) or None
    return None
