"""All that is wrong or odd about one row. A fault stops training; with a warning it goes on."""

import re
from dataclasses import dataclass, field, replace

from polyfeed.audio._front_end import FrontEnd
from polyfeed.audio._stored_features import holds_features, read_features
from polyfeed.errors import DataError
from polyfeed.inspection.levels import Levels, measure_levels
from polyfeed.inspection.run import Run
from polyfeed.inspection.span_masks import encoder_steps
from polyfeed.inspection.spelling import Speller, Spelt
from polyfeed.manifest import Row
from polyfeed.text import normalise

FAULT = "fault"
# The keys are in the JSON report.
WARNINGS = {
    "duration_gap": "far from the stated duration",
    "clipped": "clipped",
    "silent": "silent",
    "unknown_symbols": "unknown phones or tokens",
    "ctc_infeasible": "infeasible for CTC, so no phone loss",
    "no_codes": "no codes, so no S2C loss",
    "dropped": "left out by a limit",
    "cut": "cut to a limit",
}
_MOST_CLIPPED, _MOST_SILENT = 0.001, 0.9
# A gap is large from a tenth of the clip, within these seconds: codecs pad a clip by up to some 60 ms.
_SMALL_GAP, _LARGE_GAP = 0.07, 0.5
_INTEGER = re.compile(r" *-?\d{1,18} *", re.ASCII)


@dataclass
class Verdict:
    remarks: list[tuple[str, str]] = field(default_factory=list)  # FAULT or a key of WARNINGS, and the cause
    levels: Levels | None = None
    length: int | None = None  # of the text, in words or characters
    spelt: Spelt | None = None

    def add(self, kind: str, cause: str) -> None:
        self.remarks.append((kind, cause))

    @property
    def usable(self) -> bool:
        return all(kind != FAULT for kind, _ in self.remarks)


@dataclass(frozen=True)
class Examiner:
    """Holds a row to the rules of one stream."""

    stream: str
    training: bool
    front_end: FrontEnd
    max_tokens: int | None
    speller: Speller | None = None
    max_length: int | None = None
    audio_codes: int = 0
    crop: int | None = None  # in frames, as is the next
    padded_to: int = 1

    @classmethod
    def of(cls, run: Run, stream: str, training: bool, speller: Speller | None) -> "Examiner":
        front_end = run.front_end("train" if training else "valid")
        plain = cls(stream, training, front_end, run.trainer.max_tokens if training else None)
        if run.is_masked_audio:
            settings = run.settings.completed()
            unit = settings.target_length if settings.mask_type == "block2d" else settings.cell_frames
            return replace(plain, crop=settings.target_length, padded_to=unit)
        # A manifest by itself is held to no limit that was not named.
        limited = run.settings.bpe_dir or "max_tgt_length" in run.given
        max_length = run.settings.max_tgt_length if limited else None
        return replace(plain, speller=speller, max_length=max_length, audio_codes=run.settings.audio_code_dict_size)

    def __call__(self, row: Row) -> Verdict:
        verdict = Verdict()
        parts = {"pair": (self._text, self._audio), "text": (self._text,), "audio": (self._codes, self._audio)}
        for examine in parts.get(self.stream, (self._audio,)):
            try:
                examine(row, verdict)
            except DataError as error:
                verdict.add(FAULT, str(error))
        return verdict

    def _text(self, row: Row, verdict: Verdict) -> None:
        lang = self.speller.lang if self.speller else "en"
        text = normalise.normalise(row.text, lang)
        if not text:
            raise DataError(f"normalising leaves nothing of the text {row.text!r}")
        verdict.length = normalise.length(text, lang)
        if self.max_length and verdict.length > self.max_length:
            cause = f"{verdict.length} {length_unit(lang)}, over --max-tgt-length {self.max_length}"
            if self.stream == "text":
                text = normalise.cut(text, lang, self.max_length)
                verdict.add("cut", cause)
            elif self.training:
                verdict.add("dropped", cause)
        if self.speller is None:
            return
        spelt = verdict.spelt = self.speller(text)
        if spelt.unknown_phones or spelt.unknown_tokens:
            counts = f"{spelt.unknown_phones} of {spelt.phones} phones"
            counts += f" and {spelt.unknown_tokens} of {spelt.tokens} tokens" * bool(spelt.tokens)
            verdict.add("unknown_symbols", f"{counts} are unknown: {' '.join(dict.fromkeys(spelt.unknown_symbols))}")
        if self.stream == "text":
            if not spelt.phones:
                raise DataError(f"--lang {lang} finds no phones in the text {row.text!r}")
            self._hold_to_max_tokens(spelt.phones, "phones", verdict)

    def _codes(self, row: Row, verdict: Verdict) -> None:
        if not row.codes:
            verdict.add("no_codes", "no codes")
            return
        cells = row.codes.split(",")
        if not all(map(_INTEGER.fullmatch, cells)):
            raise DataError(f"the codes {row.codes[:40]!r} are not comma-separated integers")
        for code in map(int, cells):
            if not 0 <= code < self.audio_codes:
                raise DataError(f"the code {code} does not fit --audio-code-dict-size {self.audio_codes}")

    def _audio(self, row: Row, verdict: Verdict) -> None:
        if holds_features(row.audio):
            frames = len(read_features(row.audio, self.front_end.config.bins)) // self.front_end.stack
            if frames < 1:
                raise DataError(f"{row.audio}: too short for one frame")
            return self._hold_to_max_tokens(min(frames, self.crop or frames), "frames", verdict)
        levels = verdict.levels = measure_levels(row)
        samples, speeds = levels.samples_at(self.front_end.sample_rate), self.front_end.speeds
        fewest, most = (int(self.front_end.length(samples, speed)) for speed in (max(speeds), min(speeds)))
        if fewest < 1:
            raise DataError(f"{row.audio}: too short: {samples} samples make no frame at speed {max(speeds)}")

        allowed_gap = min(max(levels.seconds / 10, _SMALL_GAP), _LARGE_GAP)
        if row.duration is not None and abs(row.duration - levels.seconds) > allowed_gap:
            verdict.add("duration_gap", f"stated as {row.duration:.2f} s, and decodes to {levels.seconds:.2f} s")
        if levels.clipped > _MOST_CLIPPED:
            verdict.add("clipped", f"{levels.clipped:.1%} of the samples are stuck at full scale")
        if levels.silent > _MOST_SILENT:
            verdict.add("silent", f"{levels.silent:.0%} of the clip is below -60 dBFS")
        if self.training and verdict.spelt and verdict.spelt.ctc_steps > encoder_steps(fewest):
            need = f"{verdict.spelt.phones} phones need {verdict.spelt.ctc_steps} encoder steps"
            supply = f"{levels.seconds:.2f} s at speed {max(speeds)} give {encoder_steps(fewest)}"
            verdict.add("ctc_infeasible", f"{need}, and {supply}")
        if self.crop and most > self.crop:
            verdict.add("cut", f"{most} frames, over --target-length {self.crop}")
            most = self.crop
        self._hold_to_max_tokens(most + -most % self.padded_to, "frames", verdict)

    def _hold_to_max_tokens(self, cost: int, unit: str, verdict: Verdict) -> None:
        if self.max_tokens and cost > self.max_tokens and "dropped" not in dict(verdict.remarks):
            verdict.add("dropped", f"{cost} {unit}, over --max-tokens {self.max_tokens}")


def length_unit(lang: str | None) -> str:
    return "characters" if lang == "zh" else "words"
