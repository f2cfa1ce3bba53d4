"""Class names: which are the same, and which mean background or void."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from phasebake.common.text import composed, printable
from phasebake.runtime.errors import InputError

BACKGROUND = "background"
_VOID_NAMES = frozenset({"void", "ignore", "ignored", "unlabelled", "unlabeled"})


def loosely(name: str) -> str:
    """Without the case, spaces and joining marks that differ from tool to tool. A last `-` is a sign."""
    bare = re.sub(r"[\s_/]|-(?!\s*$)", "", composed(name).casefold())
    return BACKGROUND if bare == "bg" else bare


def means_void(name: str) -> bool:
    return loosely(name) in _VOID_NAMES


def find_name(name: str, names: Sequence[str]) -> int | None:
    """Its place, unless it has none or several."""
    for spelling in (str, composed, str.casefold, loosely):
        wanted = spelling(name)
        places = [place for place, other in enumerate(names) if spelling(other) == wanted]
        if len(places) == 1:
            return places[0]
    return None


def told_apart(names: Mapping[int, str], groups: Mapping[int, str | None] | None = None) -> dict[int, str]:
    """A name that several numbers have gains its group, as in `leaf (healthy)`, or else its number."""
    counts = Counter(map(composed, names.values()))
    classes = {n: name for n, name in names.items() if not means_void(name) and loosely(name) != BACKGROUND}
    repeated = [number for number, name in classes.items() if counts[composed(name)] > 1]
    grouped = {number: f"{names[number]} ({(groups or {}).get(number) or number})" for number in repeated}
    counts.update(map(composed, grouped.values()))
    return dict(names) | {
        number: name if counts[composed(name)] == 1 else f"{names[number]} (id {number})"
        for number, name in grouped.items()
    }


def check_kept_apart(own: Sequence[str], used: Iterable[str], others: Sequence[str], source: str) -> None:
    """Two of a file's `own` names must not both be taken for one of the `others`, which `source` lists."""
    exact = {name: place for place, name in enumerate(others)}
    place_of = {n: exact[n] if n in exact else find_name(n, others) for n in own if not means_void(n)}
    for name in used:
        place = place_of.get(name)
        if place is None or others[place] == name or loosely(name) == BACKGROUND:
            continue
        if rivals := [other for other in place_of if other != name and place_of[other] == place]:
            raise InputError(
                f"The labels list {name!r} and {rivals[0]!r} apart, and {source} has only {others[place]!r} "
                "for both. If they are one class, spell them alike."
            )


def check_printable(name: str, source: object) -> None:
    if printable(name) != name:
        raise InputError(f"{source}: the class {name!r:.80} has a control character. Rename it.")


def some(entries: Sequence[str], shown: int) -> str:
    more = f" and {len(entries) - shown} more" if len(entries) > shown else ""
    return printable(", ".join(entries[:shown])) + more
