"""The whole way from a file to a model's input."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from polyfeed import rng
from polyfeed._files import PathLike
from polyfeed.audio._cmvn import Features
from polyfeed.audio._config import FeatureConfig
from polyfeed.audio._decode import load
from polyfeed.audio._fbank import normalised_fbank
from polyfeed.audio._fbank_options import FbankOptions
from polyfeed.audio._speed import change_speed, changed_length
from polyfeed.audio._wave import Samples

_USUAL = FbankOptions()


def features(path: PathLike, speed: float = 1.0) -> Features:
    """Loads at 16 kHz, changes speed, normalises the peak and returns the fbank, shape (frames, 80)."""
    return normalised_fbank(change_speed(load(path), speed), _USUAL)


@dataclass(frozen=True)
class FrontEnd:
    """Speed change, peak normalising, fbank, the YAML's transforms and frame stacking, all drawn from a row's key."""

    sample_rate: int = 16000
    config: FeatureConfig = field(default_factory=FeatureConfig)
    speeds: tuple[float, ...] = (1.0,)
    stack: int = 1

    @cached_property
    def _options(self) -> FbankOptions:
        return FbankOptions(sample_frequency=self.sample_rate, num_mel_bins=self.config.bins)

    @property
    def width(self) -> int:
        return self.config.bins * self.stack

    def speeds_for(self, keys: NDArray[np.uint64]) -> NDArray[np.float64]:
        draws = rng.as_uniform(rng.derive_from_each(keys, "speed"))
        return np.array(self.speeds)[(draws * len(self.speeds)).astype(np.int64)]

    def length(self, samples: NDArray[np.int64] | int, speed: NDArray[np.float64] | float) -> NDArray[np.int64]:
        """The number of stacked frames that a clip will have."""
        return self._options.frame_count(changed_length(samples, speed)) // self.stack

    def __call__(self, wave: Samples, key: int) -> Features:
        """(length, width)"""
        speed = self.speeds_for(np.array([key], np.uint64))[0]
        return self.from_features(normalised_fbank(change_speed(wave, speed), self._options), key)

    def from_features(self, frames: Features, key: int) -> Features:
        """The transforms and the stacking. May overwrite ``frames``."""
        for number, transform in enumerate(self.config.transforms):
            frames = transform(frames, rng.derive(key, "transform", number))
        return frames[: len(frames) - len(frames) % self.stack].reshape(-1, self.width)

    def warm_up(self) -> None:
        """Compiles or loads the kernels, so that forked workers inherit them."""
        second = np.zeros(self.sample_rate, np.float32)
        for speed in self.speeds:
            change_speed(second, speed)
        self(second, 0)
