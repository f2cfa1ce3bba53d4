"""Turn the results of scripts/accuracy-fusion into its block of docs/accuracy.md, and the plot there."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from phasebake.evaluation import metrics
from phasebake.evaluation.accuracy.report import LOWER_IS_BETTER, SCORES, Difference
from phasebake.evaluation.figures import save_figure

from .accuracy_page import judged, replace_blocks, table
from .fusion_runs import CHOICES, DATA_SETS, RUNS, Run

Results = Mapping[str, Any]
"""By piece. One that has not run is absent, and the page shows the gap."""

PLOT = "fusion-accuracy.png"
SUMMARIES = {"miou": metrics.segmentation_scores, "rmse": metrics.depth_scores}
MARKERS = "sD^v<>PX*"
MISSING = "not measured"
SECTION = """
[fusion.md](fusion.md) describes each. `lattice` gains most, and for segmentation K=2 is enough; compare it
with [refinement](#refinement), which needs no training. For depth the gain is small, so check it with
`--hold-out` on your own data. `embedding-average` is a negative control.

{plot}

{table}

Scores are from the exported FP32 graphs, and time here is relative to uniform K=4. A score is the mean over
the seeds in brackets, or else one seed. *FP16 error* is the relative L2 distance from PyTorch on one photo,
with each operator rounded to FP16; the gate is 1e-2. {engines}.

Each fusion has its [default settings](fusion.md#fit-fusion) but for those shown, and trains on the head's
own training images. No fit took over {minutes} minutes or {gigabytes:.1f} GB on one core; the fits share one
cache of activations. The paper's variants train briefly, with settings that were not tuned, so their rows
are not their best. Only `lattice` retrains the cross-entropy head, with the recipe that is `fit`'s default.
Most of its gain comes from that, and not from the filter's reach: K=1 and `--kernel 1` are the controls.

### Choosing `lattice`'s defaults

The defaults were chosen among some thirty settings, by cross-validation on CamVid's training images. The
three folds are one whole video, and twice a half of each of the other two; neither the head nor the fusion
sees the fold that scores it. Each row with an option changes that one default, with one seed, and seeds
alone move the test score by a few tenths. The test images chose no setting, but have scored three recipes
in all, so the gain above may be a little flattered.

{choices}

`scripts/accuracy-fusion` regenerates this section, and takes `--data` and `--retime` as `scripts/accuracy`
does.
"""


class Line(NamedTuple):
    run: Run
    by_seed: list[float]
    change: Difference | None
    """Against uniform K=4, of the mean over the seeds."""
    time: float | None

    @property
    def score(self) -> float:
        return float(np.mean(self.by_seed))


def write_section(results: Results, docs: Path) -> None:
    lines = [_line(results, run) for run in RUNS]
    fits = [result for name, result in results.items() if name.endswith("-fit")]
    timed = [line for line in lines if line.by_seed and line.time]
    header = ["data", "fusion", "K", "score", "against uniform K=4", "time", "FP16 error"]
    block = SECTION.format(
        plot=f"![Accuracy against latency for each fusion]({PLOT})" if timed else f"Latency is {MISSING}.",
        table=table(header, (_cells(results, line) for line in lines)),
        engines=_engines(results),
        minutes=math.ceil(max(fit["seconds"] for fit in fits) / 60),
        gigabytes=math.ceil(max(fit["peak_bytes"] for fit in fits) / 1e8) / 10,
        choices=_choices(results),
    )
    replace_blocks(docs / "accuracy.md", {"fusion": block})
    if timed:
        figure = Figure(figsize=(11, 5), layout="constrained")
        for panel, name in zip(figure.subplots(1, 2, width_ratios=[3, 2]), DATA_SETS, strict=True):
            _draw(panel, name, [line for line in timed if line.run.data == name])
        save_figure(figure, docs / PLOT)


def _line(results: Results, run: Run) -> Line:
    score, base = DATA_SETS[run.data].score, Run(run.data, "uniform", 4)

    def statistics(of: Run) -> np.ndarray:
        """[seed, image, ...]"""
        names = (f"{of.name}-seed{seed}-score" for seed in range(of.seeds))
        return np.array([results[name] for name in names if name in results])

    def by_seed(totals: Iterable[np.ndarray]) -> list[float]:
        return [SUMMARIES[score](total)[score] for total in totals]

    own, baseline, change = statistics(run), statistics(base), None
    if len(own) and len(baseline) and run != base:
        changes = metrics.paired_changes(
            lambda totals: {score: float(np.mean(by_seed(totals)))},
            own.swapaxes(0, 1),
            baseline.swapaxes(0, 1),
        )
        change = Difference(**changes[score]._asdict())
    rounds = results.get(f"{run.data}-timing")
    time = float(np.median(np.divide(rounds[run.name], rounds[base.name]))) if rounds else None
    return Line(run, by_seed([rows.sum(axis=0) for rows in own]), change, time)


def _cells(results: Results, line: Line) -> list[str]:
    run, data_set = line.run, DATA_SETS[line.run.data]
    title, decimals = SCORES[data_set.score]
    score = f"{line.score:.{decimals}f}" if line.by_seed else MISSING
    if len(line.by_seed) > 1:
        score += f" ({', '.join(f'{one:.{decimals}f}' for one in line.by_seed)})"
    checks = results.get(f"{run.name}-seed0-export", {}).get("checks", [])
    errors = [check["relative_l2"] for check in checks if check["true_arithmetic"]]
    return [
        f"{data_set.title}, {title}",
        f"`{_label(run)}`",
        str(run.k),
        score,
        judged({data_set.score: line.change} if line.change else {}, data_set.score),
        f"{line.time:.2f}x" if line.time else "-",
        f"{max(errors):.1e}" if errors else "-",
    ]


def _label(run: Run) -> str:
    return f"{run.fusion} {run.flags}".strip()


def _engines(results: Results) -> str:
    exports = (result for name, result in results.items() if name.endswith("-seed0-export"))
    engines = [engine for exported in exports for engine in exported["engines"]]
    fused = sum(engine["fused_attention"] == engine["attention_blocks"] for engine in engines)
    return (
        f"TensorRT-RTX {engines[0]['version']} built an {engines[0]['gpu']} engine from each of these\n"
        f"{len(engines)} FP16 graphs, {fused} of them with every attention block fused"
    )


def _choices(results: Results) -> str:
    rows: dict[tuple[str, int], list[float]] = {}
    for run in CHOICES:
        folds = results.get(f"{run.name}-held-out", [])
        rows.setdefault(("uniform", run.k), [fold["uniform"] for fold in folds])
        rows[_label(run), run.k] = [fold["fused"] for fold in folds]
    cells = (
        [
            f"`{label}`",
            str(k),
            f"{np.mean(folds):.2f}" if folds else MISSING,
            ", ".join(f"{f:.2f}" for f in folds),
        ]
        for (label, k), folds in rows.items()
    )
    return table(["fusion", "K", "held-out mIoU", "by fold"], cells)


def _draw(panel: Axes, name: str, lines: Sequence[Line]) -> None:
    series: dict[str, list[Line]] = {}
    for line in lines:
        series.setdefault(_label(line.run), []).append(line)
    markers = iter(MARKERS)
    for label, points in series.items():
        x, y = np.array([(point.time, point.score) for point in points], float).T
        if label not in ("uniform", "lattice"):
            panel.plot(x, y, next(markers), label=label)
            continue
        panel.plot(x, y, "o-", color="black" if label == "uniform" else "crimson", label=label)
        for point in points:
            panel.annotate(
                f"K={point.run.k}", (point.time, point.score), (-26, 5), textcoords="offset points"
            )
    score = DATA_SETS[name].score
    panel.set(
        title=DATA_SETS[name].title,
        xlabel="latency, relative to uniform K=4",
        ylabel=f"{SCORES[score][0]}, {'lower' if score in LOWER_IS_BETTER else 'higher'} is better",
    )
    panel.margins(0.08)
    panel.set_xlim(left=0)
    panel.grid(alpha=0.3)
    panel.legend(fontsize="small")
