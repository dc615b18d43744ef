"""What every manifest is, whatever its format: rows by index."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from polyfeed.errors import RowError
from polyfeed.manifest._lines import Lines

_SAMPLED_ROWS = 64

NumberedCells = tuple[int, list[str]]


@dataclass(frozen=True)
class Row:
    """A field that was not asked for is empty."""

    line: int
    id: str
    audio: str = ""  # an absolute path, or "path:offset:length" for a stretch of an archive
    text: str = ""
    codes: str = ""
    start: float = 0.0  # of a segment, in seconds into the recording
    end: float | None = None
    channel: int | None = None  # from 0; otherwise all are averaged
    duration: float | None = None  # in seconds, where the manifest states it


class Manifest(Sequence[Row]):
    """Made by :func:`open_manifest`. Reading a malformed row raises ``RowError``."""

    def __init__(self, lines: Lines, first: int) -> None:
        self.path, self._lines, self._first = lines.path, lines, first

    def __len__(self) -> int:
        return len(self._lines) - self._first

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        return self._row(*self._cells(range(len(self))[index]))

    def _row(self, line: int, cells: list[str]) -> Row:
        raise NotImplementedError

    def _choices(self) -> list[Any]:
        """What decides the rows, beside the file."""
        raise NotImplementedError

    def _source(self) -> tuple[list[Any], list[int]]:
        """What the rows are of, and a stamp that changes with the file."""
        return [self._lines.real_path, *self._choices()], self._lines.stamp

    def _line(self, index: int) -> int:
        return self._lines.number(index + self._first)

    def _cells(self, index: int) -> NumberedCells:
        cells = self._lines[index + self._first].rstrip(" \t").split("\t")
        return self._line(index), [cell.strip(" ") for cell in cells]

    def _sample(self) -> Iterator[NumberedCells]:
        for index in np.unique(np.linspace(0, len(self) - 1, min(len(self), _SAMPLED_ROWS)).astype(np.int64)).tolist():
            with suppress(RowError):  # it is reported when the row is read
                yield self._cells(index)
