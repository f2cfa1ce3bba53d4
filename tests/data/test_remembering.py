"""Void classes, and what a head keeps of its labels."""

import json
import logging

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open

from phasebake.data.datasets import VOID, SegmentationData
from phasebake.evaluation.accuracy.evaluate import evaluate
from phasebake.evaluation.accuracy.label_options import LabelOptions
from phasebake.evaluation.accuracy.subjects import subjects_of
from phasebake.evaluation.diagnose import panels
from phasebake.evaluation.diagnose.diagnosis import diagnose
from phasebake.exporter import export
from phasebake.exporter.model.heads.head_file import METADATA_KEY, head_to_bytes, read_safetensors
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import InputError
from phasebake.training import fit
from tests.support.scenes import SIZE, save, write_scenes

MASK = np.uint8([[0, 1, 2], [3, 4, 0]])
COLOURS = np.uint8([[10, 200, 30], [200, 10, 130], [1, 2, 3], [250, 250, 0], [0, 0, 0]])


def table_of(*names):
    return "".join("{} {} {}\t{}\n".format(*COLOURS[index], name) for index, name in enumerate(names))


def read(root, mask, table=None, head=None, **options):
    save(root / "images/a.png", np.zeros((2, 3, 3), np.uint8))
    (root / "labels").mkdir(exist_ok=True)
    (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(root / "labels/a.png")
    (root / "table").write_text(table or "")
    if head is not None:
        options |= {"classes": head.classes, "names": head.class_names, "labelling": head.labelling}
    return SegmentationData(root / "images", root / "labels", table=table and root / "table", **options)


def targets(data):
    return data[0].target.ravel().tolist()


@pytest.mark.parametrize("stored", [MASK, COLOURS[MASK]], ids=["indices", "colours"])
def test_void_names_are_ignored_and_typed_once(tmp_path, caplog, stored):
    table = table_of("sky", "Unlabeled", "road", "IGNORE", "_void_")
    head = read(tmp_path, COLOURS[MASK], table)
    assert (head.class_names, head.void_classes) == (("sky", "Unlabeled", "road"), [1])
    for again in (None, table):
        caplog.clear()
        with caplog.at_level(logging.INFO, "phasebake"):
            data = read(tmp_path, stored, again, head)
        assert (targets(data), data.void_classes) == ([0, VOID, 2, VOID, VOID, 0], [1])
        assert "means void: 'Unlabeled', 'IGNORE', '_void_'" in caplog.text
    with pytest.raises(InputError, match=r"a\.png has the colour \(9, 199, 29\).* the head"):
        read(tmp_path, COLOURS[0 * MASK] - 1, head=head)


def test_what_is_given_again_wins(tmp_path):
    head = read(tmp_path, MASK, ignore_index=4)
    assert targets(read(tmp_path, np.where(MASK == 3, 255, MASK).astype("u1"), head=head))[3:5] == [VOID] * 2
    with pytest.raises(InputError, match="has the label 4"):
        read(tmp_path, MASK, head=head, ignore_index=9)
    head = read(tmp_path, COLOURS[MASK], table_of(*"abcde"), ignore_index=1)
    assert targets(read(tmp_path, COLOURS[MASK], table_of(*"edcba"), head)) == [4, 3, 2, VOID, 0, 4]
    assert targets(read(tmp_path, MASK, head=head, ignore_index=2)) == [0, 1, VOID, 3, 4, 0]


def test_names_that_counted_from_one_still_do_where_the_last_is_absent(tmp_path):
    head = read(tmp_path, MASK, "a\nb\nc\nd", ignore_index=0)
    assert targets(read(tmp_path, MASK % 4, "a\nb\nc\nd", head)) == [VOID, 1, 2, 3, VOID, VOID]


def test_a_void_name_stays_a_class_where_the_model_has_it_or_needs_it(tmp_path):
    names = ("a", "b", "c", "d", "Void")
    assert targets(read(tmp_path, COLOURS[MASK], table_of(*names), classes=5, names=names))[4] == 4
    head = read(tmp_path, MASK % 2, "unlabelled\ncrack")
    assert head.void_share == read(tmp_path, MASK % 2, "unlabelled\ncrack", head).void_share == 0


def test_a_palette_gives_colours_to_draw_in_and_not_to_read_by(tmp_path):
    image = Image.fromarray(MASK)
    assert read(tmp_path, image).labelling is None
    image.putpalette(COLOURS.tobytes())
    head = read(tmp_path, image)
    np.testing.assert_array_equal(head.labelling.colours, COLOURS)
    image.putpalette(COLOURS[::-1].tobytes())
    assert targets(read(tmp_path, image, head=head)) == MASK.ravel().tolist()


def test_vocs_borders_are_void_though_no_table_has_their_colour(tmp_path):
    image = Image.fromarray(np.where(MASK == 4, 255, MASK).astype("u1"))
    image.putpalette(COLOURS.tobytes().ljust(3 * 255, b"\0") + bytes([224, 224, 192]))
    assert targets(read(tmp_path, image, table_of(*"abcd"))) == [0, 1, 2, 3, VOID, 0]


def test_a_head_with_nothing_to_remember_has_no_new_field(tiny_backbone, scenes, tmp_path):
    head = fit(tiny_backbone, "segmentation", scenes / "images", scenes / "labels", tmp_path / "h", steps=1)
    with safe_open(head.path, "pt") as file:
        assert "labelling" not in json.loads(file.metadata()[METADATA_KEY])
    assert head_to_bytes(*read_safetensors(head.path)) == head.path.read_bytes()


def scores(bundle, images, labels, **options):
    (row,) = evaluate(subjects_of([bundle], LabelOptions(images, labels, **options)), backend="ort-cpu").rows
    return row.scores, row.breakdown


@pytest.mark.slow
def test_a_bundle_reads_and_draws_in_the_users_colours(cli, tiny_backbone, tmp_path):
    write_scenes(tmp_path, 3)
    for path in (tmp_path / "labels").iterdir():
        mask = np.array(Image.open(path))
        mask[:5] = 3
        save(path, mask)
        save(tmp_path / f"colours/{path.stem}_L.png", COLOURS[mask])
    (tmp_path / "table").write_text(table_of("red", "green", "blue", "Void"))
    images, colours = tmp_path / "images", tmp_path / "colours"
    head = fit(
        tiny_backbone, "segmentation", images, colours, tmp_path / "h", classes=tmp_path / "table", steps=20
    )
    bundle = Bundle(
        export(tiny_backbone, head=head.path, k=1, size=SIZE, precision="fp32", out=tmp_path / "b")
    )
    assert scores(bundle, images, colours) == scores(bundle, images, tmp_path / "labels")

    assert (
        cli("predict", bundle.root, images / "0.png", "--out", tmp_path, "--backend", "ort-cpu").status == 0
    )
    labels = Image.open(tmp_path / "0.labels.png")
    np.testing.assert_array_equal(labels.convert("RGB"), COLOURS[np.asarray(labels)])
    first = json.loads((tmp_path / "0.result.json").read_text())["classes"][0]
    colour = COLOURS[first["index"]]
    assert first["colour"] == f"#{bytes(colour).hex()}"

    shown = panels.draw_diagnosis(diagnose(bundle, images / "0.png", k=2)).axes
    pictures = [panel.images[0].get_array() for panel in shown if panel.get_title() in ("", "K=1", "K=2")]
    pictures += [np.asarray(Image.open(tmp_path / f"0.{kind}.png")) for kind in ("overlay", "legend")]
    assert [(picture == colour).all(axis=2).any() for picture in pictures] == [True] * 5


@pytest.mark.slow
def test_camvid_in_colour_gives_exactly_the_head_and_scores_of_its_indices(
    shared_data, tiny_backbone, tmp_path
):
    table, camvid = shared_data / "faults/palettes/label_colors.txt", shared_data / "camvid"
    colours = np.loadtxt(table, np.uint8, usecols=range(3))
    for image in sorted((camvid / "test/images").iterdir())[::8]:
        mask = np.asarray(Image.open(camvid / f"test/labels/{image.stem}.png"))
        save(tmp_path / f"indices/{image.stem}.png", mask)
        save(tmp_path / f"colours/{image.stem}_L.png", colours[mask])
        (tmp_path / "images").mkdir(exist_ok=True)
        (tmp_path / "images" / image.name).symlink_to(image)
    forms = {
        "indices": {"classes": camvid / "classes.txt", "ignore_index": 11},
        "colours": {"classes": table},
    }
    images, quick = tmp_path / "images", {"size": SIZE, "steps": 10}
    heads = [
        fit(
            tiny_backbone, "segmentation", images, tmp_path / form, tmp_path / f"{form}.h", **options, **quick
        ).path
        for form, options in forms.items()
    ]
    plain, coloured = (read_safetensors(head)[1] for head in heads)
    assert all(plain[name].equal(coloured[name]) for name in plain)
    bundle = Bundle(
        export(tiny_backbone, head=heads[1], k=1, size=SIZE, precision="fp32", out=tmp_path / "b")
    )
    assert scores(bundle, images, tmp_path / "colours") == scores(
        bundle, images, tmp_path / "indices", **forms["indices"]
    )
