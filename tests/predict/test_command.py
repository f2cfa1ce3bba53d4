"""`phasebake predict`: which files it takes, what it names them, and long runs."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from phasebake.runtime import Predictor
from phasebake.runtime.latencies import Latency, store_latency
from tests.support.pngs import write_png


def names(finished, kind="written"):
    return {Path(entry["input"]).name: entry["name"] for entry in finished.json[kind]}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_folder_gives_its_images_and_nothing_else(predict, save, tmp_path):
    for name in ("Été 1.JPG", "b.v2.tiff", ".hidden.png", "._b.jpg", "deeper.png/c.png"):
        save(name)
    (tmp_path / "in/notes.txt").write_text("not an image")
    finished = predict(tmp_path / "in", "--json")
    assert (finished.status, names(finished)) == (0, {"b.v2.tiff": "b.v2", "Été 1.JPG": "Été 1"})
    assert "1/2" in finished.err and "2/2" in finished.err
    passed_over = {Path(entry["input"]).name: entry["reason"] for entry in finished.json["passed_over"]}
    assert passed_over == {
        ".hidden.png": "hidden",
        "._b.jpg": "hidden",
        "deeper.png": "a subfolder",
        "notes.txt": "another kind of file",
    }


def test_every_picture_from_a_phone_is_read_or_listed(predict, save, tmp_path):
    first = Image.open(save("a.avif"))
    save("j.jfif")
    first.save(tmp_path / "in/anim.gif", save_all=True, append_images=[first.rotate(90)])
    (heic := tmp_path / "in/IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    finished = predict(tmp_path / "in")
    assert (finished.status, finished.out) == (
        0,
        f"3 written to {tmp_path / 'out'}, 1 passed over, 0 failed.\n",
    )
    assert "anim.gif has several frames" in finished.err
    for message in (finished.err, predict(heic).err):
        assert "IMG_1.HEIC" in message and "convert to JPEG" in message


def test_each_result_names_the_size_that_made_it(predict, ramp_bundle, save, tmp_path):
    images = save("square.png", (100, 110)), save("wide.png", (20, 60))
    finished = predict(*images, "--json", bundle=ramp_bundle)
    assert [entry["size"] for entry in finished.json["written"]] == ["112x126", "56x168"]
    assert "K=4 112x126 or 56x168" in finished.err and "wide.png at 56x168" in finished.err
    assert json.loads((tmp_path / "out/wide.result.json").read_text())["size"] == "56x168"


def test_patterns_expand_and_each_file_runs_once(predict, save, tmp_path):
    bracketed, nested = save("a[1].png"), save("x/y/b.jpg")
    save("x/c.png")
    finished = predict(bracketed, tmp_path / "in/**/*.jpg", nested, "--json")
    assert [entry["name"] for entry in finished.json["written"]] == ["a[1]", "b"]


@pytest.mark.parametrize("together", [True, False])
def test_inputs_with_one_stem_each_keep_their_result(predict, save, tmp_path, together):
    clashing = ["a.png", "a.jpg", "A.PNG", "x/a.png", "y/x/a.png", "a-png.png", "a.variance.png"]
    sources = [save(name, (20 + index, 30)) for index, name in enumerate(clashing)]
    runs = [predict(*group, "--npy", "--json") for group in ([sources] if together else zip(sources))]
    written = [entry["name"] for run in runs for entry in run.json["written"]]
    assert len({name.casefold() for name in written}) == len(sources)
    assert [np.load(tmp_path / f"out/{name}.npy").shape[1] for name in written] == list(range(20, 27))
    assert [entry["name"] for entry in predict(*sources, "--json").json["written"]] == written


def test_writing_beside_the_inputs_replaces_none_and_takes_no_result_for_one(predict, save, tmp_path):
    save("a.png"), save("a.labels.png"), save("n" * 251 + ".png")
    folder = tmp_path / "in"
    before = contents(folder)
    first, second = (predict(folder, "--json", out=folder) for _ in range(2))
    assert names(first) == names(second) and set(names(first)) == set(before)
    assert before.items() <= contents(folder).items()


def test_a_run_goes_on_past_bad_files_and_lists_them_last(predict, save, tmp_path):
    save("a.png"), save("c.png")
    bad = save("b.jpg")
    bad.write_bytes(bad.read_bytes()[:800])
    (tmp_path / "in/dangling.png").symlink_to("nowhere")
    finished = predict(tmp_path / "in", tmp_path / "absent.png")
    assert finished.status == 1 and finished.out == f"2 written to {tmp_path / 'out'}, 3 failed.\n"
    for name, line in zip(
        ("absent.png", "b.jpg", "dangling.png"), finished.err.splitlines()[-3:], strict=True
    ):
        assert line.startswith("error: ") and name in line
    assert {name[0] for name in contents(tmp_path / "out")} == {"a", "c"}


def test_wrong_usage_is_one_message_and_writes_nothing(predict, save, tmp_path):
    image = save("sub/a.png")
    for finished, cause in [
        (predict(tmp_path / "absent.png"), "There is no file"),
        (predict(image, out=image), "is a file"),
        (predict(image, out=image / "out"), "is a file"),
        (predict(image, "--sizing", "crop"), "resize or tile"),
        (predict(image, "--k", 2), "has no K=2; it has K = 1, 4. Export with --k 2"),
        (predict(image, "--k", 9), "has K = 1, 4. An export's --k is 1, 2, 4, 8 or 16."),
        (predict(image, "--size", "64x64"), "has no size 64x64"),
        (predict(image, "--unit-length"), "for descriptors"),
        (predict(image, bundle=tmp_path), "is not a bundle"),
    ]:
        assert finished.status == 2 and cause in finished.err.splitlines()[-1]
        assert len([line for line in finished.err.splitlines() if not line.startswith("Running")]) == 1
    assert "For its subfolders" in predict(tmp_path / "in").err
    assert not (tmp_path / "out").exists()


def test_resume_redoes_only_what_is_missing_changed_or_made_otherwise(predict, save, tmp_path):
    for name in "abcde":
        save(f"{name}.png")
    folder, out = tmp_path / "in", tmp_path / "out"
    predict(folder)
    (out / "a.overlay.png").unlink()
    (out / "b.labels.png").write_bytes(b"cut")
    save("c.png", photo="coffee")
    resumed = predict(folder, "--resume", "--json")
    assert [list(names(resumed, kind).values()) for kind in ("written", "skipped")] == [[*"abc"], [*"de"]]
    for other in (["--k", 1], ["--sizing", "tile"], ["--npy"]):
        assert not predict(folder / "a.png", "--resume", "--json", *other).json["skipped"]
        predict(folder / "a.png")


def test_an_interrupted_run_leaves_whole_results_and_resumes(predict, save, at_frames, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    save("a.png"), save("b.png"), save("c.png")
    at_frames({2: interrupt})
    finished = predict(tmp_path / "in")
    assert finished.status == 130 and "--resume" in finished.err
    assert set(contents(tmp_path / "out")) == {
        "a.labels.png",
        "a.overlay.png",
        "a.legend.png",
        "a.result.json",
    }
    assert list(names(predict(tmp_path / "in", "--resume", "--json")).values()) == ["b", "c"]


@pytest.mark.slow
def test_it_runs_without_importing_torch_or_pyav(segmentation_bundle, save, tmp_path):
    code = "import sys; sys.modules.update(torch=None, av=None); from phasebake.cli.app import main; main()"
    arguments = ["predict", segmentation_bundle, save("a.png"), "--out", tmp_path, "--backend", "ort-cpu"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, capture_output=True)
    assert json.loads((tmp_path / "a.result.json").read_text())["format_version"] == 1
    with Image.open(tmp_path / "a.labels.png") as labels:
        assert labels.size == (70, 45)


def test_a_turned_photo_gives_an_upright_result(predict, ramp_bundle, tmp_path):
    pixels, exif = np.full((40, 100, 3), (255, 0, 0), np.uint8), Image.Exif()
    pixels[:, 50:] = (0, 0, 255)
    exif[ExifTags.Base.Orientation] = 6  # a quarter turn clockwise takes the left half to the top
    Image.fromarray(pixels).save(tmp_path / "turned.jpg", exif=exif)
    assert predict(tmp_path / "turned.jpg", "--npy", bundle=ramp_bundle).status == 0
    dense = np.load(tmp_path / "out/turned.npy")
    assert dense.shape == (3, 100, 40)
    np.testing.assert_allclose([dense[:, 10, 20], dense[:, 90, 20]], [(255, 0, 0), (0, 0, 255)], atol=4)


def test_an_image_past_the_limit_is_refused_from_its_header(predict, tmp_path):
    for side in (11_000, 60_000):  # Pillow has a limit of its own, between these
        finished = predict(write_png(tmp_path / "huge.png", side, side, 8, 2, []))
        assert finished.status == 2 and "the limit is 120 megapixels" in finished.err


def test_a_latency_budget_chooses_k(predict, segmentation_bundle, save):
    for k in (1, 4):
        timed = Predictor.load(segmentation_bundle, k, "ort-cpu")
        store_latency(timed.bundle, timed.selection.session, Latency(median_ms=9 * k, p95_ms=10 * k))
    assert "Running K=1" in predict(save("a.png"), "--max-latency-ms", 20).err
    refused = predict(save("a.png"), "--max-latency-ms", 5)
    assert refused.status == 2 and "K=1 takes 10.0 ms" in refused.err
