"""Streams of one manifest's rows, which the modalities extend."""

import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyfeed.audio import KEPT_GROUP_BYTES, warm_up_reading
from polyfeed.common import Integers, SkipBudget, name_some
from polyfeed.corpus.index import Index, Measure
from polyfeed.corpus.lengths import AudioLength
from polyfeed.errors import DataError, RowError
from polyfeed.loading import Batch, ClipStream, Rows, Stream
from polyfeed.manifest import Manifest, Row, Sample

logger = logging.getLogger("polyfeed")

_SAMPLED_ROWS = 500
_FRAMES_A_SECOND = 100  # of stored features


def reasons_to_pack(manifest: Manifest) -> list[str]:
    """Why its clips cannot be read in any order, or only slowly."""
    if manifest.obstacle:
        return [f"{manifest.obstacle}; make a pack of it with polyfeed pack, and give that"]
    slow = (
        f"{manifest.grouped_bytes / 1e6:,.0f} MB of its audio is stored so that each clip needs its whole row group "
        "decoded, which is very slow in a shuffled order; make a pack of it with polyfeed pack"
    )
    return [slow] * (manifest.grouped_bytes > KEPT_GROUP_BYTES)


def require_any_order(manifest: Manifest) -> None:
    for reason in reasons_to_pack(manifest):
        if manifest.obstacle:
            raise DataError(reason)
        logger.warning("%s: %s", manifest.path, reason)


class ManifestStream(Stream):
    """``source`` is the manifest as the user named it. A subclass gives costs, ``example`` and ``collater``."""

    collater: Callable[[Sequence[Any]], Batch]

    def __init__(self, source: str, index: Index) -> None:
        self.source, self.index, self.manifest, self.rows = source, index, index.manifest, index.rows

    def entry(self, number: int) -> tuple[str, Row]:
        """The path of the file that a row's line is in, and the row."""
        return self.manifest.path_of(number), self.manifest[number]

    def mean_seconds(self) -> float | None:
        """Of its rows' audio, if they have any."""
        return None

    def load(self, row: int, key: int) -> Any:
        with self.manifest.reading(row) as entry:
            return self.example(row, entry, key)

    def collate(self, examples: Sequence[Any]) -> Batch:
        return self.collater(examples)

    def example(self, number: int, row: Row, key: int) -> Any:
        """One example. For a bad row it raises ``DataError`` with the cause."""
        raise NotImplementedError


class RecordingStream(ManifestStream, ClipStream):
    """Rows with audio. ``labels`` measure what else a stream needs of them.

    Every row is measured, so that bad files are found before training, unless there are more than ``most_measured``
    and they state their durations. Then ``measured`` covers only a sample, which finds faults that most rows share.
    """

    def __init__(
        self,
        source: str,
        manifest: Manifest,
        length: AudioLength,
        budget: SkipBudget,
        labels: Sequence[Measure] = (),
        most_measured: int = sys.maxsize,
    ) -> None:
        require_any_order(manifest)
        measures, self.length, stated = [length, *labels], length, False
        if len(manifest) > most_measured and manifest.states_durations:
            self.measured = Index(Sample(manifest, _SAMPLED_ROWS), measures, budget)
            stated = self._may_trust_durations()
        super().__init__(source, Index(manifest, measures, budget, stated))
        if not stated:
            self.measured = self.index
        self._any_stored = bool(self.measured["stored"].any())
        self.listing = f"{self.index.listing} {length.front_end and length.front_end.speeds}"
        if self._any_stored and length.front_end and length.front_end.deferred_split:
            raise DataError(f"{manifest.path}: names stored features, which --device-front-end cannot take")
        gaps = np.flatnonzero(self.measured["gap"])
        self.report(gaps, "have a length far from the stated one, and the real one is used")
        warm_up_reading()

    def marked(self, fingerprint: str) -> str:
        """The fingerprint, with a mark where plans are made from stated durations."""
        return f"stated {fingerprint}" if self.index.stated else fingerprint

    def mean_seconds(self) -> float:
        samples = self.index["samples"][self.rows]
        stored = int(samples[self.index["stored"][self.rows] > 0].sum()) if self._any_stored else 0
        return ((int(samples.sum()) - stored) / self.length.sample_rate + stored / _FRAMES_A_SECOND) / len(samples)

    def lengths(self) -> Integers:
        """Twice the samples, plus 1 for stored features."""
        lengths = np.zeros(len(self.manifest), np.int64)
        lengths[self.rows] = 2 * self.index["samples"][self.rows]
        if self._any_stored:
            lengths[self.rows] += self.index["stored"][self.rows]
        return lengths

    def assume(self, lengths: dict[int, int]) -> None:
        self.index.assume("samples", {row: length // 2 for row, length in lengths.items()})
        if not self.index.stated:
            self.index.assume("stored", {row: length % 2 for row, length in lengths.items()})
            self._any_stored = bool(self.index["stored"].any())
        is_used = np.zeros(len(self.manifest), np.bool_)
        is_used[self.rows] = True
        is_used[list(lengths)] = [length > 0 for length in lengths.values()]
        self.rows = np.flatnonzero(is_used)

    def changed(self, row: int) -> RowError:
        return self.manifest.fault(row, f"{self.manifest[row].audio}: is not as it was when the run began")

    def frames(self, rows: Rows, speeds: NDArray[np.float64] | float, index: Index | None = None) -> Integers:
        """The frames that the rows give at these speeds, after stacking. Stored features keep their speed."""
        index, front_end = index or self.index, self.length.front_end
        assert front_end is not None
        samples = index["samples"][rows]
        frames = front_end.length(samples, speeds)
        return np.where(index["stored"][rows], samples // front_end.stack, frames) if self._any_stored else frames

    def report(self, rows: Rows, what: str) -> None:
        """Warns of some of the measured rows, by id."""
        manifest = self.measured.manifest
        if len(rows):
            total = f"{len(self.measured.rows):,}" + (" sampled" if self.index.stated else "")
            named = name_some(len(rows), (f"{manifest[row].id!r} ({manifest.place_of(row)})" for row in map(int, rows)))
            logger.warning("%s: %s of %s rows %s: %s", manifest.path, f"{len(rows):,}", total, what, named)

    def sound(self, number: int, row: Row) -> Any:
        """A wave, or stored features, which have two dimensions."""
        sound = self.length.read(row)
        if len(sound) == (indexed := self.index["samples"].item(number)):
            return sound
        if not self.index.stated:
            if len(sound) != self.index.as_measured("samples")[number]:
                self.index.forget()
            found = f"{len(sound)} {'frames' if sound.ndim == 2 else 'samples'}"
            raise DataError(f"{row.audio}: has {found} and had {indexed} when indexed; a new run indexes it again")
        if sound.ndim == 2:
            self.length.of_features(row, len(sound))
        elif self.length.of_audio(row, len(sound), rate := self.length.sample_rate).gap:
            message = "%s, %s: %r lasts %.2f s, and not the stated %.2f s; the real length is used"
            logger.warning(
                message, self.manifest.path, self.manifest.place_of(number), row.id, len(sound) / rate, row.duration
            )
        return sound

    def _may_trust_durations(self) -> bool:
        if 2 * self.measured["gap"].sum() > len(self.measured.rows):
            path = self.measured.manifest.path
            logger.warning("%s: its durations are not the audio's in seconds, so every file is read", path)
            return False
        return not self.measured["stored"].any()
