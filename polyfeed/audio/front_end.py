"""The whole way from a file to a model's input."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from polyfeed import rng
from polyfeed.audio.config import FeatureConfig
from polyfeed.audio.decoding.reading import read_samples
from polyfeed.audio.dsp.corruption import Corruption
from polyfeed.audio.dsp.fbank import SILENCE, normalised_fbank
from polyfeed.audio.dsp.kaldi_options import FbankOptions
from polyfeed.audio.dsp.spec_augment import SpecAugment
from polyfeed.audio.dsp.speed import at_speed, changed_length
from polyfeed.audio.extractors import KALDI, FeatureExtractor
from polyfeed.audio.samples import FULL_SCALE, Features, Samples, Wave, as_wave, peak
from polyfeed.audio.transforms import OwnTransform, checked_copy
from polyfeed.common import Integers, PathLike
from polyfeed.errors import DataError

_USUAL = FbankOptions()
_PROBED_LENGTHS = np.arange(0, 1 << 20, 97)  # in samples, up to about a minute
_WARM_UP_SECONDS = 2


def features(path: PathLike, speed: float = 1.0) -> Features:
    """Loads at 16 kHz, changes speed, normalises the peak and returns the fbank, shape (frames, 80)."""
    return normalised_fbank(at_speed(read_samples(path, 16000), speed), _USUAL)


class Deferred(NamedTuple):
    """A clip whose features are made with those of its batch, by a worker or on the device."""

    samples: Samples
    key: int
    name: str  # for messages


class Decisions(NamedTuple):
    """All that is drawn for a batch, and the lengths that follow."""

    speeds: NDArray[np.float64]
    samples: Integers  # after the speed change
    frames: Integers  # before stacking
    augments: dict[int, Integers]  # by the transform's place in the list


@dataclass(frozen=True)
class FrontEnd:
    """From a clip's samples to its features, with every draw made from its key. In order:

    noise and reverberation, speed change, peak normalising where the extractor wants it, the waveform transforms,
    the extractor, the feature transforms, and frame stacking.
    """

    sample_rate: int = 16000
    config: FeatureConfig = field(default_factory=FeatureConfig)
    speeds: tuple[float, ...] = (1.0,)
    stack: int = 1
    corruption: Corruption | None = None
    deferred_split: str | None = None  # names the split, where all but the corruption is left to the device

    @cached_property
    def extractor(self) -> FeatureExtractor:
        return self.config.make_extractor(self.sample_rate)

    @cached_property
    def options(self) -> FbankOptions:
        """Of Kaldi's fbank."""
        return FbankOptions(sample_frequency=self.sample_rate, num_mel_bins=self.config.bins)

    @property
    def width(self) -> int:
        return self.config.widths[-1] * self.stack

    @property
    def framing(self) -> list[str]:
        """For fingerprints: how the extractor counts frames. It is empty for Kaldi's, so that theirs stay as saved."""
        counts = np.asarray(self.extractor.frame_count(_PROBED_LENGTHS), np.int64)
        return [] if self.config.extractor == KALDI else [xxhash.xxh3_64_hexdigest(counts.tobytes())]

    def require_device_support(self) -> None:
        config = self.config
        own = [
            each.name for each in (*config.waveform_transforms, *config.transforms) if isinstance(each, OwnTransform)
        ]
        if unsupported := [config.extractor] * (config.extractor != KALDI) + own:
            raise DataError(
                f"the device front end has only fbank, CMVN and SpecAugment, and the YAML names {unsupported[0]}; "
                "make the features in the workers, without --device-front-end"
            )

    def speeds_for(self, keys: NDArray[np.uint64]) -> NDArray[np.float64]:
        if len(self.speeds) == 1:
            return np.full(len(keys), self.speeds[0], np.float64)
        draws = rng.as_uniform(rng.derive_from_each(keys, "speed"))
        return np.array(self.speeds)[(draws * len(self.speeds)).astype(np.int64)]

    def length(self, samples: Integers | int, speed: NDArray[np.float64] | float) -> Integers:
        """The number of stacked frames that a clip will have."""
        return self._frame_count(changed_length(samples, speed)) // self.stack

    def defer(self, samples: Samples, key: int, name: str) -> Deferred:
        return Deferred(self._corrupted(samples, key), key, name)

    def decide(self, lengths: Integers, keys: NDArray[np.uint64]) -> Decisions:
        speeds = self.speeds_for(keys)
        samples = changed_length(lengths, speeds)
        frames = self._frame_count(samples)
        return Decisions(speeds, samples, frames, self._decide_augments(frames, keys))

    def fill(self, rows: Sequence[Features], clips: Sequence[Deferred], decided: Decisions) -> None:
        """Writes each clip's features to the start of its row, and zeros after them.

        The whole batch's draws are made beforehand: Python is slow between kernels, which empty the CPU's caches.
        """
        for place, (row, clip, speed) in enumerate(zip(rows, clips, decided.speeds.tolist(), strict=True)):
            try:
                frames = self._extracted(at_speed(clip.samples, speed), clip.key)
                frames = self._transformed_and_stacked(frames, clip.key, decided.augments, place)
            except DataError as error:
                raise DataError(f"row {clip.name!r}: {error}") from error
            row[: len(frames)], row[len(frames) :] = frames, 0

    def __call__(self, samples: Samples, key: int) -> Features:
        """(length, width)"""
        wave = at_speed(self._corrupted(samples, key), self.speeds_for(np.array([key], np.uint64))[0])
        return self.from_features(self._extracted(wave, key), key)

    def transformed_wave(self, wave: Wave, key: int) -> Wave:
        """What the extractor is given, from the wave after its speed change."""
        top = peak(wave) if self.extractor.normalises_peak else 1.0
        wave = wave / np.float32(top if top > SILENCE else 1)  # a copy, which a transform may overwrite
        return self.config.transform_wave(wave, key)

    def from_features(self, frames: Features, key: int) -> Features:
        """The feature transforms and the stacking. May overwrite ``frames``."""
        augments = self._decide_augments(np.array([len(frames)]), np.array([key], np.uint64))
        return self._transformed_and_stacked(frames, key, augments, 0)

    def warm_up(self) -> None:
        """Compiles or loads the kernels, so that forked workers inherit them."""
        noise = ((rng.uniform(0, _WARM_UP_SECONDS * self.sample_rate) - 0.5) * FULL_SCALE).astype(np.int16)
        both_kinds: list[Samples] = [noise, as_wave(noise)]
        if self.deferred_split is None:
            for speed, samples in itertools.product(self.speeds, both_kinds):
                frames = self._extracted(at_speed(samples, speed), 0)
            self.from_features(frames, 0)

    def _frame_count(self, samples: Integers) -> Integers:
        return np.asarray(self.extractor.frame_count(samples), np.int64)

    def _extracted(self, wave: Wave, key: int) -> Features:
        config = self.config
        if config.extractor == KALDI and not config.waveform_transforms:
            return normalised_fbank(wave, self.options)  # the kernel normalises on its way, which saves a pass
        maker, wanted = f"the extractor {config.extractor}", (int(self._frame_count(np.array(len(wave)))), config.bins)
        frames = checked_copy(self.extractor(self.transformed_wave(wave, key)), maker)
        if frames.shape != wanted:
            raise DataError(f"{maker} gave the shape {frames.shape}, where its frame_count and bins make {wanted}")
        return frames

    def _decide_augments(self, frames: Integers, keys: NDArray[np.uint64]) -> dict[int, Integers]:
        if not self.config.transforms:
            return {}
        own_keys = rng.derive_from_each(keys, "transform")
        return {
            number: transform.decide(rng.derive_from_each(own_keys, number), frames, self.config.widths[number])
            for number, transform in enumerate(self.config.transforms)
            if isinstance(transform, SpecAugment)
        }

    def _transformed_and_stacked(
        self, frames: Features, key: int, augments: dict[int, Integers], place: int
    ) -> Features:
        """``augments`` holds SpecAugment's draws for several clips, and ``place`` is this clip's among them."""
        for number, transform in enumerate(self.config.transforms):
            if isinstance(transform, SpecAugment):
                frames = transform.apply(frames, augments[number][place])
            else:  # CMVN draws nothing, so it needs no key of its own
                frames = transform(
                    frames, rng.derive(key, "transform", number) if type(transform) is OwnTransform else 0
                )
        return frames[: len(frames) - len(frames) % self.stack].reshape(-1, self.width)

    def _corrupted(self, samples: Samples, key: int) -> Samples:
        if not self.corruption:
            return samples
        corrupt = self.corruption if self.extractor.normalises_peak else self.corruption.keeping_peak
        return corrupt(samples, rng.derive(key, "corruption"))
