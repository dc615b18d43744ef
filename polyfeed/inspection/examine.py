"""All that is wrong or odd about one row. A fault stops training; with a warning it goes on."""

import sys
from collections import Counter
from dataclasses import dataclass, field

from polyfeed.audio import holds_features
from polyfeed.corpus import RECORDING_RULES, AudioLength, Length, first_microphone, stated_seconds
from polyfeed.errors import DataError
from polyfeed.inspection.levels import Levels, measure_levels
from polyfeed.inspection.run import Run
from polyfeed.inspection.spelling import Speller
from polyfeed.manifest import Row
from polyfeed.masked_audio import Collater
from polyfeed.speech import Codes, Sentence, TextRule, Transcript, encoder_steps
from polyfeed.text import length_unit
from polyfeed.waveform import MOST_SYMBOLS_PER_SECOND, LabelRule, WaveformStream

FAULT = "fault"
# The keys are in the JSON report.
WARNINGS = {
    "duration_gap": "far from the stated duration",
    "clipped": "clipped",
    "silent": "silent",
    "channels_cancel": "channels cancel in the mix",
    "unknown_symbols": "unknown phones or tokens",
    "tags": "tags, which have no phones",
    "ctc_infeasible": "infeasible for CTC",
    "speaking_rate": "an implausible speaking rate",
    "no_codes": "no codes, so no S2C loss",
    "dropped": "left out by a limit",
    "cut": "cut to a limit",
}
_MOST_CLIPPED, _MOST_SILENT = 0.001, 0.9
_LEAST_MIXED_POWER = 0.25  # -6 dB
# Speech has 10 to 15 phones a second, and spelling aloud about 4. A clip may have some silence round it.
_FEWEST_PHONES_A_SECOND, _MOST_PHONES_A_SECOND, _SPARE_SECONDS = 2.5, 25, 3


@dataclass
class Verdict:
    remarks: list[tuple[str, str]] = field(default_factory=list)  # FAULT or a key of WARNINGS, and the cause
    levels: Levels | None = None
    length: int | None = None  # of the text, in words or characters
    counts: Counter[str] = field(default_factory=Counter)  # of phones and tokens
    unknown_symbols: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    ctc_steps: int = 0

    def add(self, kind: str, cause: str) -> None:
        self.remarks.append((kind, cause))

    def drop(self, cause: str) -> None:
        """A row is counted as left out once, whatever the number of causes."""
        if "dropped" not in dict(self.remarks):
            self.add("dropped", cause)

    @property
    def usable(self) -> bool:
        return all(kind != FAULT for kind, _ in self.remarks)


