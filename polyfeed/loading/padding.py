"""Right padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def pad_right(items: Sequence[NDArray[Any]], value: float) -> torch.Tensor:
    """(len(items), longest, ...)"""
    padded = np.empty((len(items), max(map(len, items)), *items[0].shape[1:]), items[0].dtype)
    for row, item in zip(padded, items, strict=True):
        row[: len(item)] = item
        row[len(item) :] = value
    return torch.from_numpy(padded)


def lengths(items: Sequence[NDArray[Any]]) -> torch.Tensor:
    return torch.from_numpy(np.fromiter(map(len, items), np.int64))
