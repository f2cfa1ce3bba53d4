"""A frame that is baked into the graph: against its reference, against the host, and against faults."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from phasebake.checks.validation import validate
from phasebake.exporter.bundling.sampling import reference_sample
from phasebake.exporter.calibration import at_full_size, stock_photos, stored_form
from phasebake.exporter.method.baked_frame import BakedFrame
from phasebake.exporter.method.variant import UNSHIFTED, Variant, phase_set
from phasebake.exporter.model.own_module import wrap_module
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.passes.shapes import largest_tensor
from phasebake.exporter.tracing.trace import trace
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime import BundleError
from phasebake.runtime.base.pixels import PixelForm
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.geometry.resampling import argmax_labels
from phasebake.runtime.images.frames import Frame
from phasebake.runtime.verify.agreement import compare, relative_l2, take_sample
from phasebake.runtime.verify.first_load import stored_reference
from tests.support.altered import rewired
from tests.support.frames import FORMS, in_form
from tests.support.fusion_cases import EVERY_TASK, disturbed
from tests.support.models import tiny

NV12, BOTH = PixelForm("nv12", "bt709"), ("dense", "labels")
FRAMED = Variant(phase_set(4, 14), (45, 62), 14, outputs=BOTH, frame=(126, 200), form=NV12)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def segmenter(tiny_backbone, tiny_head):
    return load_model(tiny_backbone, tiny_head)


def frames_for(variant):
    return at_full_size(stored_form(stock_photos(), variant), variant)


def run(model, variant, frames):
    outputs = model.bake_graph(variant, Plan(FP32))(torch.tensor(frames))
    return {name: one.numpy() for name, one in zip(variant.outputs, outputs, strict=True)}


def failures(outputs, sample, precision="fp32"):
    taken = [take_sample({name: one[i] for name, one in outputs.items()}, sample) for i in (0, 1)]
    return compare(taken, sample, precision, framed=True).failures


class Classes(nn.Module):
    """A logit for each pixel's colour, so that every step of the frame shows in the result."""

    def __init__(self, count):
        super().__init__()
        self.weights = nn.Parameter(torch.randn(count, 3, generator=torch.Generator().manual_seed(0)))

    def forward(self, images):
        return nn.functional.conv2d(nn.functional.avg_pool2d(images, 2), self.weights[..., None, None])


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(FORMS),
    st.one_of(
        st.none(),
        st.sampled_from([(30, 26), (18, 44)]),
        st.tuples(*[st.integers(8, 70).map(lambda n: 2 * n)] * 2),
    ),
    st.sampled_from([1, 1, 3]),
    st.sampled_from([1, 3, 9, 300]),
    st.sampled_from([("labels",), (*BOTH, "variance")]),
)
def test_any_frame_gives_its_reference_s_result_and_the_host_s(form, frame, stride, classes, outputs):
    variant = Variant(phase_set(2, 4), (30, 44), 4, stride, outputs=outputs, frame=frame, form=form)
    model = wrap_module(Classes(classes), 4, [variant.canvas], "segmentation", None, None)
    framing = variant.framing
    frames = np.stack([in_form(tiny.photo(framing.image, name), form) for name in ("astronaut", "coffee")])
    baked = run(model, variant, frames)
    assert failures(baked, reference_sample(model, frames, variant)) == ()
    assert baked["labels"].dtype == (np.int32 if classes > 256 else np.uint8)

    seen = framing.apply(Frame.of(frames[0], form))[None]
    dense = run(model, variant.plain(), seen)["dense"][0]
    host = framing.restore({"dense": dense, "labels": argmax_labels(dense, classes)}, BOTH)
    assert np.mean(baked["labels"][0] == host["labels"]) > (0.9 if classes > 256 else 0.97)
    assert "dense" not in baked or relative_l2(baked["dense"][0], host["dense"]) < 1e-2


@pytest.mark.parametrize(("name", "task"), EVERY_TASK)
def test_every_fusion_goes_inside_a_frame(tiny_backbone, tiny_head, depth_head, name, task):
    model = load_model(tiny_backbone, depth_head if task == "depth" else tiny_head)
    variant = replace(FRAMED, phases=phase_set(2, 14), form=PixelForm("grey"), outputs=("dense",))
    fusion, frames = disturbed(model, name, 2), frames_for(variant)
    assert failures(run(fusion, variant, frames), reference_sample(fusion, frames, variant)) == ()


@pytest.mark.parametrize("kind", ["refined", "scaled", "depth of logits", "descriptors"])
def test_every_method_and_head_goes_inside_a_frame(tiny_backbone, segmenter, depth_head, kind):
    model, changes = {
        "refined": lambda: (segmenter, {"refine": 1.0, "phases": UNSHIFTED}),
        "scaled": lambda: (segmenter, {"scale": 1.3, "phase_chunk": 3}),
        "depth of logits": lambda: (load_model(tiny_backbone, depth_head, depth_average="logits"), {}),
        "descriptors": lambda: (load_model(tiny_backbone), {"stride": 4}),
    }[kind]()
    variant = replace(FRAMED, outputs=BOTH if model is segmenter else ("dense",), **changes)
    frames = frames_for(variant)
    assert failures(run(model, variant, frames), reference_sample(model, frames, variant)) == ()


