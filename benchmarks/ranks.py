"""Simulates how long ranks wait for each other, and counts the shapes and the padding of --num-batch-buckets.

It plans real passes over made-up lengths, and takes a step's time to be its cost. Nothing is timed or read.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyfeed.loading import BaseStream, Limits, Mixture, Planner, waiting_share

LONGEST = 3000  # frames in 30 s
RANKS = (2, 4, 6, 8, 16, 24, 32, 48, 64)
MOST_WAITING = {8: 0.05, 64: 0.10}
MOST_SHAPES, MOST_PADDING = 32, 0.08
BY_ROWS, BY_FRAMES = Limits(batch_size=32), Limits(max_tokens=30_000)


class Clips(BaseStream):
    """Log-normal lengths in frames, with about four target tokens a second."""

    def __init__(self, name: str, count: int, median: float, seed: int = 0) -> None:
        draw = np.random.default_rng(seed)
        lengths = draw.lognormal(np.log(median), 0.6, count).clip(median / 14, LONGEST).astype(np.int64)
        targets = 2 + (0.04 * lengths * draw.lognormal(0, 0.2, count)).astype(np.int64)
        super().__init__(name, lengths, target_lengths=targets)

    def load(self, row: int, key: int) -> Any:
        raise NotImplementedError("only plans are made")

    def collate(self, examples: Sequence[Any]) -> dict[str, Any]:
        raise NotImplementedError("only plans are made")


def step_times(planner: Planner, passes: int, doubled_at: int | None) -> NDArray[np.float64]:
    """``doubled_at`` is the length at which a frame takes twice as long."""
    model = Limits(max_tokens=1, quadratic_length=doubled_at)
    return np.concatenate([planner[number].costs(model) for number in range(1, passes + 1)])


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def print_waiting(work: str, mixture: Mixture, limits: Limits, passes: int, doubled_at: int | None = None) -> None:
    plain, grouped = (step_times(Planner(mixture, limits, 1, each), passes, doubled_at) for each in (False, True))
    judged = ((ranks, waiting_share(grouped, ranks), most) for ranks, most in MOST_WAITING.items())
    targets = (
        f"{ranks} ranks wait {got:.1%}, target {most:.0%}: {verdict(got <= most)}" for ranks, got, most in judged
    )
    print(f"{work}: {'; '.join(targets)}")
    print(f"  {'ranks':34}" + "".join(f"{ranks:7}" for ranks in RANKS))
    for label, times, steps_per_update in (
        ("shuffled", plain, 1),
        ("grouped", grouped, 1),
        ("grouped, --update-freq 4", grouped, 4),
        ("grouped, resumed from 4 ranks", grouped[100:], 1),
    ):
        print(f"  {label:34}" + "".join(f"{waiting_share(times, ranks, steps_per_update):7.1%}" for ranks in RANKS))


def print_shapes(work: str, mixture: Mixture, limits: Limits) -> None:
    print(f"Shapes in a pass, {work}")
    for buckets in (0, 16, MOST_SHAPES):
        plan = Planner(Mixture(mixture.main, mixture.sides, buckets=buckets), limits, 1)[1]
        for place, stream in enumerate(mixture.streams):
            shapes, content, room = set(), np.zeros(2), np.zeros(2)
            for rows, _, shape in (plan.with_shapes(step)[place] for step in range(len(plan))):
                if len(rows):
                    sizes = np.stack([stream.largest_costs(rows), stream.label_lengths(rows)["target"]])
                    padded = np.array([shape.length, shape.widths["target"]]) if shape else sizes.max(axis=1)
                    shapes.add((len(rows), *padded))
                    content, room = content + sizes.sum(axis=1), room + len(rows) * padded
            of_frames, of_targets = 1 - content / room
            line = f"{buckets:4} buckets, {stream.name:6}{len(shapes):6,} shapes,{of_frames:6.1%} padding"
            line += f" ({of_targets:.0%} in targets)"
            if buckets == MOST_SHAPES:
                met = len(shapes) <= MOST_SHAPES and of_frames < MOST_PADDING
                line += f"; target {MOST_SHAPES} at under {MOST_PADDING:.0%}: {verdict(met)}"
            print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--median-seconds", type=float, default=6.5)
    parser.add_argument("--passes", type=int, default=3, help="that the waiting is measured over")
    args = parser.parse_args()
    audio = Clips("audio", args.rows, 100 * args.median_seconds)
    sides = [(Clips("text", args.rows, 60, seed=1), 0.5), (Clips("pair", args.rows // 10, 500, seed=2), 0.25)]
    one, three = Mixture(audio), Mixture(audio, sides)
    in_eights = Limits(BY_FRAMES.max_tokens, size_multiple=8)

    print_waiting("--batch-size 32", one, BY_ROWS, args.passes)
    print_waiting("--max-tokens", one, BY_FRAMES, args.passes)
    print_waiting("--max-tokens, a frame at 30 s costing twice", one, BY_FRAMES, args.passes, LONGEST)
    print_waiting("The same, rows in multiples of 8", one, in_eights, args.passes, LONGEST)
    print_waiting("Three streams, --batch-size 32", three, BY_ROWS, args.passes)
    print_waiting("Three streams, --max-tokens", three, in_eights, args.passes)
    print_waiting("The same, a frame at 30 s costing twice", three, in_eights, args.passes, LONGEST)
    bucketed = Mixture(audio, sides, buckets=MOST_SHAPES)
    print_waiting(f"The same, with {MOST_SHAPES} buckets", bucketed, in_eights, args.passes, LONGEST)
    print_shapes("--batch-size 32", one, BY_ROWS)
    print_shapes("--max-tokens", three, in_eights)


if __name__ == "__main__":
    main()
