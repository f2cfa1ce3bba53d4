"""Match two photos, and draw the matches at K=1 above those at K=4.

phasebake export --backbone dinov2 --k 1,4 --size 360x480 --out descriptors
python examples/match_photos.py descriptors left.jpg right.jpg matches.png
"""

import sys

from PIL import Image, ImageDraw, ImageOps

from phasebake.runtime import Predictor, match

LINES = 60

bundle, *paths, out = sys.argv[1:]
left, right = (ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths)
height = max(left.height, right.height)
picture = Image.new("RGB", (left.width + right.width, 2 * height))
draw = ImageDraw.Draw(picture)

for k, top in ((1, 0), (4, height)):
    with Predictor.load(bundle, k=k) as predictor:
        found = match(predictor(left, native_grid=True), predictor(right, native_grid=True))
    print(f"K={k}: {len(found.scores)} mutual matches, with a mean cosine of {found.scores.mean():.2f}")
    picture.paste(left, (0, top))
    picture.paste(right, (left.width, top))
    step = max(1, len(found.scores) // LINES)
    for (x0, y0), (x1, y1) in zip(found.first[::step], found.second[::step], strict=True):
        draw.line((x0, top + y0, left.width + x1, top + y1), "yellow", 1 + height // 600)
    draw.text(
        (4, top + 4), f"K={k}", "white", font_size=12 + height // 20, stroke_width=2, stroke_fill="black"
    )
picture.save(out)
