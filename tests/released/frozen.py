"""The files of each release, and what "the same result" means on another CPU."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from phasebake.runtime.verify.agreement import relative_l2

FROZEN, LATEST = RELEASES = tuple(map(Path(__file__).with_name, ("60446af", "fdccad5")))
BUNDLES = [(release, path.name) for release in RELEASES for path in sorted(release.glob("bundles/*"))]


def short_id(value):
    return getattr(value, "name", value)


def assert_stored_results(name, folder, labels="photo.labels.png", release=FROZEN):
    stored = release / "results" / name
    # Another CPU's last bit can take a value to the next step of INT8.
    is_exact = json.loads((stored / "photo.result.json").read_text())["settings"]["precision"] == "fp32"
    error = relative_l2(np.load(folder / "photo.npy"), np.load(stored / "photo.npy"))
    assert error < (1e-5 if is_exact else 2e-2)
    if (stored / "photo.variance.npy").exists():
        assert relative_l2(*(np.load(side / "photo.variance.npy") for side in (folder, stored))) < 1e-4
    if (stored / "photo.labels.png").exists():
        now, then = (np.asarray(Image.open(path)) for path in (folder / labels, stored / "photo.labels.png"))
        assert np.mean(now == then) >= (1 if is_exact else 0.98)
