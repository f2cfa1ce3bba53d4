"""Turn the results of accuracy-refinement into its blocks of docs/accuracy.md, and the plot there."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from phasebake.common.figures import save_figure
from phasebake.evaluation import metrics
from phasebake.evaluation.accuracy.report import SCORES

from .accuracy_page import judged, replace_blocks, table
from .refinement_runs import RUNS, SMALL, TITLES, Run

Results = Mapping[str, Any]
SHOWN = ("miou", "boundary_3px")
PROOF = """
At `--refine 0.5`, on four training images, the relative L2 from PyTorch is {exact:.1e} in FP32 and
{half:.1e} in emulated FP16. TensorRT-RTX {version} builds an {gpu} engine of {kernels} kernels, with
{fused_attention} of {attention_blocks} attentions fused.
"""


def write_section(results: Results, docs: Path) -> None:
    small = sorted((run for run in RUNS if run.backbone == SMALL), key=partial(_time, results))
    header = ["mIoU", "against K=4", "Boundary@3px", "against K=4", "time"]
    others = ([TITLES[run.backbone], *_cells(results, run)] for run in RUNS if run.backbone != SMALL)
    blocks = {
        "refinement": table(["", *header], (_cells(results, run) for run in small)),
        "refinement-models": table(["model", "", *header], others),
        "refinement-proof": _proof(results["proof"]),
        "refinement-tasks": _other_tasks(results),
    }
    replace_blocks(docs / "accuracy.md", blocks)
    _plot(results, small, docs / "refinement-accuracy.png")


def _time(results: Results, run: Run) -> float:
    """Over uniform K=4's, round by round."""
    rounds = results[f"{Path(run.backbone).name}-timing"]["rounds"]
    return float(np.median(np.divide(rounds[run.name], rounds[Run(run.backbone, 4).name])))


def _change(summary: metrics.Summary, own: Any, other: Any, score: str) -> str:
    if own == other:
        return "-"
    return judged(metrics.paired_changes(summary, np.array(own), np.array(other)), score)


def _score(results: Results, run: Run, score: str) -> float:
    return metrics.segmentation_scores(np.sum(results[f"{run.name}-score"], axis=0))[score]


def _cells(results: Results, run: Run) -> list[str]:
    own, four = (results[f"{one.name}-score"] for one in (run, Run(run.backbone, 4)))
    cells = [run.label]
    for score in SHOWN:
        cells += [
            f"{_score(results, run, score):.2f}",
            _change(metrics.segmentation_scores, own, four, score),
        ]
    return [*cells, f"{_time(results, run):.2f}x"]


def _proof(proof: Mapping[str, Any]) -> str:
    exact, half = (
        max(check["relative_l2"] for check in proof["checks"] if check["true_arithmetic"] == rounded)
        for rounded in (False, True)
    )
    return PROOF.format(exact=exact, half=half, **proof["engine"])


def _other_tasks(results: Results) -> str:
    def matching(total: np.ndarray) -> dict[str, float]:
        return metrics.mean_scores(("match_3px", "match_5px", "match_10px"), total)

    nyu, oxford = results["nyu"], results["oxford"]
    rows = (
        [
            name,
            _change(metrics.depth_scores, nyu[name], nyu["K=1"], "rmse"),
            _change(matching, oxford[name], oxford["K=1"], "match_5px"),
        ]
        for name in nyu
        if name != "K=1"
    )
    return table(["against K=1", "NYU RMSE (m)", "Oxford Match@5px"], rows)


def _plot(results: Results, runs: list[Run], path: Path) -> None:
    series = {
        "uniform phases": ("o-", "black", lambda r: not (r.refine or r.lattice) and r.scale == 1),
        "K=1 enlarged": ("^-", "tab:blue", lambda r: r.k == 1 and not (r.refine or r.lattice)),
        "lattice": ("s-", "tab:green", lambda r: r.lattice),
        "refinement": ("o-", "crimson", lambda r: r.refine and not r.own_head),
        "refinement, with fit --refine": ("*", "darkorange", lambda r: r.own_head),
    }
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    for panel, score in zip(figure.subplots(1, 2), SHOWN, strict=True):
        for label, (style, colour, belongs) in series.items():
            members = list(filter(belongs, runs))
            times = [_time(results, run) for run in members]
            scores = [_score(results, run, score) for run in members]
            panel.plot(times, scores, style, color=colour, label=label)
        panel.set(xlabel="measured time, relative to uniform K=4", ylabel=SCORES[score][0])
        panel.set_xlim(left=0)
        panel.grid(alpha=0.3)
    figure.axes[0].legend(fontsize="small")
    figure.suptitle("DINOv2-S on CamVid, 360x480")
    save_figure(figure, path)
