import pytest
import torch
import transformers

from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime import InputError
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
    loaded = load_model(tmp_path / "eomt")
    baked = loaded.bake(Variant(phase_set(1, 16), (64, 64), 16, outputs=("labels",)), Plan(FP32))
    assert len(labels.unique()) > 1
    assert (baked(torch.tensor(image[None]))[0] == labels).all()
    assert loaded.info.class_names == tuple("abcd")


@ON
@pytest.mark.parametrize("size", [(64, 64), (37, 90)])
def test_the_phases_canvas_is_not_its_own_grid(on, size):
    model, variant = load_model(tiny.make_eomt(on)), Variant(phase_set(4, 16), size, 16)
    image = torch.tensor(tiny.photo(size)[None])
    (baked,) = model.bake(variant, Plan(FP32))(image)
    assert relative_l2(baked.numpy(), model.reference(image, variant)["dense"].numpy()) < 1e-5


def test_one_that_still_masks_is_refused():
    model = tiny.make_eomt()
    model.attn_mask_probs[-1] = 0.5
    with pytest.raises(InputError, match="still masks its attention"):
        load_model(model)
