"""From clips to the batches of fairseq's own tasks. Samples go from the file's form straight into the batch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from polyfeed import masks, rng
from polyfeed.audio import ConvLayers, Samples
from polyfeed.corpus import collate_extra
from polyfeed.loading import TARGET, Batch, Shape, lengths, pad_to
from polyfeed.text import EOS, PAD
from polyfeed.waveform.labels import Labels
from polyfeed.waveform.levels import Level, write_row
from polyfeed.waveform.settings import HUBERT, TRANSCRIPT, WaveformSettings


class Clip(NamedTuple):
    id: int
    samples: Samples  # at most --max-sample-size of them
    start: int  # of those in the row's audio
    level: Level
    labels: Sequence[Labels]  # of the whole row
    key: int
    extra: Mapping[str, str]


def draw_start(settings: WaveformSettings, key: int, spare: int) -> int:
    """Where a crop starts that leaves ``spare`` samples out."""
    return key % (spare + 1) if settings.random_crop and spare > 0 else 0


class Collater:
    def __init__(self, settings: WaveformSettings) -> None:
        self._settings, self._pads, self._rates = settings, settings.pads, settings.rates
        self._extra_names, self._mask_config = settings.extra_names, settings.precompute_mask_config
        self._convolutions = self._mask_config and ConvLayers.parse(self._mask_config["feature_encoder_spec"])

    def cropped(self, clips: Sequence[Clip]) -> Sequence[Clip]:
        """As they are in the batch."""
        if self._pads:
            return clips
        size, cut = min(len(clip.samples) for clip in clips), []
        for clip in clips:
            if spare := len(clip.samples) - size:
                start = draw_start(self._settings, rng.derive(clip.key, "batch crop"), spare)
                clip = clip._replace(samples=clip.samples[start : start + size], start=clip.start + start)
            cut.append(clip)
        return cut

    def __call__(self, examples: Sequence[Clip], shape: Shape | None = None) -> Batch:
        clips, is_hubert = self.cropped(examples), self._settings.task == HUBERT
        least_samples, label_widths = shape or (0, {})
        width = max(least_samples, *(len(clip.samples) for clip in clips))
        source = np.empty((len(clips), width), np.float32)
        for place in reversed(range(len(clips))):  # those that were read last are still in the processor's cache
            write_row(clips[place].samples, *clips[place].level, source[place])
        inputs: Batch = {"source": torch.from_numpy(source)}
        if self._pads or is_hubert:
            inputs["padding_mask"] = _padding_mask(clips, width)
        if self._mask_config:
            inputs["precomputed_mask"] = self._block_masks(self._mask_config, clips, width)
        batch = {"id": torch.from_numpy(np.array([clip.id for clip in clips])), "net_input": inputs}
        targets = [self._targets(clips, place, width) for place in range(len(self._rates))]
        least_labels = [
            label_widths.get(TARGET, 0)
            if rate == TRANSCRIPT
            else round(least_samples * (rate / self._settings.sample_rate))
            for rate in self._rates
        ]
        if self._settings.autoregressive:
            inputs["prev_output_tokens"] = pad_to(least_labels[0], [np.append(EOS, each) for each in targets[0]], PAD)
            targets = [[np.append(each, EOS) for each in targets[0]]]
        sets = list(map(_padded_targets, targets, least_labels))
        if is_hubert and not self._settings.single_target:
            batch |= {f"{name}_list": [each[name] for each in sets] for name in sets[0]}
        elif sets:
            batch |= sets[0]
        return batch | collate_extra(self._extra_names, [clip.extra for clip in clips])

    def _targets(self, clips: Sequence[Clip], place: int, width: int) -> list[Labels]:
        """One set of labels. Those of frames are cropped with the audio, to the nearest frame."""
        if self._rates[place] == TRANSCRIPT:
            return [clip.labels[place] for clip in clips]
        per_sample = self._rates[place] / self._settings.sample_rate
        rests, count = (
            [clip.labels[place][round(clip.start * per_sample) :] for clip in clips],
            round(width * per_sample),
        )
        count = count if self._pads else min(count, *map(len, rests))
        return [rest[:count] for rest in rests]

    def _block_masks(self, config: Mapping[str, Any], clips: Sequence[Clip], width: int) -> torch.Tensor:
        """data2vec 2.0's, over the frames of the cropped clips, so that every row masks equally many."""
        assert self._convolutions
        clones = np.arange(config["clone_batch"])
        keys = np.concatenate([rng.derive_each(rng.derive(clip.key, "masks"), clones) for clip in clips])
        frames = self._convolutions.frame_count(np.array([len(clip.samples) for clip in clips]))
        rows = torch.from_numpy(keys.view(np.int64)), torch.from_numpy(frames.repeat(len(clones)))
        mask = masks.block_mask_1d(
            *rows,
            int(self._convolutions.frame_count(width)),
            share=config["mask_prob"],
            block=config["mask_length"],
            adjust=config["mask_prob_adjust"],
            inverse=config["inverse_mask"],
            expand=config["expand_adjacent"],
            surplus=config["mask_dropout"],
            non_overlapping=config["non_overlapping"],
        )
        return (masks.equalise(mask, *rows) if self._pads else mask).float()


def _padding_mask(clips: Sequence[Clip], width: int) -> torch.Tensor:
    mask = np.zeros((len(clips), width), np.bool_)
    for row, clip in zip(mask, clips, strict=True):
        row[len(clip.samples) :] = True
    return torch.from_numpy(mask)


def _padded_targets(targets: Sequence[Labels], least: int) -> Batch:
    padded = pad_to(least, targets, PAD)
    return {"target_lengths": lengths(targets), "ntokens": sum(map(len, targets)), "target": padded}
