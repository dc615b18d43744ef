"""What the loader has really delivered, for a training log."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

_PREFIX = "loader "
_ROWS = f"{_PREFIX}rows of "


def is_tallied(name: str) -> bool:
    return name.startswith(_PREFIX)


def batch_counts(stream: str, costs: list[int], cut_to_shortest: bool, padded_to: int) -> dict[str, float]:
    if cut_to_shortest:
        whole, kept = sum(costs), min(costs) * len(costs)
        return {_ROWS + stream: len(costs), f"{_PREFIX}uncropped": whole, f"{_PREFIX}cropped": whole - kept}
    cells = max(*costs, padded_to) * len(costs)
    return {_ROWS + stream: len(costs), f"{_PREFIX}cells": cells, f"{_PREFIX}padding": cells - sum(costs)}


class Tally:
    """Running sums of rows, padding and waiting time.

    Every :meth:`take` has the same names in the same order, so the results can be added over steps and ranks.
    """

    def __init__(self, streams: Iterable[str]) -> None:
        totals = [_PREFIX + name for name in ("waited", "elapsed", "cells", "padding", "uncropped", "cropped")]
        self._names = [*totals, *(_ROWS + stream for stream in streams)]
        self._sums = defaultdict[str, float](int)

    def add(self, counts: Mapping[str, float]) -> None:
        for name, count in counts.items():
            self._sums[name] += count

    def add_time(self, waited: float, elapsed: float) -> None:
        self.add({f"{_PREFIX}waited": waited, f"{_PREFIX}elapsed": elapsed})

    def take(self) -> dict[str, float]:
        sums, self._sums = self._sums, defaultdict(int)
        return {name: sums[name] for name in self._names}


def shares(takes: Iterable[Mapping[str, float]]) -> Iterator[tuple[str, float, float]]:
    """Turns results of ``Tally.take`` into figures for the log: each one's name, percentage and weight in a mean."""
    sums: Counter[str] = Counter()
    for take in takes:
        sums.update({name: float(value) for name, value in take.items() if is_tallied(name)})
    rows = {name.removeprefix(_ROWS): count for name, count in sums.items() if name.startswith(_ROWS)}
    figures = [
        ("data_wait", sums[f"{_PREFIX}waited"], sums[f"{_PREFIX}elapsed"]),
        ("padding", sums[f"{_PREFIX}padding"], sums[f"{_PREFIX}cells"]),
        ("cropped", sums[f"{_PREFIX}cropped"], sums[f"{_PREFIX}uncropped"]),
        *((f"mix_{name}", count, sum(rows.values())) for name, count in rows.items() if len(rows) > 1),
    ]
    return ((name, 100 * part / whole, whole) for name, part, whole in figures if whole)
