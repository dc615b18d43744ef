"""Right padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray


def pad_right(items: Sequence[ArrayLike], value: float) -> torch.Tensor:
    """(len(items), longest, ...), from arrays, CPU tensors or lists that differ only in length."""
    arrays = list(map(np.asarray, items))
    longest = max(arrays, key=len)  # an empty list has no type of its own
    padded = np.empty((len(arrays), *longest.shape), longest.dtype)
    for row, item in zip(padded, arrays, strict=True):
        row[: len(item)] = item
        row[len(item) :] = value
    return torch.from_numpy(padded)


def lengths(items: Sequence[NDArray[Any]]) -> torch.Tensor:
    return torch.from_numpy(np.fromiter(map(len, items), np.int64))
