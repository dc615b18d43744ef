"""Several corpora as one stream."""

import bisect
import functools
import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from polyfeed.common import Booleans, Integers
from polyfeed.loading.stream import Batch, Keys, Rows, Shape, Stream, label_lengths

_MOST_ROUNDED_UP = 16  # parts; more would make the first pass notably longer


class Blend(Stream):
    """Its rows are those of ``parts``, numbered on from one to the next.

    ``weights`` are the parts' shares of the rows that training draws; without them every row is drawn equally often.
    Evaluation sees every row once, whatever the weights.
    """

    def __init__(self, parts: Sequence[Stream], weights: Sequence[Fraction] | None, source: str) -> None:
        self.parts, self.name, self.source = parts, parts[0].name, source
        self.shares = [weight / sum(weights) for weight in weights] if weights else None
        self.cuts_to_shortest = getattr(parts[0], "cuts_to_shortest", False)
        self.number_rows()
        shares = [f" at {share}" for share in self.shares] if self.shares else [""] * len(parts)
        self.fingerprint = " + ".join(part.fingerprint + share for part, share in zip(parts, shares, strict=True))

    def number_rows(self) -> None:
        self.starts = [0, *itertools.accumulate(int(part.rows[-1]) + 1 for part in self.parts[:-1])]
        self.rows = np.concatenate([part.rows + start for part, start in zip(self.parts, self.starts, strict=True)])

    def drawn(self, total: Fraction, apportioned: bool) -> list[int]:
        """How many of the first ``total`` rows of a run each weighted part gives. No count ever falls as that grows.

        Each is rounded up. Of many parts, the rows that this adds are taken back from those that are furthest ahead,
        which is Adams's method of apportionment.
        """
        shares = self.shares or []
        counts = [math.ceil(total * share) for share in shares]
        if apportioned and len(shares) > _MOST_ROUNDED_UP:
            ahead = sorted(((1 - counts[place]) / share, place) for place, share in enumerate(shares))
            for _ in range(sum(counts) - math.ceil(total)):
                counts[place := ahead[0][1]] -= 1
                heapq.heapreplace(ahead, ((1 - counts[place]) / shares[place], place))
        return counts

    def locate(self, row: int) -> tuple[Any, int]:
        """The part that has a row, and the row's number in it."""
        place = bisect.bisect_right(self.starts, row) - 1
        return self.parts[place], row - self.starts[place]

    def costs(self, rows: Rows, keys: Keys) -> Integers:
        return self._of_each_part(rows, lambda part, own, chosen: part.costs(own, keys[chosen]))

    def largest_costs(self, rows: Rows) -> Integers:
        return self._of_each_part(rows, lambda part, own, _: part.largest_costs(own))

    def with_margin(self, costs: Integers) -> Integers:
        return functools.reduce(np.maximum, (part.with_margin(costs) for part in self.parts))

    def label_lengths(self, rows: Rows) -> dict[str, Integers]:
        found: dict[str, Integers] = {}
        for part, own, chosen in self._by_part(rows):
            for name, lengths in label_lengths(part, own).items():
                found.setdefault(name, np.zeros(len(rows), np.int64))[chosen] = lengths
        return found

    def load(self, row: int, key: int) -> Any:
        part, own = self.locate(row)
        return part.load(own, key)

    def entry(self, row: int) -> Any:
        """The path of the manifest that a row is in, and the row."""
        part, own = self.locate(row)
        return part.entry(own)

    def collate(self, examples: Sequence[Any]) -> Batch:
        return self.parts[0].collate(examples)

    def collate_to(self, examples: Sequence[Any], shape: Shape) -> Batch:
        return self.parts[0].collate_to(examples, shape)

    def _of_each_part(self, rows: Rows, compute: Callable[[Stream, Rows, Booleans], Integers]) -> Integers:
        result = np.zeros(len(rows), np.int64)
        for part, own, chosen in self._by_part(rows):
            result[chosen] = compute(part, own, chosen)
        return result

    def _by_part(self, rows: Rows) -> Iterator[tuple[Stream, Rows, Booleans]]:
        """Each part that has some of ``rows``, their numbers in it, and which they are."""
        places = np.searchsorted(self.starts, rows, "right") - 1
        for place in np.flatnonzero(np.bincount(places)).tolist():
            chosen = places == place
            yield self.parts[place], rows[chosen] - self.starts[place], chosen
