"""The base class for a user's own stream."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from polyfeed.common import Integers
from polyfeed.errors import DataError
from polyfeed.loading.stream import TARGET, Batch, Rows, Stream


class BaseStream(Stream, ABC):
    """A stream of rows whose ``lengths`` along the padded axis are known beforehand. ``max_tokens`` counts those.

    ``name`` goes into every key. ``source`` names the data in messages. A saved position is refused where the lengths
    or the ``identity``, such as a hash of the content, have changed. ``target_lengths``, one for each row, are what
    ``max_target_tokens`` counts.
    """

    def __init__(
        self,
        name: str,
        lengths: ArrayLike,
        *,
        source: str | None = None,
        identity: str = "",
        target_lengths: ArrayLike | None = None,
    ) -> None:
        self.name, self.source = name, source or name
        given = np.asarray(lengths)
        if given.size == 0:
            raise DataError(f"{self.source}: has no rows")
        if given.ndim != 1 or given.dtype.kind not in "iu":
            raise ValueError(f"lengths must be one integer for each row, not {given.dtype} of shape {given.shape}")
        if given.min() < 1:
            raise DataError(f"{self.source}: row {given.argmin()}, counted from 0, has a length of {given.min()}")
        self._lengths = given.astype("<i8")
        self.rows: Rows = np.arange(len(given))
        self._label_lengths: dict[str, Integers] = {}
        if target_lengths is not None:
            targets = np.asarray(target_lengths)
            if targets.shape != given.shape or targets.dtype.kind not in "iu" or targets.min() < 0:
                raise ValueError(f"target_lengths must be {len(given)} integers from 0, not {targets!r:.200}")
            self._label_lengths[TARGET] = targets.astype("<i8")
        sizes = b"".join(each.tobytes() for each in (self._lengths, *self._label_lengths.values()))
        self.fingerprint = xxhash.xxh3_64_hexdigest(sizes + identity.encode())

    @abstractmethod
    def load(self, row: int, key: int) -> Any:
        """One example. Every draw comes from ``key``, an unsigned 64-bit integer. A bad row raises ``RowError``."""

    @abstractmethod
    def collate(self, examples: Sequence[Any]) -> Batch:
        """Joins one or more examples into a batch, which is a dict."""

    def largest_costs(self, rows: Rows) -> Integers:
        return self._lengths[rows]

    def label_lengths(self, rows: Rows) -> dict[str, Integers]:
        return {name: lengths[rows] for name, lengths in self._label_lengths.items()}
