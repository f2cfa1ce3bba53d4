import itertools
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage, stats

from phasebake.evaluation.accuracy.flicker import shifts_of
from phasebake.exporter import export
from phasebake.runtime import Predictor
from tests.support.models import tiny
from tests.support.scenes import SIZE, save, write_scenes

pytestmark = pytest.mark.usefixtures("machine")
PATCH = 14


def write_photos(folder, count=5, size=SIZE):
    for index, photo in enumerate(tiny.photos(size, count)):
        save(folder / f"{index}.png", photo)
    return folder


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "mine/photos")


@pytest.fixture
def evaluated(cli, segmentation_bundle):
    def run(images, *options, bundle=segmentation_bundle):
        return cli("eval", bundle, "--images", images, "--backend", "ort-cpu", *options)

    return run


def by_a_plain_loop(predictor, photo, change):
    """Reads each moved result where the unmoved one's cells went. Only the offsets are eval's."""
    shifts, maps = shifts_of(photo, PATCH), []
    for dx, dy in shifts:
        ys, xs = np.abs(np.arange(SIZE[0]) - dy), np.abs(np.arange(SIZE[1]) - dx)
        dense = predictor(photo[ys][:, xs]).dense
        axes = []
        for side, cells, shift, most in zip(
            SIZE, dense.shape[1:], (dy, dx), np.max(shifts, 0)[::-1], strict=True
        ):
            centres = (np.arange(cells) + 0.5) * side / cells
            inside = centres[(centres >= PATCH) & (centres + most < side - PATCH)]
            axes.append((inside + shift) * cells / side - 0.5)
        places = np.meshgrid(*axes, indexing="ij")
        maps.append(np.stack([ndimage.map_coordinates(plane, places, order=1) for plane in dense]))
    return 100 * np.mean([change(a, b) for a, b in itertools.combinations(maps, 2)])


def cosine_distance(a, b):
    return 1 - np.mean((a * b).sum(0) / np.sqrt((a * a).sum(0) * (b * b).sum(0)))


@pytest.mark.parametrize(
    ("exported", "change"),
    [
        ("segmentation_bundle", lambda a, b: np.mean(a.argmax(0) != b.argmax(0))),
        ("depth_bundle", lambda a, b: np.abs(a - b).sum() / ((a + b) / 2).sum()),
        ("descriptor_bundle", cosine_distance),
    ],
)
def test_flicker_is_that_of_a_plain_loop(request, evaluated, photos, exported, change):
    bundle = request.getfixturevalue(exported)
    request.getfixturevalue("no_known_checkpoints")  # so that no K=1 is exported
    report = evaluated(photos, "--json", bundle=bundle).json
    assert (report["headline"], report["layout"], report["count"]) == ("flicker", "unlabelled", 5)
    for row in report["rows"]:
        with Predictor.load(bundle, row["k"], "ort-cpu") as predictor:
            each = {
                str(p): by_a_plain_loop(predictor, np.array(Image.open(p)), change) for p in photos.iterdir()
            }
        assert row["breakdown"] == pytest.approx(each, rel=1e-3)
        assert row["scores"] == {"flicker": pytest.approx(np.mean(list(each.values())), rel=1e-3)}
        low, high = row["flicker_interval"]
        assert 0 < min(each.values()) <= low < row["scores"]["flicker"] < high <= max(each.values())


@pytest.mark.slow
def test_a_model_that_no_shift_can_change_scores_zero(evaluated, tmp_path):
    torch.manual_seed(0)
    by_colour = torch.nn.Conv2d(3, 4, 1)
    options = {"patch_size": PATCH, "k": 1, "size": SIZE, "precision": "fp32", "engines": False}
    bundle = export(by_colour, task="segmentation", out=tmp_path / "bundle", **options).path
    photos = write_photos(tmp_path / "photos", 3, (131, 170))
    assert len(np.unique(Predictor.load(bundle, backend="ort-cpu")(photos / "2.png").labels)) > 1
    (row,) = evaluated(photos, "--json", bundle=bundle).json["rows"]
    assert (row["scores"], row["flicker_interval"]) == ({"flicker": 0}, [0, 0])


@pytest.mark.slow
def test_an_output_stride_adds_little_flicker_of_its_own(evaluated, tmp_path):
    """On a ramp the logits are linear, so they can be moved back exactly. Labels cannot."""
    by_colour = torch.nn.Conv2d(3, 2, 1)
    by_colour.weight.data, by_colour.bias.data = torch.eye(2, 3)[..., None, None], torch.zeros(2)
    options = {"patch_size": PATCH, "k": 1, "size": SIZE, "precision": "fp32", "engines": False}
    bundle = export(by_colour, task="segmentation", output_stride=4, out=tmp_path / "bundle", **options).path
    ys, xs = np.indices(SIZE)
    ramp = save(tmp_path / "photos/ramp.png", np.dstack([2 * xs, 3 * ys, xs]).astype(np.uint8))
    assert 0.3 < Predictor.load(bundle, backend="ort-cpu")(ramp).labels.mean() < 0.7
    assert evaluated(ramp.parent, "--json", bundle=bundle).json["rows"][0]["scores"]["flicker"] < 0.5


def test_each_offset_inside_a_patch_is_as_likely_between_any_two_views():
    draws = np.array([shifts_of(np.array([index]), PATCH) for index in range(4000)])
    for one, other in itertools.combinations(range(draws.shape[1]), 2):
        dx, dy = ((draws[:, one] - draws[:, other]) % PATCH).T
        counts = np.bincount(dy * PATCH + dx, minlength=PATCH**2)
        assert counts[0] == 0 and stats.chisquare(counts[1:]).pvalue > 0.001


