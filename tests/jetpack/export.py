"""Export a tiny segmentation bundle into FOLDER/bundle, for tests/jetpack/run."""

import sys
from pathlib import Path

from phasebake.exporter import export
from tests.support.models import tiny

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    backbone = tiny.save_backbone(tiny.make_backbone("dinov2"), folder / "backbone")
    head = tiny.save_meta_head(folder / "head.pth")
    export(backbone, head=head, k=[1, 4], size="60x90", out=folder / "bundle", engines=False)
