"""Check an export's options before any slow step. Each takes a flag's text or Python values."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

from phasebake.runtime.base.lists import spell_choices, split_list
from phasebake.runtime.base.sizes import Size, format_size, parse_size
from phasebake.runtime.bundle.folder import SUPPORTED_K
from phasebake.runtime.bundle.manifest import FLOAT_NCHW, INPUT_FORMS, Phase, Task
from phasebake.runtime.bundle.precisions import PRECISIONS, Precision
from phasebake.runtime.errors import InputError

from .checkpoints.preprocessing import Normalisation
from .method.variant import ZOOM

MAX_PIXELS = 2048 * 2048
MAX_BATCH = 64
MAX_PHASES = 64
SCALES = (0.25, 4)


def read_ks(k: int | str | Sequence[int]) -> list[int]:
    items = [str(item) for item in split_list(k)]
    if not items or not set(items) <= set(map(str, SUPPORTED_K)):
        raise InputError(f"K must be among 1, 2, 4, 8 and 16; got {k!r}. For other sets, give --phases.")
    return sorted(set(map(int, items)))


def read_phases(phases: str | Sequence[Sequence[int]]) -> list[Phase]:
    """Text is `dx,dy` pairs between spaces or semicolons, or `dx:dy` pairs between commas."""
    pairs: list[Any] = []
    if not isinstance(phases, str):
        pairs = list(phases)
    else:
        pair = r"\(?\s*(-?\d{1,6})\s*[,:]\s*(-?\d{1,6})\s*\)?"
        if re.fullmatch(r"[\s,;\[\]]*", re.sub(pair, "", phases)):
            pairs = [(int(dx), int(dy)) for dx, dy in re.findall(pair, phases)]
    if not pairs or not all(_is_pair(item) for item in pairs):
        raise InputError(f'{phases!r} is not a list of phases. Write dx,dy pairs, such as "0,0 7,7".')
    if len(pairs) > MAX_PHASES:
        raise InputError(f"{len(pairs)} phases are too many; the limit is {MAX_PHASES}.")
    return [(int(dx), int(dy)) for dx, dy in pairs]


def read_sizes(size: Any) -> list[Size]:
    items = [size] if _is_pair(size) else split_list(size)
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


def read_precision(precision: str) -> Precision:
    if precision.lower() not in PRECISIONS:
        raise InputError(f"The precision must be {spell_choices(PRECISIONS)}; got {precision!r}.")
    return PRECISIONS[precision.lower()]


def read_batch(batch: int, max_batch: int | None) -> tuple[int, bool]:
    """The most images in a run, and whether a run may have fewer."""
    check_count("--batch", batch, MAX_BATCH)
    check_count("--max-batch", max_batch, MAX_BATCH)
    if max_batch is None:
        return batch, False
    if batch != 1:
        raise InputError("Give either --batch, for exactly that many images, or --max-batch, not both.")
    return max_batch, max_batch > 1


def is_planar(input_form: str) -> bool:
    if str(input_form).lower() not in INPUT_FORMS:
        raise InputError(f"--input must be {spell_choices(INPUT_FORMS)}; got {input_form!r}.")
    return input_form.lower() == FLOAT_NCHW


def read_outputs(outputs: str | Sequence[str] | None, task: Task) -> tuple[str, ...]:
    usual = ("dense", "labels") if task == "segmentation" else ("dense",)
    if outputs is None:
        return usual
    names, possible = split_list(outputs), (*usual, "variance")
    if not names or not set(names) <= set(possible):
        raise InputError(f"The outputs for {task} are among {', '.join(possible)}; got {outputs!r}.")
    if set(names) == {"variance"}:  # nothing to validate or predict by itself: it adds to the usual outputs
        return possible
    return tuple(name for name in possible if name in names)


def read_depth_range(depth_range: str | Sequence[float]) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        near, far = map(float, split_list(depth_range))
        if 0 <= near < far < math.inf:
            return near, far
    raise InputError(f"{depth_range!r} is not a depth range. Write MIN,MAX in metres, such as 0.001,10.")


def read_normalisation(mean: Any, std: Any, is_loaded: bool) -> Normalisation | None:
    if mean is None and std is None:
        return None
    if not is_loaded:
        raise InputError(
            "mean and std go with a loaded model; a checkpoint's come from its own files. "
            "To replace those, add :mean=R,G,B:std=R,G,B to its name."
        )
    if mean is None or std is None:
        raise InputError("Give both mean and std, or neither.")
    return Normalisation.of(mean, std)


def check_class_names(names: Any) -> None:
    is_list = isinstance(names, Sequence) and not isinstance(names, str)
    if names is not None and not (is_list and all(isinstance(name, str) and name for name in names)):
        raise InputError(f"class_names is a list with a name for each class; got {names!r}.")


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


def _is_pair(value: Any) -> bool:
    return isinstance(value, Sequence) and len(value) == 2 and all(isinstance(x, Integral) for x in value)
