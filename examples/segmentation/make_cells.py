"""Draws synthetic tissue in ISBI 2012's layout: cells between dark membranes, with dark spots that fool a threshold.

Usage: python examples/segmentation/make_cells.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from polyfeed import rng

SIDE, CELLS, SPOTS = 256, 28, 45
TRAINING_SLICES, TEST_SLICES = 12, 2


def smooth_noise(key: int, waves: int) -> NDArray[np.float32]:
    coarse = rng.normal(key, waves**2).reshape(waves, waves).astype(np.float32)
    return np.asarray(Image.fromarray(coarse).resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def distances(key: int, count: int) -> NDArray[np.float32]:
    """From each pixel to each of some random points, on a bent grid."""
    y, x = np.indices((SIDE, SIDE), np.float32) + [4 * smooth_noise(rng.derive(key, axis), 10) for axis in "yx"]
    points = (SIDE * rng.uniform(key, 2 * count)).reshape(2, count, 1, 1).astype(np.float32)
    return np.sqrt((y - points[0]) ** 2 + (x - points[1]) ** 2)


def draw_slice(key: int) -> tuple[Image.Image, Image.Image]:
    nearest, next_nearest = np.partition(distances(rng.derive(key, "cells"), CELLS), 1, axis=0)[:2]
    inside = np.clip((next_nearest - nearest - 3) / 4, 0, 1)
    spots = np.clip(5 - distances(rng.derive(key, "spots"), SPOTS).min(axis=0), 0, 1)
    light = 85 + 80 * inside * (1 - spots) + 18 * smooth_noise(rng.derive(key, "light"), 4)
    grain = 12 * smooth_noise(rng.derive(key, "grain"), 90) + 14 * smooth_noise(rng.derive(key, "noise"), SIDE)
    image, mask = (light + grain).clip(0, 255), 255 * (inside >= 0.5)
    return Image.fromarray(image.astype(np.uint8)), Image.fromarray(mask.astype(np.uint8))


def main(folder: Path) -> None:
    images, masks = zip(*(draw_slice(rng.derive(0, n)) for n in range(TRAINING_SLICES + TEST_SLICES)), strict=True)
    folder.mkdir(parents=True, exist_ok=True)
    for name, (first, *others) in {
        "train-volume": images[:TRAINING_SLICES],
        "train-labels": masks[:TRAINING_SLICES],
        "test-volume": images[TRAINING_SLICES:],
    }.items():
        first.save(folder / f"{name}.tif", save_all=True, append_images=others)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
