"""Random access to the lines of a UTF-8 file of any size."""

import codecs
import os
import stat
import weakref
from typing import Any

import numpy as np

from polyfeed._files import PathLike
from polyfeed.errors import DataError, RowError
from polyfeed.manifest._cache import CacheEntry, Table

LONGEST_LINE = 1 << 20
_CHUNK = 1 << 24
_SPACE = 0x20


class Lines:
    """The lines that are not blank, without their line ends."""

    def __init__(self, path: PathLike) -> None:
        self.path = os.fspath(path)
        self.real_path = os.path.realpath(path)
        self.stamp = self._open()
        self._spans = CacheEntry(["lines", self.real_path], self.stamp).get(self._scan).values

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def __len__(self) -> int:
        return len(self._spans)

    def number(self, index: int) -> int:
        """As an editor counts."""
        return int(self._spans[index, 0])

    def __getitem__(self, index: int) -> str:
        number, start, end = self._spans[index].tolist()
        if self._current_stamp() != self.stamp:
            raise DataError(f"{self.path} was changed while it was in use")
        if end - start > LONGEST_LINE:
            raise RowError(self.path, number, f"{end - start:,} bytes long; the limit is {LONGEST_LINE:,}")
        try:
            # pread keeps no position, so forked workers can share the descriptor.
            return os.pread(self._descriptor, end - start, start).decode().lstrip("\ufeff").rstrip("\r")
        except UnicodeDecodeError:
            raise RowError(self.path, number, "not UTF-8 text; save the file as UTF-8") from None

    def _open(self) -> list[int]:
        try:
            if not stat.S_ISREG(os.stat(self.real_path).st_mode):
                raise DataError(f"{self.path}: a manifest must be a regular file")
            self._descriptor = os.open(self.real_path, os.O_RDONLY)
        except OSError as error:
            raise DataError(f"{self.path}: {error.strerror}") from None
        weakref.finalize(self, os.close, self._descriptor)
        return self._current_stamp()

    def _current_stamp(self) -> list[int]:
        status = os.fstat(self._descriptor)
        return [status.st_size, status.st_mtime_ns, status.st_ino]

    def _scan(self) -> Table:
        size = self.stamp[0]
        head = os.pread(self._descriptor, LONGEST_LINE, 0)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise RowError(self.path, 1, "the file is UTF-16; save it as UTF-8")
        if size == 0:
            return Table(np.zeros((0, 3), np.int64))
        terminator = ord("\r" if b"\r" in head and b"\n" not in head else "\n")
        data = np.memmap(self.real_path, np.uint8, "r", shape=size)
        breaks = [np.flatnonzero(data[at : at + _CHUNK] == terminator) + at for at in range(0, size, _CHUNK)]
        ends = np.concatenate([*breaks, [size]])
        starts = np.concatenate([[len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0], ends[:-1] + 1])
        keep = ends > starts
        for index in np.flatnonzero(keep & (data[np.minimum(starts, size - 1)] <= _SPACE)):
            keep[index] = bool(data[starts[index] : ends[index]].tobytes().strip())
        return Table(np.stack([np.flatnonzero(keep) + 1, starts[keep], ends[keep]], axis=1))
