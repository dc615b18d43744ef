"""One pass over a manifest that measures every row and finds the bad ones, kept in the cache."""

import hashlib
import os
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from polyfeed._faults import SkipBudget
from polyfeed.errors import DataError, RowError
from polyfeed.manifest._cache import CacheEntry, Table
from polyfeed.manifest._rows import Manifest, Row

_FAULTS_LISTED = 20  # how far past the budget a scan goes on, so that one run shows many faults


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little", signed=True)


class RowIndex:
    """``measure`` gives one integer per name for a row, or raises ``DataError`` with the cause.

    ``settings`` holds all that its results depend on. Bad rows are charged to ``budget``; ``rows`` are the others.
    """

    def __init__(
        self,
        manifest: Manifest,
        names: Sequence[str],
        measure: Callable[[Row], Sequence[int]],
        settings: Sequence[Any],
        budget: SkipBudget,
    ) -> None:
        self._names = ["id", "content", *names]
        identity, stamp = manifest._source()
        self._entry = CacheEntry([*identity, *names, *settings], stamp)

        def examine(index: int) -> list[int] | str:
            try:
                row = manifest[index]
                return [_hash(row.id), _hash(f"{row.text}\t{row.codes}"), *measure(row)]
            except RowError as error:
                return error.cause
            except DataError as error:
                return str(error)

        def charge(faults: Sequence[Sequence[Any]]) -> None:
            budget.spend([RowError(manifest.path, manifest._line(index), cause) for index, cause in faults])

        def scan() -> Table:
            values, faults = array("q"), []
            label = f"indexing {os.path.basename(manifest.path)}"
            for index in tqdm(range(len(manifest)), label, unit=" rows", delay=2):
                result = examine(index)
                if isinstance(result, str):
                    faults.append((index, result))
                    if len(faults) >= budget.limit + _FAULTS_LISTED:
                        charge(faults)
                values.extend([0] * len(self._names) if isinstance(result, str) else result)
            return Table(np.frombuffer(values, np.int64).reshape(len(manifest), -1), faults)

        # A mended audio file leaves the manifest as it was, so known faults are looked at again.
        table = self._entry.get(scan, lambda table: all(examine(index) == cause for index, cause in table.notes))
        self._values = table.values
        self.rows = np.delete(np.arange(len(manifest)), [index for index, _ in table.notes])
        charge(sorted([*map(tuple, table.notes), *self._drop_repeated_ids(manifest)]))
        if len(self.rows) == 0:
            raise DataError(f"{manifest.path}: no row is usable")

    def __getitem__(self, name: str) -> NDArray[np.int64]:
        """One measure of every row of the manifest; 0 for bad rows."""
        return self._values[:, self._names.index(name)]

    def fingerprint(self, rows: NDArray[np.int64]) -> str:
        """Depends on these rows' ids, contents and measures, and not on where the files lie."""
        digest = hashlib.blake2b(rows.tobytes(), digest_size=8)
        for name in self._names:
            digest.update(self[name][rows].tobytes())
        return digest.hexdigest()

    def forget(self) -> None:
        """Makes the next run measure the rows again."""
        self._entry.drop()

    def _drop_repeated_ids(self, manifest: Manifest) -> list[tuple[int, str]]:
        _, firsts, groups = np.unique(self["id"][self.rows], return_index=True, return_inverse=True)
        originals = self.rows[firsts[groups]]
        repeated = originals != self.rows
        faults = [
            (row, f"the id {manifest[row].id!r} is also on line {manifest._line(original)}")
            for row, original in zip(self.rows[repeated].tolist(), originals[repeated].tolist(), strict=True)
        ]
        self.rows = self.rows[~repeated]
        return faults
