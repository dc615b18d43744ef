"""Draws synthetic "dead leaves" images: discs of many sizes that hide one another, with the edges of photographs.

Usage: python examples/patches/make_leaves.py FOLDER
"""

import sys
from pathlib import Path

from PIL import Image, ImageDraw

from polyfeed import rng

IMAGES, DISCS = 40, 800
SIDE, OVERSAMPLING = 128, 4
SMALLEST, LARGEST = 3, 48


def draw_leaves(key: int) -> Image.Image:
    canvas = Image.new("RGB", (SIDE * OVERSAMPLING,) * 2, "grey")
    pen = ImageDraw.Draw(canvas)
    for x, y, size, light, *tint in rng.uniform(key, 7 * DISCS).reshape(DISCS, 7).tolist():
        # Radii with density 1 / r**3 make the picture look alike at every scale.
        radius = (SMALLEST**-2 + size * (LARGEST**-2 - SMALLEST**-2)) ** -0.5
        box = [OVERSAMPLING * (SIDE * centre + side * radius) for side in (-1, 1) for centre in (x, y)]
        pen.ellipse(box, fill=tuple(int(195 * light + 60 * share) for share in tint))
    return canvas.resize((SIDE, SIDE), Image.Resampling.BILINEAR)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(IMAGES):
        if not (path := folder / f"{number}.png").exists():  # a new file would make a new entry in the cache
            draw_leaves(rng.derive(0, number)).save(path)
