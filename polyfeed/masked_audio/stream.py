"""Clips as EAT's fbank, each with several masks over its cells: runs of frames, or patches."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyfeed import rng
from polyfeed.common import Integers, PathLike, SkipBudget
from polyfeed.corpus import (
    STATED_MARGIN,
    AudioLength,
    Corpus,
    RecordingStream,
    blend,
    check_extra_columns,
    manifests_of,
    split_corpora,
)
from polyfeed.loading import Batch, Mixture, Rows, Shape
from polyfeed.manifest import Row
from polyfeed.masked_audio.collate import Collater, Example
from polyfeed.masked_audio.settings import MaskedAudioSettings

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Crop(Example):
    start: int  # in frames into the clip


class MaskedAudioStream(RecordingStream):
    """Costs are in frames."""

    name = "masked audio"
    collater: Collater

    def __init__(self, settings: MaskedAudioSettings, corpus: Corpus, training: bool, budget: SkipBudget) -> None:
        path = corpus.path
        self.settings: Any = settings.completed()
        self.training, self.collater, limit = training, Collater(self.settings), settings.target_length
        manifest, length = settings.open(self.name, corpus), AudioLength(settings.sample_rate, settings.front_end())
        super().__init__(path, manifest, length, budget, most_measured=settings.max_measured_rows)
        shaping = limit, self.settings.cell_frames, self.collater.patches
        self.fingerprint = self.marked(f"{self.index.fingerprint(self.rows)} {shaping}")
        if long := (self.frames(self.rows, 1.0) > limit).sum():
            logger.warning("%s: %d of %d clips are cropped to --target-length %d", path, long, len(self.rows), limit)
        # Forked workers inherit the kernels that this loads.
        self.collate([self._crop(0, Row(0, ""), np.zeros(self.collater.options.window_size, np.int16), 0)])

    def largest_costs(self, rows: Rows) -> Integers:
        return self.collater.padded_length(np.minimum(self.frames(rows, 1.0), self.settings.target_length))

    def with_margin(self, costs: Integers) -> Integers:
        margin = (
            round(STATED_MARGIN * self.settings.sample_rate / self.collater.options.hop) if self.index.stated else 0
        )
        return self.collater.padded_length(np.minimum(costs + margin, self.settings.target_length))

    def collate_to(self, examples: Sequence[Example], shape: Shape) -> Batch:
        return self.collater(examples, shape.length)

    def example(self, number: int, row: Row, key: int) -> Crop:
        return self._crop(number, row, self.sound(number, row), key)

    def _crop(self, number: int, row: Row, sound: NDArray[Any], key: int) -> Crop:
        """``sound`` is a wave, or stored features."""
        settings, options, stored = self.settings, self.collater.options, sound.ndim == 2
        whole = len(sound) if stored else options.frame_count(len(sound))
        frames = min(whole, settings.target_length)
        start = rng.derive(key, "crop") % (whole - frames + 1) if self.training else 0
        samples = slice(start * options.hop, (start + frames - 1) * options.hop + options.window_size)
        keys = rng.derive_each(rng.derive(key, "masks"), np.arange(settings.clone_batch)).view(np.int64)
        cropped = sound[slice(start, start + frames) if stored else samples].copy()
        return Crop(row.id, number, cropped, frames, keys, row.extra, start)


def open_masked_split(settings: MaskedAudioSettings, manifests: PathLike | Sequence[Corpus], training: bool) -> Mixture:
    corpora = split_corpora(os.fspath(manifests)) if isinstance(manifests, str | os.PathLike) else manifests
    budget = SkipBudget(settings.max_bad_rows)
    open_part = partial(MaskedAudioStream, settings, training=training, budget=budget)
    request_of = partial(settings.request, fields=("id", "audio"))
    stream = blend(MaskedAudioStream.name, corpora, request_of, open_part, settings.completed(), training)
    check_extra_columns(settings.extra_names, manifests_of(stream), required=training)
    return Mixture(stream, training=training, budget=budget, buckets=settings.num_batch_buckets)
