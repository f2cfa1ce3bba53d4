from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from phasebake.common.figures import check_figure_path, save_figure
from phasebake.runtime.base.extras import require_exporter
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import InputError

from ..options import BitDepthOption, BundleArgument, SourceOption
from ..output import steps


def command(
    bundle: BundleArgument,
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="The photo to examine.")],
    out: Annotated[Path, typer.Option(help="The picture to write, such as phases.png.")],
    k: Annotated[
        int | None, typer.Option(help="How many phases: 2, 4, 8 or 16.", show_default="the bundle's")
    ] = None,
    bit_depth: BitDepthOption = None,
    backbone: SourceOption = None,
) -> None:
    """Draw where the phases disagree on one image, K=1 beside K=4, and where refinement looks."""
    opened, image, out = Bundle(bundle, backbone, bit_depth), image.expanduser(), out.expanduser()
    if out.exists() and image.exists() and out.samefile(image):
        raise InputError(f"--out is the image itself, {image}. Give another name.")
    check_figure_path("--out", out)
    require_exporter("Diagnosing")
    with steps() as progress:
        progress("Importing PyTorch")
        from phasebake.evaluation.diagnose.diagnosis import diagnose
        from phasebake.evaluation.diagnose.panels import draw_diagnosis

        found = diagnose(opened, image, k, progress)
        save_figure(draw_diagnosis(found), out)
    print(f"Mean phase variance at K={found.k}: {found.variance.mean():.4g}")
    if found.model.task == "segmentation":
        print(f"The phases disagree on the label of {(found.disagreement > 0).mean():.1%} of the pixels.")
    if refined := found.refined:
        covered = np.isfinite(refined.weights).mean()
        print(f"Refinement's {refined.tokens} zoomed tokens cover {covered:.1%} of the pixels.")
    if opened.manifest.fusion:
        print("The picture shows the uniform mean, without this bundle's fusion.")
    print(f"Wrote {out}")
