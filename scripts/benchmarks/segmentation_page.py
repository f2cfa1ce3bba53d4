"""Turn the results of accuracy-segmentation into its blocks of docs/accuracy.md, and the plots there."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from phasebake.common.figures import save_figure
from phasebake.evaluation import metrics

from .accuracy_page import judged, replace_blocks, table
from .segmentation_runs import (
    DATA_SETS,
    DECODER,
    FEW_IMAGES,
    LAST_BLOCK,
    LINEAR,
    ON_BASE,
    PAPER_FUSIONS,
    Run,
    every_method,
)

Results = Mapping[str, Any]
HEADER = ["mIoU", "against K=4", "Boundary@3px", "against K=4", "time"]
PROOF = """
At {settings}, on four training images, the relative L2 from PyTorch is {exact:.1e} in FP32 and
{half:.1e} in emulated FP16. TensorRT-RTX {version} builds an {gpu} engine of {kernels} kernels, with
{fused_attention} of {attention_blocks} attentions fused.
"""
SERIES = {
    DECODER: ("decoder", "crimson"),
    LINEAR: ("linear, four blocks", "tab:blue"),
    LAST_BLOCK: ("linear, last block", "black"),
}
FUSION_MARKERS = dict(zip(PAPER_FUSIONS, "x+123", strict=True))


def write_section(results: Results, docs: Path) -> None:
    def methods(runs: list[Run]) -> str:
        in_order = sorted(runs, key=lambda run: (list(SERIES).index(run.head), _ms(results, run)))
        return table(["head", "", *HEADER], ([run.head, *cells(results, run)] for run in in_order))

    seconds = (
        f"{results[f'{Run(d, DECODER).head_name}-fit']:.0f} s on {s.title}" for d, s in DATA_SETS.items()
    )
    blocks = {
        **{data: methods(every_method(data)) for data in DATA_SETS},
        "base": methods(ON_BASE),
        "few-images": table(["", "images", DECODER, LINEAR, LAST_BLOCK], _few_images(results)),
        "decoder-cost": table(
            ["classes", "", DECODER, f"against {LINEAR}", f"against {LAST_BLOCK}"], _cost(results)
        ),
        "decoder-fit": f"The whole `fit` command takes {' and '.join(seconds)}.",
        "decoder-proof": proof("K=2", results["decoder-proof"]),
    }
    replace_blocks(docs / "accuracy.md", blocks)
    for data in DATA_SETS:
        _plot(results, data, docs / f"accuracy-{data}.png")


def change(summary: metrics.Summary, own: Any, other: Any, score: str) -> str:
    if own == other:
        return "-"
    return judged(metrics.paired_changes(summary, np.array(own), np.array(other)), score)


def cells(results: Results, run: Run) -> list[str]:
    """The method, and then those under HEADER."""
    own, four = (results[f"{one.name}-score"] for one in (run, run.baseline))
    row, rounds = [run.method], results[f"{run.group}-timing"]
    for score in ("miou", "boundary_3px"):
        row += [f"{_score(results, run, score):.2f}", change(metrics.segmentation_scores, own, four, score)]
    return [*row, _ratio(rounds[run.name], rounds[run.baseline.name])]


def proof(settings: str, found: Mapping[str, Any]) -> str:
    exact, half = (
        max(check["relative_l2"] for check in found["checks"] if check["true_arithmetic"] == rounded)
        for rounded in (False, True)
    )
    return PROOF.format(settings=settings, exact=exact, half=half, **found["engine"])


def _ratio(rounds: list[float], others: list[float]) -> str:
    return f"{np.median(np.divide(rounds, others)):.2f}x"


def _ms(results: Results, run: Run) -> float:
    """By its ratio to the baseline in each round, so that a slow spell of the machine favours none."""
    own, four = (results[f"{run.group}-timing"][one.name] for one in (run, run.baseline))
    return float(np.median(np.divide(own, four)) * np.median(four))


def _score(results: Results, run: Run, score: str = "miou") -> float:
    return metrics.segmentation_scores(np.sum(results[f"{run.name}-score"], axis=0))[score]


def _few_images(results: Results) -> Iterator[list[str]]:
    for data, data_set in DATA_SETS.items():
        for count in FEW_IMAGES:
            runs = (Run(data, head, images=count) for head in (DECODER, LINEAR, LAST_BLOCK))
            yield [data_set.title, str(count), *(f"{_score(results, run):.2f}" for run in runs)]


def _cost(results: Results) -> Iterator[list[str]]:
    for classes, by_place in results["decoder-cost"].items():
        for place, ms in by_place.items():
            ratios = (_ratio(ms[DECODER], ms[head]) if head in ms else "-" for head in (LINEAR, LAST_BLOCK))
            yield [classes, place, f"{np.median(ms[DECODER]):.0f} ms", *ratios]


def _plot(results: Results, data: str, path: Path) -> None:
    figure, ms, score = (
        Figure((9, 5.4), layout="constrained"),
        partial(_ms, results),
        partial(_score, results),
    )
    panel, runs = figure.subplots(), every_method(data)
    for head, (label, colour) in SERIES.items():
        own = [run for run in runs if run.head == head and run.fusion not in PAPER_FUSIONS]
        phases = [run for run in own if run == Run(data, head, run.k)]
        panel.plot([*map(ms, phases)], [*map(score, phases)], color=colour, linewidth=1)
        panel.plot([*map(ms, own)], [*map(score, own)], "o", color=colour, label=label)
        for run in own:
            place = {"xytext": (5, -10), "textcoords": "offset points"}
            panel.annotate(run.method, (ms(run), score(run)), color=colour, fontsize="x-small", **place)
    for run in runs:
        if run.fusion in PAPER_FUSIONS:
            panel.plot(ms(run), score(run), FUSION_MARKERS[run.fusion], color="grey", label=run.method)
    title, (height, width), _ = DATA_SETS[data]
    panel.set(title=f"DINOv2-S on {title}, {height}x{width}", xlabel="ms an image, on ort-cpu", ylabel="mIoU")
    panel.set_xlim(left=0)
    panel.grid(alpha=0.3)
    figure.legend(fontsize="small", loc="outside lower center", ncols=4)
    save_figure(figure, path)
