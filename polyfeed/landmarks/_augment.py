"""The random changes to a training example. Each has draws of its own, so turning one on leaves the others as they are.

Checkpoints rely on these draws: a change to them makes a resumed run see other batches.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyfeed import rng
from polyfeed.landmarks._characters import Characters
from polyfeed.landmarks._geometry import hide_frames, hide_square, mirrored, transform
from polyfeed.landmarks._points import Frames
from polyfeed.landmarks._resize import METHODS, resize_frames
from polyfeed.landmarks._settings import LandmarkSettings
from polyfeed.loading.stream import Keys
from polyfeed.masks._token_noise import noise_tokens

RATE = (0.5, 1.5)
SCALE = (0.8, 1.2)
SHEAR = (-0.15, 0.15)
DEGREES = (-30.0, 30.0)
SHIFT = (-0.1, 0.1)
HIDDEN_SHARE = (0.2, 0.4)  # of the frames, or of the picture's side


class Draws:
    """The draws of one operation: numbers for one key, or arrays for many, which is how lengths are planned."""

    def __init__(self, key: int | Keys, operation: str) -> None:
        many = isinstance(key, np.ndarray)
        self._derive: Any = rng.derive_from_each if many else rng.derive
        self._key = self._derive(key, operation)

    def uniform(self, name: str, low: float = 0.0, high: float = 1.0) -> Any:
        # rng.as_uniform's value, without NumPy's cost for a single number.
        return low + (high - low) * ((self._derive(self._key, name) >> 11) * 2.0**-53)

    def below(self, name: str, count: int) -> Any:
        return self._derive(self._key, name) % count

    def happens(self, chance: float) -> Any:
        return self.uniform("happens") < chance


def partners(rows: Any, keys: int | Keys, count: int, chance: float) -> tuple[Any, Any]:
    """Whether a row gets another appended, and which: any but itself, unless it is alone."""
    draws = Draws(keys, "concat")
    return draws.happens(chance), (rows + 1 + np.int64(draws.below("row", max(count - 1, 1)))) % count


def resampled_lengths(lengths: Any, keys: int | Keys, chance: float) -> Any:
    draws = Draws(keys, "resample")
    return np.where(draws.happens(chance), np.maximum(np.int64(lengths * draws.uniform("rate", *RATE)), 1), lengths)


def augment(frames: Frames, key: int, settings: LandmarkSettings) -> Frames:
    """May change ``frames`` in place. With every chance at 0, it only shrinks a long clip."""
    if (length := int(resampled_lengths(len(frames), key, settings.resample))) != len(frames):
        method = settings.resample_method
        if method == "random":
            method = METHODS[Draws(key, "resample").below("method", len(METHODS))]
        frames = resize_frames(frames, length, method)

    # Before the masks, whose shares are then those of what the model sees.
    if settings.long_clips == "resize" and len(frames) > settings.max_source_length:
        frames = resize_frames(frames, settings.max_source_length, "bilinear")

    if Draws(key, "flip").happens(settings.flip):
        frames = mirrored(frames)

    if (draws := Draws(key, "affine")).happens(settings.affine):
        shear = draws.uniform("shear", *SHEAR)
        shear_x, shear_y = (shear, 0.0) if draws.below("axis", 2) else (0.0, shear)
        scale, degrees = draws.uniform("scale", *SCALE), draws.uniform("degrees", *DEGREES)
        transform(frames, scale, shear_x, shear_y, degrees, draws.uniform("shift", *SHIFT))

    if (draws := Draws(key, "temporal mask")).happens(settings.temporal_mask):
        hide_frames(frames, draws.uniform("share", *HIDDEN_SHARE), draws.uniform("place"))

    if (draws := Draws(key, "spatial mask")).happens(settings.spatial_mask):
        hide_square(frames, draws.uniform("left"), draws.uniform("top"), draws.uniform("side", *HIDDEN_SHARE))
    return frames


def noise_phrase(
    ids: NDArray[np.int64], key: int, settings: LandmarkSettings, characters: Characters
) -> NDArray[np.int64]:
    """Each character has its own chance. A fixed share, rounded up, would always mask a one-letter phrase."""
    if not settings.mask_prob:
        return ids
    count = np.count_nonzero(rng.uniform(rng.derive(key, "count"), len(ids)) < settings.mask_prob)
    return noise_tokens(
        ids,
        rng.derive(key, "noise"),
        share=count / len(ids),
        mask_id=characters.mask,
        random_share=settings.random_token_prob,
        random_ids=range(len(characters.alphabet)),
    )
