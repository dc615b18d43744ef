"""The rows of a split as clips: left out by length, read, cropped, corrupted and labelled."""

import bisect
import logging
import sys
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from polyfeed import rng
from polyfeed.audio import Corruption, FeatureConfig, Samples, as_wave
from polyfeed.common import Integers, SkipBudget
from polyfeed.corpus import (
    STATED_MARGIN,
    Corpus,
    LabelLengths,
    RecordingStream,
    blend,
    check_extra_columns,
    find_split,
    manifests_of,
    open_corruption,
    read_stretch_of_row,
)
from polyfeed.errors import DataError, NoneLeft
from polyfeed.loading import TARGET, Batch, Mixture, Rows, Shape
from polyfeed.manifest import Row
from polyfeed.text import digest
from polyfeed.waveform.collate import Clip, Collater, draw_start
from polyfeed.waveform.labels import LabelRule
from polyfeed.waveform.levels import level_of
from polyfeed.waveform.settings import HUBERT, WaveformSettings

logger = logging.getLogger(__name__)

MOST_SYMBOLS_PER_SECOND = 50  # the frames of wav2vec 2.0 and HuBERT, each of which can give one under CTC


@dataclass(frozen=True)
class Context:
    """What the corpora of one split share."""

    settings: WaveformSettings
    dictionaries: Sequence[Sequence[str]]
    training: bool
    budget: SkipBudget
    corruption: Corruption | None
    transforms: FeatureConfig


