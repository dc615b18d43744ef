"""The manifests that a check reads, and which stream each one feeds."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyfeed.errors import DataError, RowError
from polyfeed.inspection.run import Run
from polyfeed.manifest import Manifest, Row, open_manifest
from polyfeed.manifest._corpora import split_corpora

FIELDS = {
    "pair": ("id", "audio", "text"),
    "text": ("id", "text"),
    "audio": ("id", "audio", "codes"),
    "masked audio": ("id", "audio"),
}
_FLAG_PREFIX = {"pair": "speech_text", "text": "text", "audio": "audio"}
_STAGE_STREAMS = {1: ["text"], 2: ["pair", "text", "audio"], 3: ["pair", "text"], 4: []}
_SAMPLED_ROWS = 64
_CODE_LIST = re.compile(r"-?\d+( *, *-?\d+)+")
_FILE_SUFFIX = re.compile(r"\.[a-z]\w{1,4}(:\d+:\d+)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    path: str
    stream: str
    training: bool = True

    def open(self, settings: Any, audio_root: str | None = None) -> Manifest:
        """Every manifest of a check is opened here."""
        columns = getattr(settings, f"{_FLAG_PREFIX.get(self.stream)}_selected_cols", None)
        root = audio_root or settings.audio_root
        encoding = settings.manifest_encoding
        return open_manifest(self.path, fields=FIELDS[self.stream], columns=columns, audio_root=root, encoding=encoding)


def sources_of(run: Run) -> list[Source]:
    """Those that the run's stage reads."""
    settings, trainer = run.settings, run.trainer
    if run.is_masked_audio:
        splits = dict.fromkeys([trainer.train_subset, *trainer.valid_subset.split(",")])
        found = [
            Source(corpus.path, "masked audio", split == trainer.train_subset)
            for split in splits
            for corpus in run.masked_audio_corpora(split)
        ]
        return [source for source in found if source.training or os.path.exists(source.path)]
    stage = settings.train_stage
    streams = [name for name in _STAGE_STREAMS[stage] if stage == 1 or settings.mix()[name]]
    found = [Source(getattr(settings, f"{_FLAG_PREFIX[name]}_data"), name) for name in streams]
    found.append(Source(settings.valid_data, "text" if stage == 1 else "pair", training=False))
    return [replace(source, path=path) for source in found if source.path for path, _ in split_corpora(source.path)]


def sample_rows(manifest: Manifest) -> list[Row]:
    """The readable ones of some rows from all over the file."""
    rows = []
    for index in np.linspace(0, len(manifest) - 1, min(len(manifest), _SAMPLED_ROWS)).astype(np.int64).tolist():
        with suppress(RowError):
            rows.append(manifest[index])
    return rows


def detect_stream(path: str, settings: Any) -> str:
    """Judged by many rows, since in a file that needs checking any one of them may be bad."""
    samples: dict[str, list[Row]] = {}
    for stream in _FLAG_PREFIX:
        with suppress(DataError):
            samples[stream] = sample_rows(Source(path, stream).open(settings))
    pairs, text, audio = (samples.get(stream) for stream in ("pair", "text", "audio"))

    if pairs is not None and _has_transcripts(pairs, text, audio):
        return "text" if text and settings.text_selected_cols and not _names_files(pairs) else "pair"
    if audio is not None:
        same_cells = text and all(a.audio.endswith(t.text) for a, t in zip(audio, text, strict=False) if a.id == t.id)
        return "text" if same_cells and not _names_files(audio) else "audio"
    for stream in ("pair", "audio"):
        # Where only the place of the audio is in doubt, opening the file again says so.
        with suppress(DataError):
            Source(path, stream).open(settings, audio_root=os.curdir)
            return stream
    return "pair" if text is None else "text"


def _has_transcripts(pairs: list[Row], text: list[Row] | None, audio: list[Row] | None) -> bool:
    if audio is None or text == []:  # the second: a column is named as text, and is empty throughout
        return True
    transcribed = sum(not _CODE_LIST.fullmatch(row.text) for row in pairs)
    named_as_text = pairs and len(audio) >= len(pairs) and not any(row.codes for row in audio)
    return bool(named_as_text) or 2 * transcribed >= max(len(audio), 1)


def _names_files(rows: list[Row]) -> bool:
    suffixed = sum(bool(_FILE_SUFFIX.search(row.audio)) for row in rows)
    return 2 * suffixed >= len(rows) or any(os.path.isfile(row.audio) for row in rows)
