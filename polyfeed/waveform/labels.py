"""Where a row's labels come from, and the rule that they must fit its audio. Training and ``check`` both use it."""

import itertools
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from polyfeed.common import attempt, map_chunks, remembered, stamp_of
from polyfeed.corpus import AudioLength, Corpus, Length, find_split, manifest_stem
from polyfeed.errors import DataError
from polyfeed.manifest import (
    Labelled,
    LabelledRow,
    Manifest,
    MissingField,
    Part,
    Row,
    Shards,
    open_request,
    require_label_fit,
)
from polyfeed.text import SPECIALS, UNK, digest, read_symbols
from polyfeed.units import LabelFolder
from polyfeed.waveform.settings import TRANSCRIPT, WaveformSettings

logger = logging.getLogger(__name__)

Labels = NDArray[np.int32]

WORD_END = "|"
_COLUMN_OF = {"ltr": "text", "wrd": "text", "km": "codes"}  # which stands in for a file that is absent
_TEXTS_AT_ONCE = 4096


class LabelRule(AudioLength):
    """Opens one manifest with its labels. As a measure it adds the counts of the transcripts' symbols to the length."""

    names = (*Length._fields, "symbols", "unknown symbols")  # type: ignore[assignment]
    advisory = (*AudioLength.advisory, "symbols", "unknown symbols")  # type: ignore[assignment]

    def __init__(self, settings: WaveformSettings, dictionaries: Sequence[Sequence[str]], corpus: Corpus) -> None:
        super().__init__(settings.sample_rate)
        self._names, self._rates = settings.label_names, settings.rates
        self._ids = [{symbol: number for number, symbol in enumerate(symbols)} for symbols in dictionaries]
        self._files = [label_file(settings, corpus.path, name) for name in self._names]
        self.manifest = _open_labelled(settings, corpus, dict(zip(self._names, self._files, strict=True)), self._rates)
        self.settings = [*self.settings, self._names, self._rates, [digest(each) for each in dictionaries]]

    @property
    def fingerprint(self) -> str:
        stamp = self.manifest.label_stamp if isinstance(self.manifest, Labelled) else []
        if isinstance(self.manifest, Shards):  # a window
            stamp = [part for file in self._files if file for part in stamp_of(file)]
        return digest(map(str, [*self.settings, *stamp]))

    def __call__(self, row: Row) -> Sequence[int]:  # type: ignore[override]
        length = super().__call__(row)
        transcripts = self.transcripts(self.encode(row, length.samples))
        return *length, sum(map(len, transcripts)), sum(int((each == UNK).sum()) for each in transcripts)

    def settle(self, row: Row) -> int:
        return AudioLength(self.sample_rate).settle(row)

    def transcripts(self, labels: Sequence[Labels]) -> list[Labels]:
        return [each for each, rate in zip(labels, self._rates, strict=True) if rate == TRANSCRIPT]

    def encode(self, row: Row, samples: int) -> list[Labels]:
        """The ids of each set of labels, for a row whose audio has this many samples."""
        encoded = []
        for (place, symbols), name, rate, ids in zip(self._read(row), self._names, self._rates, self._ids, strict=True):
            if not symbols:
                raise DataError(f"{place}: has no labels")
            labels = np.fromiter(map(ids.get, symbols, itertools.repeat(UNK)), np.int32, len(symbols))
            if rate != TRANSCRIPT:
                require_label_fit(place, len(labels), rate, samples / self.sample_rate)
                if labels.min() <= UNK:
                    raise DataError(f"{place}: the label {symbols[labels.argmin()]!r:.40} is not in dict.{name}.txt")
            encoded.append(labels)
        return encoded

    def longest_transcript(self, row: Row) -> int:
        return max(
            len(symbols) for (_, symbols), rate in zip(self._read(row), self._rates, strict=True) if rate == TRANSCRIPT
        )

    def unknown_symbols(self, row: Row) -> list[str]:
        sets = zip(self._read(row), self._ids, strict=True)
        return [symbol for (_, symbols), ids in sets for symbol in symbols if ids.get(symbol, UNK) == UNK]

    def _read(self, row: Row) -> list[tuple[str, list[str]]]:
        """For each set of labels, its place for messages, and its symbols."""
        lines, found = iter(row.labels if isinstance(row, LabelledRow) else ()), []
        for name, file in zip(self._names, self._files, strict=True):
            if file:
                place, text = next(lines)
                found.append((place, text.split()))
            else:
                found.append((f"the row's {_COLUMN_OF[name]}", _from_column(row, name)))
        return found


