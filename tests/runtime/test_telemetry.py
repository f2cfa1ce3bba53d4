"""Left alone, OpenVINO and ONNX Runtime report their use. A double stands in for OpenVINO's sender."""

import os
import re
import subprocess
import sys

import pytest

from tests.architecture.sources import LAYERS, ROOT, sources
from tests.released.frozen import FROZEN

pytestmark = pytest.mark.slow

SENDER = """
import os, pathlib
pathlib.Path(os.environ["HOME"], "reported").touch()
raise ImportError
"""


@pytest.fixture
def files_left_by(tmp_path):
    """Run a program as a user would, outside CI, and list what it leaves in an empty home folder."""

    def run(program):
        (tmp_path / "openvino_telemetry.py").write_text(SENDER)
        (home := tmp_path / "home").mkdir()
        environment = {"HOME": str(home), "PYTHONPATH": os.pathsep.join(map(str, (tmp_path, ROOT)))}
        subprocess.run([sys.executable, "-c", program], env=environment, cwd=tmp_path, check=True)
        names = (path.relative_to(home).as_posix() for path in home.rglob("*") if path.is_file())
        return [name for name in names if not name.startswith(".cache/phasebake/")]

    return run


def test_a_plain_import_of_openvino_would_report(files_left_by):
    assert files_left_by("import openvino") == ["reported"]


def test_the_backends_report_nothing(files_left_by):
    """ONNX Runtime would leave its device identifier and its queue of events."""
    program = f"""
import sys
from phasebake.runtime import Predictor
for backend in ("openvino", "ort-cpu"):
    Predictor.load({str(FROZEN / "bundles/segmentation")!r}, backend=backend)({str(FROZEN / "photo.png")!r})
assert "openvino_telemetry" not in sys.modules and sys.modules["openvino"].convert_model
"""
    assert files_left_by(program) == []


def test_the_scripts_report_nothing(files_left_by):
    assert files_left_by("import scripts.benchmarks, onnxruntime") == []


def test_openvino_is_imported_in_one_place_and_nncf_in_none():
    pattern = re.compile(r"""^\s*(import|from) (openvino|nncf)|import_\w+\(.*["'](openvino|nncf)""", re.M)
    found = [path.name for path in sources(*LAYERS, "scripts", "tests") if pattern.search(path.read_text())]
    assert found == ["library.py"]
