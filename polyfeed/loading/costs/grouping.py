"""Orders a pass's batches so that the ranks of a round get like costs, and none waits long for another.

The endless run of steps is divided into groups of one size, whatever the ranks. A pass seldom ends with a group, so
its last steps and the first of the next pass share one.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from polyfeed import rng
from polyfeed.common import Integers

GROUP = 192  # steps; whole rounds of 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96 or 192 ranks
_SUBGROUPS = (64, 32, 16, 8, 4)  # each is more alike than the one that holds it


class Groups:
    """Where in a group each pass begins. Passes before ``since`` are not grouped.

    That follows from the steps of all earlier passes, so a position stores it, and a resume need not plan them.
    """

    def __init__(self, steps_of_pass: Callable[[int], int]) -> None:
        self._steps_of_pass = steps_of_pass
        self.restart(since=1, number=1, offset=0)

    def restart(self, since: int, number: int, offset: int) -> None:
        """Pass ``number`` begins ``offset`` steps into a group."""
        self.since, self._offsets = since, ({1: 0} if since == 1 else {}) | {number: offset % GROUP}

    def offset(self, number: int) -> int:
        while number not in self._offsets:
            nearest = min(self._offsets, key=lambda known: abs(known - number))
            between = nearest if nearest < number else nearest - 1
            self.note(between, self._steps_of_pass(between))
        return self._offsets[number]

    def note(self, number: int, steps: int) -> None:
        """With a pass's steps, the place of its start tells that of its end, and the other way round."""
        if number in self._offsets:
            self._offsets.setdefault(number + 1, (self._offsets[number] + steps) % GROUP)
        elif number + 1 in self._offsets:
            self._offsets[number] = (self._offsets[number + 1] - steps) % GROUP


def in_groups(rows: Integers, lengths: Integers, offset: int, key: int) -> Integers:
    """An order for batches of these ``rows`` and padded ``lengths``, whose first is ``offset`` steps into a group.

    A model's cost may be linear in the length or rise faster, so batches are kept alike by both measures. They are
    halved again and again, each time by the measure in which they differ more: into groups, and then within each.
    """
    order, places = np.arange(len(rows)), offset + np.arange(len(rows))
    if len(rows) < 2:
        return order
    linear = rows * lengths.astype(np.float64)
    rising = linear * (1 + lengths / lengths.max())
    costs = np.stack([linear / linear.mean(), rising / rising.mean()], axis=1)
    standing = _standings(np.bincount(places // GROUP), rng.derive(key, "groups"))[places // GROUP]
    for halvings in range(int(standing.max()).bit_length(), 0, -1):
        by_standing = np.argsort(standing, kind="stable")
        order[by_standing] = _sorted_within(order[by_standing], standing[by_standing] >> halvings, costs, None)
    for size in (GROUP, *_SUBGROUPS):
        order = _sorted_within(order, places // size, costs, rng.derive(key, size))
    return order


def _standings(sizes: Integers, key: int) -> Integers:
    """Each group's place among them all, from the cheapest. Those shared with another pass get middling costs."""
    whole, shared = np.flatnonzero(sizes == GROUP), np.flatnonzero(sizes < GROUP)
    standings, middle = np.empty(len(sizes), np.int64), len(whole) // 2
    drawn = np.array(_evenly_shuffled(list(range(len(whole))), key), np.int64)
    standings[whole] = drawn + len(shared) * (drawn >= middle)
    standings[shared] = middle + np.arange(len(shared))
    return standings


def _evenly_shuffled(items: list[int], key: int) -> list[int]:
    """A random order in which every stretch has as much of the first half as of the second, and so of each quarter.

    Groups are long, so several costly ones in a row would be a long stretch of training without a short clip.
    """
    if len(items) < 2:
        return items
    half = (len(items) + key % 2) // 2
    halves = [_evenly_shuffled(part, rng.derive(key, side)) for side, part in enumerate((items[:half], items[half:]))]
    times = np.concatenate(
        [
            (np.arange(len(part)) + rng.uniform(rng.derive(key, "times", side), len(part))) / len(part)
            for side, part in enumerate(halves)
        ]
    )
    both = halves[0] + halves[1]
    return [both[place] for place in np.argsort(times, kind="stable")]


def _sorted_within(batches: Integers, sets: Integers, costs: NDArray[np.float64], key: int | None) -> Integers:
    """Sorts each run of equal ``sets`` by the measure in which it varies more: upwards, or as ``key`` draws."""
    starts = np.flatnonzero(np.diff(sets, prepend=-1))
    sizes, own = np.diff(starts, append=len(sets)), costs[batches]
    ranges = np.maximum.reduceat(own, starts) - np.minimum.reduceat(own, starts)
    values = own[np.arange(len(own)), np.repeat(ranges.argmax(axis=1), sizes)]
    if key is not None:
        values = np.where(np.repeat(rng.uniform(key, len(starts)), sizes) < 0.5, values, -values)
    return batches[np.lexsort((values, sets))]


def waiting_share(costs: NDArray[np.float64], ranks: int, steps_per_update: int = 1) -> float:
    """The share of their time that ranks wait for the slowest of each update, where steps take as long as ``costs``.

    The first steps stand in for those that would fill the last update.
    """
    updates = -(-len(costs) // (ranks * steps_per_update))
    busy = np.resize(costs, (updates, steps_per_update, ranks)).sum(axis=1)
    return float(1 - busy.mean() / busy.max(axis=1).mean()) if busy.any() else 0.0
