"""Cuts a sequence of row lengths into batches that respect the limits."""

from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import numpy as np

from polyfeed.common import Integers, kernel
from polyfeed.errors import DataError

Lengths = TypeVar("Lengths", int, Integers)

_UNLIMITED = 1 << 60
TARGET_TOKENS_HELP = "target tokens in a batch, padding included (default: no limit)"
QUADRATIC_HELP = "--max-tokens counts a length n as n + n * n / this, for attention's memory (default: as n)"


@dataclass(frozen=True)
class Limits:
    max_tokens: int | None = None  # limits a batch's number of rows times its longest row
    batch_size: int | None = None
    size_multiple: int = 1  # a batch that a limit on tokens ends is cut down to a multiple of this many rows
    max_target_tokens: int | None = None  # limits its number of rows times its longest target
    quadratic_length: int | None = None  # max_tokens counts a row of this length twice

    def __post_init__(self) -> None:
        if self.max_tokens is None and self.batch_size is None:
            raise ValueError("give max_tokens, batch_size or both")
        for name, value in vars(self).items():
            if value is not None and value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}")
        if self.quadratic_length and not self.quadratic_length < _UNLIMITED:
            raise ValueError(f"quadratic_length must be a length, not {self.quadratic_length}")
        if self.quadratic_length and not self.max_tokens:
            raise DataError("--quadratic-length changes what --max-tokens counts, so it needs that flag")

    def fingerprint(self) -> dict[str, Any]:
        """Limits that earlier releases lacked are left out where they are not given, so their positions still fit."""
        later = ("max_target_tokens", "quadratic_length")
        return {name: value for name, value in asdict(self).items() if value or name not in later}

    def counted(self, lengths: Lengths) -> Lengths:
        """What ``max_tokens`` counts for each row of a batch that is padded to such a length."""
        return lengths + lengths * lengths // self.quadratic_length if self.quadratic_length else lengths

    def most_rows(self, lengths: Integers, targets: Integers | None) -> Integers:
        """Of batches that are padded to these lengths and widths of targets. At least 1."""
        rows = np.full(len(lengths), _UNLIMITED)
        for limit, sizes in ((self.max_tokens, self.counted(lengths)), (self.max_target_tokens, targets)):
            if limit and sizes is not None:
                rows = np.minimum(rows, limit // np.maximum(sizes, 1))
        in_multiples = np.where(rows > self.size_multiple, rows - rows % self.size_multiple, np.maximum(rows, 1))
        return np.where(rows >= self.batch_size, self.batch_size, in_multiples) if self.batch_size else in_multiples


def cut_into_batches(costs: Integers, targets: Integers | None, limits: Limits) -> Integers:
    """The bounds of consecutive batches, from 0 to ``len(costs)``. A row above a limit stands alone."""
    most = (limit or _UNLIMITED for limit in (limits.max_tokens, limits.max_target_tokens, limits.batch_size))
    return _cut(limits.counted(costs), costs[:0] if targets is None else targets, *most, limits.size_multiple)


@kernel
def _cut(
    costs: Integers, targets: Integers, max_tokens: int, max_targets: int, batch_size: int, multiple: int
) -> Integers:
    """``targets`` is empty where they are not counted."""
    bounds = [0]
    while bounds[-1] < len(costs):
        start = bounds[-1]
        size, longest, widest = 1, costs[start], targets[start] if len(targets) else 0
        while start + size < len(costs) and size < batch_size:
            longest = max(longest, costs[start + size])
            widest = max(widest, targets[start + size]) if len(targets) else 0
            if longest * (size + 1) > max_tokens or widest * (size + 1) > max_targets:
                size -= size % multiple if size > multiple else 0
                break
            size += 1
        bounds.append(start + size)
    return np.array(bounds)


def spread(bounds: Integers, costs: Integers, limits: Limits, steps: int) -> Integers:
    """New bounds, with batches split until there is about one for each step. Fuller ones get more pieces."""
    if len(costs) <= steps:
        return np.arange(len(costs) + 1)
    sizes = np.diff(bounds)
    tokens = sizes * limits.counted(np.maximum.reduceat(costs, bounds[:-1]))
    fullness = np.maximum(sizes / (limits.batch_size or np.inf), tokens / (limits.max_tokens or np.inf))
    shares = np.cumsum(fullness)
    extra = np.diff(np.round(shares / shares[-1] * (steps - len(sizes))).astype(np.int64), prepend=0)
    pieces = np.minimum(1 + extra, sizes)
    batch = np.repeat(np.arange(len(sizes)), pieces)
    piece = np.arange(len(batch)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    return np.append(bounds[batch] + sizes[batch] * piece // pieces[batch], len(costs))