class WaveformStream(RecordingStream):
    """Costs are in samples. As in fairseq, ids count the rows that the limits keep; here from ``first_id`` on."""

    name = "waveform"
    collater: Collater

    def __init__(self, context: Context, corpus: Corpus, first_id: int) -> None:
        self.context, settings = context, context.settings
        self.rule = LabelRule(settings, context.dictionaries, corpus)
        super().__init__(
            corpus.path, self.rule.manifest, self.rule, context.budget, most_measured=settings.max_measured_rows
        )
        self.collater, self.cuts_to_shortest = Collater(settings), not settings.pads
        self._longest = settings.longest_crop
        self._first_id, self._unnumbered = first_id, array("q", self._leave_out().tobytes())
        self.next_id = first_id + len(self.manifest) - len(self._unnumbered)
        self._labels = LabelLengths(self.manifest, [TARGET], self._count_labels, [self.rule.fingerprint])
        shaping = digest(map(str, [self.rule.fingerprint, self._longest, settings.pads, None]))  # as positions have it
        self.fingerprint = self.marked(f"{self.index.fingerprint(self.rows)} {shaping}")
        self.listing += f" {shaping} {settings.min_sample_size} {settings.max_keep_size} {settings.max_sample_size}"
        self._report_transcripts()
        self._load_kernels()

    def largest_costs(self, rows: Rows) -> Integers:
        return np.minimum(self.index["samples"][rows], self._longest)

    def with_margin(self, costs: Integers) -> Integers:
        margin = round(STATED_MARGIN * self.rule.sample_rate) if self.index.stated else 0
        return np.minimum(costs + margin, self._longest)

    def label_lengths(self, rows: Rows) -> dict[str, Integers]:
        """Labels of frames follow the length of the audio, so only transcripts count."""
        settings = self.context.settings
        return {TARGET: self._labels(rows)[TARGET] + settings.autoregressive} if settings.has_transcripts else {}

    def collate_to(self, examples: Sequence[Clip], shape: Shape) -> Batch:
        return self.collater(examples, shape)

    def example(self, number: int, row: Row, key: int) -> Clip:
        normalises = self.context.settings.normalize
        # Normalising takes its figures from the whole clip, so all of that is read and corrupted.
        samples, start, whole = self._read(number, row, key, sys.maxsize if normalises else self._longest)
        samples = self._augmented(samples, key)
        level = level_of(samples, normalises)
        if normalises:
            samples, start = self._crop(samples, key)
        own_id = self._first_id + number - bisect.bisect(self._unnumbered, number)
        labels = self.rule.encode(row, whole) if self.context.dictionaries else ()
        return Clip(own_id, samples, start, level, labels, key, row.extra)

    def _read(self, number: int, row: Row, key: int, most: int) -> tuple[Samples, int, int]:
        """Up to ``most`` samples, where they start, and the length of the whole."""
        whole = self.index["samples"].item(number)
        if whole > most:
            start = self._start(key, whole)
            stretch = read_stretch_of_row(row, self.rule.sample_rate, range(start, start + most), whole)
            if stretch is not None:
                return stretch, start, whole
        samples = self.sound(number, row)
        crop, start = self._crop(samples, key) if len(samples) > most else (samples, 0)
        return crop, start, len(samples)

    def _start(self, key: int, whole: int) -> int:
        return draw_start(self.context.settings, rng.derive(key, "crop"), whole - self._longest)

    def _crop(self, samples: Samples, key: int) -> tuple[Samples, int]:
        if len(samples) <= self._longest:
            return samples, 0
        start = self._start(key, len(samples))
        crop = samples[start : start + self._longest]
        # A view would keep a long recording in memory until its batch is made.
        return crop.copy() if len(samples) > 2 * len(crop) else crop, start

    def _augmented(self, samples: Samples, key: int) -> Samples:
        context = self.context
        if context.corruption:
            samples = context.corruption.keeping_peak(samples, rng.derive(key, "corruption"))
        if context.transforms.waveform_transforms:
            samples = context.transforms.transform_wave(as_wave(samples), key)
        return samples

    def _count_labels(self, row: Row) -> list[int]:
        return [self.rule.longest_transcript(row)]

    def _leave_out(self) -> Rows:
        """Applies the limits on length. Returns the rows that fairseq's own task leaves out too."""
        usable, samples = self.rows, self.index["samples"][self.rows]
        dropped, unnumbered = np.zeros((2, len(usable)), np.bool_)
        for is_out, reason, as_stock in self.context.settings.left_out(samples, self.context.training):
            message = f"{self.source}: {int(is_out.sum()):,} of {len(usable):,} rows are {reason}"
            dropped, unnumbered = dropped | is_out, unnumbered | (is_out & as_stock)
            if dropped.all():
                raise NoneLeft(f"{message}, and none is left")
            if is_out.any():
                logger.warning("%s, and are left out", message)
        if dropped.any():
            self.rows = usable[~dropped]
        if cropped := int((samples[~dropped] > self._longest).sum()):
            message = "%s: %s of %s rows are cropped to --max-sample-size %d"
            logger.info(message, self.source, f"{cropped:,}", f"{len(self.rows):,}", self._longest)
        return usable[unnumbered]

    def _report_transcripts(self) -> None:
        measured, rows = self.measured, self.measured.rows
        symbols, unknown = measured["symbols"][rows], measured["unknown symbols"][rows]
        if unknown.any():
            some = dict.fromkeys(self.rule.unknown_symbols(measured.manifest[int(rows[unknown.argmax()])]))
            what = f"have labels that the dictionary lacks, such as {' '.join(some):.40}"
            if 2 * unknown.sum() > symbols.sum():
                raise DataError(
                    f"{self.source}: most of its labels are not in the dictionary, such as {' '.join(some):.40}"
                )
            self.report(rows[unknown > 0], what)
        if not self.context.settings.autoregressive:
            too_fast = symbols * self.rule.sample_rate > MOST_SYMBOLS_PER_SECOND * measured["samples"][rows]
            self.report(rows[too_fast], f"have over {MOST_SYMBOLS_PER_SECOND} labels a second, more than CTC can align")

    def _load_kernels(self) -> None:
        """Forked workers inherit them."""
        labels = [np.zeros(1, np.int32)] * len(self.context.dictionaries)
        silence = np.zeros(self.rule.sample_rate, np.int16)
        both_kinds: list[Samples] = [silence, as_wave(silence)]
        for samples in both_kinds:
            self.collate([Clip(0, samples, 0, level_of(samples, True), labels, 0, {})])


def open_waveform_split(
    settings: WaveformSettings, dictionaries: Sequence[Sequence[str]], split: str, training: bool
) -> Mixture:
    """``dictionaries`` hold the symbols of each of the settings' labels."""
    if settings.task == HUBERT and settings.has_transcripts and not settings.pad_audio:
        logger.info("%s: batches are padded in spite of pad_audio, since a transcript cannot be cropped", split)
    budget = SkipBudget(settings.max_bad_rows)
    transforms = settings.transforms("train" if training else "valid" if split.startswith("train") else split)
    corruption = open_corruption(settings, budget) if training else None
    context, next_id = Context(settings, dictionaries, training, budget, corruption, transforms), 0

    def open_part(corpus: Corpus) -> WaveformStream:
        nonlocal next_id
        # Models seed masks by id, so a window's ids must not depend on which windows this process has opened.
        part = WaveformStream(context, corpus, 0 if corpus.only else next_id)
        next_id = part.next_id
        logger.info("%s: %d rows from %s", split, len(part.rows), corpus.path)
        return part

    request_of = partial(settings.request, fields=("id", "audio"))
    stream = blend(WaveformStream.name, find_split(settings.data, split), request_of, open_part, settings, training)
    check_extra_columns(settings.extra_names, manifests_of(stream), required=training)
    return Mixture(stream, training=training, budget=budget, buckets=settings.num_batch_buckets)
