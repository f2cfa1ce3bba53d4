"""Fetch a hub model's files one by one, by name. Mirrors serve files, and often no listing of them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils.tqdm import tqdm

from phasebake.runtime.errors import InputError, PhasebakeError

BY_FOLDER = "or download it elsewhere and give its folder to --backbone."


class DownloadNeeded(PhasebakeError):
    """A file is not in the cache, and the hub did not say whether it has one."""


class _BarIfSlow(tqdm):
    """A small file shows no bar."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"delay": 1.0})


def download(repo: str, name: str, revision: str | None) -> Path | None:
    """The cached file, in a folder named for its commit. None if the hub has no such file."""
    try:
        return Path(huggingface_hub.hf_hub_download(repo, name, revision=revision, tqdm_class=_BarIfSlow))
    except hub_errors.GatedRepoError as error:
        raise InputError(
            f"{repo} is gated. Request access at https://huggingface.co/{repo}, then run `hf auth login`. "
            "The short names, such as `--backbone dinov3`, are not gated."
        ) from error
    except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError) as error:
        raise no_such_model(repo) from error
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        cause = error.__cause__ or error
        # A mirror's 404 lacks the header that the client tells a missing file by.
        if getattr(getattr(cause, "response", None), "status_code", None) == 404:
            return None
        reason = str(cause).strip().split("\n")[0]
        raise DownloadNeeded(
            f"A download is needed: the cache has no {name} of {repo}, and it cannot be fetched ({reason}). "
            f"Check the network and HF_HUB_OFFLINE, {BY_FOLDER}"
        ) from error


def is_cached(repo: str, name: str, revision: str | None) -> bool:
    with suppress(hub_errors.HFValidationError):  # the download says what is wrong with the name
        return isinstance(huggingface_hub.try_to_load_from_cache(repo, name, revision=revision), str)
    return False


def download_beside(snapshot: Path, repo: str, name: str, revision: str | None) -> bool:
    """Bring another file of the same commit into its folder. False if the commit has no such file.

    `revision` is the one that led to the commit. It is tried first, since a mirror may know only branches.
    """
    if (snapshot / name).is_file():
        return True
    path = download(repo, name, revision)
    if path is not None and path != snapshot / name:  # the branch has moved on
        path = download(repo, name, snapshot.name)
        if path != snapshot / name:
            raise PhasebakeError(f"{repo} changed while it was being downloaded. Run the command again.")
    return path is not None


def download_if_any(snapshot: Path, repo: str, name: str, revision: str | None) -> None:
    """`download_beside` for a file that many models lack. Offline, "absent" must have been heard before."""
    # The client keeps this mark only when the hub's 404 names a commit, which a mirror's does not.
    absent = snapshot.parents[1] / ".no_exist" / snapshot.name / name
    try:
        found = download_beside(snapshot, repo, name, revision)
    except DownloadNeeded:
        if not absent.exists():
            raise
        return
    if not found:
        with suppress(OSError):  # the cache may be read-only
            absent.parent.mkdir(parents=True, exist_ok=True)
            absent.touch()


def no_such_model(repo: str, revision: str | None = None) -> InputError:
    at = f" at revision {revision}" if revision else ""
    return InputError(
        f"{repo} is neither a folder nor a model on the hub{at}. Check the spelling; "
        f"if it is private, run `hf auth login`; {BY_FOLDER}"
    )
