"""Turn the results of accuracy-refinement into its blocks of docs/accuracy.md."""

from pathlib import Path

from phasebake.evaluation import metrics

from .accuracy_page import replace_blocks, table
from .segmentation_page import HEADER, Results, cells, change, proof
from .segmentation_runs import REFINED_ON_OTHERS, TITLES


def write_section(results: Results, docs: Path) -> None:
    others = ([TITLES[run.backbone], *cells(results, run)] for run in REFINED_ON_OTHERS)
    blocks = {
        "refinement-models": table(["model", "", *HEADER], others),
        "refinement-proof": proof("`--refine 0.5`", results["refinement-proof"]),
        "refinement-tasks": _other_tasks(results),
    }
    replace_blocks(docs / "accuracy.md", blocks)


def _other_tasks(results: Results) -> str:
    nyu, oxford = results["nyu"], results["oxford"]
    rows = (
        [
            name,
            change(metrics.depth_scores, nyu[name], nyu["K=1"], "rmse"),
            change(metrics.matching_scores, oxford[name], oxford["K=1"], "match_5px"),
        ]
        for name in nyu
        if name != "K=1"
    )
    return table(["against K=1", "NYU RMSE (m)", "Oxford Match@5px"], rows)
