"""--num-batch-buckets: a small set of shapes for a stream's batches, each with its rows, length and label widths."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from polyfeed.common import Integers, bucket_ends
from polyfeed.loading.batching import Limits
from polyfeed.loading.stream import TARGET, Shape

# From so many on, giving up the shortest costs next to no padding, and leaves a shape for a pass's short last batch.
_MANY_BUCKETS = 16
# fairseq's buckets hold equally many rows, so the last covers all of a long tail. They are replaced where more
# than this share of a batch would be padding, and that is more than this many times what it need be.
_HARMLESS_PADDING, _MOST_EXCESS = 0.065, 1.5
_FINE_BUCKETS = 400
# A bucket's labels are wide enough for this share of its rows. The others go to a longer bucket.
_LABELS_COVERED = 0.995


@dataclass(frozen=True)
class Buckets:
    """From the shortest to the longest. Each is at least as wide as those before it."""

    lengths: Integers
    widths: Mapping[str, Integers]  # by kind of label
    rows: Integers

    @classmethod
    def fitted(
        cls, count: int, lengths: Integers, labels: Mapping[str, Integers], largest: Shape, limits: Limits
    ) -> "Buckets":
        """To a sample of a stream's rows. The last bucket holds the ``largest`` row that there can be."""
        ends = _ends(lengths, largest.length, count)
        buckets, widths = np.searchsorted(ends, lengths), {}
        for name, counts in labels.items():
            of_each = (counts[buckets == bucket] for bucket in range(len(ends) - 1))
            covering = [np.quantile(each, _LABELS_COVERED, method="higher") if len(each) else 0 for each in of_each]
            widths[name] = np.maximum.accumulate([*covering, largest.widths[name]])
        return cls(ends, widths, limits.most_rows(ends, widths.get(TARGET)))

    def of_rows(self, lengths: Integers, labels: Mapping[str, Integers]) -> Integers:
        """The first bucket that holds each row."""
        needs = [(self.lengths, lengths), *((self.widths[name], counts) for name, counts in labels.items())]
        return np.max([np.searchsorted(room, needed) for room, needed in needs], axis=0)

    def thinned(self, share: float) -> "Buckets":
        """With that share of the rows, for a stream that would otherwise be in too few of the steps."""
        return replace(self, rows=np.ceil(self.rows * share).astype(np.int64))

    def cut(self, buckets: Integers) -> Integers:
        """The bounds of batches, for rows in falling order of ``buckets``.

        A bucket's last batch is filled up from shorter buckets, so only the very last can lack rows.
        """
        bounds = [0]
        while bounds[-1] < len(buckets):
            bounds.append(bounds[-1] + self.rows.item(buckets[bounds[-1]]))
        return np.minimum(bounds, len(buckets))

    def shape(self, length: int) -> Shape:
        """Of the bucket that has this length."""
        bucket = int(np.searchsorted(self.lengths, length))
        return Shape(self.lengths.item(bucket), {name: each.item(bucket) for name, each in self.widths.items()})


def _ends(lengths: Integers, longest: int, count: int) -> Integers:
    lengths, kept = np.sort(lengths), count - (count >= _MANY_BUCKETS)
    lengths[-1] = longest

    def padding(ends: Integers) -> float:
        return float(1 - lengths.sum() / (ends @ np.diff(np.searchsorted(lengths, ends, "right"), prepend=0)))

    usual, best = bucket_ends(lengths, count)[-kept:], _least_padding(lengths, kept)
    return best if padding(usual) > max(_HARMLESS_PADDING, _MOST_EXCESS * padding(best)) else usual


def _least_padding(lengths: Integers, count: int) -> Integers:
    """The best ``count`` ends among many, for sorted ``lengths``, by dynamic programming."""
    evenly_apart = lengths[np.searchsorted(lengths, np.linspace(lengths[0], lengths[-1], _FINE_BUCKETS))]
    ends = np.union1d(bucket_ends(lengths, _FINE_BUCKETS), evenly_apart)
    held = np.searchsorted(lengths, ends, "right")
    # room[a, b] is what the rows above end a take up when they are padded to end b.
    room = np.where(ends[:, None] <= ends, (held - held[:, None]) * ends, np.inf)
    least, choices = (held * ends).astype(np.float64), []
    for _ in range(min(count, len(ends)) - 1):
        with_one_more = least[:, None] + room
        least = with_one_more.min(axis=0)
        choices.append(with_one_more.argmin(axis=0))
    chosen = [len(ends) - 1]
    for before in reversed(choices):
        chosen.append(before[chosen[-1]])
    return np.unique(ends[chosen])
