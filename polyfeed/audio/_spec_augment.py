"""SpecAugment (Park et al., 2019), with the settings and the ranges of fairseq's transform."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polyfeed import rng
from polyfeed._jit import kernel

Features = NDArray[np.float32]


@dataclass(frozen=True)
class SpecAugment:
    """Widths are exclusive upper bounds, in frames or bins. A time mask also stays below ``time_mask_p`` of a clip."""

    time_warp_W: int = 0
    freq_mask_N: int = 0
    freq_mask_F: int = 0
    time_mask_N: int = 0
    time_mask_T: int = 0
    time_mask_p: float = 0.0
    mask_value: float | None = None  # the utterance's mean

    def __call__(self, features: Features, key: int) -> Features:
        """May overwrite ``features``."""
        frames, bins = features.shape
        fill = features.mean() if self.mask_value is None else self.mask_value
        draws = rng.uniform(key, 2 * (1 + self.freq_mask_N + self.time_mask_N)).reshape(-1, 2).tolist()

        reach = self.time_warp_W
        if 0 < 2 * reach < frames:
            pivot = reach + int(draws[0][0] * (frames - 2 * reach))
            shift = int(draws[0][1] * (2 * reach - 1)) - (reach - 1)
            features = warp_time(features, pivot, pivot + shift)
        for pair in draws[1 : 1 + self.freq_mask_N]:
            features[:, _band(pair, min(self.freq_mask_F, bins), bins)] = fill
        for pair in draws[1 + self.freq_mask_N :]:
            features[_band(pair, min(self.time_mask_T, int(frames * self.time_mask_p)), frames)] = fill
        return features


def _band(draws: list[float], width_bound: int, size: int) -> slice:
    width = int(draws[0] * width_bound)
    start = int(draws[1] * (size - width))
    return slice(start, start + width)


def warp_time(features: Features, pivot: int, moved_pivot: int) -> Features:
    """Moves the cut before frame ``pivot``, stretching one side and squeezing the other."""
    warped = np.empty_like(features)
    _resize(features[:pivot], warped[:moved_pivot])
    _resize(features[pivot:], warped[moved_pivot:])
    return warped


@kernel
def _resize(source: Features, target: Features) -> None:
    """Linear interpolation between frame centres."""
    for frame in range(len(target)):
        position = max((frame + 0.5) * len(source) / len(target) - 0.5, 0.0)
        before = int(position)
        weight = np.float32(position - before)
        earlier, later, out = source[before], source[min(before + 1, len(source) - 1)], target[frame]
        for index in range(len(out)):
            out[index] = earlier[index] + weight * (later[index] - earlier[index])
