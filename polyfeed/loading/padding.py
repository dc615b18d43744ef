"""Right padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray


def pad_right(items: Sequence[ArrayLike], value: float) -> torch.Tensor:
    """(len(items), longest, ...), from arrays, CPU tensors or lists that differ only in length."""
    return pad_to(0, items, value)


def pad_to(width: int, items: Sequence[ArrayLike], value: float) -> torch.Tensor:
    """As :func:`pad_right`, but at least ``width`` long."""
    arrays = list(map(np.asarray, items))
    longest = max(arrays, key=len)  # an empty list has no type of its own
    padded = np.empty((len(arrays), max(width, len(longest)), *longest.shape[1:]), longest.dtype)
    for row, item in zip(padded, arrays, strict=True):
        row[: len(item)] = item
        row[len(item) :] = value
    return torch.from_numpy(padded)


def widened(tensor: torch.Tensor, width: int) -> torch.Tensor:
    """With zeros added along its second axis, where that is shorter than ``width``."""
    if tensor.size(1) >= width:
        return tensor
    return torch.nn.functional.pad(tensor, (0, 0) * (tensor.ndim - 2) + (0, width - tensor.size(1)))


def lengths(items: Sequence[NDArray[Any]]) -> torch.Tensor:
    return torch.from_numpy(np.fromiter(map(len, items), np.int64))
