"""Class names: which are the same, and which mean background or void."""

import re
import unicodedata
from collections.abc import Sequence

BACKGROUND = "background"
_VOID_NAMES = frozenset({"void", "ignore", "ignored", "unlabelled", "unlabeled"})


def loosely(name: str) -> str:
    """Without the case, spaces and joining marks that differ from tool to tool."""
    bare = re.sub(r"[\s_/-]", "", unicodedata.normalize("NFC", name).casefold())
    return BACKGROUND if bare == "bg" else bare


def means_void(name: str) -> bool:
    return loosely(name) in _VOID_NAMES


def find_name(name: str, names: Sequence[str]) -> int | None:
    """Its place, unless it has none or several."""
    for spelling in (str, str.casefold, loosely):
        wanted = spelling(name)
        places = [place for place, other in enumerate(names) if spelling(other) == wanted]
        if len(places) == 1:
            return places[0]
    return None


def some(entries: Sequence[str], shown: int) -> str:
    more = f" and {len(entries) - shown} more" if len(entries) > shown else ""
    return ", ".join(entries[:shown]) + more
