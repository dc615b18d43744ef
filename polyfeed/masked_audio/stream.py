"""Clips as EAT's fbank, each with several masks over its cells: runs of frames, or patches."""

import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from polyfeed import masks, rng
from polyfeed._faults import SkipBudget
from polyfeed._files import PathLike
from polyfeed._indexed_audio import IndexedAudio, revert
from polyfeed.audio._config import FeatureConfig
from polyfeed.audio._fbank import compute_fbank
from polyfeed.audio._fbank_options import FbankOptions
from polyfeed.audio._front_end import FrontEnd
from polyfeed.audio._wave import as_wave
from polyfeed.loading.blend import blended
from polyfeed.loading.padding import pad_right
from polyfeed.loading.stream import Batch, Keys, Mixture, Rows
from polyfeed.manifest import Row
from polyfeed.manifest._corpora import Corpus, join_corpora, split_corpora
from polyfeed.manifest._detect import open_request
from polyfeed.manifest._request import Request
from polyfeed.masked_audio.settings import MaskedAudioSettings

logger = logging.getLogger(__name__)

_MANIFEST_SUFFIXES = [
    suffix + packed for suffix in (".tsv", ".csv", ".jsonl", ".json", ".list") for packed in ("", ".gz")
]
MIN_SPANS = 2  # as in wav2vec 2.0, so that a short clip still has something to predict


@dataclass(frozen=True)
class Example:
    id: str
    features: NDArray[np.float32]  # (frames, bins), padded to whole cells
    steps: int  # cells along time that hold audio
    keys: NDArray[np.int64]  # one for each of its masks


class MaskedAudioStream:
    """Costs are in frames. With ``verbatim``, it reads its manifest as the first release did."""

    name = "masked audio"

    def __init__(
        self, settings: MaskedAudioSettings, path: str, training: bool, budget: SkipBudget, verbatim: bool = False
    ) -> None:
        self._arguments = settings, path, training, budget
        self.settings: Any = settings.completed()
        self.source, self.training, self.patches = path, training, settings.mask_type == "block2d"
        self.options = FbankOptions(settings.sample_rate, self.settings.num_mel_bins, window_type="hanning")
        request = Request(path, ("id", "audio"), None, settings.audio_root, settings.manifest_encoding, verbatim)
        self.manifest = open_request(request)
        framing = FrontEnd(settings.sample_rate, FeatureConfig(self.settings.num_mel_bins))  # for lengths only
        most_measured = sys.maxsize if verbatim else settings.max_measured_rows
        self.audio = IndexedAudio(self.manifest, framing, budget, most_measured=most_measured)
        self.index, self.rows = self.audio.index, self.audio.index.rows
        shaping = settings.target_length, self.settings.cell_frames, self.patches
        self.fingerprint = self.audio.fingerprint(self.rows, lambda of_rows: f"{of_rows} {shaping}")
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
        return self._example(entry.id, self.audio.load(row, entry), key)

    def entry(self, row: int) -> tuple[str, Row]:
        return self.manifest.path, self.manifest[row]

    def revert(self, fingerprint: str) -> bool:
        return revert(self, fingerprint, lambda: MaskedAudioStream(*self._arguments, verbatim=True))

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

    def _example(self, name: str, sound: NDArray[Any], key: int) -> Example:
        """``sound`` is a wave, or stored features."""
        settings, options, stored = self.settings, self.options, sound.ndim == 2
        whole = len(sound) if stored else options.frame_count(len(sound))
        frames = min(whole, settings.target_length)
        start = rng.derive(key, "crop") % (whole - frames + 1) if self.training else 0
        features = np.zeros((self._padded_length(frames), options.num_mel_bins), np.float32)
        # EAT's statistics are those of samples in [-1, 1], and it pads before it normalises.
        if stored:
            features[:frames] = sound[start : start + frames]
        else:
            wave = as_wave(sound)[start * options.hop :][: (frames - 1) * options.hop + options.window_size]
            features[:frames] = compute_fbank(wave, options, 1.0)
        features -= settings.norm_mean
        features /= 2 * settings.norm_std
        keys = rng.derive_each(rng.derive(key, "masks"), np.arange(settings.clone_batch)).view(np.int64)
        return Example(name, features, -(-frames // settings.cell_frames), keys)

    def _frames(self, rows: Rows) -> NDArray[np.int64]:
        return self.audio.frames(rows, 1.0)

    def _padded_length(self, frames: Any) -> Any:
        unit = self.settings.target_length if self.patches else self.settings.cell_frames
        return frames + -frames % unit


def find_split(folder: str, split: str) -> list[Corpus]:
    """A split names a manifest in ``folder``, with or without its suffix, or several: ``a,b`` or ``a:3,b:1``."""

    def find(name: str) -> str | None:
        return next(
            filter(os.path.exists, (os.path.join(folder, name + end) for end in (*_MANIFEST_SUFFIXES, ""))), None
        )

    corpora = split_corpora(split, lambda name: find(name) is not None)
    return [Corpus(find(name) or os.path.join(folder, f"{name}.tsv"), weight) for name, weight in corpora]


def open_split(settings: MaskedAudioSettings, manifests: PathLike | Sequence[Corpus], training: bool) -> Mixture:
    corpora = split_corpora(os.fspath(manifests)) if isinstance(manifests, str | os.PathLike) else manifests
    budget = SkipBudget(settings.max_bad_rows)
    parts = [MaskedAudioStream(settings, corpus.path, training, budget) for corpus in corpora]
    stream = blended(parts, [corpus.weight for corpus in corpora], join_corpora(corpora), training)
    return Mixture(stream, training=training, budget=budget)
