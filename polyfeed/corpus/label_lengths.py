"""The lengths of every row's labels, which only some limits need. They are counted once, on all cores, and cached."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from polyfeed.common import CacheEntry, Integers, Table, map_chunks
from polyfeed.errors import DataError
from polyfeed.manifest import Manifest, Row

logger = logging.getLogger("polyfeed")

_COUNTED_AT_ONCE = 2048  # rows that a process takes at a time


class LabelLengths:
    """``count`` gives a row's length for each of ``kinds``. ``settings`` are all else that those depend on."""

    def __init__(
        self, manifest: Manifest, kinds: Sequence[str], count: Callable[[Row], Sequence[int]], settings: Sequence[Any]
    ) -> None:
        self._manifest, self._kinds, self._count, self._settings = manifest, kinds, count, settings

    def __call__(self, rows: Integers) -> dict[str, Integers]:
        return {kind: lengths[rows] for kind, lengths in zip(self._kinds, self._table, strict=True)}

    @cached_property
    def _table(self) -> Integers:
        identity, stamp = self._manifest.identity()
        return CacheEntry(["label lengths", *identity, *self._kinds, *self._settings], stamp).get(self._scan).values

    def _scan(self) -> Table:
        manifest = self._manifest
        message = "%s: counting the labels of %s rows for the batch limits; the counts are cached"
        logger.info(message, manifest.path, f"{len(manifest):,}")
        label = f"counting the labels of {os.path.basename(manifest.path)}"
        chunks = map_chunks(self._of_rows, range(len(manifest)), _COUNTED_AT_ONCE, label)
        return Table(np.concatenate(list(chunks), axis=1))

    def _of_rows(self, rows: range) -> Integers:
        return np.array(list(map(self._of_row, rows)), np.int64).T

    def _of_row(self, number: int) -> Sequence[int]:
        try:
            return self._count(self._manifest[number])
        except DataError:  # a bad row, which is reported where it is indexed or loaded
            return [0] * len(self._kinds)
