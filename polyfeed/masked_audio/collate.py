"""From cropped clips to a batch of EAT's fbank with its masks, in a worker or on the device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from polyfeed import masks
from polyfeed.audio import FULL_SCALE, FbankOptions, as_wave, compute_fbank
from polyfeed.audio.device import (
    Tables,
    arrived,
    fbank_tables,
    fbank_width,
    fbanks,
    fitted,
    for_transport,
    in_float32,
    within,
)
from polyfeed.common import Integers
from polyfeed.corpus import collate_extra
from polyfeed.loading import Batch, widened

MIN_SPANS = 2  # as in wav2vec 2.0, so that a short clip still has something to predict


@dataclass(frozen=True)
class Example:
    id: str
    number: int  # of the row in its manifest
    sound: NDArray[Any]  # samples, or stored features
    frames: int
    keys: Integers  # one for each of its masks
    extra: Mapping[str, str]


class Collater:
    """Takes ``settings.completed()``. As in EAT, samples are in [-1, 1], and the padding is normalised too."""

    def __init__(self, settings: Any) -> None:
        self.settings, self.patches = settings, settings.mask_type == "block2d"
        self.options = FbankOptions(settings.sample_rate, settings.num_mel_bins, window_type="hanning")
        self._tables = Tables(fbank_tables(self.options))

    def padded_length(self, frames: Any) -> Any:
        unit = self.settings.target_length if self.patches else self.settings.cell_frames
        return frames + -frames % unit

    def __call__(self, examples: Sequence[Example], least_frames: int = 0) -> Batch:
        ids: Any = np.array([example.id for example in examples])
        if self.settings.eat_layout:
            ids = torch.tensor([example.number for example in examples])
        frames = torch.tensor([example.frames for example in examples])
        keys = torch.from_numpy(np.concatenate([example.keys for example in examples]))
        longest = self.padded_length(max(int(frames.max()), least_frames))
        labels = {"id": ids, **collate_extra(self.settings.extra_names, [example.extra for example in examples])}
        if self.settings.device_front_end:
            waves = for_transport([example.sound for example in examples])
            # Up to a hop of a clip's samples lies beyond its last frame.
            waves = widened(waves, least_frames and longest * self.options.hop + self.options.window_size)
            return labels | {"audio": {"waves": waves, "frames": frames, "keys": keys, "longest": longest}}
        source = np.zeros((len(examples), longest, self.settings.num_mel_bins), np.float32)
        for row, example in zip(source, examples, strict=True):
            sound = example.sound
            row[: example.frames] = sound if sound.ndim == 2 else compute_fbank(as_wave(sound), self.options, 1.0)
        return labels | {"net_input": self._inputs(torch.from_numpy(source), frames, keys)}

    def finish(self, batch: Batch, dtype: torch.dtype) -> Batch:
        """The last step, on the device."""
        inputs = self._from_audio(**batch["audio"]) if "audio" in batch else batch["net_input"]
        labels = {name: batch[name] for name in ("id", "extra") if name in batch}
        return labels | {"net_input": inputs | {"source": inputs["source"].to(dtype)}}

    def _from_audio(self, waves: Tensor, frames: Tensor, keys: Tensor, longest: int) -> Batch:
        waves, tables = arrived(waves), self._tables.on(waves.device)
        waves = fitted(waves if waves.is_floating_point() else waves / FULL_SCALE, fbank_width(self.options, longest))
        with in_float32(waves):
            source = fbanks(waves, self.options, tables["window"], tables["filters"])
        return self._inputs(source.mul_(within(frames, longest)[..., None]), frames, keys)

    def _inputs(self, source: Tensor, frames: Tensor, keys: Tensor) -> Batch:
        """Overwrites ``source``, which is zero beyond each clip's end."""
        settings, longest = self.settings, source.size(1)
        source.sub_(settings.norm_mean).div_(2 * settings.norm_std)
        if not self.patches:  # beyond a clip's last cell
            source.masked_fill_(~within(self.padded_length(frames), longest)[..., None], 0)
        width, columns = longest // settings.cell_frames, settings.num_mel_bins // settings.cell_bins
        steps = -(-frames // settings.cell_frames)
        padding = ~within(steps, width)[..., None].expand(-1, -1, columns)
        lengths = steps[:, None].expand(-1, settings.clone_batch).flatten()
        source, mask = source[:, None] if self.patches else source, _masks(settings, keys, lengths, width, columns)
        if settings.eat_layout:
            return {"source": source, "precomputed_mask": mask.float()}
        return {"source": source, "padding_mask": padding.flatten(1), "precomputed_mask": mask}


def _masks(settings: Any, keys: Tensor, lengths: Tensor, width: int, columns: int) -> Tensor:
    blocks = {
        "share": settings.mask_prob,
        "block": None if settings.flexible_mask else settings.mask_length,
        "adjust": settings.mask_prob_adjust,
        "inverse": settings.inverse_mask,
        "expand": settings.expand_adjacent,
        "non_overlapping": settings.non_overlapping,
    }
    if settings.mask_type == "block2d":
        # As in EAT, over the whole grid: every mask has the same count, whatever the padding.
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
