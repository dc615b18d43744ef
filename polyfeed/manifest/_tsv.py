"""Tab-separated manifests: MMSpeech's, with no header and no quoting, or with a header that names the columns."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from polyfeed._files import PathLike
from polyfeed.errors import DataError, RowError
from polyfeed.manifest._lines import Lines
from polyfeed.manifest._paths import choose_audio_folder

_HEADINGS = {
    **dict.fromkeys(("id", "utt_id", "speech_id"), "id"),
    **dict.fromkeys(("path", "audio", "audio_path", "wav"), "audio"),
    **dict.fromkeys(("text", "transcript", "sentence"), "text"),
    **dict.fromkeys(("codes", "code"), "codes"),
}
_OPTIONAL = "codes"
_SAMPLED_ROWS = 64
_AUDIO_FILE = re.compile(r"\.(wav|flac|mp3|ogg|opus|sph|m4a)$", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """A field that was not asked for is empty."""

    line: int
    id: str
    audio: str = ""  # an absolute path
    text: str = ""
    codes: str = ""


class Manifest(Sequence[Row]):
    """Made by :func:`open_manifest`. Reading a malformed row raises ``RowError``."""

    def __init__(self, path: PathLike, fields: Sequence[str], columns: str | None, audio_root: PathLike | None) -> None:
        self.path = os.fspath(path)
        self._lines = Lines(path)
        headings = self._headings()
        self._first = 1 if headings else 0
        if len(self) == 0:
            raise DataError(f"{path}: " + ("has a header and no rows" if headings else "has no rows"))
        sample = list(self._sample())
        if sample and all(len(cell) > 1 and cell[0] == cell[-1] == '"' for _, cells in sample for cell in cells):
            raise RowError(path, sample[0][0], "every cell is in quotes; save the file without quoting")
        widths = Counter(len(cells) for _, cells in sample)
        self._width = len(headings) or max(widths, key=widths.__getitem__, default=len(fields))
        self._columns = self._choose_columns(fields, columns, headings or self._usual_layout(fields, sample))
        self._width = max(self._width, *(column + 1 for column in self._columns.values()))
        if audio_root is not None or "audio" not in self._columns:
            self._audio_folder = os.path.abspath(audio_root) if audio_root else ""
        else:
            column = self._columns["audio"]
            paths = ((line, cells[column]) for line, cells in sample if column < len(cells))
            self._audio_folder = choose_audio_folder(self.path, paths)

    def __len__(self) -> int:
        return len(self._lines) - self._first

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        line, cells = self._cells(range(len(self))[index])
        if len(cells) > self._width:
            raise RowError(self.path, line, f"{len(cells)} columns where other rows have {self._width}; a stray tab?")
        values = {}
        for field, column in self._columns.items():
            values[field] = cells[column] if column < len(cells) else ""
            if not values[field] and field != _OPTIONAL:
                hint = "; cells must be separated by tabs" if len(cells) == 1 else ""
                raise RowError(self.path, line, f"no {field} in column {column} (counting from 0){hint}")
        if "audio" in values:
            values["audio"] = os.path.join(self._audio_folder, values["audio"])
        return Row(line, **values)

    def _line(self, index: int) -> int:
        return self._lines.number(index + self._first)

    def _source(self) -> tuple[list[Any], list[int]]:
        """What decides the rows, and a stamp that changes with the file."""
        return [self._lines.real_path, self._columns, self._audio_folder], self._lines.stamp

    def _cells(self, index: int) -> tuple[int, list[str]]:
        cells = self._lines[index + self._first].rstrip(" \t").split("\t")
        return self._line(index), [cell.strip(" ") for cell in cells]

    def _headings(self) -> list[str | None]:
        """The field that each column holds, or nothing where the first line is no header."""
        with suppress(RowError, IndexError):  # it is reported as a row
            fields = [_HEADINGS.get(cell.strip().lower()) for cell in self._lines[0].split("\t")]
            if len(set(fields) - {None}) >= 2:
                return fields
        return []

    def _sample(self) -> Iterator[tuple[int, list[str]]]:
        for index in np.unique(np.linspace(0, len(self) - 1, _SAMPLED_ROWS).astype(np.int64)).tolist():
            with suppress(RowError):  # it is reported when the row is read
                yield self._cells(index)

    def _usual_layout(self, fields: Sequence[str], sample: list[tuple[int, list[str]]]) -> list[str | None]:
        """Lets a file of id, path and transcript serve as text, where its middle column is plainly audio."""
        paths = [cells[1] for _, cells in sample if len(cells) == 3]
        is_pairs = self._width == 3 and all(_AUDIO_FILE.search(path) for path in paths)
        return ["id", "audio", "text"] if is_pairs and set(fields) == {"id", "text"} else []

    def _choose_columns(self, fields: Sequence[str], chosen: str | None, headings: list[str | None]) -> dict[str, int]:
        required = [field for field in fields if field != _OPTIONAL]
        wanted = ", ".join(fields)
        if chosen:
            if not re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*)*", chosen):
                raise DataError(f"{self.path}: the selected columns must be numbers such as 0,2, not {chosen!r}")
            numbers = [int(number) for number in chosen.split(",")]
            if not len(required) <= len(numbers) <= len(fields):
                raise DataError(f"{self.path}: the selected columns {chosen} do not match the fields {wanted}")
            return dict(zip(fields, numbers, strict=False))
        line = self._lines.number(0)
        if headings:
            for field in fields:
                if headings.count(field) > 1 or (field in required and field not in headings):
                    names = " or ".join(name for name, meaning in _HEADINGS.items() if meaning == field)
                    raise RowError(self.path, line, f"the header must have exactly one column named {names}")
            return {field: headings.index(field) for field in fields if field in headings}
        if self._width > len(fields):
            cause = f"{self._width} columns for the fields {wanted}; add a header or use the --*-selected-cols flag"
            raise RowError(self.path, line, cause)
        return {field: column for column, field in enumerate(fields)}


def open_manifest(
    path: PathLike,
    *,
    fields: Sequence[str] = ("id", "audio", "text"),
    columns: str | None = None,
    audio_root: PathLike | None = None,
) -> Manifest:
    """A manifest's rows, as a sequence.

    ``fields`` are the ones to read: ``id`` and any of ``audio``, ``text`` and ``codes``. ``columns`` gives their
    zero-based places, such as ``"0,2"``; by default a header names them, or they stand in that order. Relative audio
    paths start at ``audio_root``, or else at the working folder or the manifest's folder, whichever holds the files.
    """
    if "id" not in fields or not set(fields) <= set(_HEADINGS.values()):
        raise ValueError(f"fields must be id and any of audio, text and codes, not {fields!r}")
    return Manifest(path, fields, columns, audio_root)
