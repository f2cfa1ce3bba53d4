"""The files of 60446af, and what "the same result" means on another CPU."""

from pathlib import Path

import numpy as np
from PIL import Image

from phasebake.runtime.verify.agreement import relative_l2

FROZEN = Path(__file__).with_name("60446af")


def assert_stored_results(name, folder, labels="photo.labels.png"):
    stored = FROZEN / "results" / name
    assert relative_l2(np.load(folder / "photo.npy"), np.load(stored / "photo.npy")) < 1e-5
    if (stored / "photo.variance.npy").exists():
        assert relative_l2(*(np.load(side / "photo.variance.npy") for side in (folder, stored))) < 1e-4
    if (stored / "photo.labels.png").exists():
        np.testing.assert_array_equal(Image.open(folder / labels), Image.open(stored / "photo.labels.png"))
