"""The streams: text with noised phones, audio with codes, audio with its transcript, and audio to transcribe."""

import logging
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyfeed import rng
from polyfeed.audio import Deferred, Features, FrontEnd
from polyfeed.common import Booleans, Integers, SkipBudget, filter_rows
from polyfeed.corpus import (
    STATED_MARGIN,
    AudioLength,
    Corpus,
    Index,
    LabelLengths,
    ManifestStream,
    Measure,
    RecordingStream,
)
from polyfeed.errors import NoneLeft
from polyfeed.loading import TARGET, Batch, Keys, Rows, Shape
from polyfeed.manifest import Manifest, Row
from polyfeed.masks import noise_tokens
from polyfeed.speech.code_rule import Codes, split_codes
from polyfeed.speech.collate import PHONES, Collater, Example
from polyfeed.speech.rules import ONLY_TAGS, Sentence, Transcript, encoder_steps, tags_report, unknown_phones_report
from polyfeed.speech.settings import SpeechSettings
from polyfeed.text import BOS, EOS, UNK, TextEncoder, digest, length_unit

logger = logging.getLogger(__name__)

PHONE_PROMPT = "what does the phone say?"
AUDIO_PROMPT = "what does the audio say?"
RANDOM_PHONE_SHARE = 0.1
# MMSpeech's model runs both inputs whatever a batch holds, so the absent one is a placeholder, flagged as absent.
PLACEHOLDER_FRAMES = 8
PLACEHOLDER_PHONE, PLACEHOLDER_PHONES = 6, 3
_INFEASIBLE = "are infeasible for CTC at the fastest speed, with more phones than steps, and add no phone loss then"


@dataclass(frozen=True)
class Context:
    """What the streams of one split share."""

    settings: SpeechSettings
    text: TextEncoder
    front_end: FrontEnd
    training: bool
    budget: SkipBudget

    def collater(self, stream: str, mask: bool, mask_prob: float | None) -> Collater:
        vocabulary = self.text.vocabulary
        question = self.text.tokens(PHONE_PROMPT if stream == "text" else AUDIO_PROMPT)
        allowed = None if stream == "audio" else np.arange(len(vocabulary)) < vocabulary.first_code
        prompt = np.concatenate([[BOS], question, [EOS]])
        return Collater(stream, self.front_end, prompt, allowed, mask, mask_prob, self.settings.extra_names)

    def report_text(self, source: str, index: Index, rows: Rows) -> None:
        unknown = unknown_phones_report(source, index, rows, self.training)
        for message in filter(None, (unknown, tags_report(source, index, self.settings.keep_tags))):
            logger.warning("%s", message)


def _without_rows_of_tags(rows: Rows, has_words: Booleans, source: str) -> Rows:
    if not has_words.any():
        raise NoneLeft(f"{source}: every row holds nothing but tags")
    if has_words.all():
        return rows
    logger.warning("%s: %d of %d rows hold nothing but tags and are left out", source, (~has_words).sum(), len(rows))
    return rows[has_words]


def _within_the_limit(rows: Rows, fit: Booleans, rule: Sentence | Transcript, corpus: Corpus) -> Rows:
    reason = f"have more {length_unit(rule.languages.fixed)} than --max-tgt-length {rule.limit}"
    if not len(rows := filter_rows(rows, fit, corpus.path, reason, of_a_window=corpus.only is not None)):
        raise NoneLeft(f"{corpus.path}: no row is within --max-tgt-length")
    return rows


class _SpeechStream(ManifestStream):
    collater: Collater
    labels: LabelLengths | None = None

    def label_lengths(self, rows: Rows) -> dict[str, Integers]:
        return self.labels(rows) if self.labels else {}

    def collate_to(self, examples: Sequence[Example], shape: Shape) -> Batch:
        return self.collater(examples, shape)


class TextStream(_SpeechStream):
    """Costs are in phones."""

    name = "text"

    def __init__(self, context: Context, corpus: Corpus) -> None:
        settings, limit, path = context.settings, context.settings.max_tgt_length, corpus.path
        self.context, self.rule = context, Sentence(context.text, settings.languages_of(path), limit)
        self.rule.warn_of_doubts(manifest := settings.open(self.name, corpus))
        super().__init__(path, Index(manifest, [self.rule], context.budget))
        self.rows = _within_the_limit(self.rows, self.index["too long"][self.rows] == 0, self.rule, corpus)
        self.rows = _without_rows_of_tags(self.rows, self.index["phones"][self.rows] > 0, path)
        self.fingerprint = digest([self.index.fingerprint(self.rows), *context.text.marks(self.rule.languages)])
        if cut := self.index["cut"][self.rows].sum():
            logger.warning("%s: %d of %d rows are cut to --max-tgt-length %d", path, cut, len(self.rows), limit)
        context.report_text(path, self.index, self.rows)
        beside_speech = context.training and settings.train_stage > 1
        self.collater = context.collater(self.name, False, 0.0 if beside_speech else None)
        self.labels = LabelLengths(manifest, [TARGET], self._count_labels, [self.name, *self.rule.settings])

    def largest_costs(self, rows: Rows) -> Integers:
        return self.index["phones"][rows]

    def example(self, number: int, row: Row, key: int) -> Example:
        encoder, spelling = self.context.text, self.rule.spell(row)
        phones = noise_tokens(
            spelling.phones,
            rng.derive(key, "phone noise"),
            share=self.context.settings.phone_mask_prob,
            mask_id=encoder.phone_set.mask,
            random_share=RANDOM_PHONE_SHARE,
            random_ids=range(UNK + 1, encoder.phone_set.mask),
        )
        silence = np.zeros((PLACEHOLDER_FRAMES, self.context.front_end.width), np.float32)
        return Example(row.id, silence, phones, encoder.tokens(spelling.text), row.extra)

    def _count_labels(self, row: Row) -> list[int]:
        return [len(self.context.text.tokens(self.rule.written(row).text)) + 1]


