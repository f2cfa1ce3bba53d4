"""Turn the results of scripts/benchmark accuracy-fusion into its block of docs/accuracy.md."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from phasebake.evaluation import metrics
from phasebake.evaluation.accuracy.report import SCORES

from .accuracy_page import judged, replace_blocks, table
from .fusion_runs import DATA_SETS, RUNS, Run

Results = Mapping[str, Any]
"""By piece. One that has not run is absent, and the page shows the gap."""

SUMMARIES = {"miou": metrics.segmentation_scores, "rmse": metrics.depth_scores}
MISSING = "not measured"
COSTS = """
No fit took over {minutes} minutes or {gigabytes:.1f} GB on one core. In emulated FP16, each graph is within
{error:.1e} of PyTorch on one photo. TensorRT-RTX {version} built all {built} for {gpu}, {fused} of them with
every attention fused.
"""


def write_section(results: Results, docs: Path) -> None:
    rows = (_cells(results, run) for run in RUNS if run.fusion != "uniform")
    header = ["data, score", "fusion", "K", "seeds", "against uniform K=4", "time"]
    replace_blocks(docs / "accuracy.md", {"fusion": f"{table(header, rows)}\n{_costs(results)}"})


def _cells(results: Results, run: Run) -> list[str]:
    data_set, base = DATA_SETS[run.data], Run(run.data, "uniform", 4)
    own, baseline = _statistics(results, run), _statistics(results, base)
    rounds = results.get(f"{run.data}-timing")
    return [
        f"{data_set.title}, {SCORES[data_set.score][0]}",
        f"`{run.label}`",
        str(run.k),
        str(len(own)),
        _change(own, baseline, data_set.score) if len(own) and len(baseline) else MISSING,
        f"{np.median(np.divide(rounds[run.name], rounds[base.name])):.2f}x" if rounds else MISSING,
    ]


def _statistics(results: Results, run: Run) -> np.ndarray:
    """[seed, image, ...]"""
    names = (f"{run.name}-seed{seed}-score" for seed in range(run.seeds))
    return np.array([results[name] for name in names if name in results])


def _change(own: np.ndarray, baseline: np.ndarray, score: str) -> str:
    def mean_over_seeds(totals: np.ndarray) -> dict[str, np.ndarray]:
        return {score: np.mean(SUMMARIES[score](totals)[score], axis=-1)}

    changes = metrics.paired_changes(mean_over_seeds, own.swapaxes(0, 1), baseline.swapaxes(0, 1))
    return judged(changes, score)


def _costs(results: Results) -> str:
    fits = [result for name, result in results.items() if name.endswith("-fit")]
    exports = [result for name, result in results.items() if name.endswith("-seed0-export")]
    checks = [check for exported in exports for check in exported["checks"]]
    engines = [engine for exported in exports for engine in exported["engines"]]
    return COSTS.format(
        minutes=math.ceil(max(fit["seconds"] for fit in fits) / 60),
        gigabytes=math.ceil(max(fit["peak_bytes"] for fit in fits) / 1e8) / 10,
        error=max(check["relative_l2"] for check in checks if check["true_arithmetic"]),
        version=engines[0]["version"],
        gpu=engines[0]["gpu"],
        built=len(engines),
        fused=sum(engine["fused_attention"] == engine["attention_blocks"] for engine in engines),
    )