@pytest.mark.parametrize("outputs", [BOTH, ("labels",)], ids="+".join)
@pytest.mark.parametrize("form", [NV12, PixelForm("bgr")], ids=str)
def test_each_misreading_and_shift_fails_in_every_precision(segmenter, form, outputs):
    variant = replace(FRAMED, form=form, outputs=outputs)
    frames = frames_for(variant)
    sample, right = reference_sample(segmenter, frames, variant), run(segmenter, variant, frames)
    swapped = frames[..., ::-1].copy()
    if form.yuv:
        swapped = np.concatenate([frames[:, :126], frames[:, 126:, np.arange(200) ^ 1]], axis=1)
    faulty = {"swapped": run(segmenter, variant, swapped)}
    for coding in ("bt601", "bt709-full") if form.yuv else ():
        faulty[coding] = run(segmenter, replace(variant, form=PixelForm("nv12", coding)), frames)
    for axis in (-1, -2):
        later = (np.arange(variant.frame[axis]) - 1).clip(0)
        faulty[f"maps moved along {axis}"] = {name: one.take(later, axis) for name, one in right.items()}
    if not form.yuv:
        faulty["frame moved down"] = run(segmenter, variant, frames.take(later, 1))
        faulty["frame moved left"] = run(
            segmenter, variant, frames.take((np.arange(200) + 1).clip(0, 199), 2)
        )
    for precision in ("fp32", "fp16", "bf16", "int8"):
        assert failures(right, sample, precision) == ()
        assert [name for name, wrong in faulty.items() if not failures(wrong, sample, precision)] == []


def test_labels_that_int8_moves_at_random_are_not_taken_for_a_faint_fault(segmenter):
    variant = replace(FRAMED, outputs=("labels",))
    sample = reference_sample(segmenter, frames_for(variant), variant)
    labels, faulty = sample.labels.copy(), sample.dropped_labels[:, -1]
    tied = np.flatnonzero(labels != faulty)
    labels.flat[tied[: len(tied) * 6 // 10]] = faulty.flat[tied[: len(tied) * 6 // 10]]
    taken = [{"labels": one} for one in labels]
    assert [compare(taken, sample, "int8", framed=framed).passed for framed in (True, False)] == [True, False]


def test_validate_names_a_graph_that_reads_the_wrong_range(frame_bundle, tmp_path):
    squeeze = """wide = Cast <to = 1> (before)
        gain = Constant <value_float = 0.8588> ()  black = Constant <value_float = 16.5> ()
        low = Mul(wide, gain)  lifted = Add(low, black)  after = Cast <to = 2> (lifted)"""
    report = validate(Bundle(rewired(frame_bundle, tmp_path / "wrong", "image", squeeze)), backend="ort-cpu")
    assert len(report.checks) == 3
    assert all("range or place are misread" in check.agreement.failures[-1] for check in report.checks)


def test_the_bundle_records_its_frame_and_stores_it_small(frame_bundle, tmp_path):
    bundle = Bundle(shutil.copytree(frame_bundle, tmp_path / "bundle"))
    graph = bundle.manifest.graphs[0]
    assert (bundle.manifest.format_version, graph.size, graph.input.shape) == (4, (60, 90), (2, 189, 224))
    assert [output.shape for output in graph.outputs] == [(2, 5, 126, 224), (2, 126, 224)]
    assert bundle.manifest.files[graph.reference_input].bytes < stored_reference(bundle, graph)[0].size / 5
    path = bundle.root / "manifest.json"
    text = path.read_text()
    for old, new, cause in (("bt709", "bt601", "edited"), ("nv12", "nv21", "no known form")):
        path.write_text(text.replace(json.dumps(old), json.dumps(new)))
        with pytest.raises(BundleError, match=cause):
            Bundle(bundle.root)


class Pooled(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.classes = Classes(classes)

    def forward(self, pixels):
        return (nn.functional.interpolate(self.classes(pixels / 128 - 1), scale_factor=2, mode="bilinear"),)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes", [{"form": PixelForm("yuyv", "bt601")}, {"planar": True}], ids=["yuyv", "planar"]
)
def test_onnx_runtime_runs_labels_that_never_hold_a_frame_s_logits(changes):
    variant = Variant(UNSHIFTED, (30, 44), 2, outputs=("labels",), frame=(120, 200), variable_batch=True)
    variant = replace(variant, batch=3, **changes)
    baked = BakedFrame(variant, lambda _: Pooled(150), 150, torch.float32)
    (model,) = trace([baked], variant)
    assert largest_tensor(model, 1) == 150 * 30 * 44
    frames = np.stack([in_form(photo, variant.form) for photo in tiny.photos(variant.frame, 3)])
    frames = frames.transpose(0, 3, 1, 2).astype(np.float32) if variant.planar else frames
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString())
    (labels,) = session.run(None, {"image": frames})
    assert np.mean(labels == baked(torch.tensor(frames))[0].numpy()) > 0.999
