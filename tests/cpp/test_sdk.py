"""What an app is given: the headers, the library's symbols, the classes, the archive and the examples."""

import os
import re
import shutil
import subprocess

import av
import numpy as np
import pytest

from phasebake.runtime import Predictor
from tests.cpp.edits import edit_manifest, edit_reference
from tests.support.models import tiny

PHOTOS = tiny.photos((96, 128), 3)


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def shares_in_python(bundle, backend):
    with Predictor.load(bundle, backend=backend) as predictor:
        return {
            (str(frame), predictor.classes[label].name): 100 * count / photo[..., 0].size
            for frame, photo in enumerate(PHOTOS)
            for label, count in zip(*np.unique(predictor(photo).labels, return_counts=True), strict=True)
        }


def shares_of(text):
    rows = (line.split("\t") for line in text.splitlines())
    return {(frame, name): float(share.removesuffix("%")) for frame, name, share in rows}


@pytest.fixture(scope="module")
def archive(build, tmp_path_factory):
    (packed,) = build.glob("clone/build/cpu/phasebake-*.tar.gz")
    folder = tmp_path_factory.mktemp("app")
    output_of("tar", "-xf", packed, "-C", folder)
    return folder / packed.name.removesuffix(".tar.gz")


def test_the_archive_builds_and_runs_the_c_example(build, archive, segmentation_bundle, tmp_path):
    (record,) = archive.rglob("phasebake.pc")
    found = {"PKG_CONFIG_PATH": str(record.parent)}
    flags = output_of(build / "env/bin/pkg-config", "--cflags", "--libs", "phasebake", env=found)
    source = archive / "share/doc/phasebake/examples/c/count.c"
    output_of(
        "cc", "-std=c99", "-pedantic", "-Wall", "-Werror", source, *flags.split(), "-o", tmp_path / "count"
    )
    traced = {"LD_LIBRARY_PATH": str(record.parents[1]), "LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": "loaded"}
    command = tmp_path / "count", segmentation_bundle, "96", "128"
    text = output_of(*command, input=PHOTOS.tobytes(), env=os.environ | traced, cwd=tmp_path)
    assert shares_of(text) == pytest.approx(shares_in_python(segmentation_bundle, "openvino"), abs=0.2)
    loaded = re.findall(
        r"calling init: (.*)", "".join(path.read_text() for path in tmp_path.glob("loaded.*"))
    )
    assert any("cpu_plugin" in path for path in loaded)
    assert all(path.startswith(str(archive)) for path in loaded if re.search("openvino|tbb|python", path))


def test_the_archive_has_licences_and_names_no_python(build, archive):
    assert "Apache License" in (archive / "share/doc/phasebake/licences/openvino/LICENSE").read_text()
    records = [path.read_text() for pattern in ("*.cmake", "*.pc") for path in archive.rglob(pattern)]
    search_path = output_of(
        "objdump", "-p", *archive.rglob("libphasebake.so"), build / "installed/bin/phasebake-run"
    )
    assert "$ORIGIN/phasebake" in search_path and "site-packages" not in "".join([search_path, *records])


def test_only_our_own_symbols_are_exported_each_with_a_version(archive):
    (library,) = archive.rglob("libphasebake.so")
    assert re.search(r"SONAME +libphasebake\.so\.2\n", output_of("objdump", "-p", library))
    lines = output_of("nm", "--dynamic", "--defined-only", "--demangle", library).splitlines()
    symbols = [line.split(" ", 2)[2] for line in lines if " A " not in line]
    declared = re.findall(
        r"\b(phasebake_\w+)\(.*[,;]$", (archive / "include/phasebake/phasebake.h").read_text(), re.M
    )
    assert {name for name in symbols if "::" not in name} == {f"{name}@@PHASEBAKE_1" for name in declared}
    for name in (name for name in symbols if "::" in name):
        assert re.fullmatch(r"([a-z ]+ for )?phasebake::(?!detail).*@@PHASEBAKE_CXX_\d+", name)


def test_the_headers_need_only_the_standard_library(archive):
    headers = sorted(archive.glob("include/*/*"))
    assert [header.name for header in headers] == ["phasebake.h", "phasebake.hpp"]
    for header in headers:
        assert not re.search(r'#include (<(?!std)\w*[./]|")|nvinfer1|Ort::', header.read_text())


def test_the_c_example_under_the_sanitizers(cpp, colour_bundle, tmp_path):
    (tmp_path / "frames").write_bytes(PHOTOS.tobytes())
    with (tmp_path / "frames").open() as frames:
        text = cpp("count", colour_bundle, 96, 128, stdin=frames).stdout
    assert shares_of(text) == pytest.approx(shares_in_python(colour_bundle, "ort-cpu"), abs=0.2)


def test_the_cpp_example_tints_each_frame_of_a_video(cpp, colour_bundle, tmp_path):
    colours = [(200, 20, 20), (20, 200, 20), (20, 20, 200)]
    frames = [np.repeat(np.uint8([[left, colours[0]]]), 96, 0).repeat(64, 1) for left in colours]
    with av.open(tmp_path / "in.avi", "w") as video:
        stream = video.add_stream("mjpeg", rate=10, width=128, height=96, pix_fmt="yuvj420p")
        for frame in (*map(av.VideoFrame.from_ndarray, frames), None):
            video.mux(stream.encode(frame))
    cpp("overlay", colour_bundle, tmp_path / "in.avi", tmp_path / "out.avi")
    with av.open(tmp_path / "out.avi") as video:
        drawn = np.array([frame.to_ndarray(format="rgb24")[48, [8, 120]] for frame in video.decode(video=0)])
    tinted = (
        np.array([c.colour for c in Predictor.load(colour_bundle, backend="ort-cpu").classes]) + colours
    ) / 2
    np.testing.assert_allclose(drawn, [[left, tinted[0]] for left in tinted], atol=12)


@pytest.mark.parametrize(
    ("exported", "count"), [("colour_bundle", 3), ("many_classes_bundle", 300), ("descriptor_bundle", 0)]
)
def test_the_classes_are_pythons(cpp, request, exported, count, tmp_path):
    bundle = shutil.copytree(request.getfixturevalue(exported), tmp_path / "bundle")
    if count == 3:
        edit_manifest(bundle, lambda m: m["model"].update(labelling={"colours": [None, [1, 2, 3], None]}))
    classes = Predictor.load(bundle, backend="ort-cpu").classes
    assert len(classes) == count and (count != 3 or classes[1] == ("green", (1, 2, 3)))
    lines = [" ".join([name, *map(str, colour)]) for name, colour in classes]
    assert cpp("records_probe", bundle).stdout.splitlines() == 2 * lines


def test_the_public_interfaces(cpp, colour_bundle, frame_bundle, tmp_path):
    wrong = shutil.copytree(colour_bundle, tmp_path / "wrong")
    edit_reference(wrong, lambda arrays: {"dense": arrays["dense"] * 1.01})
    done = cpp("predictor_test", BUNDLE=colour_bundle, WRONG_BUNDLE=wrong, FRAME_BUNDLE=frame_bundle)
    assert "phasebake:" not in done.stderr  # its one warning went to a callback
