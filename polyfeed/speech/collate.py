"""MMSpeech's batch layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from polyfeed.loading.padding import lengths, pad_right
from polyfeed.loading.stream import Batch
from polyfeed.text.dictionary import BOS, EOS, PAD

Ids = NDArray[np.int64]


@dataclass(frozen=True)
class Example:
    id: str
    fbank: NDArray[np.float32]  # (frames, width)
    phones: Ids
    tokens: Ids | None  # without bos and eos; None where there is nothing to predict


@dataclass(frozen=True)
class Layout:
    """What all batches of one stream have in common."""

    stream: str
    prompt: Ids
    allowed: NDArray[np.bool_] | None  # (V,): the symbols that a target can be
    mask: bool
    mask_prob: float | None


def collate(examples: Sequence[Example], layout: Layout) -> Batch:
    """``constraint_masks`` leaves as (1, 1, V); :func:`finish_on_device` makes it (B, L, V)."""
    size = len(examples)
    frames = [example.fbank for example in examples]
    phones = [example.phones for example in examples]
    phone_items, phone_lengths = pad_right(phones, PAD), lengths(phones)
    targets = [np.array([PAD]) if e.tokens is None else np.append(e.tokens, EOS) for e in examples]
    return {
        "id": np.array([example.id for example in examples]),
        "nsentences": size,
        "ntokens": sum(len(example.tokens) + 1 for example in examples if example.tokens is not None),
        "net_input": {
            "src_tokens": torch.from_numpy(np.tile(layout.prompt, (size, 1))),
            "src_lengths": torch.full((size,), len(layout.prompt)),
            "fbank": pad_right(frames, 0),
            "fbank_length": lengths(frames),
            "fbank_masks": torch.full((size,), layout.stream != "text"),
            "phone_items": phone_items,
            "phone_lengths": phone_lengths,
            "phone_masks": torch.full((size,), layout.stream == "text"),
            "audio_code_masks": torch.full((size,), layout.stream == "audio"),
            "prev_output_tokens": pad_right([np.append(BOS, target[:-1]) for target in targets], PAD),
            "encoder_features_only": layout.stream != "audio",
            "mask": layout.mask,
            "mask_prob": layout.mask_prob,
        },
        "target": pad_right(targets, PAD),
        "ctc_outputs": phone_items,
        "ctc_output_lengths": phone_lengths,
        "constraint_masks": None if layout.allowed is None else torch.tensor(layout.allowed).view(1, 1, -1),
    }


def finish_on_device(sample: Any, dtype: torch.dtype) -> Any:
    """The last step for a batch, or a tuple of them, in training, validation and decoding. It copies no mask."""
    if not isinstance(sample, dict):
        return tuple(finish_on_device(batch, dtype) for batch in sample)
    if not sample:
        return sample
    allowed = sample["constraint_masks"]
    return sample | {
        "net_input": sample["net_input"] | {"fbank": sample["net_input"]["fbank"].to(dtype)},
        "constraint_masks": None if allowed is None else allowed.expand(*sample["target"].shape, -1),
    }