@pytest.mark.usefixtures("no_known_checkpoints")
def test_large_photos_and_camera_frames_move_by_the_vits_own_patch(evaluated, frame_bundle, tmp_path):
    """In pixels of their own, the moves would be a fraction of a patch, and would flatter the model."""

    def flicker(size, **options):
        photos = write_photos(tmp_path / str(size[0]), 16, size)
        return evaluated(photos, "--json", **options).json["rows"][-1]["scores"]["flicker"]

    expected = flicker((51, 90))
    assert flicker((408, 720)) == pytest.approx(expected, rel=0.3)
    assert flicker((126, 224), bundle=frame_bundle) == pytest.approx(expected, rel=0.3)


def test_with_no_labels_it_says_so_and_ends_with_the_row_to_take(evaluated, cli, photos, tmp_path):
    Image.open(photos / "0.png").save(photos / "one more.jpg")
    report, finished = evaluated(photos, "--json").json, evaluated(photos, "--plot", tmp_path / "plot.png")
    single, four = report["rows"]
    assert four["change"]["flicker"]["high"] < 0 and four["relative_latency"] == pytest.approx(4)
    assert "No labels were given or found" in finished.err
    said = " ".join(finished.out.split())
    assert "6 images with no labels" in said and "Steady does not mean right" in said
    assert "{:.2f}% [{:.2f}, {:.2f}]".format(single["scores"]["flicker"], *single["flicker_interval"]) in said
    assert said.endswith(report["advice"]["sentence"])
    assert report["advice"]["sentence"].startswith(
        "For steadiness, take K=4, at 4.0x the time of K=1, since its flicker"
    )
    assert Image.open(tmp_path / "plot.png").format == "PNG"
    (line,) = (line for line in finished.out.splitlines() if "phasebake diagnose" in line)
    assert shlex.split(line.partition(": ")[2])[3] == max(four["breakdown"], key=four["breakdown"].get)


def test_with_labels_it_is_one_more_column(evaluated, scenes):
    def scores(*options):
        return [row["scores"] for row in evaluated(scenes / "images", "--json", *options).json["rows"]]

    both, alone, labelled = scores(), scores("--no-labels"), scores("--no-flicker")
    assert both == [one | other for one, other in zip(labelled, alone, strict=True)]
    assert [list(row) for row in alone] == [["flicker"]] * 2 and "flicker" not in labelled[0]
    finished = evaluated(scenes / "images")
    assert "flicker" in finished.out.split("K=1")[0] and "No labels" not in finished.err


def test_labels_in_another_place_are_pointed_out(evaluated, tmp_path):
    data = write_scenes(tmp_path / "data", 2)
    shutil.rmtree(data / "depth")
    (data / "labels").rename(data / "truth")
    finished = evaluated(data / "images")
    assert finished.status == 0 and f"{data / 'truth'} may hold some" in finished.err


@pytest.mark.parametrize(
    "label",
    [
        lambda photo: np.uint8([[9, 0, 0], [0, 9, 0]])[photo[..., 0] // 128],
        lambda photo: photo[..., 0] // 64,
        lambda photo: 256 * photo[..., 1].astype(np.uint16),
    ],
    ids=["colours", "indices", "depths"],
)
def test_labels_among_the_photos_are_never_measured(evaluated, tmp_path, label):
    for index, photo in enumerate(tiny.photos(SIZE, 2)):
        save(tmp_path / f"data/photos/img{index}.png", photo)
        save(tmp_path / f"data/other/out{index}.png", label(photo))
    refused = evaluated(tmp_path / "data")
    assert refused.status == 2 and "2 of the 4 images" in refused.err and "out0.png" in refused.err
    finished = evaluated(tmp_path / "data", "--no-labels", "--json")
    assert [Path(name).stem for name in finished.json["rows"][0]["breakdown"]] == ["img0", "img1"]
    assert "Passed over 2" in finished.err


def test_clips_whose_frames_share_names_and_grey_scans_are_photos(evaluated, tmp_path):
    for clip in ("one", "two"):
        write_photos(tmp_path / "clips" / clip, 2)
        save(tmp_path / f"scans/{clip}.png", tiny.photo(SIZE)[..., 0])
    assert [evaluated(tmp_path / name, "--json").json["count"] for name in ("clips", "scans")] == [4, 2]


def test_labels_that_are_partly_missing_are_an_error(evaluated, tmp_path):
    data = write_scenes(tmp_path, 3)
    for index in range(3):
        (data / f"labels/{index}.png").unlink()
        finished = evaluated(data / "images")
        assert (
            finished.status == 2 and "Images with no label" in finished.err and "--no-labels" in finished.err
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--labels", "nowhere"), "There is no folder or file"),
        (("--ignore-index", "11"), "Give --labels"),
        (("--layout", "folder"), "Give --labels"),
        (("--no-flicker",), "Give --labels"),
        (("--no-labels", "--labels", "."), "--no-labels measures flicker alone"),
    ],
)
def test_an_option_for_labels_means_that_some_are_expected(evaluated, photos, options, message):
    finished = evaluated(photos, *options)
    assert finished.status == 2 and message in finished.err


def test_images_that_cannot_be_measured_are_named(evaluated, photos, tmp_path):
    assert "that is all of these images" in evaluated(write_photos(tmp_path / "thin", 2, (20, 90))).err
    save(photos / "thin.png", tiny.photo((20, 90)))
    assert "Left out 1 of the images" in evaluated(photos).out
    (photos / "damaged.jpg").write_bytes(b"not a photo")
    finished = evaluated(photos)
    assert finished.status == 2 and "damaged.jpg" in finished.err and "K=1" not in finished.err
