import pytest
import torch
import transformers

from phasebake.exporter import export
from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.sources import load_model, model_of
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime import InputError, Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny

ON = pytest.mark.parametrize("on", ["dinov2", "dinov3"])


@ON
@torch.no_grad()
def test_one_phase_at_its_own_size_gives_transformers_labels(on, tmp_path):
    model, image = tiny.make_eomt(on, id2label=dict(enumerate("abcd"))), tiny.photo((64, 64))
    processor = transformers.EomtImageProcessorPil(size={"shortest_edge": 64, "longest_edge": 64})
    for part in (model, processor):
        part.save_pretrained(tmp_path / "eomt")
    outputs = model(pixel_values=processor(image, return_tensors="pt")["pixel_values"])
    (labels,) = processor.post_process_semantic_segmentation(outputs, [(64, 64)])
    bundle = Bundle(export(tmp_path / "eomt", k=1, size=(64, 64), precision="fp32", out=tmp_path / "bundle"))
    assert len(labels.unique()) > 1
    assert (Predictor.load(bundle, backend="ort-cpu")(image).labels == labels.numpy()).all()
    assert model_of(bundle).info.class_names == bundle.manifest.model.class_names == tuple("abcd")


@ON
@pytest.mark.parametrize("size", [(64, 64), (37, 90)])
def test_the_phases_canvas_is_not_its_own_grid(on, size):
    model, variant = load_model(tiny.make_eomt(on)), Variant(phase_set(4, 16), size, 16)
    image = torch.tensor(tiny.photo(size)[None])
    (baked,) = model.bake(variant, Plan(FP32))(image)
    assert relative_l2(baked.numpy(), model.reference(image, variant)["dense"].numpy()) < 1e-5


def test_what_it_cannot_do_is_refused(tiny_head, tmp_path):
    model = tiny.make_eomt()
    with pytest.raises(InputError, match="own head"):
        load_model(model, tiny_head)
    with pytest.raises(InputError, match="--refine needs"):
        export(model, refine=0.5, size=(64, 64), out=tmp_path / "bundle")
    model.attn_mask_probs[-1] = 0.5
    with pytest.raises(InputError, match="still masks its attention"):
        load_model(model)
