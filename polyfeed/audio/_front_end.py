"""The whole way from a file to a model's input."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from polyfeed import rng
from polyfeed._files import PathLike
from polyfeed.audio._cmvn import Features
from polyfeed.audio._config import FeatureConfig
from polyfeed.audio._corruption import Corruption
from polyfeed.audio._decode import read
from polyfeed.audio._fbank import normalised_fbank
from polyfeed.audio._fbank_options import FbankOptions
from polyfeed.audio._speed import change_speed, changed_length
from polyfeed.audio._wave import Samples, Wave, as_wave

_USUAL = FbankOptions()


def features(path: PathLike, speed: float = 1.0) -> Features:
    """Loads at 16 kHz, changes speed, normalises the peak and returns the fbank, shape (frames, 80)."""
    return normalised_fbank(change_speed(read(path, 16000), speed), _USUAL)


@dataclass(frozen=True)
class Deferred:
    """Audio whose features the device will make."""

    samples: Samples
    key: int
    length: int  # of those features
    split: str

    def __len__(self) -> int:
        return self.length


@dataclass(frozen=True)
class FrontEnd:
    """Noise and reverberation, speed change, peak normalising, fbank, the YAML's transforms and frame stacking, all
    drawn from a row's key."""

    sample_rate: int = 16000
    config: FeatureConfig = field(default_factory=FeatureConfig)
    speeds: tuple[float, ...] = (1.0,)
    stack: int = 1
    corruption: Corruption | None = None
    deferred_split: str | None = None  # names the split, where all but the corruption is left to the device

    @cached_property
    def options(self) -> FbankOptions:
        return FbankOptions(sample_frequency=self.sample_rate, num_mel_bins=self.config.bins)

    @property
    def width(self) -> int:
        return self.config.bins * self.stack

    def speeds_for(self, keys: NDArray[np.uint64]) -> NDArray[np.float64]:
        draws = rng.as_uniform(rng.derive_from_each(keys, "speed"))
        return np.array(self.speeds)[(draws * len(self.speeds)).astype(np.int64)]

    def length(self, samples: NDArray[np.int64] | int, speed: NDArray[np.float64] | float) -> NDArray[np.int64]:
        """The number of stacked frames that a clip will have."""
        return self.options.frame_count(changed_length(samples, speed)) // self.stack

    def __call__(self, samples: Samples, key: int) -> Features | Deferred:
        if self.deferred_split is None:
            return self.features(samples, key)
        length = int(self.length(len(samples), self._speed_for(key)))
        return Deferred(self._corrupted(samples, key), key, length, self.deferred_split)

    def features(self, samples: Samples, key: int) -> Features:
        """(length, width)"""
        return self.from_features(normalised_fbank(self.heard(samples, key), self.options), key)

    def heard(self, samples: Samples, key: int) -> Wave:
        """The audio that the features are of."""
        return change_speed(self._corrupted(samples, key), self._speed_for(key))

    def from_features(self, frames: Features, key: int) -> Features:
        """The transforms and the stacking. May overwrite ``frames``."""
        for number, transform in enumerate(self.config.transforms):
            frames = transform(frames, rng.derive(key, "transform", number))
        return frames[: len(frames) - len(frames) % self.stack].reshape(-1, self.width)

    def warm_up(self) -> None:
        """Compiles or loads the kernels, so that forked workers inherit them."""
        whole = np.zeros(self.sample_rate, np.int16)
        both_kinds: list[Samples] = [whole, as_wave(whole)]
        if self.deferred_split is None:
            for speed, second in itertools.product(self.speeds, both_kinds):
                silence = normalised_fbank(change_speed(second, speed), self.options)
            self.from_features(silence, 0)

    def _speed_for(self, key: int) -> float:
        return self.speeds[int(rng.one_uniform(rng.derive(key, "speed")) * len(self.speeds))]

    def _corrupted(self, samples: Samples, key: int) -> Samples:
        return self.corruption(samples, rng.derive(key, "corruption")) if self.corruption else samples
