"""From a short name, hub id or folder to a checkpoint on disk."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import huggingface_hub
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils.tqdm import tqdm

from ...runtime.errors import InputError, PhasebakeError

_BY_FOLDER = "or download it elsewhere and give its folder to --backbone."


class _BarIfSlow(tqdm):
    """A model that is already cached shows no bar."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"delay": 1.0})


@dataclass(frozen=True)
class Repository:
    """A checkpoint whose config is at hand. The weights come later, once the config is known to be usable."""

    origin: Literal["hub", "folder"]
    location: str
    revision: str | None
    folder: Path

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
        return self.read_json(name) if (self.folder / name).is_file() else {}

    def fetch_weights(self) -> Path:
        if self.origin == "hub":
            return _download(self.location, self.revision, ["*.json", "*.safetensors"])
        return self.folder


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
    folder = _download(name, revision, ["*.json"])
    return Repository("hub", name, folder.name, folder)


def _download(repo: str, revision: str | None, patterns: list[str]) -> Path:
    try:
        folder = huggingface_hub.snapshot_download(
            repo, revision=revision, allow_patterns=patterns, tqdm_class=_BarIfSlow
        )
        return Path(folder)
    except hub_errors.GatedRepoError as error:
        ungated = " `--backbone dinov3` takes timm's copy, which is not gated." if "dinov3" in repo else ""
        raise InputError(
            f"{repo} is gated. Request access at https://huggingface.co/{repo}, "
            f"then run `hf auth login`.{ungated}"
        ) from error
    except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError) as error:
        raise InputError(
            f"{repo} is neither a folder nor a model on the hub. Check the spelling; "
            f"if it is private, run `hf auth login`; {_BY_FOLDER}"
        ) from error
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        cause = str(error.__cause__ or error).strip().split("\n")[0]
        raise PhasebakeError(
            f"Cannot download {repo} ({cause}). Check the network and HF_HUB_OFFLINE, {_BY_FOLDER}"
        ) from error
