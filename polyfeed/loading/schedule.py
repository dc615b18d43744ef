"""A plan as it is kept: for each stream, its rows in a pass, and which of them make each step."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from polyfeed.common import Integers
from polyfeed.loading.batching import Limits
from polyfeed.loading.costs.buckets import Buckets
from polyfeed.loading.stream import Keys, PlannedBatch, Rows, Step


@dataclass(frozen=True)
class Schedule:
    rows: Rows
    keys: Keys
    spans: Integers  # (steps, 2)
    lengths: Integers  # that each step's batch is padded to; 0 where it has no rows
    buckets: Buckets | None

    @cached_property
    def sizes(self) -> Integers:
        return self.spans[:, 1] - self.spans[:, 0]

    def batch(self, step: int) -> PlannedBatch:
        span = slice(*self.spans[step].tolist())
        shape = self.buckets.shape(self.lengths[step]) if self.buckets else None
        return PlannedBatch(self.rows[span], self.keys[span], shape)

    def reordered(self, order: Integers) -> "Schedule":
        return replace(self, spans=self.spans[order], lengths=self.lengths[order])


@dataclass(frozen=True)
class Plan:
    schedules: list[Schedule]

    def __len__(self) -> int:
        return len(self.schedules[0].spans)

    def __getitem__(self, step: int) -> list[tuple[Rows, Keys]]:
        return [(rows, keys) for rows, keys, _ in self.with_shapes(step)]

    def with_shapes(self, step: int) -> Step:
        return [each.batch(step) for each in self.schedules]

    def costs(self, limits: Limits) -> NDArray[np.float64]:
        """Of each step: what ``max_tokens`` counts, added up over its streams."""
        return np.sum([each.sizes * limits.counted(each.lengths) for each in self.schedules], 0, np.float64)
