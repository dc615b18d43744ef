"""How manifests are read, and noise is mixed in. Each field is a flag of every task and command that does so."""

# fairseq's omegaconf understands Optional[str], and not str | None.
# ruff: noqa: UP045

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Optional

from polyfeed.common import flag, numbers_in, require_flag, value_for_path, values_by_path
from polyfeed.corpus.mixing.corpus_list import Corpus
from polyfeed.errors import DataError
from polyfeed.manifest import FIELDS, Manifest, Request, is_option, open_request

MAX_MEASURED_ROWS = 100_000
STATED_MARGIN = 0.07  # seconds that a bucket leaves spare for a clip that is longer than its manifest states
BUCKETS_HELP = "pad each stream's batches to this many shapes, such as 32 (default: to their longest rows)"


@dataclass
class ManifestSettings:
    audio_root: Optional[str] = flag(None, "folder that relative audio paths start at (default: found out per file)")
    manifest_format: Optional[str] = flag(
        None, "format of every manifest, or PATH=FORMAT+OPTION,... (default: found out)"
    )
    manifest_encoding: Optional[str] = flag(None, "encoding of any manifest that is not UTF-8 or UTF-16, such as gbk")
    extra_columns: Optional[str] = flag(None, "comma list of the manifests' other columns to keep, such as speaker")
    max_measured_rows: int = flag(MAX_MEASURED_ROWS, "a manifest with more rows is planned from its stated durations")
    max_bad_rows: int = flag(0, "skip up to this many bad rows of a split, logging each, before stopping")
    rows_per_epoch: Optional[int] = flag(None, "an epoch is a window of about this many rows (default: all of them)")
    weigh_by: str = flag("rows", "rows or hours: what the weights and the sizes of a stream's corpora count")
    mix_temperature: float = flag(1.0, "weights, or else sizes, are raised to 1/this; above 1 favours small corpora")

    def check(self) -> None:
        for name in ("max_bad_rows", "max_measured_rows"):
            require_flag(self, name, getattr(self, name) >= 0, "at least 0")
        require_flag(self, "rows_per_epoch", self.rows_per_epoch is None or self.rows_per_epoch >= 1, "at least 1")
        require_flag(self, "weigh_by", self.weigh_by in ("rows", "hours"), "rows or hours")
        require_flag(self, "mix_temperature", self.mix_temperature > 0, "above 0")
        self._formats()

    @property
    def extra_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, map(str.strip, (self.extra_columns or "").split(",")))))

    @property
    def extra_to_copy(self) -> tuple[str, ...] | None:
        """None, for all of them, where the flag is not given. An empty flag keeps none."""
        return None if self.extra_columns is None else self.extra_names

    def request(self, source: str | Corpus, fields: Sequence[str] = FIELDS, columns: str | None = None) -> Request:
        corpus = Corpus(source) if isinstance(source, str) else source
        root, name = corpus.audio_root or self.audio_root, corpus.format or self.format_of(corpus.path)
        return Request(corpus.path, tuple(fields), columns, root, self.manifest_encoding, name, corpus.only)

    def format_of(self, path: str) -> str | None:
        return value_for_path(self._formats(), path)

    def _formats(self) -> dict[str | None, str]:
        formats = values_by_path(
            self, "manifest_format", "a format, or a comma list of PATH=FORMAT with one for each path"
        )
        name = formats.get(None, "")
        if any(map(is_option, name.split("+"))):  # or it would reach the manifests that prepare wrote
            raise DataError(f"--manifest-format {name} holds for one manifest; write PATH={name}")
        return formats


@dataclass
class NoiseSettings(ManifestSettings):
    """Of a task that can mix noise and reverberation into its audio."""

    sample_rate: int = flag(16000, "in Hz; all audio is resampled to it")
    reverb_data: Optional[str] = flag(None, "manifest of room impulse responses for training (default: none)")
    reverb_prob: float = flag(0.5, "share of clips that are reverberated, with --reverb-data")
    noise_data: Optional[str] = flag(None, "manifest of noises to add in training (default: none)")
    noise_prob: float = flag(0.5, "share of clips that get noise, with --noise-data")
    noise_snr: str = flag("5,20", "LOW,HIGH of the signal-to-noise ratio, in dB")

    def check(self) -> None:
        super().check()
        require = partial(require_flag, self)
        require("sample_rate", self.sample_rate >= 1000, "in Hz, and at least 1000")
        for name in ("reverb_prob", "noise_prob"):
            require(name, 0 <= getattr(self, name) <= 1, "from 0 to 1")
        levels = numbers_in(self.noise_snr, ",")
        require("noise_snr", len(levels) == 2 and -100 <= levels[0] <= levels[1] <= 100, "LOW,HIGH in dB, such as 5,20")

    def recordings_read(self) -> dict[str, str]:
        """The manifest of each kind that training mixes into its audio."""
        return {kind: path for kind, path in (("reverb", self.reverb_data), ("noise", self.noise_data)) if path}

    def open_recordings(self, source: str | Corpus) -> Manifest:
        """--audio-root does not apply to noises and impulse responses."""
        return open_request(replace(self.request(source, ("id", "audio")), audio_root=None))

    def snr_range(self) -> tuple[float, float]:
        low, high = numbers_in(self.noise_snr, ",")
        return float(low), float(high)
