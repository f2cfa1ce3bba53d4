import re
import runpy
import shlex
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.models import tiny

ROOT = Path(__file__).resolve().parents[3]
BRIEFLY = ("--steps", 10, "--precision", "fp32")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_tutorials_commands_run(hub, cli, machine, tmp_path, monkeypatch):
    hub.add("facebook/dinov2-small", tiny.save_backbone(tiny.make_backbone("dinov2"), tmp_path / "backbone"))
    monkeypatch.chdir(tmp_path)
    printed = {}
    for program, first, *rest in map(shlex.split, "".join(blocks("sh")).replace("\\\n", " ").splitlines()):
        if program == "pip":
            extras = rest[0].strip(".[]").split(",")
            assert set(extras) <= set(metadata.metadata("phasebake").get_all("Provides-Extra"))
        elif program == "python":
            monkeypatch.setattr(sys, "argv", [first, *rest])
            runpy.run_path(str(ROOT / first), run_name="__main__")
        else:
            printed[first] = finished = cli(first, *rest, *BRIEFLY * (first == "tune"))
            assert (program, finished.status) == ("phasebake", 0), finished.err
    assert "chosen" in printed["tune"].out and Image.open("tuned.png").format == "PNG"
    assert "gravel" in printed["eval"].out
    names = {}
    exec(*blocks("python"), names)
    (written,) = (path for path in Path("results").glob("*.png") if Image.open(path).mode == "P")
    assert np.array_equal(Image.open(written), names["labels"])
    assert Image.open(written).getpalette()[:3] == [200, 80, 60]
