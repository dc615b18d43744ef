"""Clips as a stream: how long each example will be, and batches of them."""

import hashlib
import json
import logging
from collections.abc import Sequence

import numpy as np
import torch

from polyfeed import rng
from polyfeed.common import Integers
from polyfeed.errors import DataError
from polyfeed.landmarks.augment import augment, noise_phrase
from polyfeed.landmarks.characters import Characters
from polyfeed.landmarks.draws import NO_PARTNER, RATE, Changes, draw_changes, draw_lengths, draw_partners
from polyfeed.landmarks.features import MIN_FRAMES, feature_width, write_features
from polyfeed.landmarks.files.clips import Clip
from polyfeed.landmarks.points import POINTS
from polyfeed.landmarks.settings import LandmarkSettings
from polyfeed.loading import TARGET, Batch, Keys, Rows, Stream, pad_right

logger = logging.getLogger(__name__)

PAD = -100.0
_SHAPING = ("max_source_length", "concat", "resample", "use_speed", "use_acceleration")


class LandmarkStream(Stream):
    """Augmented clips with their phrases. A row's cost is its number of frames."""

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

    def costs(self, rows: Rows, keys: Keys) -> Integers:
        _, frames = self._joined(rows, keys)
        return self._padded(draw_lengths(frames, keys, self.settings.resample))

    def largest_costs(self, rows: Rows) -> Integers:
        frames = self._frame_counts[rows] + (self._frame_counts.max() if self.settings.concat else 0)
        return self._padded((frames * (RATE[1] if self.settings.resample else 1)).astype(np.int64))

    def label_lengths(self, rows: Rows) -> dict[str, Integers]:
        """With the start and the end, and under --concat with a space and the longest partner."""
        phrases = np.array([len(clip.phrase) for clip in self.clips])
        widths = 2 + phrases[rows] + (1 + phrases.max() if self.settings.concat else 0)
        return {TARGET: np.maximum(widths, self._fixed_target_width)}

    def load(self, row: int, key: int) -> tuple[int, int]:
        """Only passes the row and key on: ``collate`` does the work, since it can draw for a whole batch at once.

        Nothing can fail here, as every row was checked on opening.
        """
        return row, key

    def collate(self, examples: Sequence[tuple[int, int]]) -> Batch:
        rows, keys = np.array([row for row, _ in examples]), np.array([key for _, key in examples], np.uint64)
        partners, frames = self._joined(rows, keys)
        groups = [
            [self.clips[row]] if partner == NO_PARTNER else [self.clips[row], self.clips[partner]]
            for row, partner in zip(rows.tolist(), partners.tolist(), strict=True)
        ]
        ids = torch.tensor([clips[0].id for clips in groups])
        return (
            {"id": ids} | self._sources(groups, draw_changes(frames, keys, self.settings)) | self._targets(groups, keys)
        )

    def _joined(self, rows: Rows, keys: Keys) -> tuple[Rows, Integers]:
        """Each row's partner, and the frames of both."""
        partners = draw_partners(rows, keys, len(self.clips), self.settings.concat)
        return partners, self._frame_counts[rows] + (partners != NO_PARTNER) * self._frame_counts[partners]

    def _sources(self, groups: list[list[Clip]], drawn: list[Changes]) -> Batch:
        speed, acceleration = self.settings.use_speed, self.settings.use_acceleration
        lengths = np.clip([changes.length for changes in drawn], MIN_FRAMES, self.settings.max_source_length)
        features = np.empty((len(groups), self._padded(lengths).max(), feature_width(speed, acceleration)), np.float32)
        for clips, changes, length, row in zip(groups, drawn, lengths.tolist(), features, strict=True):
            frames = np.concatenate([clip.frames for clip in clips])  # a copy, even of one clip
            write_features(augment(frames, changes, self.settings), speed, acceleration, row[:length])
            row[length:] = PAD
        return {"features": torch.from_numpy(features), "lengths": torch.from_numpy(lengths)}

    def _targets(self, groups: list[list[Clip]], keys: Keys) -> Batch:
        phrases = [[self.characters.encode(clip.phrase) for clip in clips] for clips in groups]
        labels = self._padded_ids(phrases)
        if not self.settings.mask_prob:
            return {"input_ids": labels.clone(), "labels": labels}
        noised = [
            [
                noise_phrase(ids, rng.derive(key, place), self.settings, self.characters)
                for place, ids in enumerate(group)
            ]
            for group, key in zip(phrases, rng.derive_from_each(keys, "phrase").tolist(), strict=True)
        ]
        return {"input_ids": self._padded_ids(noised), "labels": labels}

    def _padded(self, frames: Integers) -> Integers:
        longest = self.settings.max_source_length
        return np.clip(frames, longest if self.settings.padding == "fixed" else MIN_FRAMES, longest)

    def _enclosed(self, phrases: list[Integers]) -> Integers:
        first, *rest = phrases
        spaced = [part for ids in rest for part in (self.characters.encode(" "), ids)]
        return np.concatenate([[self.characters.start], first, *spaced, [self.characters.end]])

    def _padded_ids(self, phrases: list[list[Integers]]) -> torch.Tensor:
        ids = pad_right([self._enclosed(group) for group in phrases], self.characters.pad)
        spare = max(self._fixed_target_width - ids.size(1), 0)
        return torch.nn.functional.pad(ids, (0, spare), value=self.characters.pad)

    def _widest_target(self) -> int:
        """The width of targets under fixed padding: --max-target-length, raised if any phrase could need more."""
        longest, asked = max(len(clip.phrase) for clip in self.clips), self.settings.max_target_length
        needed = 2 + (2 * longest + 1 if self.settings.concat else longest)  # with the start, the end and a space
        if needed > asked:
            logger.warning(
                "%s: --max-target-length %d is raised to %d, to fit every phrase", self.source, asked, needed
            )
        return max(needed, asked)

    def _fingerprint(self) -> str:
        """A hash of the clips, then the settings in plain text, so that a refusal to resume shows which changed."""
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
    """Runs each kernel once in the main process, so that forked workers inherit them already loaded."""
    changes = Changes(MIN_FRAMES, "nearest", False, affine=[1.0] * 5, temporal_mask=None, spatial_mask=[0.0] * 3)
    frames = augment(np.zeros((1, POINTS, 2), np.float32), changes, LandmarkSettings())
    write_features(frames, False, False, np.empty((MIN_FRAMES, feature_width(False, False)), np.float32))
