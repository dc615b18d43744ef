"""Which rows make each step of a pass, decided before any of them is read.

A plan depends on the data, the limits, the seed and the number of the pass, and not on ranks or workers.
Checkpoints point into plans: a change to what is computed here needs a new ``bookmarks.STATE_VERSION`` and a migration.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from polyfeed import rng
from polyfeed.common import Integers, filter_rows
from polyfeed.errors import DataError, RowError
from polyfeed.loading.batching import Limits, cut_into_batches, spread
from polyfeed.loading.blend import Blend
from polyfeed.loading.costs.buckets import Buckets
from polyfeed.loading.costs.grouping import Groups, in_groups
from polyfeed.loading.costs.oversized import warn_of_oversized, without_oversized
from polyfeed.loading.schedule import Plan, Schedule
from polyfeed.loading.stream import TARGET, Keys, Mixture, Rows, Shape, Stream, label_lengths
from polyfeed.loading.windows import Window, WindowedStream

Position = tuple[int, int]  # the pass, from 1, and the step in it

# Lengths are blurred by up to this share before sorting, so that batch mates change from pass to pass.
# That adds about half this share in padding.
LENGTH_BLUR = 0.02
# Where a batch is cut to its shortest row, about a third of the blur is audio that is lost.
CROPPING_BLUR = 0.001
# Evaluation gives a row above max_tokens a batch of its own, unless it is above both of these bounds.
MOST_TIMES_MAX_TOKENS = 5
HARMLESS_COST = 10_000  # 100 s of audio, in frames
_MOST_EMPTY_WINDOWS = 100
_BLOCK = 1 << 16  # rows whose intermediate arrays stay in the processor's cache


class _Batches(NamedTuple):
    """A stream's rows in a pass, longest first, with the lengths that they are padded to at least."""

    rows: Rows
    keys: Keys
    lengths: Integers
    bounds: Integers


def _blockwise(compute: Callable[..., NDArray[Any]], *arrays: NDArray[Any]) -> NDArray[Any]:
    """``compute(*arrays)``, a block of rows at a time to save memory. ``compute`` must treat each row on its own."""
    first = compute(*(array[:_BLOCK] for array in arrays))
    result = np.empty(len(arrays[0]), first.dtype)
    result[:_BLOCK] = first
    for start in range(_BLOCK, len(result), _BLOCK):
        result[start : start + _BLOCK] = compute(*(array[start : start + _BLOCK] for array in arrays))
    return result


def _joined(pieces: list[NDArray[Any]], dtype: type) -> NDArray[Any]:
    return pieces[0] if len(pieces) == 1 else np.concatenate([np.zeros(0, dtype), *pieces])


def rows_far_too_long(stream: Stream, max_tokens: int | None) -> dict[int, RowError]:
    """The rows that would stall evaluation or exhaust its memory, each with its fault."""
    if max_tokens is None:
        return {}
    limit = max(MOST_TIMES_MAX_TOKENS * max_tokens, HARMLESS_COST)
    rows = stream.rows[_blockwise(lambda rows: stream.largest_costs(rows) > limit, stream.rows)]

    def fault(row: int, cost: int) -> RowError:
        cause = (
            f"has a length of {cost:,}, and under --max-tokens {max_tokens} evaluation takes up to {limit:,}; "
            "split the row, or raise that flag (for validation alone, --max-tokens-valid)"
        )
        part, own = stream.locate(row) if isinstance(stream, Blend) else (stream, row)
        if (manifest := getattr(part, "manifest", None)) is None:  # so there is no line to name, or to skip
            raise DataError(f"{part.source}: row {own}, counted from 0, {cause}")
        return manifest.fault(own, f"{manifest[own].id!r} {cause}")

    costs = stream.largest_costs(rows).tolist() if len(rows) else []
    return {row: fault(row, cost) for row, cost in zip(rows.tolist(), costs, strict=True)}


