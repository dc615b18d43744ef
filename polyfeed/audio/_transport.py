"""A batch of audio on its way to the device."""

from collections.abc import Sequence

import numpy as np
import torch

from polyfeed.audio._wave import Samples, as_wave


def for_transport(clips: Sequence[Samples]) -> torch.Tensor:
    """(B, longest) of int16 where all clips are. Otherwise floats, disguised as int32: under --fp16 and --bf16,
    fairseq would round every float32 tensor of a sample."""
    whole = all(clip.dtype == np.int16 for clip in clips)
    waves = np.empty((len(clips), max(map(len, clips))), np.int16 if whole else np.float32)
    for row, clip in zip(waves, clips, strict=True):
        row[: len(clip)], row[len(clip) :] = clip if whole else as_wave(clip), 0
    return torch.from_numpy(waves if whole else waves.view(np.int32))


def arrived(waves: torch.Tensor) -> torch.Tensor:
    return waves.view(torch.float32) if waves.dtype == torch.int32 else waves
