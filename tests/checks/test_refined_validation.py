"""Validation fails a lost or misplaced correction, and passes a slightly different choice of tokens."""

import numpy as np
import pytest
import torch

from phasebake.exporter.bundling.sampling import reference_sample
from phasebake.exporter.method.refinement import Refinement
from phasebake.exporter.method.variant import UNSHIFTED, Variant
from phasebake.exporter.model.sources import load_model
from phasebake.runtime.verify.agreement import compare, take_sample
from tests.support.models import tiny

SIZE = (140, 196)
FAULTS = {
    "dropped": torch.zeros_like,
    "one candidate across": lambda correction: correction.roll(1, dims=3),
    "one candidate up": lambda correction: correction.roll(-1, dims=2),
    "rows for columns": lambda correction: correction.mT.reshape(correction.shape),
}


class Case:
    @torch.no_grad()
    def __init__(self, model, output, images):
        self.output, variant = (
            output,
            Variant(UNSHIFTED, SIZE, model.info.patch_size, refine=0.5, outputs=(output,)),
        )
        self.sample = reference_sample(model, images, variant)
        self.found = [Refinement(model, torch.tensor(image[None]), variant) for image in images]

    @torch.no_grad()
    def failures(self, precision, fault=lambda correction: correction, doubts=lambda found: found.doubts):
        taken = []
        for found in self.found:
            dense = (found.base + found.on_output(fault(found.correction(doubts(found)))))[0].numpy()
            taken.append(
                take_sample({self.output: dense if self.output == "dense" else dense.argmax(0)}, self.sample)
            )
        return "; ".join(compare(taken, self.sample, precision, refined=True).failures)


@pytest.fixture(scope="module", params=["dense", "labels"])
def case(request, tiny_backbone, tiny_head):
    images = np.stack([tiny.photo(SIZE, name) for name in ("astronaut", "coffee")])
    return Case(load_model(tiny_backbone, tiny_head), request.param, images)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16", "int8"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_dropped_or_misplaced_correction_fails(case, fault, precision):
    assert case.failures(precision) == ""
    assert "the correction or a phase is missing or misplaced" in case.failures(precision, FAULTS[fault])


def test_other_tokens_near_the_cut_pass_in_fp16(case):
    def swapped(found):
        """The last two chosen change places with the next two."""
        doubts = found.doubts.clone()
        around_the_cut = doubts.argsort(descending=True)[68:72]
        doubts[around_the_cut] = doubts[around_the_cut.flip(0)]
        assert set(found.choose(doubts)[0].tolist()) != set(found.choose(found.doubts)[0].tolist())
        return doubts

    assert case.failures("fp16", doubts=swapped) == ""


def test_a_tie_for_the_last_token_passes_either_way_in_fp32(tiny_head):
    """With no positions, a picture of seven like strips gives like doubts."""
    backbone = tiny.make_backbone("dinov2")
    backbone.embeddings.position_embeddings.data.zero_()
    model, photo = load_model(backbone, tiny_head), tiny.photo(SIZE, "astronaut")
    noise = np.random.default_rng(0).integers(0, 256, (1, *SIZE, 3), dtype=np.uint8)
    assert Case(model, "dense", noise).sample.gate_floor is None
    case = Case(model, "dense", np.tile(photo[:, 84:112], (1, 1, 7, 1)))
    assert 1e-4 < case.sample.gate_floor <= 1e-2
    for way in (1, -1):
        nudge = 1 + way * 1e-5 * torch.linspace(-1, 1, len(case.found[0].doubts))
        assert case.failures("fp32", doubts=lambda found, nudge=nudge: found.doubts * nudge) == ""
    assert case.failures("fp32", FAULTS["dropped"]) != ""
