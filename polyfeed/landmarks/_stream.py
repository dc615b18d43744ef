"""Clips as a stream: how long each will be, one example from its key, and batches."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from polyfeed import rng
from polyfeed.errors import DataError
from polyfeed.landmarks._augment import RATE, augment, noise_phrase, partners, resampled_lengths
from polyfeed.landmarks._characters import Characters
from polyfeed.landmarks._clips import Clip
from polyfeed.landmarks._features import MIN_FRAMES, feature_width, write_features
from polyfeed.landmarks._points import POINTS, Frames
from polyfeed.landmarks._settings import LandmarkSettings
from polyfeed.loading.padding import lengths, pad_right
from polyfeed.loading.stream import Batch, Keys, Rows

logger = logging.getLogger(__name__)

PAD = -100.0
_SHAPING = ("max_source_length", "concat", "resample", "use_speed", "use_acceleration")
Ids = NDArray[np.int64]


@dataclass(frozen=True)
class Example:
    id: int
    frames: Frames  # not yet normalised or cut: collating writes the features straight into the batch
    input_ids: Ids
    labels: Ids


class LandmarkStream:
    """Costs are in frames."""

    name = "landmarks"

    def __init__(self, source: str, clips: list[Clip], settings: LandmarkSettings, characters: Characters) -> None:
        if settings.concat and " " not in characters.alphabet:
            raise DataError(f"--concat joins phrases with a space, which {settings.characters} lacks")
        self.source, self.clips, self.settings, self.characters = source, clips, settings, characters
        self.rows = np.arange(len(clips))
        self._frame_counts = np.array([len(clip.frames) for clip in clips])
        self._fixed_target_width = self._widest_target() if settings.padding == "fixed" else 0
        self.fingerprint = self._fingerprint()
        self._report_long_clips()
        _load_kernels()

    def costs(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        joined, others = partners(rows, keys, len(self.clips), self.settings.concat)
        frames = self._frame_counts[rows] + joined * self._frame_counts[others]
        return self._padded(resampled_lengths(frames, keys, self.settings.resample))

    def largest_costs(self, rows: Rows) -> NDArray[np.int64]:
        frames = self._frame_counts[rows] + (self._frame_counts.max() if self.settings.concat else 0)
        return self._padded((frames * (RATE[1] if self.settings.resample else 1)).astype(np.int64))

    def load(self, row: int, key: int) -> Example:
        settings, clips = self.settings, [self.clips[row]]
        joined, other = partners(row, key, len(self.clips), settings.concat)
        if joined:
            clips.append(self.clips[other])

        frames = augment(np.concatenate([clip.frames for clip in clips]), key, settings)  # on a copy
        phrases = [self.characters.encode(clip.phrase) for clip in clips]
        noised = [
            noise_phrase(ids, rng.derive(key, "phrase", place), settings, self.characters)
            for place, ids in enumerate(phrases)
        ]
        return Example(clips[0].id, frames, self._enclosed(noised), self._enclosed(phrases))

    def collate(self, examples: Sequence[Example]) -> Batch:
        speed, acceleration = self.settings.use_speed, self.settings.use_acceleration
        frames = lengths([example.frames for example in examples]).clamp(MIN_FRAMES, self.settings.max_source_length)
        shape = len(examples), self._padded(frames.numpy()).max(), feature_width(speed, acceleration)
        features = np.empty(shape, np.float32)
        for example, length, row in zip(examples, frames.tolist(), features, strict=True):
            write_features(example.frames, speed, acceleration, row[:length])
            row[length:] = PAD
        return {
            "id": torch.tensor([example.id for example in examples]),
            "features": torch.from_numpy(features),
            "lengths": frames,
            "input_ids": self._padded_ids([example.input_ids for example in examples]),
            "labels": self._padded_ids([example.labels for example in examples]),
        }

    def _padded(self, frames: NDArray[np.int64]) -> NDArray[np.int64]:
        longest = self.settings.max_source_length
        return np.clip(frames, longest if self.settings.padding == "fixed" else MIN_FRAMES, longest)

    def _enclosed(self, phrases: list[Ids]) -> Ids:
        first, *rest = phrases
        spaced = [part for ids in rest for part in (self.characters.encode(" "), ids)]
        return np.concatenate([[self.characters.start], first, *spaced, [self.characters.end]])

    def _padded_ids(self, rows: list[Ids]) -> torch.Tensor:
        ids = pad_right(rows, self.characters.pad)
        spare = max(self._fixed_target_width - ids.size(1), 0)
        return torch.nn.functional.pad(ids, (0, spare), value=self.characters.pad)

    def _widest_target(self) -> int:
        """Known beforehand, so that every batch of a split has one shape and no phrase is cut."""
        longest, asked = max(len(clip.phrase) for clip in self.clips), self.settings.max_target_length
        needed = 2 + (2 * longest + 1 if self.settings.concat else longest)  # with the start, the end and a space
        if needed > asked:
            logger.warning(
                "%s: --max-target-length %d is raised to %d, to fit every phrase", self.source, asked, needed
            )
        return max(needed, asked)

    def _fingerprint(self) -> str:
        """The settings are spelt out, so that a refusal to resume shows which one changed."""
        content = [self.characters.alphabet, *((clip.id, clip.phrase, len(clip.frames)) for clip in self.clips)]
        digest = hashlib.blake2b(json.dumps(content).encode(), digest_size=8).hexdigest()
        numbers = (f"{name}={getattr(self.settings, name):g}" for name in _SHAPING)
        return " ".join([digest, self.settings.padding, *numbers])

    def _report_long_clips(self) -> None:
        limit, cut = self.settings.max_source_length, self.settings.long_clips == "cut"
        if long := np.count_nonzero(self._frame_counts > limit):
            message = f"{long:,} of {len(self.clips):,} clips are {'cut' if cut else 'resized'} to {limit} frames"
            logger.log(logging.WARNING if cut else logging.INFO, "%s: %s", self.source, message)


def _load_kernels() -> None:
    """Once here, so that forked workers inherit them."""
    settings = LandmarkSettings(max_source_length=MIN_FRAMES, affine=1, spatial_mask=1)
    frames = augment(np.zeros((2 * MIN_FRAMES, POINTS, 2), np.float32), 0, settings)
    write_features(frames, False, False, np.empty((MIN_FRAMES, feature_width(False, False)), np.float32))
