"""The three streams: text with noised phones, audio with codes, and audio with its transcript."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polyfeed import rng
from polyfeed._faults import SkipBudget, filter_rows
from polyfeed._indexed_audio import load_indexed
from polyfeed._row_audio import count_row
from polyfeed.audio._front_end import FrontEnd
from polyfeed.errors import DataError
from polyfeed.loading.stream import Batch, Keys, Rows
from polyfeed.manifest import Row, open_manifest
from polyfeed.manifest._index import RowIndex
from polyfeed.masks._token_noise import noise_tokens
from polyfeed.speech.collate import Example, Ids, Layout, collate
from polyfeed.speech.settings import SpeechSettings
from polyfeed.text import normalise
from polyfeed.text.dictionary import BOS, EOS, UNK, digest
from polyfeed.text.encoder import TextEncoder

logger = logging.getLogger(__name__)

PHONE_PROMPT = "what does the phone say?"
AUDIO_PROMPT = "what does the audio say?"
RANDOM_PHONE_SHARE = 0.1
# MMSpeech's model runs both inputs whatever a batch holds, so the absent one is a placeholder, flagged as absent.
PLACEHOLDER_FRAMES = 8
PLACEHOLDER_PHONE, PLACEHOLDER_PHONES = 6, 3

_CODES = re.compile(r"-?\d{1,18}( *, *-?\d{1,18})*", re.ASCII)


@dataclass(frozen=True)
class Context:
    """What the streams of one split share."""

    settings: SpeechSettings
    text: TextEncoder
    front_end: FrontEnd
    training: bool
    budget: SkipBudget


def usable_samples(row: Row, front_end: FrontEnd) -> int:
    samples, fastest = count_row(row, front_end.sample_rate), max(front_end.speeds)
    if front_end.length(samples, fastest) < 1:
        raise DataError(f"{row.audio}: too short: {samples} samples give no frame at speed {fastest}")
    return samples


class _SpeechStream:
    name: str
    fields: tuple[str, ...]
    measures: tuple[str, ...]

    def __init__(self, context: Context, path: str, columns: str | None) -> None:
        self.context, self.source = context, path
        self.manifest = open_manifest(path, fields=self.fields, columns=columns, audio_root=context.settings.audio_root)
        self.index = RowIndex(self.manifest, self.measures, self._measure, self._index_settings(), context.budget)
        self.rows = self._select(self.index.rows)
        front_end = context.front_end
        shaping = [] if self.name == "text" else [str(front_end.speeds), str(front_end.stack)]
        self.fingerprint = digest([self.index.fingerprint(self.rows), *shaping])
        self.layout = self._layout()
        if "unknown phones" in self.measures:
            self._report_unknown_phones()

    def collate(self, examples: Sequence[Example]) -> Batch:
        return collate(examples, self.layout)

    def _measure(self, row: Row) -> Sequence[int]:
        raise NotImplementedError

    def _index_settings(self) -> list[object]:
        raise NotImplementedError

    def _layout(self) -> Layout:
        raise NotImplementedError

    def _select(self, rows: Rows) -> Rows:
        return rows

    def _prompt(self, question: str) -> Ids:
        return np.concatenate([[BOS], self.context.text.tokens(question), [EOS]])

    def _text_symbols(self) -> NDArray[np.bool_]:
        vocabulary = self.context.text.vocabulary
        return np.arange(len(vocabulary)) < vocabulary.first_code

    def _normalised(self, row: Row) -> str:
        text = normalise.normalise(row.text, self.context.text.lang)
        if not text:
            raise DataError(f"nothing is left of the text {row.text!r} after normalising")
        return text

    def _report_unknown_phones(self) -> None:
        unknown, total = self.index["unknown phones"][self.rows], int(self.index["phones"][self.rows].sum())
        if unknown.any():
            first = self.manifest[int(self.rows[unknown.nonzero()[0][0]])].line
            message = f"{self.source}: {unknown.sum():,} of {total:,} phones are unknown, the first on line {first}"
            if self.context.training and 2 * unknown.sum() > total:
                raise DataError(f"{message}; check --lang, --phone-dict-path and --text2phone-path")
            logger.warning("%s", message)


class TextStream(_SpeechStream):
    """Costs are in phones."""

    name = "text"
    fields = ("id", "text")
    measures = ("phones", "unknown phones", "cut")

    def costs(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        return self.largest_costs(rows)

    def largest_costs(self, rows: Rows) -> NDArray[np.int64]:
        return self.index["phones"][rows]

    def load(self, row: int, key: int) -> Example:
        entry, encoder = self.manifest[row], self.context.text
        text = self._cut(self._normalised(entry))
        phones = noise_tokens(
            encoder.phones(text),
            rng.derive(key, "phone noise"),
            share=self.context.settings.phone_mask_prob,
            mask_id=encoder.phone_set.mask,
            random_share=RANDOM_PHONE_SHARE,
            random_ids=range(UNK + 1, encoder.phone_set.mask),
        )
        silence = np.zeros((PLACEHOLDER_FRAMES, self.context.front_end.width), np.float32)
        return Example(entry.id, silence, phones, encoder.tokens(text))

    def _cut(self, text: str) -> str:
        return normalise.cut(text, self.context.text.lang, self.context.settings.max_tgt_length)

    def _measure(self, row: Row) -> Sequence[int]:
        whole = self._normalised(row)
        text = self._cut(whole)
        phones = self.context.text.phones(text)
        if not len(phones):
            raise DataError(f"the text {row.text!r} has no phones in --lang {self.context.text.lang}")
        return len(phones), int((phones == UNK).sum()), text != whole

    def _index_settings(self) -> list[object]:
        return [*self.context.text.identity, self.context.settings.max_tgt_length]

    def _select(self, rows: Rows) -> Rows:
        if cut := self.index["cut"][rows].sum():
            limit = self.context.settings.max_tgt_length
            logger.warning("%s: %d of %d rows are cut to --max-tgt-length %d", self.source, cut, len(rows), limit)
        return rows

    def _layout(self) -> Layout:
        beside_speech = self.context.training and self.context.settings.train_stage > 1
        mask_prob = 0.0 if beside_speech else None
        return Layout(self.name, self._prompt(PHONE_PROMPT), self._text_symbols(), False, mask_prob)


class _SoundStream(_SpeechStream):
    """Costs are in frames, after the speed change and stacking."""

    def __init__(self, context: Context, path: str, columns: str | None) -> None:
        super().__init__(context, path, columns)
        context.front_end.warm_up()

    def costs(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        front_end = self.context.front_end
        return front_end.length(self.index["samples"][rows], front_end.speeds_for(keys))

    def largest_costs(self, rows: Rows) -> NDArray[np.int64]:
        return self.context.front_end.length(self.index["samples"][rows], min(self.context.front_end.speeds))

    def _index_settings(self) -> list[object]:
        front_end = self.context.front_end
        return [front_end.sample_rate, max(front_end.speeds), front_end.stack]

    def _features(self, row: int, entry: Row, key: int) -> NDArray[np.float32]:
        front_end = self.context.front_end
        return front_end(load_indexed(self.source, self.index, row, entry, front_end.sample_rate), key)


class AudioStream(_SoundStream):
    name = "audio"
    fields = ("id", "audio", "codes")
    measures = ("samples", "codes")

    def load(self, row: int, key: int) -> Example:
        entry, text = self.manifest[row], self.context.text
        tokens = self._codes(entry) + text.vocabulary.first_code if entry.codes else None
        phones = np.full(PLACEHOLDER_PHONES, min(PLACEHOLDER_PHONE, text.phone_set.mask))
        return Example(entry.id, self._features(row, entry, key), phones, tokens)

    def _codes(self, row: Row) -> Ids:
        if not _CODES.fullmatch(row.codes):
            raise DataError(f"codes must be comma-separated integers, not {row.codes[:40]!r}")
        codes, size = np.array(row.codes.split(","), np.int64), self.context.text.vocabulary.audio_codes
        if (outside := codes[(codes < 0) | (codes >= size)]).size:
            raise DataError(f"the code {outside[0]} is outside 0 to {size - 1} (--audio-code-dict-size {size})")
        return codes

    def _measure(self, row: Row) -> Sequence[int]:
        return usable_samples(row, self.context.front_end), len(self._codes(row)) if row.codes else 0

    def _index_settings(self) -> list[object]:
        return [*super()._index_settings(), self.context.text.vocabulary.audio_codes]

    def _select(self, rows: Rows) -> Rows:
        if uncoded := (self.index["codes"][rows] == 0).sum():
            logger.warning("%s: %d of %d rows have no codes, and add no S2C loss", self.source, uncoded, len(rows))
        return rows

    def _layout(self) -> Layout:
        return Layout(self.name, self._prompt(AUDIO_PROMPT), None, True, self.context.settings.audio_mask_prob)


class PairStream(_SoundStream):
    name = "pair"
    fields = ("id", "audio", "text")
    measures = ("samples", "length", "phones", "unknown phones")

    def load(self, row: int, key: int) -> Example:
        entry, encoder = self.manifest[row], self.context.text
        text = self._normalised(entry)
        phones = encoder.phone_set.ctc_target(encoder.phones(text))
        return Example(entry.id, self._features(row, entry, key), phones, encoder.tokens(text))

    def _measure(self, row: Row) -> Sequence[int]:
        text = self._normalised(row)
        phones = self.context.text.phones(text)
        length = normalise.length(text, self.context.text.lang)
        return usable_samples(row, self.context.front_end), length, len(phones), int((phones == UNK).sum())

    def _index_settings(self) -> list[object]:
        return [*super()._index_settings(), *self.context.text.identity]

    def _select(self, rows: Rows) -> Rows:
        """A transcript is never cut from its audio, and evaluation keeps every row."""
        if not self.context.training:
            return rows
        limit = self.context.settings.max_tgt_length
        unit = "words" if self.context.text.lang == "en" else "characters"
        reason = f"have more {unit} than --max-tgt-length {limit}"
        return filter_rows(rows, self.index["length"][rows] <= limit, self.source, reason)

    def _layout(self) -> Layout:
        training = self.context.training
        mask_prob = self.context.settings.pair_mask_prob if training else None
        return Layout(self.name, self._prompt(AUDIO_PROMPT), self._text_symbols(), training, mask_prob)
