"""Maps at the graph's own resolution, and descriptors of unit length."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasebake.runtime import InputError, Predictor, Result
from phasebake.runtime.geometry.framing import Framing, output_size
from tests.support.models import tiny

SIDES = st.integers(1, 5000)


@pytest.fixture(scope="module")
def describer(descriptor_bundle):
    with Predictor.load(descriptor_bundle, backend="ort-cpu") as predictor:
        yield predictor


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.tuples(SIDES, SIDES), st.tuples(st.integers(28, 200), st.integers(28, 200)), st.integers(1, 16))
def test_the_cells_cover_the_image_and_none_is_padding(image, graph, stride):
    framing = Framing(image, graph, stride, native=True)
    held = np.random.default_rng(0).random((1, *output_size(graph, stride)), np.float32)
    result = Result(framing.restore({"dense": held}, ["dense"]), framing.cell_size)
    rows, columns = result.dense.shape[1:]
    np.testing.assert_array_equal(result.dense, held[:, :rows, :columns])
    for count, last, cell, side in zip(
        framing.grid, result.to_pixels(rows - 1, columns - 1), result.cell_size, image, strict=True
    ):
        assert count == 1 or last + 0.5 <= side + 1e-6
        assert last + 0.5 + cell >= side - 1e-6


@pytest.mark.parametrize("native_grid", [True, False])
def test_a_cell_maps_back_to_the_pixel_that_it_shows(ramp_bundle, native_grid):
    ys, xs = np.mgrid[:250, :231]
    with Predictor.load(ramp_bundle, backend="ort-cpu") as predictor:
        result = predictor(np.dstack([ys, xs, xs]).astype(np.uint8), native_grid=native_grid)
    assert result.dense.shape[1:] == ((112, 103) if native_grid else (250, 231))
    y, x = result.to_pixels(*np.indices(result.dense.shape[1:]))
    inner = (y > 50) & (y < 200) & (x > 50) & (x < 180)  # the border reflects
    assert np.abs(result.dense[:2] - [y, x])[:, inner].max() < 0.25


def test_a_large_photo_costs_what_the_graph_gives(describer):
    photo = tiny.photo((1200, 1800))
    result = describer(photo, native_grid=True)
    np.testing.assert_array_equal(result.dense, describer(describer.framing((1200, 1800)).scale(photo)).dense)
    assert result.cell_size == pytest.approx((1200 / 15, 1800 / 23))


@pytest.mark.parametrize(
    "options", [{}, {"native_grid": True}, {"sizing": "tile", "native_grid": True}], ids=str
)
def test_unit_length_keeps_each_direction(describer, options):
    photo = tiny.photo((70, 131))
    plain, unit = (describer(photo, unit_length=unit, **options).dense for unit in (False, True))
    np.testing.assert_allclose(unit, plain / np.linalg.norm(plain, axis=0), atol=1e-6)


def test_logits_are_not_normalised(segmenter):
    with pytest.raises(InputError, match="for descriptors"):
        segmenter(tiny.photo((60, 90)), unit_length=True)