class Examiner:
    """Holds a row to the rules that training has for one stream, and decodes its audio in full."""

    def __init__(
        self, run: Run, stream: str, training: bool, speller: Speller | None, labels: LabelRule | None = None
    ) -> None:
        self.stream, self.front_end = stream, run.front_end("train" if training else "valid")
        self._run, self._training, self.speller, self._labels = run, training, speller, labels
        self._limits = run.trainer.limits if training and run.trainer.has_limits else None
        # The frames that a row takes up in a batch.
        self.padded = Collater(run.settings.completed()).padded_length if run.is_masked_audio else int

    def __call__(self, row: Row) -> Verdict:
        verdict = Verdict()
        parts = {"pair": (self._text, self._audio), "text": (self._text,), "audio": (self._codes, self._audio)}
        parts |= dict.fromkeys(RECORDING_RULES, (self._recording,)) | {WaveformStream.name: (self._waveform,)}
        for examine in parts.get(self.stream, (self._audio,)):
            try:
                examine(row, verdict)
            except DataError as error:
                verdict.add(FAULT, str(error))
        return verdict

    def text_rule(self) -> TextRule:
        settings, speller = self._run.settings, self.speller
        assert speller is not None
        # A manifest by itself is held to no limit that was not named.
        limit = settings.max_tgt_length if settings.bpe_dir or "max_tgt_length" in self._run.given else sys.maxsize
        if self.stream == "text":
            return Sentence(speller.encoder, speller.languages, limit)
        return Transcript(speller.encoder, speller.languages, limit, self._training)

    def _text(self, row: Row, verdict: Verdict) -> None:
        assert self.speller is not None
        rule = self.text_rule()
        spelling = rule.spell(row)
        verdict.length, verdict.tags = spelling.length, spelling.tags
        may_be_dropped = self.stream == "text" or self._training
        if spelling.length > rule.limit and may_be_dropped:
            cause = f"{spelling.length} {length_unit(spelling.language)}, over --max-tgt-length {rule.limit}"
            verdict.add("cut" if rule.cuts(spelling.language) else "dropped", cause)
        if spelling.tags:
            is_out = may_be_dropped and not (len(spelling.phones) if self.stream == "text" else spelling.text)
            verdict.add("tags", " ".join(spelling.tags) + ", and nothing else, so the row is left out" * is_out)
        verdict.counts, verdict.unknown_symbols = counts, symbols = self.speller(spelling)
        if counts["unknown_phones"] or counts["unknown_tokens"]:
            shares = [f"{counts[f'unknown_{u}']} of {counts[u]} {u}" for u in ("phones", "tokens") if counts[u]]
            verdict.add("unknown_symbols", f"{' and '.join(shares)} are unknown: {' '.join(dict.fromkeys(symbols))}")
        self._hold_to_max_targets(counts["tokens"] + 1, verdict)
        if isinstance(rule, Transcript):
            verdict.ctc_steps = rule.ctc_steps(spelling)
        else:
            self._hold_to_max_tokens(len(spelling.phones), "phones", verdict)

    def _codes(self, row: Row, verdict: Verdict) -> None:
        (codes,) = Codes(self._run.settings.audio_code_dict_size)(row)
        if not codes:
            verdict.add("no_codes", "no codes")
        self._hold_to_max_targets(codes + 1, verdict)

    def _audio(self, row: Row, verdict: Verdict) -> None:
        front_end, fastest = self.front_end, max(self.front_end.speeds)
        rule = AudioLength(front_end.sample_rate, front_end)
        if holds_features(row.audio):
            if self._run.on_device:
                raise DataError(f"{row.audio}: is stored features, which --device-front-end cannot take")
            fewest = most = rule(row).samples // front_end.stack
            rule.read(row)
            supply = f"{fewest} frames"
        else:
            length, levels = _decoded(row, rule, verdict)
            fewest, most = (int(front_end.length(length.samples, pick(front_end.speeds))) for pick in (max, min))
            supply = f"{levels.seconds:.2f} s at speed {fastest}"
        if self._training and verdict.ctc_steps > encoder_steps(fewest):
            need = f"{verdict.counts['phones']} phones need {verdict.ctc_steps} encoder steps"
            verdict.add("ctc_infeasible", f"{need}, and {supply} give {encoder_steps(fewest)}")
        elif verdict.levels:
            _hold_to_speaking_rates(verdict, verdict.levels.seconds)
        if self._run.is_masked_audio and most > (limit := self._run.settings.target_length):
            verdict.add("cut", f"{most} frames, over --target-length {limit}")
            most = limit
        self._hold_to_max_tokens(self.padded(most), "frames", verdict)

    def _waveform(self, row: Row, verdict: Verdict) -> None:
        settings, rule = self._run.settings, self._labels
        length = AudioLength(settings.sample_rate)
        if holds_features(row.audio):
            length(row)
        samples = _decoded(row, length, verdict)[0].samples
        if rule:
            symbols = sum(map(len, rule.transcripts(rule.encode(row, samples))))
            if unknown := rule.unknown_symbols(row):
                verdict.add("unknown_symbols", f"{len(unknown)} labels are unknown: {' '.join(dict.fromkeys(unknown))}")
            if not settings.autoregressive and symbols * settings.sample_rate > MOST_SYMBOLS_PER_SECOND * samples:
                verdict.add("ctc_infeasible", f"{symbols} labels in {samples / settings.sample_rate:.2f} s")
        if reasons := [reason for is_out, reason, _ in settings.left_out(samples, self._training) if is_out]:
            verdict.add("dropped", f"{samples} samples, {reasons[0]}")
        elif samples > settings.longest_crop:
            verdict.add("cut", f"{samples} samples, over --max-sample-size {settings.longest_crop}")
        self._hold_to_max_tokens(min(samples, settings.longest_crop), "samples", verdict)
        if rule and settings.has_transcripts:
            self._hold_to_max_targets(rule.longest_transcript(row) + settings.autoregressive, verdict)

    def _recording(self, row: Row, verdict: Verdict) -> None:
        """A noise or an impulse response may be brief, loud or nearly silent."""
        RECORDING_RULES[self.stream](self.front_end.sample_rate)(row)
        verdict.levels = measure_levels(first_microphone(row))

    def _hold_to_max_tokens(self, cost: int, unit: str, verdict: Verdict) -> None:
        if (limits := self._limits) and limits.max_tokens and (counted := limits.counted(cost)) > limits.max_tokens:
            as_counted = f", which count as {counted}" * (counted != cost)
            verdict.drop(f"{cost} {unit}{as_counted}, over --max-tokens {limits.max_tokens}")

    def _hold_to_max_targets(self, targets: int, verdict: Verdict) -> None:
        if (limit := self._limits and self._limits.max_target_tokens) and targets > limit:
            verdict.drop(f"{targets} targets, over --max-target-tokens {limit}")


def _hold_to_speaking_rates(verdict: Verdict, seconds: float) -> None:
    """One unknown phone may stand for a whole word, so a row that has any is not called slow."""
    phones = verdict.counts["phones"]
    is_slow = phones < _FEWEST_PHONES_A_SECOND * (seconds - _SPARE_SECONDS) and not verdict.counts["unknown_phones"]
    if phones and (is_slow or phones > _MOST_PHONES_A_SECOND * seconds):
        cause = f"{phones} phones in {seconds:.2f} s, or {phones / seconds:.1f} a second"
        verdict.add("speaking_rate", f"{cause}; the transcript may {'lack' if is_slow else 'have more'} words")


def _decoded(row: Row, rule: AudioLength, verdict: Verdict) -> tuple[Length, Levels]:
    levels = verdict.levels = measure_levels(row)
    length = rule.of_audio(row, levels.samples, levels.rate)
    if length.gap:
        stated = stated_seconds(row, levels.rate)
        verdict.add("duration_gap", f"stated as {stated:.2f} s, and decodes to {levels.seconds:.2f} s")
    if levels.clipped > _MOST_CLIPPED:
        verdict.add("clipped", f"{levels.clipped:.1%} of the samples are stuck at full scale")
    if levels.silent > _MOST_SILENT:
        verdict.add("silent", f"{levels.silent:.0%} of the clip is below -60 dBFS")
    if levels.mixed_power < _LEAST_MIXED_POWER:
        lost = f"{1 - levels.mixed_power:.0%} of the sound is lost where its {levels.channels} channels are mixed"
        verdict.add("channels_cancel", f"{lost}; pick one with a channel column")
    return length, levels
