import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.docs.pages import ROOT


@pytest.mark.slow
@pytest.mark.skipif(
    Path(sys.prefix).resolve() != (ROOT / ".venv").resolve(), reason="it would install into .venv"
)
def test_the_demo_ends_with_a_picture(hub, tiny_backbone, tmp_path):
    hub.add("facebook/dinov2-small", tiny_backbone)
    done = subprocess.run([ROOT / "scripts/demo", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert list(tmp_path.glob("bundle/engines/*.plan"))
    assert Image.open(tmp_path / "pictures/cat.pca.png").size == (451, 300)
