"""Read the value of one option, from a flag's text or from Python. options.py has what goes with what."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from numbers import Integral, Real
from operator import index
from typing import Any

from phasebake.common.lists import split_list
from phasebake.runtime.base.sizes import Size, format_size, parse_size
from phasebake.runtime.bundle.folder import SUPPORTED_K
from phasebake.runtime.bundle.manifest import Phase, Task
from phasebake.runtime.bundle.precisions import PRECISIONS, Precision
from phasebake.runtime.errors import InputError, spell_choices

from .method.variant import ZOOM

MAX_PIXELS = 2048 * 2048
FRAME_SIDES = (16, 8192)
MAX_PHASES = 64
SCALES = (0.25, 4)


def read_ks(k: int | str | Sequence[int]) -> list[int]:
    items = [str(item) for item in split_list(k)]
    if not items or not set(items) <= set(map(str, SUPPORTED_K)):
        raise InputError(f"K must be among 1, 2, 4, 8 and 16; got {k!r}. For other sets, give --phases.")
    return sorted(set(map(int, items)))


def read_phases(phases: str | Sequence[Sequence[int]]) -> tuple[Phase, ...]:
    """Text is `dx,dy` pairs between spaces."""
    listed: tuple[Phase, ...] = ()
    with suppress(TypeError, ValueError):
        pairs = (map(int, pair.split(",")) for pair in phases.split()) if isinstance(phases, str) else phases
        listed = tuple((index(dx), index(dy)) for dx, dy in pairs)
    if not listed:
        raise InputError(f'{phases!r} is not a list of phases. Write dx,dy pairs, such as "0,0 7,7".')
    if len(listed) > MAX_PHASES:
        raise InputError(f"{len(listed)} phases are too many; the limit is {MAX_PHASES}.")
    if twice := [phase for phase in listed if listed.count(phase) > 1]:
        raise InputError(f"The phase {twice[0]} is listed twice.")
    return listed


def read_sizes(size: Any) -> list[Size]:
    is_pair = isinstance(size, Sequence) and len(size) == 2 and all(isinstance(x, Integral) for x in size)
    items: list[Any] = [size] if is_pair else split_list(size)
    if isinstance(size, str) and len(items) == 2 and all(item.isdigit() for item in items):
        raise InputError(f"{size!r} could be one size or two. Write HEIGHTxWIDTH, such as {'x'.join(items)}.")
    sizes = list(dict.fromkeys(parse_size(item) for item in items or [size]))
    for height, width in sizes:
        if height * width > MAX_PIXELS:
            raise InputError(
                f"{format_size((height, width))} is too large: the limit is 2048x2048 pixels in all. "
                "Export a smaller size, and predict with --sizing tile."
            )
    return sizes


def read_frame_size(frame: Any) -> Size:
    size = parse_size(frame)
    if not all(FRAME_SIDES[0] <= side <= FRAME_SIDES[1] for side in size):
        raise InputError(
            f"A --frame's sides run from {FRAME_SIDES[0]} to {FRAME_SIDES[1]}; got {format_size(size)}."
        )
    return size


def read_precision(precision: str) -> Precision:
    check_choice("--precision", str(precision).lower(), PRECISIONS)
    return PRECISIONS[precision.lower()]


def read_outputs(outputs: str | Sequence[str] | None, task: Task | None) -> tuple[str, ...]:
    """While the task is unknown, those of any task are taken."""
    usual = ("dense", "labels") if task in ("segmentation", None) else ("dense",)
    if outputs is None:
        return usual
    names, possible = split_list(outputs), (*usual, "variance")
    if not names or not set(names) <= set(possible):
        raise InputError(
            f"--outputs for {task or 'any task'} are among {', '.join(possible)}; got {outputs!r}."
        )
    if set(names) == {"variance"}:  # nothing to validate or predict by itself: it adds to the usual outputs
        return possible
    return tuple(name for name in possible if name in names)


def read_depth_range(depth_range: str | Sequence[float]) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        near, far = map(float, split_list(depth_range))
        if 0 <= near < far < math.inf:
            return near, far
    raise InputError(f"{depth_range!r} is not a depth range. Write MIN,MAX in metres, such as 0.001,10.")


def check_class_names(names: Any) -> None:
    is_list = isinstance(names, Sequence) and not isinstance(names, str)
    if names is not None and not (is_list and all(isinstance(name, str) and name for name in names)):
        raise InputError(f"class_names is a list with a name for each class; got {names!r}.")


def check_choice(flag: str, value: str | None, choices: Collection[str]) -> None:
    if value not in (None, *choices):
        raise InputError(f"{flag} must be {spell_choices(choices)}; got {value!r}.")


def check_count(flag: str, value: int | None, limit: int) -> None:
    if value is not None and not (isinstance(value, Integral) and 1 <= value <= limit):
        raise InputError(f"{flag} must be a whole number from 1 to {limit}; got {value!r}.")


def check_refine(refine: float | None) -> None:
    if refine is not None and not (isinstance(refine, Real) and 0 < float(refine) <= ZOOM**2):
        raise InputError(
            f"--refine is the zoomed tokens for each patch: above 0 and at most {ZOOM**2}, such as 0.5; "
            f"got {refine!r}."
        )


def check_scale(scale: float, sizes: Sequence[Size]) -> None:
    if not (isinstance(scale, Real) and SCALES[0] <= float(scale) <= SCALES[1]):
        raise InputError(f"--scale must be from {SCALES[0]} to {SCALES[1]}; got {scale!r}.")
    for size in sizes:
        if math.prod(size) * scale**2 > MAX_PIXELS:
            raise InputError(
                f"{format_size(size)} at scale {scale:g} is too large: the limit is 2048x2048 pixels in all."
            )
