"""MMSpeech's batch layout."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from polyfeed.audio import Deferred, FrontEnd
from polyfeed.audio.device import BatchedFrontEnd, arrived, for_transport
from polyfeed.common import Booleans, Integers
from polyfeed.corpus import collate_extra
from polyfeed.loading import TARGET, Batch, Shape, lengths, pad_to, widened
from polyfeed.text import BOS, EOS, PAD

PHONES = "phones"  # as a kind of label, of pairs
_MOST_SAMPLES = 1 << 40


@dataclass(frozen=True)
class Example:
    id: str
    fbank: NDArray[np.float32] | Deferred  # (frames, width)
    phones: Integers
    tokens: Integers | None  # without bos and eos; None where there is nothing to predict
    extra: Mapping[str, str]


@dataclass(frozen=True)
class Collater:
    """Makes the batches of one stream."""

    stream: str
    front_end: FrontEnd
    prompt: Integers
    allowed: Booleans | None  # (V,): the symbols that a target can be
    mask: bool
    mask_prob: float | None
    extra_columns: Sequence[str]

    def __call__(self, examples: Sequence[Example], shape: Shape | None = None) -> Batch:
        """A batch as a worker sends it, for :func:`finish_on_device` to complete. Its ``constraint_masks`` is only
        (1, 1, V). With the device front end, ``fbank`` is an empty (B, T, 0), and ``audio`` holds the waves."""
        size, (length, widths) = len(examples), shape or (0, {})
        least_frames, least_phones = (0, length) if self.stream == "text" else (length, widths.get(PHONES, 0))
        sounds = [example.fbank for example in examples]
        fbank, fbank_length, for_the_device = _features(self.front_end, sounds, least_frames)
        phones = [example.phones for example in examples]
        phone_items, phone_lengths = pad_to(least_phones, phones, PAD), lengths(phones)
        target, previous = _decoder_tokens([example.tokens for example in examples], widths.get(TARGET, 0))
        return {
            "id": np.array([example.id for example in examples]),
            "nsentences": size,
            "ntokens": sum(len(example.tokens) + 1 for example in examples if example.tokens is not None),
            "net_input": {
                "src_tokens": torch.from_numpy(np.tile(self.prompt, (size, 1))),
                "src_lengths": torch.full((size,), len(self.prompt)),
                "fbank": fbank,
                "fbank_length": fbank_length,
                "fbank_masks": torch.full((size,), self.stream != "text"),
                "phone_items": phone_items,
                "phone_lengths": phone_lengths,
                "phone_masks": torch.full((size,), self.stream == "text"),
                "audio_code_masks": torch.full((size,), self.stream == "audio"),
                "prev_output_tokens": previous,
                "encoder_features_only": self.stream != "audio",
                "mask": self.mask,
                "mask_prob": self.mask_prob,
            },
            "target": target,
            "ctc_outputs": phone_items,
            "ctc_output_lengths": phone_lengths,
            "constraint_masks": None if self.allowed is None else torch.tensor(self.allowed).view(1, 1, -1),
            **collate_extra(self.extra_columns, [example.extra for example in examples]),
            **for_the_device,
        }


def _decoder_tokens(rows: Sequence[Integers | None], least_width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The target, which ends with eos, and the decoder's input, which starts with bos."""
    width = max(least_width, *(1 if tokens is None else 1 + len(tokens) for tokens in rows))
    target, previous = np.full((len(rows), width), PAD), np.full((len(rows), width), PAD)
    previous[:, 0] = BOS
    for number, tokens in enumerate(rows):
        if tokens is not None:
            target[number, : len(tokens)] = previous[number, 1 : len(tokens) + 1] = tokens
            target[number, len(tokens)] = EOS
    return torch.from_numpy(target), torch.from_numpy(previous)


def _features(front_end: FrontEnd, sounds: Sequence[Any], least: int) -> tuple[torch.Tensor, torch.Tensor, Batch]:
    """``fbank`` of ``least`` frames or more, its lengths, and the entries that the device needs to make it."""
    places = [place for place, sound in enumerate(sounds) if isinstance(sound, Deferred)]
    if not places:
        return pad_to(least, sounds, 0), lengths(sounds), {}
    clips = [sounds[place] for place in places]
    keys = np.array([clip.key for clip in clips], np.uint64)
    samples = np.array([len(clip.samples) for clip in clips])
    decided = front_end.decide(samples, keys)
    frames = np.array([0 if isinstance(sound, Deferred) else len(sound) for sound in sounds])
    frames[places] = decided.frames // front_end.stack
    width = max(frames.max(), least)
    if front_end.deferred_split is not None:
        waves = widened(for_transport([clip.samples for clip in clips]), least and _most_samples(front_end, least))
        # fairseq moves tensors to the device, and leaves arrays on the host.
        audio = {"waves": waves, "lengths": samples, "keys": keys}
        placeholder = torch.empty(len(clips), width, 0)
        return placeholder, torch.from_numpy(frames), {"audio": audio | {"split": front_end.deferred_split}}
    fbank = np.empty((len(sounds), width, front_end.width), np.float32)
    front_end.fill([fbank[place] for place in places], clips, decided)
    for row, sound in zip(fbank, sounds, strict=True):
        if not isinstance(sound, Deferred):  # stored features
            row[: len(sound)], row[len(sound) :] = sound, 0
    return torch.from_numpy(fbank), torch.from_numpy(frames), {}


def _most_samples(front_end: FrontEnd, frames: int) -> int:
    """Of a clip that has no more than these frames at some speed."""
    fastest = max(front_end.speeds)
    return bisect.bisect(range(_MOST_SAMPLES), frames, key=lambda samples: int(front_end.length(samples, fastest))) - 1


def finish_on_device(
    sample: Any, dtype: torch.dtype, front_end_of: Callable[[str], BatchedFrontEnd] | None = None
) -> Any:
    """The last step for a batch, or a tuple of them, in training, validation and decoding. It copies no mask."""
    if not isinstance(sample, dict):
        return tuple(finish_on_device(batch, dtype, front_end_of) for batch in sample)
    if not sample:
        return sample
    sample, fbank, allowed = dict(sample), sample["net_input"]["fbank"], sample["constraint_masks"]
    if audio := sample.pop("audio", None):
        assert front_end_of is not None
        made, _ = front_end_of(audio["split"])(arrived(audio["waves"]), audio["lengths"], audio["keys"])
        fbank = widened(made, fbank.size(1))
    return sample | {
        "net_input": sample["net_input"] | {"fbank": fbank.to(dtype)},
        "constraint_masks": None if allowed is None else allowed.expand(*sample["target"].shape, -1),
    }
