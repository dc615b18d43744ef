"""Tab-separated manifests: MMSpeech's, with no header and no quoting, or with a header that names the columns."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from polyfeed._files import PathLike
from polyfeed.errors import DataError, RowError
from polyfeed.manifest._lines import Lines
from polyfeed.manifest._paths import choose_audio_folder
from polyfeed.manifest._rows import Manifest, NumberedCells, Row

HEADINGS = {
    **dict.fromkeys(("id", "utt_id", "speech_id"), "id"),
    **dict.fromkeys(("path", "audio", "audio_path", "wav"), "audio"),
    **dict.fromkeys(("text", "transcript", "sentence"), "text"),
    **dict.fromkeys(("codes", "code"), "codes"),
}
_OPTIONAL = "codes"
_AUDIO_FILE = re.compile(r"\.(wav|flac|mp3|ogg|opus|sph|m4a)$", re.IGNORECASE)


def _headings(lines: Lines) -> list[str | None]:
    """The field that each column holds, or nothing where the first line is no header."""
    with suppress(RowError, IndexError):  # it is reported as a row
        fields = [HEADINGS.get(cell.strip().lower()) for cell in lines[0].split("\t")]
        if len(set(fields) - {None}) >= 2:
            return fields
    return []


class TsvManifest(Manifest):
    def __init__(self, lines: Lines, fields: Sequence[str], columns: str | None, audio_root: PathLike | None) -> None:
        headings = _headings(lines)
        super().__init__(lines, first=1 if headings else 0)
        if len(self) == 0:
            raise DataError(f"{self.path}: " + ("has a header and no rows" if headings else "has no rows"))
        sample = list(self._sample())
        if sample and all(len(cell) > 1 and cell[0] == cell[-1] == '"' for _, cells in sample for cell in cells):
            raise RowError(self.path, sample[0][0], "every cell is in quotes; save the file without quoting")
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

    def _row(self, line: int, cells: list[str]) -> Row:
        if len(cells) > self._width:
            raise RowError(self.path, line, f"{len(cells)} columns where other rows have {self._width}; a stray tab?")
        values: dict[str, Any] = {}
        for field, column in self._columns.items():
            values[field] = cells[column] if column < len(cells) else ""
            if not values[field] and field != _OPTIONAL:
                hint = "; cells must be separated by tabs" if len(cells) == 1 else ""
                raise RowError(self.path, line, f"no {field} in column {column} (counting from 0){hint}")
        if "audio" in values:
            values["audio"] = os.path.join(self._audio_folder, values["audio"])
        return Row(line, **values)

    def _choices(self) -> list[Any]:
        return [self._columns, self._audio_folder]

    def _usual_layout(self, fields: Sequence[str], sample: list[NumberedCells]) -> list[str | None]:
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
                    names = " or ".join(name for name, meaning in HEADINGS.items() if meaning == field)
                    raise RowError(self.path, line, f"the header must have exactly one column named {names}")
            return {field: headings.index(field) for field in fields if field in headings}
        if self._width > len(fields):
            cause = f"{self._width} columns for the fields {wanted}; add a header or use the --*-selected-cols flag"
            raise RowError(self.path, line, cause)
        return {field: column for column, field in enumerate(fields)}
