"""Measure flicker on the test images of CamVid and people, with no labels, for docs/accuracy.md."""

from phasebake.cli.output import say
from phasebake.evaluation.accuracy.evaluate import evaluate
from phasebake.evaluation.accuracy.label_options import LabelOptions
from phasebake.evaluation.accuracy.subjects import subjects_of

from .accuracy import ROOT, parsed, parser_with_folders
from .accuracy_page import flicker_table, replace_blocks
from .segmentation_pieces import Pieces
from .segmentation_runs import DATA_SETS, DECODER, Run


def main() -> None:
    arguments = parsed(parser_with_folders(__doc__))
    pieces, reports = Pieces(arguments.data, arguments.work), {}
    for data, data_set in DATA_SETS.items():
        runs = [*(Run(data, DECODER, k) for k in (1, 2, 4)), Run(data, DECODER, scale=1.35)]
        images = LabelOptions(arguments.data / data / "test/images")
        subjects = subjects_of([pieces.bundle(run) for run in runs], images, labelled=False)
        reports[data_set.title] = evaluate(
            subjects, backend="ort-cpu", work_dir=arguments.work / "scores", progress=say
        )
    replace_blocks(ROOT / "docs/accuracy.md", {"flicker": flicker_table(reports)})
