"""Each command of the README and the guides is run, unless it is marked as needing a GPU."""

import re
import runpy
import shlex
import sys
import time
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from phasebake.evaluation.bench import timing
from tests.docs.pages import NEEDS_A_GPU, PAGES, README, ROOT, steps
from tests.released.freeze import describe_commands
from tests.support.clips import pan, read_clip, write_coded_clip
from tests.support.models import tiny
from tests.support.scenes import save

GUIDES = [ROOT / f"docs/guides/{name}.md" for name in ("export", "train", "embed", "deploy", "compare")]
# These only make a command shorter.
BRIEFLY = {
    "tune": ("--steps", 10, "--precision", "fp32"),
    "fit": ("--steps", 10),
    "bench": ("--rounds", 1, "--no-baseline"),
}
# The commands that this file's first two tests leave to another, and the file that runs each.
RUN_ELSEWHERE = {
    "scripts/test": ".ci/run",
    "scripts/demo": "tests/docs/test_demo.py",
    ".[export,eval,cpu,openvino]": "tests/packaging/test_install.py",
    "runtime/cpp": "tests/cpp/run",
    "--workflow --preset cpu": "tests/cpp/run",
}


def runs_here(command):
    return command.split()[0] in ("phasebake", "python")


@pytest.fixture
def follow(hub, cli, machine, tmp_path, monkeypatch):
    """Do what a page says, in a folder of photos. Gives what each command printed, and the Python names."""
    for kind, name in [
        ("dinov2", "facebook/dinov2-small"),
        ("timm-dinov3", "timm/vit_small_patch16_dinov3.lvd1689m"),
    ]:
        hub.add(name, tiny.save_backbone(tiny.make_backbone(kind), tmp_path / kind))
    monkeypatch.chdir(tmp_path)
    for name, photo in zip(
        ("photo", "left", "right", "photos/a", "photos/b"), tiny.photos((60, 90), 5), strict=True
    ):
        save(Path(f"{name}.jpg"), photo)
    write_coded_clip(Path("clip.mp4"), pan(2, (720, 1280)), matrix=1)

    made_up_clock = timing.time

    def run(page):
        printed, names = {}, {}
        for language, code, comment in steps(page):
            if language == "python":
                exec(code, names)
            elif runs_here(code) and NEEDS_A_GPU not in comment:
                program, first, *rest = shlex.split(code)
                if program == "python":
                    monkeypatch.setattr(sys, "argv", [first, *rest])
                    runpy.run_path(str(ROOT / first), run_name="__main__")
                else:
                    # PyTorch's rows do not move the made-up clock.
                    monkeypatch.setattr(timing, "time", time if first == "bench" else made_up_clock)
                    finished = cli(first, *rest, *BRIEFLY.get(first, ()))
                    assert finished.status == 0, (code, finished.err)
                    printed[first] = printed.get(first, "") + " ".join(finished.out.split())
        return printed, names

    return run


@pytest.mark.slow
def test_the_readme(follow, cli):
    printed, names = follow(README)
    assert "DINOv3 License" in printed["export"] and "eager" in printed["bench"]
    assert "phasebake build" in printed["export"] or "fused attention" in printed["export"]
    assert "For steadiness" in printed["eval"] and "K=1" in printed["eval"]
    graphs = cli("inspect", "bundles/dinov3", "--json").json["graphs"]
    assert {(g["k"], g["size"], g["precision"], g["target"]) for g in graphs} == {
        (4, "512x512", "fp32", "ort"),
        (4, "512x512", "fp16", "ort"),
        (4, "512x512", "fp16", "portable"),
    }
    assert names["descriptors"].shape == (1, tiny.WIDTH) and len(names["found"].scores)


@pytest.mark.slow
def test_the_guides_in_their_order(follow):
    export, train, embed, deploy, compare = GUIDES
    assert follow(export)[1]["bundle"].report.passed

    printed, names = follow(train)
    assert "chosen" in printed["tune"] and "gravel" in printed["eval"]
    (written,) = map(Image.open, Path("results").glob("*.labels.png"))
    assert np.array_equal(written, names["labels"]) and written.getpalette()[:3] == [200, 80, 60]

    predictor = follow(embed)[1]["predictor"]
    assert Path("results/clip.overlay.mp4").is_file() and len(read_clip("labels.mp4")[0]) == 2

    printed, names = follow(deploy)
    assert "sm89" in printed["build"] and Path("models/textures_k2/config.pbtxt").is_file()
    assert names["labels"].shape == (224, 224) and names["labels"].max() < len(predictor.classes)

    printed, _ = follow(compare)
    assert (
        "For steadiness" in printed["eval"] and "mIoU" in printed["eval"] and "720x1280" in printed["bench"]
    )
    for picture in ("tuned", "matches", "flicker", "phases"):
        assert Image.open(f"{picture}.png").format == "PNG"


@pytest.mark.parametrize("page", [README, *sorted(ROOT.glob("docs/guides/*.md"))], ids=lambda page: page.name)
def test_no_command_is_left_out(page):
    assert page in (README, *GUIDES)
    for language, command, comment in steps(page):
        if language == "sh" and not runs_here(command) and NEEDS_A_GPU not in comment:
            parts = [part for part in RUN_ELSEWHERE if part in command]
            assert parts, f"No test runs {command}"
            assert parts[0] in (ROOT / RUN_ELSEWHERE[parts[0]]).read_text()


def test_a_command_that_needs_a_gpu_has_real_flags():
    known = describe_commands()
    shown = (code for page in PAGES for language, code, _ in steps(page) if language == "sh")
    commands = [one.split() for line in shown for one in line.split("&&") if one.split()[0] == "phasebake"]
    assert len(commands) > 20
    for _, name, *arguments in commands:
        assert {word for word in arguments if word.startswith("--")} <= set(known[name]), name


def test_the_extras_that_are_shown_exist():
    """pip only warns of one that does not."""
    shown = " ".join(code for page in PAGES for language, code, _ in steps(page) if language == "sh")
    extras = {name for names in re.findall(r'"\.\[(.*?)\]"', shown) for name in names.split(",")}
    assert {"export", "jetson"} <= extras <= set(metadata.metadata("phasebake").get_all("Provides-Extra"))
