"""Turn the results of scripts/accuracy-refinement into its blocks of docs/accuracy.md, and the plot there."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from phasebake.evaluation import metrics
from phasebake.evaluation.accuracy.report import SCORES, Difference
from phasebake.evaluation.figures import save_figure

from .accuracy_page import judged, replace_blocks, table
from .refinement_runs import RUNS, SMALL, TITLES, Run

Results = Mapping[str, Any]
SHOWN = ("miou", "boundary_3px")
PROOF = """
At `--refine 0.5`, on four training images, the FP32 graph is {exact:.1e} from the reference. The FP16
graphs, with each operator rounded, are {half:.1e} from it. TensorRT-RTX {version} builds an {gpu} engine of
{kernels} kernels, with {fused_attention} of {attention_blocks} attentions fused.
"""


def write_section(results: Results, docs: Path) -> None:
    small = sorted((run for run in RUNS if run.backbone == SMALL), key=partial(_time, results))
    header = ["mIoU", "against K=4", "Boundary@3px", "against K=4", "time"]
    on_openvino = f"time, `openvino` {results['openvino-timing']['precision'].upper()}"
    others = ([TITLES[run.backbone], *_cells(results, run)] for run in RUNS if run.backbone != SMALL)
    searched = ([name, *(f"{scores[s]:.2f}" for s in SHOWN)] for name, scores in results["search"].items())
    blocks = {
        "refinement": table(
            ["", *header, on_openvino],
            ([*_cells(results, run), f"{_time(results, run, 'openvino'):.2f}x"] for run in small),
        ),
        "refinement-models": table(["model", "", *header], others),
        "refinement-proof": _proof(results["proof"]),
        "refinement-search": table(["", "held-out mIoU", "Boundary@3px"], searched),
        "refinement-tasks": _other_tasks(results),
    }
    replace_blocks(docs / "accuracy.md", blocks)
    _plot(results, small, docs / "refinement-accuracy.png")


def _time(results: Results, run: Run, timing: str | None = None) -> float:
    """Over uniform K=4's, round by round."""
    rounds = results[f"{timing or Path(run.backbone).name}-timing"]["rounds"]
    return float(np.median(np.divide(rounds[run.name], rounds[Run(run.backbone, 4).name])))


def _scored(summary: metrics.Summary, own: Any, other: Any, score: str) -> list[str]:
    """The score, and its change from the other's."""
    own, other = np.array(own), np.array(other)
    change = Difference(**metrics.paired_changes(summary, own, other)[score]._asdict())
    value = f"{summary(own.sum(axis=0))[score]:.{SCORES[score][1]}f}"
    return [value, "-" if np.array_equal(own, other) else judged({score: change}, score)]


def _cells(results: Results, run: Run) -> list[str]:
    own, four = (results[f"{one.name}-score"] for one in (run, Run(run.backbone, 4)))
    scores = (cell for score in SHOWN for cell in _scored(metrics.segmentation_scores, own, four, score))
    return [run.label, *scores, f"{_time(results, run):.2f}x"]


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
            *_scored(metrics.depth_scores, nyu[name], nyu["K=1"], "rmse"),
            *_scored(matching, oxford[name], oxford["K=1"], "match_5px"),
        ]
        for name in nyu
    )
    return table(["", "NYU RMSE (m)", "change", "Oxford Match@5px", "change"], rows)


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
            scores = [
                metrics.segmentation_scores(np.sum(results[f"{run.name}-score"], axis=0))[score]
                for run in members
            ]
            panel.plot(times, scores, style, color=colour, label=label)
        panel.set(xlabel="measured time, relative to uniform K=4", ylabel=SCORES[score][0])
        panel.set_xlim(left=0)
        panel.grid(alpha=0.3)
    figure.axes[0].legend(fontsize="small")
    figure.suptitle("DINOv2-S on CamVid, 360x480")
    save_figure(figure, path)
