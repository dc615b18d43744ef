"""What the loader needs to know of a modality."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyfeed.common import Integers, SkipBudget
from polyfeed.errors import DataError

Batch = dict[str, Any]
Rows = NDArray[np.int64]
Keys = NDArray[np.uint64]

TARGET = "target"  # the kind of label that ``max_target_tokens`` counts

_THE_STREAMS_OWN = SkipBudget()  # stands for a budget that was not given


class Shape(NamedTuple):
    """What a batch is padded to: a length in the unit of its costs, and a width for each kind of label."""

    length: int
    widths: Mapping[str, int]


class PlannedBatch(NamedTuple):
    rows: Rows
    keys: Keys
    shape: Shape | None  # without buckets, it is padded to its longest row


Step = list[PlannedBatch]  # one for each stream


class Stream:
    """A row's cost is its length along the padded axis, which is what ``max_tokens`` counts."""

    name: str  # goes into every key
    source: str  # for messages
    rows: Rows  # the usable ones
    fingerprint: str  # changes with the data, or with a setting that changes costs
    skip_budget: SkipBudget | None = None  # of a stream that has skipped bad rows while it was made
    cuts_to_shortest = False  # whether a batch is cut to its shortest row, and not padded to its longest

    def costs(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        """What ``load`` will give for these keys: exactly, unless lengths are taken as a manifest states them."""
        return self.largest_costs(rows)

    def largest_costs(self, rows: Rows) -> NDArray[np.int64]:
        """Each row's highest cost under any key."""
        raise NotImplementedError

    def with_margin(self, costs: Integers) -> Integers:
        """The room that buckets give such rows. Where a manifest states the costs, a row may turn out longer."""
        return costs

    def label_lengths(self, rows: Rows) -> dict[str, Integers]:
        """For each kind of label that a batch pads, the most that each row can have. It may be slow the first time."""
        return {}

    def load(self, row: int, key: int) -> Any:
        """One example. Every draw comes from ``key``. A bad row raises ``RowError``."""
        raise NotImplementedError

    def collate(self, examples: Sequence[Any]) -> Batch:
        raise NotImplementedError

    def collate_to(self, examples: Sequence[Any], shape: Shape) -> Batch:
        """Pads to ``shape``, or further if an example does not fit. Only a mixture with buckets needs it."""
        raise NotImplementedError


def label_lengths(stream: Stream, rows: Rows) -> dict[str, Integers]:
    """A user's stream need not extend :class:`Stream`."""
    return stream.label_lengths(rows) if hasattr(stream, "label_lengths") else {}


def collated(stream: Stream, examples: Sequence[Any], shape: Shape | None) -> Batch:
    return stream.collate_to(examples, shape) if shape else stream.collate(examples)


def only_batch(batches: Mapping[str, Batch]) -> Batch:
    (batch,) = batches.values()
    return batch


def _alone_or_by_name(batches: Mapping[str, Batch]) -> Any:
    return only_batch(batches) if len(batches) == 1 else dict(batches)


@dataclass(frozen=True)
class Mixture:
    """An epoch is one pass over ``main``. Each of ``sides``, a stream with a share, adds that many rows for every main
    row. A sample is the batch of ``main``, or with sides a dict of each stream's batch, ``{}`` where it has none.

    Without ``training``, every pass is the same and has every row once.
    """

    main: Stream
    sides: Sequence[tuple[Stream, Fraction | float]] = ()
    training: bool = True
    arrange: Callable[[Mapping[str, Batch]], Any] = _alone_or_by_name  # from each stream's batch to a sample
    budget: SkipBudget = _THE_STREAMS_OWN
    seed: int = 0  # a task's own, beside the run's
    buckets: int = 0  # a task's --num-batch-buckets

    def __post_init__(self) -> None:
        if self.budget is _THE_STREAMS_OWN:
            own = (getattr(stream, "skip_budget", None) for stream in self.streams)
            object.__setattr__(self, "budget", next(filter(None, own), SkipBudget()))
        names = [stream.name for stream in self.streams]
        if len(set(names)) < len(names):
            raise ValueError(f"the streams of a mixture need different names, not {names}")
        if self.sides and not self.training:
            raise ValueError("evaluation reads every row once, so it takes no side streams")
        for stream, share in self.sides:
            if not 0 <= share < math.inf:
                raise DataError(f"the share of {stream.name} must be a number of at least 0, not {share}")

    @property
    def shares(self) -> list[Fraction]:
        """One for each of ``streams``. A float is read as it is written, so that 0.1 of ten rows is one."""
        return [Fraction(1), *(Fraction(str(share)) for _, share in self.sides)]

    @property
    def streams(self) -> list[Stream]:
        return [self.main, *(stream for stream, _ in self.sides)]
