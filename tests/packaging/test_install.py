"""phasebake as users install it: outside the checkout, with and without torch."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image

from tests.architecture.sources import LAYERS, ROOT
from tests.support.models import tiny
from tests.support.scenes import save

pytestmark = pytest.mark.slow


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    finished = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def install(folder, requirement, *flags, borrow_dependencies, cwd=None):
    """The new environment's bin folder. Borrowing this one's libraries saves installing torch again."""
    venv.create(folder)
    if borrow_dependencies:
        site = next(folder.glob("lib/python*/site-packages"))
        (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = sys.executable, "-m", "pip", "--python", folder / "bin/python"
    run(*pip, "install", *flags, requirement, cwd=cwd or folder)
    where = run(folder / "bin/python", "-c", "import phasebake.runtime as r; print(r.__file__)", cwd=folder)
    assert where.startswith(str(folder))
    return folder / "bin"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in LAYERS:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run(
        "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Copy", cwd=folder
    )
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--outdir", folder, repository, cwd=folder)  # by way of the sdist
    return next(folder.glob("*.whl"))


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(tiny.photo((60, 90))).save(tmp_path / "cat.png")
    return tmp_path / "cat.png"


def test_an_installed_copy_exports_and_predicts(repository, tiny_backbone, photo, tmp_path):
    as_in_the_readme = ".[export,eval,cpu,openvino]"
    tools = install(tmp_path / "env", as_in_the_readme, borrow_dependencies=True, cwd=repository)
    phasebake = tools / "phasebake"
    options = ["--size", "60x90", "--precision", "fp32", "--no-engines", "--out", "bundle"]
    run(phasebake, "export", "--backbone", tiny_backbone, *options, cwd=tmp_path)
    run(phasebake, "predict", "bundle", photo, "--out", "results", cwd=tmp_path)
    assert list(tmp_path.glob("results/cat*.png"))


def test_an_install_from_git_has_the_wheels_files(wheel, repository, segmentation_bundle, photo, tmp_path):
    tools = install(
        tmp_path / "env",
        f"git+{repository.as_uri()}",
        "--no-deps",
        "--ignore-installed",
        borrow_dependencies=True,
    )
    (package,) = tmp_path.glob("env/lib/python*/site-packages/phasebake")
    files = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    installed = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in files}
    with ZipFile(wheel) as archive:
        assert installed == {n: archive.read(n) for n in archive.namelist() if n.startswith("phasebake/")}
    run(tools / "phasebake", "predict", segmentation_bundle, photo, "--out", "results", cwd=tmp_path)
    assert list(tmp_path.glob("results/cat*.png"))


@pytest.fixture(scope="module")
def without_torch(wheel, tmp_path_factory):
    return install(
        tmp_path_factory.mktemp("env"), f"{wheel}[cpu,openvino]", "--no-compile", borrow_dependencies=False
    )


def test_the_matching_example_needs_no_torch(without_torch, exported_once, tmp_path):
    bundle = exported_once("descriptors-k1-k4", k=[1, 4], precision="fp32")
    assert not list(without_torch.parent.glob("lib/python*/site-packages/torch"))
    whole = tiny.photo((74, 104))
    save(tmp_path / "a.png", whole[:60, :90])
    save(tmp_path / "b.png", whole[14:, 14:])
    example = ROOT / "examples/match_photos.py"
    printed = run(without_torch / "python", example, bundle, "a.png", "b.png", "c.png", cwd=tmp_path)
    counts = dict(re.findall(r"K=(\d): (\d+) mutual matches", printed))
    assert list(counts) == ["1", "4"] and min(map(int, counts.values())) > 10
    halves = np.split(np.array(Image.open(tmp_path / "c.png")), 2)
    assert halves[0].shape == (60, 180, 3) and not np.array_equal(*(half[25:] for half in halves))
    assert all((half == (255, 255, 0)).all(axis=-1).sum() > 100 for half in halves)


def test_an_install_with_no_torch_predicts_and_measures(without_torch, segmentation_bundle, photo, tmp_path):
    photos = save(tmp_path / "photos/a.png", tiny.photo((60, 90))).parent

    def phasebake(*arguments):
        return run(without_torch / "phasebake", *arguments, cwd=tmp_path)

    assert json.loads(phasebake("doctor", "--json"))["versions"]["torch"] is None
    phasebake("predict", segmentation_bundle, photo, "--out", "results", "--npy")
    assert (tmp_path / "results/cat.npy").is_file()
    assert json.loads(phasebake("validate", segmentation_bundle, "--json"))["passed"]
    report = json.loads(phasebake("eval", segmentation_bundle, "--images", photos, "--json"))
    assert report["rows"][0]["scores"]["flicker"] > 0
    results = json.loads(phasebake("bench", segmentation_bundle, "--rounds", 1, "--json"))
    assert {row["name"] for row in results["rows"]} == {"openvino", "ort-cpu"}
    assert any(row["name"] == "eager-loop" and "torch" in row["reason"] for row in results["skipped"])


def test_predicting_imports_no_torch_even_where_it_is_installed(segmentation_bundle, photo):
    program = (
        "import sys, phasebake.cli.app as app, phasebake.runtime as runtime; app.create_app();"
        "runtime.Predictor.load(sys.argv[1])(sys.argv[2]); print('torch' in sys.modules)"
    )
    assert run(sys.executable, "-c", program, segmentation_bundle, photo, cwd=photo.parent).strip() == "False"
