"""Write a small labelled data set for the tutorial: patches of brick, grass and gravel, with colour masks.

python examples/sample_labels.py sample
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from skimage import data

SIDE = 224
COUNTS = {"train": 24, "test": 8}
# scikit-image's three CC0 textures.
CLASSES = {
    "brick": (data.brick(), (200, 80, 60)),
    "grass": (data.grass(), (70, 170, 70)),
    "gravel": (data.gravel(), (90, 120, 200)),
}


def scene(random: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    image, mask = Image.new("RGB", (SIDE, SIDE)), Image.new("RGB", (SIDE, SIDE))
    for layer, name in enumerate(random.permutation(2 * list(CLASSES))):
        texture, colour = CLASSES[name]
        top, left = random.integers(len(texture) - SIDE, size=2)
        shape = Image.new("1", (SIDE, SIDE), layer == 0)
        corners = random.integers(SIDE, size=2) + random.integers(-90, 90, size=(4, 2))
        ImageDraw.Draw(shape).polygon(corners.ravel().tolist(), 1)
        image.paste(Image.fromarray(texture[top : top + SIDE, left : left + SIDE]), mask=shape)
        mask.paste(colour, mask=shape)
    return image, mask


def main(root: Path) -> None:
    random = np.random.default_rng(0)
    root.mkdir()
    for split, count in COUNTS.items():
        (root / split).mkdir()
        for index in range(count):
            image, mask = scene(random)
            image.save(root / split / f"{index:02}.png")
            mask.save(root / split / f"{index:02}_mask.png")
    lines = [f"{name},{red},{green},{blue}" for name, (_, (red, green, blue)) in CLASSES.items()]
    (root / "classes.csv").write_text("\n".join(["name,red,green,blue", *lines, ""]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
