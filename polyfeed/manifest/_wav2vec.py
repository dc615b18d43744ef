"""fairseq's wav2vec manifests: a line with a folder, then lines of a path from it and a number of samples."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from polyfeed._files import PathLike
from polyfeed.errors import DataError, RowError
from polyfeed.manifest._lines import Lines
from polyfeed.manifest._paths import choose_audio_folder
from polyfeed.manifest._rows import Manifest, Row


def is_wav2vec(lines: Lines) -> bool:
    with suppress(RowError, IndexError):
        root = lines[0].strip()
        if "\t" in root:
            return False
        seconds = (lines[index].strip().split("\t")[1:] for index in range(1, min(len(lines), 6)))
        looks_like_folder = os.path.isdir(root) or (root.startswith("/") and len(lines) == 1)
        return looks_like_folder or any(len(rest) == 1 and rest[0].strip().isdecimal() for rest in seconds)
    return False


class Wav2vecManifest(Manifest):
    """A row's id is its path as written. Lengths are taken from the audio, since the file's are at unknown rates."""

    def __init__(self, lines: Lines, fields: Sequence[str], audio_root: PathLike | None) -> None:
        super().__init__(lines, first=1)
        if len(self) == 0:
            raise DataError(f"{self.path}: has a root line and no rows")
        if "text" in fields:
            raise DataError(f"{self.path}: is a wav2vec manifest, which holds no text")
        root = lines[0].strip()
        if audio_root is None:
            paths = ((line, os.path.join(root, cells[0])) for line, cells in self._sample())
            audio_root = os.path.join(choose_audio_folder(self.path, paths), root)
        self._audio_folder = os.path.abspath(audio_root)

    def _row(self, line: int, cells: list[str]) -> Row:
        if len(cells) != 2 or not cells[0] or not cells[1].isdecimal():
            raise RowError(self.path, line, f"expected a path, a tab and a number of samples, not {cells!r}")
        return Row(line, cells[0], os.path.join(self._audio_folder, cells[0]))

    def _choices(self) -> list[Any]:
        return [self._audio_folder]
