"""C++ opens what each release wrote, and still offers all that they offered."""

import json
import re
import shutil

import pytest

from tests.released.frozen import BUNDLES, FROZEN, assert_stored_results, short_id

SHARED_FLAGS = "--k --size --backend --precision --device --threads --build --cache-dir --allow-host-code"
OWN_FLAGS = {
    "predict": "--out --npy",
    "validate": "--tolerance --json",
    "bench": "--runs --warmup --dense --json",
}


@pytest.mark.parametrize(("release", "name"), BUNDLES, ids=short_id)
def test_a_bundle_validates_and_gives_its_stored_results(cpp, release, name, tmp_path):
    bundle = release / "bundles" / name
    assert json.loads(cpp("phasebake-run", "validate", bundle, "--json").stdout)["passed"]
    cpp("phasebake-run", "predict", bundle, release / "photo.png", "--npy", "--out", tmp_path)
    assert_stored_results(name, tmp_path, labels="photo.png", release=release)


def test_an_engine_record_still_finds_its_plan(cpp, tmp_path):
    bundle = shutil.copytree(FROZEN / "bundles/segmentation", tmp_path / "bundle")
    (plan,) = bundle.glob("engines/k4-*.plan")
    version = json.loads(plan.with_suffix(".json").read_text())["version"]
    assert cpp("store_probe", "find", bundle, "RTX 4090", 89, "rtx", version).stdout == str(plan)


def test_a_program_written_against_the_header_still_runs(cpp):
    assert (
        cpp("released_program", FROZEN / "bundles/segmentation").stdout
        == "segmentation blue 4 fp32 0.5 2 1\n"
    )


@pytest.mark.parametrize("command", OWN_FLAGS)
def test_every_flag_is_still_there(cpp, command):
    offered = set(re.findall(r"[\w-]+", cpp("phasebake-run", command, "--help").stdout))
    assert {*SHARED_FLAGS.split(), *OWN_FLAGS[command].split(), "tensorrt", "ort-cpu", "ort-cuda"} <= offered
