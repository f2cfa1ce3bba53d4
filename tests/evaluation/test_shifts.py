from types import SimpleNamespace

import numpy as np
import pytest

from phasebake.evaluation.accuracy.shifts import (
    HostFramedSession,
    ShiftedSession,
    integer_shifts,
    random_shifts,
)
from phasebake.runtime import Predictor
from phasebake.runtime.verify.agreement import relative_l2
from phasebake.runtime.verify.first_load import stored_reference

SIZE = (24, 32)


class Subsampler:
    """A session whose map is its image, at a stride: every shift that is undone rightly gives the same."""

    backend = identity = where = "double"
    graph = SimpleNamespace(size=SIZE)

    def __init__(self, stride):
        self.stride, self.seen = stride, []

    def run(self, images, outputs):
        self.seen.append(images.tobytes())
        cells = images.reshape(1, SIZE[0] // self.stride, self.stride, -1, self.stride, 3)
        return {"dense": cells.mean(axis=(2, 4), dtype=np.float32).transpose(0, 3, 1, 2)}


@pytest.mark.parametrize(
    ("shifts", "stride"), [(integer_shifts(4), 1), (integer_shifts(4), 4), (random_shifts(4, 14), 1)]
)
def test_each_shift_is_undone(shifts, stride):
    images = np.random.default_rng(0).integers(0, 256, (1, *SIZE, 3), np.uint8)
    single = Subsampler(stride)
    outputs = ShiftedSession(single, shifts).run(images, ["dense", "labels"])
    assert len(single.seen) == len(set(single.seen)) == 4
    expected = single.run(images, ["dense"])["dense"]
    np.testing.assert_allclose(outputs["dense"], expected, atol=1e-3)
    np.testing.assert_array_equal(outputs["labels"], expected.argmax(axis=1))


def test_the_frame_around_the_shifts_is_that_of_the_baked_graph(segmenter, frame_bundle):
    with Predictor.load(frame_bundle, backend="ort-cpu") as baked:
        frames, names = stored_reference(baked.bundle, baked.graph)[0][:1], ["dense", "labels"]
        theirs = baked.selection.session.run(frames, names)
    ours = HostFramedSession(segmenter.selection.session, baked.graph, 1).run(frames, names)
    assert relative_l2(ours["dense"], theirs["dense"]) < 0.005
    assert np.mean(ours["labels"] == theirs["labels"]) > 0.995


def test_the_shifts_are_those_that_the_docs_define():
    assert set(integer_shifts(4)(None)) == {(0, 0), (4, 0), (0, 4), (4, 4)}
    assert integer_shifts(2)(None) == [(0, 0), (4, 4)]
    draw = random_shifts(16, 4)
    assert sorted(draw(np.zeros(3))) == list(np.ndindex(4, 4))
    assert draw(np.zeros(3)) == draw(np.zeros(3)) != draw(np.ones(3))
