"""Clips as EAT's fbank, each with several masks over its cells: runs of frames, or patches."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from polyfeed import masks, rng
from polyfeed._faults import SkipBudget
from polyfeed._indexed_audio import load_indexed
from polyfeed._row_audio import count_row
from polyfeed.audio._fbank import compute_fbank
from polyfeed.audio._fbank_options import FbankOptions
from polyfeed.audio._wave import as_wave
from polyfeed.errors import DataError
from polyfeed.loading.padding import pad_right
from polyfeed.loading.stream import Batch, Keys, Mixture, Rows
from polyfeed.manifest import Row, open_manifest
from polyfeed.manifest._index import RowIndex
from polyfeed.masked_audio.settings import MaskedAudioSettings

logger = logging.getLogger(__name__)

MIN_SPANS = 2  # as in wav2vec 2.0, so that a short clip still has something to predict


@dataclass(frozen=True)
class Example:
    id: str
    features: NDArray[np.float32]  # (frames, bins), padded to whole cells
    steps: int  # cells along time that hold audio
    keys: NDArray[np.int64]  # one for each of its masks


class MaskedAudioStream:
    """Costs are in frames."""

    name = "masked audio"

    def __init__(self, settings: MaskedAudioSettings, path: str, training: bool, budget: SkipBudget) -> None:
        self.settings: Any = settings.completed()
        self.source, self.training, self.patches = path, training, settings.mask_type == "block2d"
        self.options = FbankOptions(settings.sample_rate, self.settings.num_mel_bins, window_type="hanning")
        self.manifest = open_manifest(path, fields=("id", "audio"), audio_root=settings.audio_root)
        self.index = RowIndex(self.manifest, ["samples"], self._measure, [self.name, settings.sample_rate], budget)
        self.rows = self.index.rows
        shaping = settings.target_length, self.settings.cell_frames, self.patches
        self.fingerprint = f"{self.index.fingerprint(self.rows)} {shaping}"
        if long := (self._frames(self.rows) > settings.target_length).sum():
            limit = settings.target_length
            logger.warning("%s: %d of %d clips are cropped to --target-length %d", path, long, len(self.rows), limit)
        # Forked workers inherit the kernels that this loads.
        self.collate([self._example("", np.zeros(self.options.window_size, np.float32), 0)])

    def costs(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        return self.largest_costs(rows)

    def largest_costs(self, rows: Rows) -> NDArray[np.int64]:
        return self._padded_length(np.minimum(self._frames(rows), self.settings.target_length))

    def load(self, row: int, key: int) -> Example:
        entry = self.manifest[row]
        wave = as_wave(load_indexed(self.source, self.index, row, entry, self.settings.sample_rate))
        return self._example(entry.id, wave, key)

    def collate(self, examples: Sequence[Example]) -> Batch:
        settings = self.settings
        source = pad_right([example.features for example in examples], 0)
        width, columns = source.size(1) // settings.cell_frames, settings.num_mel_bins // settings.cell_bins
        steps = torch.tensor([example.steps for example in examples])
        padding = (torch.arange(width) >= steps[:, None]).repeat_interleave(columns, dim=1)
        keys = torch.from_numpy(np.concatenate([example.keys for example in examples]))
        mask = self._masks(keys, steps.repeat_interleave(settings.clone_batch), width, columns)
        return {
            "id": np.array([example.id for example in examples]),
            "net_input": {
                "source": source[:, None] if self.patches else source,
                "padding_mask": padding,
                "precomputed_mask": mask,
            },
        }

    def _masks(self, keys: torch.Tensor, lengths: torch.Tensor, width: int, columns: int) -> torch.Tensor:
        settings = self.settings
        blocks = {
            "share": settings.mask_prob,
            "block": None if settings.flexible_mask else settings.mask_length,
            "adjust": settings.mask_prob_adjust,
            "inverse": settings.inverse_mask,
            "expand": settings.expand_adjacent,
            "non_overlapping": settings.non_overlapping,
        }
        if self.patches:  # as in EAT, over the whole grid: every mask has the same count, whatever the padding
            return masks.block_mask_2d(keys, None, (width, columns), **blocks)
        if settings.mask_type == "block1d":
            mask = masks.block_mask_1d(keys, lengths, width, **blocks)
        else:
            mask = masks.span_mask(
                keys,
                lengths,
                width,
                probability=settings.mask_prob if settings.mask_share is None else None,
                share=settings.mask_share,
                span=settings.mask_length,
                min_spans=MIN_SPANS,
                no_overlap=settings.non_overlapping,
            )
        return mask if settings.unequal_masks else masks.equalise(mask, keys, lengths)

    def _example(self, name: str, wave: NDArray[np.float32], key: int) -> Example:
        settings, options = self.settings, self.options
        frames = min(options.frame_count(len(wave)), settings.target_length)
        spare = options.frame_count(len(wave)) - frames
        start = (rng.derive(key, "crop") % (spare + 1) if self.training else 0) * options.hop
        features = np.zeros((self._padded_length(frames), options.num_mel_bins), np.float32)
        # EAT's statistics are those of samples in [-1, 1], and it pads before it normalises.
        features[:frames] = compute_fbank(
            wave[start:][: (frames - 1) * options.hop + options.window_size], options, 1.0
        )
        features -= settings.norm_mean
        features /= 2 * settings.norm_std
        keys = rng.derive_each(rng.derive(key, "masks"), np.arange(settings.clone_batch)).view(np.int64)
        return Example(name, features, -(-frames // settings.cell_frames), keys)

    def _frames(self, rows: Rows) -> NDArray[np.int64]:
        return self.options.frame_count(self.index["samples"][rows])

    def _padded_length(self, frames: Any) -> Any:
        unit = self.settings.target_length if self.patches else self.settings.cell_frames
        return frames + -frames % unit

    def _measure(self, row: Row) -> list[int]:
        samples = count_row(row, self.settings.sample_rate)
        if samples < self.options.window_size:
            raise DataError(f"{row.audio}: too short: {samples} samples give no frame")
        return [samples]


def open_split(settings: MaskedAudioSettings, path: str, training: bool) -> Mixture:
    budget = SkipBudget(settings.max_bad_rows)
    return Mixture(MaskedAudioStream(settings, path, training, budget), training=training, budget=budget)
