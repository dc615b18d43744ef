"""The rows that are over --quadratic-length's or --max-target-tokens's limit all by themselves."""

import logging

import numpy as np

from polyfeed.common import filter_rows, name_some
from polyfeed.errors import NoneLeft
from polyfeed.loading.batching import Limits
from polyfeed.loading.blend import Blend
from polyfeed.loading.stream import TARGET, Rows, Stream, label_lengths

logger = logging.getLogger("polyfeed")


def without_oversized(stream: Stream, rows: Rows, limits: Limits, of_a_window: bool) -> Rows:
    """For training. The rows that are left out are named."""
    for find in (_over_in_length, _over_in_targets):
        if over := find(stream, rows, limits):
            keep = ~np.isin(rows, over[0])
            rows = filter_rows(rows, keep, stream.source, f"{over[1]} ({_named(stream, over[0])})", of_a_window)
    if not (len(rows) or of_a_window):
        raise NoneLeft(f"{stream.source}: no row is within the batch limits")
    return rows


def warn_of_oversized(stream: Stream, rows: Rows, limits: Limits) -> None:
    """For evaluation, which leaves no row out."""
    for over, reason in filter(None, (find(stream, rows, limits) for find in (_over_in_length, _over_in_targets))):
        message = "%s: %d of %d rows %s, and each is evaluated alone: %s"
        logger.warning(message, stream.source, len(over), len(rows), reason, _named(stream, over))


def _over_in_length(stream: Stream, rows: Rows, limits: Limits) -> tuple[Rows, str] | None:
    if not (limits.quadratic_length and limits.max_tokens):
        return None
    over = rows[limits.counted(stream.largest_costs(rows)) > limits.max_tokens]
    reason = f"count for more than --max-tokens {limits.max_tokens} under --quadratic-length {limits.quadratic_length}"
    return (over, reason) if len(over) else None


def _over_in_targets(stream: Stream, rows: Rows, limits: Limits) -> tuple[Rows, str] | None:
    if not limits.max_target_tokens or (targets := label_lengths(stream, rows).get(TARGET)) is None:
        return None
    over = rows[targets > limits.max_target_tokens]
    return (over, f"have more targets than --max-target-tokens {limits.max_target_tokens}") if len(over) else None


def _named(stream: Stream, rows: Rows) -> str:
    return name_some(len(rows), (name_of_row(stream, row) for row in map(int, rows)))


def name_of_row(stream: Stream, row: int) -> str:
    part, own = stream.locate(row) if isinstance(stream, Blend) else (stream, row)
    if (manifest := getattr(part, "manifest", None)) is None:
        return f"row {own}"
    return f"{manifest[own].id!r} on {manifest.place_of(own)}" + f" of {part.source}" * (part is not stream)
