"""Which rows make each step of a pass, decided before any of them is read.

A plan depends on the data, the limits, the seed and the number of the pass, and not on ranks or workers.
Checkpoints point into plans: a change to what is computed here needs a new ``loader.STATE_VERSION`` and a migration.
"""

import math
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyfeed import rng
from polyfeed._faults import filter_rows
from polyfeed.loading.packing import Limits, pack, spread
from polyfeed.loading.stream import Keys, Mixture, Rows, Stream

Step = list[tuple[Rows, Keys]]  # one entry per stream

# Lengths are blurred by up to this share before sorting, so that batch mates change from pass to pass.
# It costs half as much padding.
LENGTH_BLUR = 0.02


@dataclass(frozen=True)
class _Schedule:
    rows: Rows
    keys: Keys
    spans: NDArray[np.int64]  # (steps, 2)


@dataclass(frozen=True)
class Plan:
    schedules: list[_Schedule]

    def __len__(self) -> int:
        return len(self.schedules[0].spans)

    def __getitem__(self, step: int) -> Step:
        return [(s.rows[slice(*s.spans[step])], s.keys[slice(*s.spans[step])]) for s in self.schedules]


class Planner:
    def __init__(self, mixture: Mixture, limits: Limits, seed: int) -> None:
        self.mixture, self.limits, self.seed = mixture, limits, seed
        self._rows = [self._rows_that_fit(stream) for stream in mixture.streams]
        self._shares = [Fraction(1), *(share for _, share in mixture.sides)]
        self._recent: dict[int, Plan] = {}

    def fingerprint(self) -> dict[str, Any]:
        return {
            "data": {stream.name: stream.fingerprint for stream in self.mixture.streams},
            "seed": self.seed,
            "mix": [str(share) for share in self._shares],
            "limits": asdict(self.limits),
        }

    def __getitem__(self, number: int) -> Plan:
        """The plan of a pass, counted from 1."""
        if number not in self._recent:
            # The last round of a pass reaches into the next, so two are in use at a time.
            self._recent = {n: plan for n, plan in self._recent.items() if abs(n - number) == 1}
            self._recent[number] = self._plan(number)
        return self._recent[number]

    def _rows_that_fit(self, stream: Stream) -> Rows:
        limit = self.limits.max_tokens
        if limit is None or not self.mixture.training:
            return stream.rows
        fits = stream.largest_costs(stream.rows) <= limit
        return filter_rows(stream.rows, fits, stream.source, f"are longer than --max-tokens {limit}")

    def _plan(self, number: int) -> Plan:
        drawn = []
        for stream, usable, share in zip(self.mixture.streams, self._rows, self._shares, strict=True):
            per_pass = share * len(self._rows[0])
            rows, keys = self._draw(stream, usable, math.ceil(per_pass * (number - 1)), math.ceil(per_pass * number))
            costs = stream.costs(rows, keys)
            blur = LENGTH_BLUR * rng.as_uniform(rng.derive_from_each(keys, "blur")) if self.mixture.training else 0
            order = np.argsort(-costs * (1 + blur), kind="stable")
            drawn.append((rows[order], keys[order], costs[order], pack(costs[order], self.limits)))

        steps = max(len(bounds) - 1 for *_, bounds in drawn)
        schedules = []
        for stream, (rows, keys, costs, bounds) in zip(self.mixture.streams, drawn, strict=True):
            bounds = spread(bounds, costs, self.limits, steps)
            batches = np.stack([bounds[:-1], bounds[1:]], axis=1)
            if self.mixture.training:
                batches = batches[rng.permutation(rng.derive(self.seed, stream.name, number, "order"), len(batches))]
            spans = np.zeros((steps, 2), np.int64)
            spans[np.arange(len(batches)) * steps // max(len(batches), 1)] = batches
            schedules.append(_Schedule(rows, keys, spans))
        return Plan(schedules)

    def _draw(self, stream: Stream, usable: Rows, start: int, end: int) -> tuple[Rows, Keys]:
        """A stretch of the stream's endless run of permutations."""
        rows, keys = [np.zeros(0, np.int64)], [np.zeros(0, np.uint64)]
        for lap in range(start // len(usable), -(-end // len(usable))):
            lap_key = rng.derive(self.seed, stream.name, lap)
            first, last = max(start - lap * len(usable), 0), min(end - lap * len(usable), len(usable))
            if last - first == len(usable):
                rows.append(usable)  # the order within a pass comes later
            else:
                rows.append(usable[rng.permutation(rng.derive(lap_key, "lap"), len(usable))[first:last]])
            keys.append(rng.derive_each(lap_key, rows[-1]))
        return np.concatenate(rows), np.concatenate(keys)