class _SoundStream(RecordingStream, _SpeechStream):
    """Costs are in frames, after the speed change and stacking."""

    def __init__(
        self, context: Context, path: str, manifest: Manifest, rules: Sequence[Measure], marks: Sequence[str] = ()
    ) -> None:
        self.context, settings, front_end = context, context.settings, context.front_end
        length = AudioLength(front_end.sample_rate, front_end)
        super().__init__(path, manifest, length, context.budget, rules, settings.max_measured_rows)
        self.rows = self._rows_kept()
        shaping = [str(front_end.speeds), str(front_end.stack), *front_end.framing, *marks]
        self.fingerprint = self.marked(digest([self.index.fingerprint(self.rows), *shaping]))
        front_end.warm_up()

    def costs(self, rows: Rows, keys: Keys) -> Integers:
        return self.frames(rows, self.context.front_end.speeds_for(keys))

    def largest_costs(self, rows: Rows) -> Integers:
        return self.frames(rows, min(self.context.front_end.speeds))

    def with_margin(self, costs: Integers) -> Integers:
        front_end = self.context.front_end
        frames_a_second = int(front_end.length(front_end.sample_rate, min(front_end.speeds)))
        return costs + math.ceil(STATED_MARGIN * frames_a_second) if self.index.stated else costs

    def _rows_kept(self) -> Rows:
        return self.rows

    def _no_phones(self) -> Integers:
        return np.full(PLACEHOLDER_PHONES, min(PLACEHOLDER_PHONE, self.context.text.phone_set.mask))

    def _features(self, number: int, row: Row, key: int) -> Features | Deferred:
        sound, front_end = self.sound(number, row), self.context.front_end
        return front_end.from_features(sound, key) if sound.ndim == 2 else front_end.defer(sound, key, row.id)


class CodeStream(_SoundStream):
    name = "audio"

    def __init__(self, context: Context, corpus: Corpus) -> None:
        self.rule, path = Codes(context.text.vocabulary.audio_codes), corpus.path
        super().__init__(context, path, context.settings.open(self.name, corpus), [self.rule])
        if uncoded := (self.index["codes"][self.rows] == 0).sum():
            logger.warning("%s: %d of %d rows have no codes, and add no S2C loss", path, uncoded, len(self.rows))
        self.collater = context.collater(self.name, True, context.settings.audio_mask_prob)
        self.labels = LabelLengths(self.manifest, [TARGET], self._count_labels, [self.name])

    def example(self, number: int, row: Row, key: int) -> Example:
        tokens = self.rule.parse(row) + self.context.text.vocabulary.first_code if row.codes else None
        return Example(row.id, self._features(number, row, key), self._no_phones(), tokens, row.extra)

    def _count_labels(self, row: Row) -> list[int]:
        return [len(split_codes(row.codes)) + 1]


class UntranscribedStream(_SoundStream):
    """Its batches are those of pairs in evaluation, without targets."""

    name = "pair"

    def __init__(self, context: Context, source: str, manifest: Manifest) -> None:
        super().__init__(context, source, manifest, [])
        self.collater = context.collater(self.name, False, None)

    def example(self, number: int, row: Row, key: int) -> Example:
        return Example(row.id, self._features(number, row, key), self._no_phones(), None, row.extra)


class PairStream(_SoundStream):
    name = "pair"

    def __init__(self, context: Context, corpus: Corpus) -> None:
        settings, training, path = context.settings, context.training, corpus.path
        languages, limit = settings.languages_of(path), settings.max_tgt_length if training else sys.maxsize
        self.rule, self._corpus = Transcript(context.text, languages, limit, training), corpus
        self.rule.warn_of_doubts(manifest := settings.open(self.name, corpus))
        super().__init__(context, path, manifest, [self.rule], context.text.marks(languages))
        looked_at = self.measured.rows if self.index.stated else self.rows
        context.report_text(path, self.measured, looked_at)
        if training:
            steps = encoder_steps(self.frames(looked_at, max(context.front_end.speeds), self.measured))
            self.report(looked_at[self.measured["ctc steps"][looked_at] > steps], _INFEASIBLE)
        self.collater = context.collater(self.name, training, settings.pair_mask_prob if training else None)
        self.labels = LabelLengths(manifest, [TARGET, PHONES], self._count_labels, [self.name, *self.rule.settings])

    def example(self, number: int, row: Row, key: int) -> Example:
        encoder, spelling = self.context.text, self.rule.spell(row)
        phones = encoder.phone_set.ctc_target(spelling.phones)
        return Example(row.id, self._features(number, row, key), phones, encoder.tokens(spelling.text), row.extra)

    def _count_labels(self, row: Row) -> list[int]:
        encoder, spelling = self.context.text, self.rule.spell(row)
        return [len(encoder.tokens(spelling.text)) + 1, len(encoder.phone_set.ctc_target(spelling.phones))]

    def _rows_kept(self) -> Rows:
        rows, lengths = self.rows, self.index["length"]
        if self.context.training:
            rows = _without_rows_of_tags(rows, (lengths != ONLY_TAGS)[rows], self.source)
        return _within_the_limit(rows, (lengths <= self.rule.limit)[rows], self.rule, self._corpus)
