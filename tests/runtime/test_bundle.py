import json
import shutil

import numpy as np
import pytest

from phasebake.runtime import BundleError, Predictor
from tests.support.models import tiny


def edit_manifest(change):
    def damage(root):
        manifest = json.loads((root / "manifest.json").read_text())
        change(manifest)
        (root / "manifest.json").write_text(json.dumps(manifest))

    return damage


def flip_a_bit(root):
    content = bytearray((root / "graphs/weights-fp32.bin").read_bytes())
    content[100] ^= 1
    (root / "graphs/weights-fp32.bin").write_bytes(content)


def link_outside(root):
    (root / "head.safetensors").symlink_to(shutil.move(root / "head.safetensors", root.parent))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no such folder"),
        (lambda root: (root / "manifest.json").unlink(), "has no manifest.json"),
        (lambda root: (root / "manifest.json").write_text('{"format": '), "is damaged"),
        (lambda root: (root / "manifest.json").write_text("[]"), "not a phasebake manifest"),
        (lambda root: (root / "graphs/weights-fp16.bin").unlink(), "incomplete"),
        (lambda root: (root / "graphs/weights-fp32.bin").write_bytes(b"short"), "has 5 bytes"),
        (flip_a_bit, "SHA-256"),
        (link_outside, "outside the bundle"),
        (edit_manifest(lambda m: m.update(format_version=5)), "newer bundle.*Upgrade"),
        (edit_manifest(lambda m: m.pop("graphs")), "graphs: Field required"),
        (edit_manifest(lambda m: m["graphs"][0].update(path="../elsewhere.onnx")), "outside the bundle"),
        (edit_manifest(lambda m: m["graphs"][0].update(weights=["/elsewhere.bin"])), "outside the bundle"),
        (edit_manifest(lambda m: m["files"].pop(m["head"])), "no checksum"),
        (edit_manifest(lambda m: m.update(output_stride=2)), "damaged: an output_stride of 2 gives 30x45"),
        (edit_manifest(lambda m: m["model"].update(task="depth")), "damaged: its task is depth"),
        (edit_manifest(lambda m: m["graphs"][0].update(size=[90, 60])), "damaged: the size and batch"),
        (edit_manifest(lambda m: m["model"].update(class_names=[*"abc"])), "damaged: it names 3 classes"),
        (edit_manifest(lambda m: m["model"].update(patch_size=16)), "damaged: .* edited since the export"),
    ],
)
def test_a_bad_bundle_gets_one_clear_message(own_bundle, cli, damage, message):
    damage(own_bundle)
    with pytest.raises(BundleError, match=message):
        Predictor.load(own_bundle, backend="ort-cpu")
    for command in ("inspect", "validate"):
        finished = cli(command, own_bundle)
        assert (finished.status, finished.out, finished.err.count("\n")) == (2, "", 1)


def test_classes_may_be_renamed(own_bundle, cli):
    edit_manifest(lambda m: m["model"].update(class_names=[*"abcde"]))(own_bundle)
    assert cli("validate", own_bundle, "--backend", "ort-cpu").status == 0


def test_a_bundle_exported_again_under_a_predictor_is_neither_damaged_nor_mixed(
    ramp_bundle, descriptor_bundle, tmp_path
):
    predictor = Predictor.load(shutil.copytree(ramp_bundle, tmp_path / "b"), backend="ort-cpu")
    before = predictor(tiny.photo((112, 126))).dense
    (tmp_path / "b").rename(tmp_path / "earlier")
    shutil.copytree(descriptor_bundle, tmp_path / "b")
    np.testing.assert_array_equal(predictor(tiny.photo((112, 126))).dense, before)
    with pytest.raises(BundleError, match="exported again since it was opened"):
        predictor(tiny.photo((56, 168)))


def test_a_manifest_saved_by_a_windows_editor_opens(own_bundle, cli):
    path = own_bundle / "manifest.json"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert cli("inspect", own_bundle).status == 0


def test_inspect_lists_graphs_with_relative_paths_and_the_plan(segmentation_bundle, cli):
    document = cli("inspect", segmentation_bundle, "--json").json
    assert document["engines"] == []
    assert {graph["k"] for graph in document["graphs"]} == {1, 4}
    assert all(
        g["size"] == "60x90" and (segmentation_bundle / g["path"]).is_file() for g in document["graphs"]
    )
    assert "keys centred" in cli("inspect", segmentation_bundle).out
