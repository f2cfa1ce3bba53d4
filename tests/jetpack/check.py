"""The checks of tests/jetpack/run, run inside its environment."""

import json
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path


def resolved(report):
    packages = (item["metadata"] for item in json.loads(Path(report).read_text())["install"])
    versions = {package["name"].lower().replace("_", "-"): package["version"] for package in packages}
    print(*(f"{name}=={version}" for name, version in sorted(versions.items())))
    assert versions["numpy"].startswith("1.26.") and versions["cuda-bindings"].startswith("12.")
    assert not [name for name in versions if name.startswith(("tensorrt", "onnxruntime", "torch"))]


def environment():
    assert sys.version_info[:2] == (3, 10), sys.version
    assert metadata.version("numpy").startswith("1.26.")
    assert metadata.version("cuda-bindings").startswith("12.")
    assert find_spec("torch") is None


def reports(folder):
    inspected, validated, timed = (
        json.loads(Path(folder, f"{name}.json").read_text()) for name in ("inspect", "validate", "bench")
    )
    assert sorted((engine["k"], engine["gpu"]) for engine in inspected["engines"]) == [
        (1, "sm89"),
        (4, "sm89"),
    ]
    assert validated["passed"] and {check["k"] for check in validated["checks"] if check["passed"]} == {1, 4}
    assert {row["k"] for row in timed["rows"] if row["passed"] and row["median_ms"] > 0} == {1, 4}
    assert any("needs torch" in row["reason"] for row in timed["skipped"])


if __name__ == "__main__":
    {check.__name__: check for check in (resolved, environment, reports)}[sys.argv[1]](*sys.argv[2:])