class Planner:
    apportioned = True  # false in a run that began with a position of version 1; see ``Blend.drawn``

    def __init__(self, mixture: Mixture, limits: Limits, seed: int, grouped: bool = False) -> None:
        self.mixture, self.limits, self.seed = mixture, limits, seed
        # Evaluation goes from the longest rows to the shortest, so its ranks get like costs anyway.
        self.groups = Groups(lambda number: len(self[number])) if grouped and mixture.training else None
        self.is_windowed = isinstance(mixture.main, WindowedStream)
        self._rows = [] if self.is_windowed else list(map(self._rows_that_fit, mixture.streams))
        self._windows: dict[int, Planner] = {}
        self._shares = mixture.shares
        self._recent: dict[int, Plan] = {}
        if limits.max_target_tokens and self._rows and all(map(len, self._rows)):
            labels = (label_lengths(stream, rows[:1]) for stream, rows in zip(mixture.streams, self._rows, strict=True))
            if not any(TARGET in each for each in labels):
                raise DataError(f"--max-target-tokens is refused: the rows of {mixture.main.source} have no targets")

    @classmethod
    def of_run(cls, mixture: Mixture, limits: Limits, seed: int, grouped: bool = False) -> "Planner":
        """A planner whose seed combines the run's ``seed`` with the mixture's own."""
        return cls(mixture, limits, rng.derive(mixture.seed, seed), grouped)

    def fingerprint(self) -> dict[str, Any]:
        options = {"grouped": bool(self.groups), "buckets": self.mixture.buckets}
        return {
            "data": {stream.name: stream.fingerprint for stream in self.mixture.streams},
            "seed": self.seed,
            "mix": [str(share) for share in self._shares],
            "limits": self.limits.fingerprint() | {name: value for name, value in options.items() if value},
        }

    def replan(self, rows_changed: bool) -> None:
        """After a resume has changed the streams, ``apportioned`` or the groups."""
        for planner in (self, *self._windows.values()):
            planner._recent = {}  # noqa: SLF001
        if rows_changed:
            vars(self).pop("_buckets", None)
            self._rows = [self._rows_that_fit(stream) for stream in self.mixture.streams]

    def regroup(self, since: int, number: int, offset: int) -> None:
        """Groups the passes from ``since`` on, so that pass ``number`` begins ``offset`` steps into a group."""
        if self.groups:
            self.groups.restart(since, number, offset)
            self.replan(rows_changed=False)

    def __getitem__(self, number: int) -> Plan:
        """The plan of a pass, counted from 1."""
        if self.is_windowed:
            return self.of_pass(number)[number]
        if number not in self._recent:
            # The last round of a pass reaches into the next, so two are in use at a time.
            self._recent = {n: plan for n, plan in self._recent.items() if abs(n - number) == 1}
            self._recent[number] = self._in_groups(self._plan(number), number)
        return self._recent[number]

    def of_pass(self, number: int) -> "Planner":
        """The planner of the streams that a pass reads: this one, or that of the pass's windows."""
        if not self.is_windowed:
            return self
        if number not in self._windows:
            self._windows = {n: planner for n, planner in self._windows.items() if abs(n - number) == 1}
            main, *sides = self.open_windows(number)
            mixture = replace(self.mixture, main=main, sides=list(zip(sides, self._shares[1:], strict=True)))
            self._windows[number] = Planner(mixture, self.limits, self.seed)
            self._windows[number].groups = self.groups
        return self._windows[number]

    def open_windows(self, number: int) -> list[Window]:
        streams = cast(list[WindowedStream], self.mixture.streams)
        return [
            stream.window(rng.derive(self.seed, stream.name, "windows"), number, share * streams[0].rows_per_pass)
            for stream, share in zip(streams, self._shares, strict=True)
        ]

    def index_windows(self, number: int) -> None:
        """Leaves in the cache all that is slow about planning that pass."""
        for window in self.open_windows(number):
            if self.limits.max_target_tokens or self.mixture.buckets:
                label_lengths(window, window.rows)

    def forget_windows_before(self, number: int) -> None:
        self._windows = {n: planner for n, planner in self._windows.items() if n >= number}

    def after(self, position: Position, steps: int) -> Position:
        """The position ``steps`` steps later. The end of one pass runs straight on into the next."""
        number, step = self.at_rows(position)
        step += steps
        while step and step >= len(self[number]):
            number, step = number + 1, step - len(self[number])
            number = self.at_rows((number, 0))[0] if step else number
        return number, step

    def at_rows(self, position: Position) -> Position:
        """The same place in the run of steps, but past any windows that have no usable row."""
        if not self.is_windowed or position[1]:
            return position
        for number in range(position[0], position[0] + _MOST_EMPTY_WINDOWS):
            if len(self[number]):
                return number, 0
        raise DataError(
            f"{self.mixture.main.source}: no row of {_MOST_EMPTY_WINDOWS} windows in turn is usable; check the limits"
        )

    def rounds_from(self, position: Position, ranks: int) -> int:
        """The steps that each rank has left in the pass."""
        number, step = self.at_rows(position)
        return math.ceil((len(self[number]) - step) / ranks)

    def _rows_that_fit(self, stream: Stream, of_a_window: bool = False) -> Rows:
        limit, rows = self.limits.max_tokens, stream.rows
        if not (limit or self.limits.max_target_tokens) or not len(rows):
            return rows
        if not self.mixture.training:
            faults = rows_far_too_long(stream, limit)
            self.mixture.budget.spend(list(faults.values()))
            if len(faults) == len(rows):
                raise DataError(f"{stream.source}: no row is usable")
            rows = rows[~np.isin(rows, list(faults))] if faults else rows
            warn_of_oversized(stream, rows, self.limits)
            return rows
        if isinstance(stream, Blend):  # a limit must not take most of any one corpus
            parts = zip(stream.parts, stream.starts, strict=True)
            return np.concatenate(
                [self._rows_that_fit(part, isinstance(stream, Window)) + start for part, start in parts]
            )
        if limit:
            fits = _blockwise(lambda rows: stream.largest_costs(rows) <= limit, rows)
            rows = filter_rows(rows, fits, stream.source, f"are longer than --max-tokens {limit}", of_a_window)
        return without_oversized(stream, rows, self.limits, of_a_window)

    def _longest_first(self, stream: Stream, rows: Rows, keys: Keys) -> tuple[Rows, Keys, Integers]:
        most_blur = CROPPING_BLUR if getattr(stream, "cuts_to_shortest", False) else LENGTH_BLUR

        def rank(costs: Integers, keys: Keys) -> NDArray[Any]:
            blur = most_blur * rng.as_uniform(rng.derive_from_each(keys, "blur")) if self.mixture.training else 0
            return -costs * (1 + blur)

        costs = _blockwise(stream.costs, rows, keys)
        order = np.argsort(_blockwise(rank, costs, keys), kind="stable")
        costs = costs[order]
        return rows[order], keys[order], costs

    def _plan(self, number: int) -> Plan:
        streams, drawn = self.mixture.streams, self._rows_of_streams(number)
        cut = list(map(self._cut, streams, drawn, self._buckets))
        steps = max(len(each.bounds) - 1 for each in cut)
        schedules = []
        for stream, (rows, keys, lengths, bounds), buckets in zip(streams, cut, self._buckets, strict=True):
            if not buckets:
                bounds = spread(bounds, lengths, self.limits, steps)
            batches = np.stack([bounds[:-1], bounds[1:], np.maximum.reduceat(lengths, bounds[:-1])], axis=1)
            if self.mixture.training:
                batches = batches[rng.permutation(rng.derive(self.seed, stream.name, number, "order"), len(batches))]
            placed = np.zeros((steps, 3), np.int64)
            placed[np.arange(len(batches)) * steps // max(len(batches), 1)] = batches
            schedules.append(Schedule(rows, keys, placed[:, :2], placed[:, 2], buckets))
        return Plan(schedules)

    def _in_groups(self, plan: Plan, number: int) -> Plan:
        """Each stream is grouped on its own, so a group's steps are alike whatever each stream costs a model."""
        if not self.groups:
            return plan
        self.groups.note(number, len(plan))
        if number < self.groups.since:
            return plan
        offset, schedules = self.groups.offset(number), []
        self.groups.note(number, len(plan))  # in case that the offset was not known before
        for stream, each in zip(self.mixture.streams, plan.schedules, strict=True):
            key = rng.derive(self.seed, stream.name, number, "groups")
            schedules.append(each.reordered(in_groups(each.sizes, each.lengths, offset, key)))
        return Plan(schedules)

    def _cut(self, stream: Stream, drawn: tuple[Rows, Keys], buckets: Buckets | None) -> _Batches:
        rows, keys, costs = self._longest_first(stream, *drawn)
        if buckets and len(rows):
            places = buckets.of_rows(stream.with_margin(costs), stream.label_lengths(rows))
            order = np.argsort(-places, kind="stable")
            return _Batches(rows[order], keys[order], buckets.lengths[places[order]], buckets.cut(places[order]))
        targets = label_lengths(stream, rows).get(TARGET) if self.limits.max_target_tokens else None
        return _Batches(rows, keys, costs, cut_into_batches(costs, targets, self.limits))

    @cached_property
    def _buckets(self) -> list[Buckets | None]:
        """Each stream's, which all passes keep. They are fitted to the rows of the first."""
        if not self.mixture.buckets:
            return [None] * len(self._rows)
        fitted = list(map(self._fitted_buckets, self.mixture.streams, self._rows, self._rows_of_streams(1)))
        steps = max(batches for _, batches in fitted)
        return [buckets and buckets.thinned(batches / steps) for buckets, batches in fitted]

    def _fitted_buckets(self, stream: Stream, usable: Rows, drawn: tuple[Rows, Keys]) -> tuple[Buckets | None, float]:
        """With the number of batches that they make of the ``drawn`` rows."""
        if not len(drawn[0]):
            return None, 0
        lengths, labels = stream.with_margin(_blockwise(stream.costs, *drawn)), stream.label_lengths(drawn[0])
        widest = {name: int(each.max()) for name, each in stream.label_lengths(usable).items()}
        largest = Shape(int(stream.with_margin(_blockwise(stream.largest_costs, usable)).max()), widest)
        buckets = Buckets.fitted(self.mixture.buckets, lengths, labels, largest, self.limits)
        return buckets, float(np.sum(1 / buckets.rows[buckets.of_rows(lengths, labels)]))

    def _rows_of_streams(self, number: int) -> Iterator[tuple[Rows, Keys]]:
        for stream, usable, share in zip(self.mixture.streams, self._rows, self._shares, strict=True):
            yield self._rows_of_pass(stream, usable, share * len(self._rows[0]), number)

    def _rows_of_pass(self, stream: Stream, usable: Rows, per_pass: Fraction, number: int) -> tuple[Rows, Keys]:
        """The rows that a stream gives to pass ``number``, with their keys.

        In a weighted blend, each corpus is drawn from separately and gives its share of them.
        """
        if isinstance(stream, Window):
            return stream.rows_and_keys(usable, rng.derive(self.seed, stream.name, "window", number))
        before, after = per_pass * (number - 1), per_pass * number
        pools = [(usable, math.ceil(before), math.ceil(after))]
        if isinstance(stream, Blend) and stream.shares and self.mixture.training:
            parts = np.split(usable, np.searchsorted(usable, stream.starts[1:]))
            starts, ends = stream.drawn(before, self.apportioned), stream.drawn(after, self.apportioned)
            pools = list(zip(parts, starts, ends, strict=True))
        laps = [lap for pool in pools for lap in self._draw(stream, *pool)]
        return _joined([rows for rows, _ in laps], np.int64), _joined([keys for _, keys in laps], np.uint64)

    def _draw(self, stream: Stream, usable: Rows, start: int, end: int) -> Iterator[tuple[Rows, Keys]]:
        """Places ``start`` to ``end`` in the endless repetition of ``usable``, as rows and keys for each lap.

        A lap is one trip through all the rows, with a shuffle and keys of its own.
        """
        for lap in range(start // len(usable), -(-end // len(usable))):
            lap_key = rng.derive(self.seed, stream.name, lap)
            first, last = max(start - lap * len(usable), 0), min(end - lap * len(usable), len(usable))
            rows = usable  # the order within a pass comes later
            if last - first < len(usable):
                rows = usable[rng.permutation(rng.derive(lap_key, "lap"), len(usable))[first:last]]
            yield rows, _blockwise(partial(rng.derive_each, lap_key), rows)