def _from_column(row: Row, name: str) -> list[str]:
    if name == "km":
        return row.codes.replace(",", " ").split()
    return row.text.split() if name == "wrd" else [each for word in row.text.split() for each in (*word, WORD_END)]


def _label_paths(settings: WaveformSettings, manifest: str, name: str) -> list[str]:
    folder, file = settings.label_dir or settings.data, f"{manifest_stem(manifest)}.{name}"
    below_data = os.path.relpath(os.path.dirname(os.path.abspath(manifest)), settings.data)
    folders = [folder] if below_data.startswith(os.curdir) else [os.path.join(folder, below_data), folder]
    return [os.path.join(each, file + packed) for each in folders for packed in ("", ".gz")]


def label_file(settings: WaveformSettings, manifest: str, name: str) -> str | None:
    return next(filter(os.path.exists, _label_paths(settings, manifest, name)), None)


def _open_labelled(
    settings: WaveformSettings, corpus: Corpus, files: dict[str, str | None], rates: Sequence[float] = ()
) -> Manifest:
    path, pieces, present = corpus.path, corpus.only, list(filter(None, files.values()))
    if present and pieces:  # labels go by their places among all the rows
        if any(piece.name for piece in pieces):
            raise DataError(
                f"{present[0]}: follows the rows of all shards, which --rows-per-epoch does not read; "
                "pack the shards and label the pack, or give each shard a column of text or codes"
            )
        corpus = corpus._replace(only=None)

    def no_labels(name: str) -> DataError:
        column = f", and {path} has no {_COLUMN_OF[name]}" if name in _COLUMN_OF else ""
        return DataError(f"{_label_paths(settings, path, name)[0]}: no such file of labels{column}")

    absent = [name for name, file in files.items() if file is None]
    columns = sorted({_COLUMN_OF[name] for name in absent if name in _COLUMN_OF}, reverse=True)
    try:
        manifest = open_request(settings.request(corpus, ("id", "audio", *columns)))
    except MissingField:
        manifest = open_request(settings.request(corpus, ("id", "audio")))
    for name in absent:
        if _COLUMN_OF.get(name) not in manifest.fields:
            raise no_labels(name)
        logger.info("%s: the labels %s are made from its %s, as no file holds them", path, name, _COLUMN_OF[name])
    for (name, file), rate in zip(files.items(), rates, strict=False):
        if file and name == "km" and rate != TRANSCRIPT:
            LabelFolder(Path(file).parent).require_made_from(manifest_stem(path), manifest, rate)
    if not present:
        return manifest
    labelled = Labelled(manifest, present, settings.manifest_encoding)
    return Shards(path, [Part.cut_from(piece, labelled) for piece in pieces]) if pieces else labelled


def read_dictionaries(settings: WaveformSettings, train_subset: str) -> list[list[str]]:
    """The symbols of each set of labels. Letters that come from the manifests' text need no dictionary on disk."""

    def read(name: str) -> list[str]:
        path = os.path.join(settings.target_dictionary or settings.label_dir or settings.data, f"dict.{name}.txt")
        if name == "ltr" and not (os.path.exists(path) or settings.target_dictionary):
            corpora = find_split(settings.data, train_subset)
            if not any(label_file(settings, corpus.path, name) for corpus in corpora):
                if settings.rows_per_epoch:
                    raise DataError(
                        f"{path}: no such dictionary, and --rows-per-epoch does not read all the text to make one"
                    )
                manifests = (_open_labelled(settings, corpus, {name: None}) for corpus in corpora)
                letters = sorted({letter for manifest in manifests for letter in _letters(manifest)} - {WORD_END})
                logger.info("there is no %s, so the letters are those of the training text: %s", path, "".join(letters))
                return [*SPECIALS, WORD_END, *letters]
        return read_symbols(path)

    return list(map(read, settings.label_names))


def _letters(manifest: Manifest) -> str:
    def of_some(rows: range) -> set[str]:
        read = (attempt(manifest.__getitem__, row) for row in rows)
        return {letter for row in read if isinstance(row, Row) for letter in "".join(row.text.split())}

    def of_all() -> str:
        return "".join(set().union(*map_chunks(of_some, range(len(manifest)), _TEXTS_AT_ONCE, "letters")))

    identity, stamp = manifest.identity()
    return str(remembered(["letters", *identity], stamp, of_all))
