"""Small labelled data sets that a linear head can learn: a block's colour gives its class and its depth."""

import numpy as np
from PIL import Image

COLOURS = np.array([[220, 40, 40], [40, 200, 60], [50, 60, 230]])
MILLIMETRES = np.array([1000, 2500, 5000], np.uint16)
SIZE = (60, 90)


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(array)).save(path)
    return path


def write_scenes(root, count, seed=0, size=SIZE):
    """Folders of `images`, `labels` and `depth`."""
    random = np.random.default_rng(seed)
    for index in range(count):
        rows, columns = (np.arange(side) >= random.integers(side // 3, 2 * side // 3) for side in size)
        classes = random.permutation([0, 1, 2, index % 3])[2 * rows[:, None] + columns]
        pixels = COLOURS[classes] + random.integers(-15, 15, (*size, 3))
        save(root / f"images/{index}.png", pixels.astype(np.uint8))
        save(root / f"labels/{index}.png", classes.astype(np.uint8))
        save(root / f"depth/{index}.png", MILLIMETRES[classes])
    return root
