"""What the first epoch of a run really holds: its steps, task mix, padding, waiting and masked shares."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from polyfeed.common import ordered_map
from polyfeed.corpus import portions_of
from polyfeed.errors import RowError
from polyfeed.inspection.replay import Replayer
from polyfeed.inspection.run import Run
from polyfeed.inspection.span_masks import draw_spans, is_span_masked
from polyfeed.loading import Mixture, Plan, Planner, Position, Stream, WindowedStream, rows_far_too_long, waiting_share
from polyfeed.speech import encoder_steps

SAMPLED_ROWS = 2000  # roughly how many rows are loaded to measure the masks
_STEPS_AT_ONCE = 4096
_USUAL_RANKS = (8, 64)
_SIMULATED_STEPS, _MOST_SIMULATED_PASSES = 5000, 8
_MASKS = ("specaugment", "spans", "phones", "cells")
_DECODER_LOSSES = {"pair": "s2t", "text": "p2t", "audio": "s2c"}


def describe_corpora(mixture: Mixture, kept: Mapping[tuple[str, str], float]) -> list[dict[str, Any]]:
    """The ``corpora`` of the JSON report: what each gives to an epoch.

    ``kept`` is the share of rows that are not left out, by stream and path. Windows are drawn before that is known.
    """
    main = mixture.main
    is_windowed = isinstance(main, WindowedStream)
    per_epoch = main.rows_per_pass if isinstance(main, WindowedStream) else len(main.rows)
    described = []
    for stream, stream_share in zip(mixture.streams, mixture.shares, strict=True):
        portions = portions_of(stream)
        given = [float(each.share) * (kept.get((stream.name, each.path), 1) if is_windowed else 1) for each in portions]
        rows = sum(given) or 1
        seconds = sum(share * (each.mean_seconds or 0) for share, each in zip(given, portions, strict=True)) or 1
        described += [
            {
                "stream": stream.name,
                "path": each.path,
                "estimated": is_windowed,
                "rows": each.rows,
                "hours": each.mean_seconds and each.rows * each.mean_seconds / 3600,
                "row_share": share / rows,
                "hour_share": each.mean_seconds and share * each.mean_seconds / seconds,
                "repeats": float(per_epoch * stream_share * each.share / each.rows),
            }
            for share, each in zip(given, portions, strict=True)
        ]
    return described


def describe_epoch(run: Run, whole: Planner) -> dict[str, Any]:
    """The ``epoch`` of the JSON report."""
    number, _ = whole.at_rows((1, 0))
    planner = whole.of_pass(number)
    plan, streams = planner[number], planner.mixture.streams
    planned = _count_planned(planner, plan)
    rows = sum(planned[stream.name, "rows"] for stream in streams)
    steps = np.linspace(0, len(plan) - 1, min(len(plan), -(-len(plan) * SAMPLED_ROWS // rows))).astype(np.int64)
    replayer, loaded = Replayer(run, planner), Counter[tuple[str, str]]()
    for counts in ordered_map(lambda step: _count_masked(replayer, (number, step)), steps.tolist()):
        loaded.update(counts)

    def describe(name: str) -> dict[str, Any]:
        # Masked audio's planned lengths already hold its padding to whole cells.
        sizes = loaded if loaded[name, "room"] else planned
        return {
            "rows": planned[name, "rows"],
            "row_share": planned[name, "rows"] / rows,
            "batches": planned[name, "batches"],
            "shapes": planned[name, "shapes"] or None,
            "padding_share": 1 - sizes[name, "content"] / sizes[name, "room"] if sizes[name, "room"] else 0.0,
            "masked_share": {
                kind: loaded[name, kind] / loaded[name, f"{kind} of"] for kind in _MASKS if loaded[name, f"{kind} of"]
            },
        }

    targets = {
        loss: loaded[name, "tokens"] * planned[name, "rows"] / loaded[name, "rows"]
        for name, loss in _DECODER_LOSSES.items()
        if loaded[name, "tokens"]
    }
    ranks = run.trainer.distributed_world_size
    return {
        "steps": len(plan),
        "ranks": ranks,
        "updates": run.trainer.updates_in(-(-len(plan) // ranks), epoch=1),
        "grouped": run.trainer.grouped_shuffling,
        "waiting_share": _waiting(whole, number, run),
        "streams": {stream.name: describe(stream.name) | _cropping(stream, planned) for stream in streams},
        "target_share": {loss: count / sum(targets.values()) for loss, count in targets.items()},
    }


def _waiting(planner: Planner, first: int, run: Run) -> dict[str, float]:
    """By the number of ranks: the run's, or for a run on one, some that it might get.

    Updates that span two passes wait longest, so short passes are followed by more. Windows take too long to open.
    """
    steps, trainer = len(planner[first]), run.trainer
    passes = 1 if planner.is_windowed else min(-(-_SIMULATED_STEPS // steps), _MOST_SIMULATED_PASSES)
    costs = np.concatenate([planner[first + later].costs(trainer.limits) for later in range(passes)])
    ranks, steps_per_update = trainer.distributed_world_size, trainer.batches_per_update(epoch=1)
    counts = (count for count in ([ranks] if ranks > 1 else _USUAL_RANKS) if count * steps_per_update <= steps)
    return {str(count): waiting_share(costs, count, steps_per_update) for count in counts}


def _cropping(stream: Stream, planned: Counter[tuple[str, str]]) -> dict[str, float]:
    lost = 1 - planned[stream.name, "shortest"] / max(planned[stream.name, "content"], 1)
    return {"padding_share": 0.0, "cropped_share": lost} if stream.cuts_to_shortest else {}


def too_long_to_validate(run: Run) -> list[RowError]:
    limit = run.trainer.max_tokens_valid or run.trainer.max_tokens
    mixtures = run.validation_mixtures() if limit else ()
    return [fault for mixture in mixtures for fault in rows_far_too_long(mixture.main, limit).values()]


def _count_planned(planner: Planner, plan: Plan) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    for first in range(0, len(plan), _STEPS_AT_ONCE):
        steps = [plan[step] for step in range(first, min(first + _STEPS_AT_ONCE, len(plan)))]
        for stream, batches in zip(planner.mixture.streams, zip(*steps, strict=True), strict=True):
            sizes = np.array([len(rows) for rows, _ in batches if len(rows)])
            if not len(sizes):
                continue
            costs = stream.costs(*map(np.concatenate, zip(*batches, strict=True)))
            counts[stream.name, "rows"] += len(costs)
            counts[stream.name, "batches"] += len(sizes)
            counts[stream.name, "content"] += int(costs.sum())
            counts[stream.name, "shortest"] += int(np.minimum.reduceat(costs, np.cumsum(sizes) - sizes) @ sizes)
    for stream, schedule in zip(planner.mixture.streams, plan.schedules, strict=True):
        counts[stream.name, "room"] = int(schedule.sizes @ schedule.lengths)
        if schedule.buckets:
            counts[stream.name, "shapes"] = len(
                np.unique(np.stack([schedule.sizes, schedule.lengths], 1)[schedule.sizes > 0], axis=0)
            )
    return counts


def _count_masked(replayer: Replayer, position: Position) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    trainer = replayer.run.trainer

    def count(stream: str, kind: str, masked: Any, total: Any) -> None:
        counts[stream, kind] += int(masked)
        counts[stream, f"{kind} of"] += int(total)

    for replayed in replayer.step(position):
        name, batch = replayed.stream, replayed.batch
        if not batch:
            continue
        if name in _DECODER_LOSSES:
            counts.update({(name, "tokens"): batch["ntokens"], (name, "rows"): batch["nsentences"]})
        if is_span_masked(batch) and (trainer.arch is None or trainer.has_reference_model):
            spans = draw_spans(batch, trainer.audio_mask_length, torch.Generator().manual_seed(position[1]))
            count(name, "spans", spans.sum(), encoder_steps(batch["net_input"]["fbank_length"]).sum())
        if (padding := batch["net_input"].get("padding_mask")) is not None:
            counts[name, "content"] += int((~padding).sum())
            counts[name, "room"] += padding.numel()
        for view in replayed.views:
            if view.augmented is not None:
                count(name, "specaugment", view.augmented.sum(), view.augmented.size)
            if view.cell_masks is not None:
                count(name, "cells", view.cell_masks.sum(), view.cell_masks.size)
            if name == "text":
                count(name, "phones", sum(phone.shown != phone.true for phone in view.phones), len(view.phones))
    return counts
