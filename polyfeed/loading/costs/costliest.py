"""The steps of a pass that are likeliest to run out of memory."""

from typing import NamedTuple

import numpy as np

from polyfeed.loading.costs.oversized import name_of_row
from polyfeed.loading.schedule import Plan, Schedule
from polyfeed.loading.stream import TARGET, Step, Stream, label_lengths


class CostlyStep(NamedTuple):
    step: Step
    description: str


def costliest_steps(streams: list[Stream], plan: Plan) -> list[CostlyStep]:
    """One for each way in which memory may grow. Each joins the worst batches of all streams, as any pass may."""
    targets = [_target_widths(*each) for each in zip(streams, plan.schedules, strict=True)]
    worst = [_worst_steps(*each) for each in zip(plan.schedules, targets, strict=True)]
    found = []
    for steps in dict.fromkeys(zip(*worst, strict=True)):
        batches, words = [], []
        for stream, schedule, widths, step in zip(streams, plan.schedules, targets, steps, strict=True):
            batches.append(batch := schedule.batch(step))
            if len(batch.rows):
                size = f"{len(batch.rows):,} rows of length {schedule.lengths[step]:,}"
                size += f" with {widths[step]:,.0f} targets" if widths[step] else ""
                words.append(f"{stream.name}: {size}, beginning with {name_of_row(stream, int(batch.rows[0]))}")
        found.append(CostlyStep(batches, "; ".join(words)))
    return found


def _worst_steps(schedule: Schedule, targets: np.ndarray) -> list[int]:
    """By the memory of the layers, of their attention, and of the decoder's logits and its two kinds of attention."""
    rows, lengths = schedule.sizes, schedule.lengths.astype(np.float64)
    inputs = [rows * lengths, rows * lengths**2]
    outputs = [rows * targets, rows * targets * (lengths + targets)] if targets.any() else inputs
    return [int(np.lexsort((inputs[0], measure))[-1]) for measure in (*inputs, *outputs)]


def _target_widths(stream: Stream, schedule: Schedule) -> np.ndarray:
    """For each step; 0 where the stream has no targets."""
    widths = np.zeros(len(schedule.sizes))
    if (targets := label_lengths(stream, schedule.rows).get(TARGET)) is not None:
        for step in np.flatnonzero(schedule.sizes).tolist():
            shape = schedule.batch(step).shape
            widths[step] = shape.widths[TARGET] if shape else targets[slice(*schedule.spans[step])].max()
    return widths
