"""Turns streams of rows into shuffled, length-bucketed, resumable batches."""

from polyfeed.common import SkipBudget
from polyfeed.loading.base_stream import BaseStream
from polyfeed.loading.batching import QUADRATIC_HELP, TARGET_TOKENS_HELP, Limits
from polyfeed.loading.blend import Blend
from polyfeed.loading.changed_clips import ClipStream
from polyfeed.loading.costs.grouping import waiting_share
from polyfeed.loading.loader import Loader, open_loader, ranks_of
from polyfeed.loading.padding import lengths, pad_right, pad_to, widened
from polyfeed.loading.plan import Planner, Position, rows_far_too_long
from polyfeed.loading.schedule import Plan
from polyfeed.loading.stream import TARGET, Batch, Keys, Mixture, Rows, Shape, Stream, collated, only_batch
from polyfeed.loading.tally import Tally, is_tallied, shares
from polyfeed.loading.windows import Window, WindowedStream
from polyfeed.loading.workers import load_rows

__all__ = ["BaseStream", "Mixture", "SkipBudget", "open_loader", "pad_right"]
