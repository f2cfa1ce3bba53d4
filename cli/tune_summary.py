"""The table and the few lines that `tune` ends with."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from phasebake.evaluation.accuracy.report import SCORES, change_text, milliseconds_text, score_text
from phasebake.runtime.base.pixels import RGB, PixelForm
from phasebake.runtime.base.sizes import format_size
from phasebake.training.tuning.report import FrameTimes, TuneReport

from .output import print_table

_PATHS = {"host": "on the host", "baked": "in the graph"}


def print_tuned(report: TuneReport, out: Path, where: list[str]) -> None:
    """`where` holds the flags that `predict` must be given too."""
    headline, chosen = report.headline, report.chosen
    print_table(
        ["", SCORES[headline][0], "against K=1 [95% interval]", "latency", ""],
        (
            [
                report.label(row),
                score_text(row.scores, headline),
                change_text(row.change, headline),
                "~" * (not row.timed) + milliseconds_text(row.latency_ms),
                "chosen" if row.chosen else "" if row.fits else "too slow",
            ]
            for row in report.rows
        ),
        f"{len(report.held_out)} held-out images, at {format_size(report.size)} on {report.backend}",
    )
    if not all(row.timed for row in report.rows):
        print("~ marks a latency that was estimated from the timed graphs.")
    if plain := report.plain:
        fastest, slowest = (milliseconds_text(end(plain.timings_ms)) for end in (min, max))
        print(f"The plain model took from {fastest} to {slowest}, in {len(plain.timings_ms)} timings.")
    if report.layers:
        print(f"The bundle has a {report.head} head, fitted on all {report.images} images.")
    for what, reason in report.left_out.items():
        print(f"Left out {what}: {reason}")
    print(f"Wrote {out}: {chosen.name}, in {chosen.arithmetic}. It agrees with PyTorch.")
    print(f"It takes {milliseconds_text(chosen.latency_ms)} here, of {report.max_latency_ms:g} ms allowed.")
    if report.frame:
        print(*_frame_lines(report.frame), sep="\n")
    else:
        print("That is the graph alone. --frame HxW counts a camera's frame, in and out, too.")
    print(f"To try it: {shlex.join(['phasebake', 'predict', str(out), 'PHOTO', '--out', 'results', *where])}")


def _frame_lines(frame: FrameTimes) -> Iterator[str]:
    form, outputs = PixelForm(frame.pixels, frame.yuv), " and ".join(frame.outputs)
    yield f"That is from a {format_size(frame.size)} frame in {form} to its {outputs} at that size."
    times = (f"{_PATHS[path]} it takes {ms:.1f} ms" for path, ms in frame.path_ms.items())
    yield f"The {frame.path} path won: with the frame scaled {', and '.join(times)}."
    keywords = f', pixels="{form.name}"' * (form != RGB) + f', yuv="{form.yuv}"' * bool(form.yuv)
    yield f"From Python: predictor(frame{keywords}).{frame.outputs[-1]}"
