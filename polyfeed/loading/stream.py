"""What the loader needs to know of a modality."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from polyfeed._faults import SkipBudget

Batch = dict[str, Any]
Rows = NDArray[np.int64]
Keys = NDArray[np.uint64]


class Stream(Protocol):
    """A row's cost is its length along the padded axis, which is what ``max_tokens`` counts."""

    name: str  # goes into every key
    source: str  # for messages
    rows: Rows  # the usable ones
    fingerprint: str  # changes with the data, or with a setting that changes costs

    def costs(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        """What ``load`` will give for these keys: exactly, unless lengths are taken as a manifest states them."""

    def largest_costs(self, rows: Rows) -> NDArray[np.int64]:
        """The most that any key gives."""

    def load(self, row: int, key: int) -> Any:
        """One example. Every draw comes from ``key``. A bad row raises ``RowError``."""

    def collate(self, examples: Sequence[Any]) -> Batch: ...


@runtime_checkable
class Revertible(Protocol):
    def revert(self, fingerprint: str) -> bool:
        """Goes over to the way an earlier release read its rows, if that gives this fingerprint."""


def only_batch(batches: Mapping[str, Batch]) -> Batch:
    (batch,) = batches.values()
    return batch


@dataclass(frozen=True)
class Mixture:
    """An epoch is one pass over ``main``. Each side stream adds its share of rows for every main row."""

    main: Stream
    sides: Sequence[tuple[Stream, Fraction]] = ()
    training: bool = True
    arrange: Callable[[Mapping[str, Batch]], Any] = only_batch  # from each stream's batch, by name, to a sample
    budget: SkipBudget = field(default_factory=SkipBudget)

    @property
    def streams(self) -> list[Stream]:
        return [self.main, *(stream for stream, _ in self.sides)]
