"""The settings of the speech task. Each field is a flag of ``unify_speech_text_task``."""

# fairseq's omegaconf understands Optional[str], and not str | None.
# ruff: noqa: UP045

import os
from dataclasses import dataclass, fields
from fractions import Fraction
from functools import partial
from typing import Any, Optional

from polyfeed.audio import FASTEST, MOST_PHASES, SLOWEST, simple_fraction
from polyfeed.common import (
    flag,
    flag_name,
    flag_type,
    numbers_in,
    read_lines,
    require_flag,
    settings_in,
    with_stored_parts,
)
from polyfeed.corpus import BUCKETS_HELP, Corpus, NoiseSettings, is_corpus_list, split_corpora
from polyfeed.errors import DataError
from polyfeed.manifest import Manifest, Request, open_request
from polyfeed.speech.moved import following_prepared, where_prepared, with_paths_followed
from polyfeed.speech.named_sets import manifests_of_split, valid_sets
from polyfeed.text import Languages, TextSettings

FLAGS_FILE = "task.flags"
FIELDS_OF = {"pair": ("id", "audio", "text"), "text": ("id", "text"), "audio": ("id", "audio", "codes")}
STREAMS = tuple(FIELDS_OF)
_FLAG_PREFIX = {"pair": "speech_text", "text": "text", "audio": "audio"}
_DEFAULT_MIX = {1: "0:1:0", 2: "1:2:4", 3: "2:1:0"}


@dataclass
class SpeechSettings(NoiseSettings, TextSettings):
    prepared: Optional[str] = flag(None, "folder from polyfeed prepare: its flags fill in those that are not given")
    text_data: Optional[str] = flag(
        None, "manifest of text, or several: a,b or with weights a:3,b:1, or a YAML of them"
    )
    audio_data: Optional[str] = flag(None, "manifest of audio, with codes or without, or several")
    speech_text_data: Optional[str] = flag(None, "manifest of audio with transcripts, or several")
    valid_data: Optional[str] = flag(
        None, "manifest for every split not named train, or NAME=MANIFEST,...: text in stage 1, otherwise pairs"
    )
    text_selected_cols: Optional[str] = flag(None, "zero-based columns of id and text, such as 0,2")
    audio_selected_cols: Optional[str] = flag(None, "zero-based columns of id, path and codes")
    speech_text_selected_cols: Optional[str] = flag(None, "zero-based columns of id, path and transcript")

    train_stage: int = flag(2, "1: text; 2: audio, text and pairs; 3: pairs and text; 4: evaluation only")
    mix_ratio: Optional[str] = flag(None, "rows of pairs:text:audio (default: 1:2:4 in stage 2, 2:1:0 in stage 3)")
    pretrain_seed: int = flag(7, "with --seed, decides the order of the data and all augmentation")

    max_tgt_length: int = flag(
        30, "in words, or characters where there are no spaces: longer text is cut, longer pairs left out"
    )
    audio_code_dict_size: int = flag(30000, "number of audio codes in the vocabulary")
    code_dict_size: int = flag(8192, "number of OFA's image codes in the vocabulary")
    num_bins: int = flag(1000, "number of OFA's location bins in the vocabulary")

    config_yaml_path: Optional[str] = flag(None, "fbank YAML with CMVN and SpecAugment (default: no transforms)")
    n_frames_per_step: int = flag(1, "stack this many 10 ms frames into one")
    speed_factors: str = flag("0.9,1.0,1.1", "speeds that training draws from; 1.0 turns speed perturbation off")
    device_front_end: bool = flag(False, "workers only decode, and features are made on the model's device")
    num_batch_buckets: int = flag(0, BUCKETS_HELP)
    phone_mask_prob: float = flag(0.3, "share of a text row's phones that are masked or replaced")
    audio_mask_prob: float = flag(0.7, "the model's span mask probability on audio-only batches")
    pair_mask_prob: float = flag(0.3, "the model's span mask probability on paired batches")

    def __post_init__(self) -> None:
        """Here a default counts as not given. A caller that knows what was typed uses ``with_prepared`` first."""
        if self.prepared is not None:
            values = settings_in(self, SpeechSettings).items()
            vars(self).update(with_prepared({k: v for k, v in values if v != getattr(SpeechSettings, k)}))

    def check(self) -> None:
        super().check()
        require = partial(require_flag, self)
        require("train_stage", self.train_stage in (1, 2, 3, 4), "1, 2, 3 or 4")
        self.check_text()
        for name in ("bpe_dir", "phone_dict_path"):
            require(name, bool(getattr(self, name)), "given (polyfeed prepare makes it)")
        for name in ("max_tgt_length", "n_frames_per_step"):
            require(name, getattr(self, name) >= 1, "at least 1")
        for name in ("audio_code_dict_size", "code_dict_size", "num_bins", "num_batch_buckets"):
            require(name, getattr(self, name) >= 0, "at least 0")
        for name in ("phone_mask_prob", "audio_mask_prob", "pair_mask_prob"):
            require(name, 0 <= getattr(self, name) <= 1, "from 0 to 1")
        speeds = numbers_in(self.speed_factors, ",")
        in_range = bool(speeds) and all(SLOWEST <= speed <= FASTEST for speed in map(float, speeds))
        require("speed_factors", in_range, f"a comma list of numbers from {SLOWEST} to {FASTEST}")
        simple = not self.device_front_end or all(simple_fraction(float(speed)) for speed in speeds)
        require("speed_factors", simple, f"fractions with a denominator up to {MOST_PHASES} for --device-front-end")
        if self.mix_ratio is not None:
            weights = numbers_in(self.mix_ratio, ":")
            # Bare, YAML reads 1:2:4 as a number in base 60.
            hint = " (in YAML, with quotes)" * (len(weights) == 1)
            require("mix_ratio", len(weights) == 3 and min(weights) >= 0, f"three numbers such as 1:2:4{hint}")

    def corpora_of(self, stream: str, split: str = "train") -> list[Corpus]:
        paths = getattr(self, data_setting(stream)) if split == "train" else manifests_of_split(self.valid_data, split)
        return split_corpora(paths) if paths else []

    def valid_splits(self) -> list[str]:
        """A name for each set of --valid-data."""
        return [name or "valid" for name in valid_sets(self.valid_data)]

    def columns_of(self, stream: str) -> str | None:
        return getattr(self, f"{_FLAG_PREFIX[stream]}_selected_cols")

    def request_of(self, stream: str, source: str | Corpus) -> Request:
        return self.request(source, FIELDS_OF[stream], self.columns_of(stream))

    def open(self, stream: str, source: str | Corpus) -> Manifest:
        return open_request(self.request_of(stream, source))

    def languages_by_path(self) -> dict[str | None, Languages]:
        """With those of any YAML of corpora, for the paths that --lang does not name."""
        lists = (self.text_data, self.audio_data, self.speech_text_data, *valid_sets(self.valid_data).values())
        corpora = [corpus for path in lists if path and is_corpus_list(path) for corpus in split_corpora(path)]
        listed: dict[str | None, Languages] = {
            os.path.realpath(each.path): Languages.parse(each.lang) for each in corpora if each.lang
        }
        return listed | super().languages_by_path()

    def speeds(self) -> tuple[float, ...]:
        return tuple(map(float, numbers_in(self.speed_factors, ",")))

    def recordings_read(self) -> dict[str, str]:
        return super().recordings_read() if self.train_stage > 1 else {}

    def mix(self) -> dict[str, Fraction]:
        return dict(zip(STREAMS, numbers_in(self.mix_ratio or _DEFAULT_MIX[self.train_stage], ":"), strict=True))


def data_setting(stream: str, split: str = "train") -> str:
    """The name of the setting that holds the stream's manifests."""
    return f"{_FLAG_PREFIX[stream]}_data" if split == "train" else "valid_data"


def with_prepared(given: dict[str, Any]) -> dict[str, Any]:
    """``given``, by field, with the flags of its ``prepared`` folder for the fields that it lacks."""
    if given.get("prepared") is None:
        return given
    stored, now = _prepared_settings(given["prepared"]), os.path.abspath(given["prepared"])
    if (then := where_prepared(stored)) and os.path.realpath(then) != os.path.realpath(now):
        stored = with_paths_followed(stored, following_prepared(then, now))
    merged = stored | given | {"prepared": None}  # so that a copy, or a checkpoint, does not read the folder again
    for name in stored.keys() & {"manifest_format", "lang"}:
        merged[name] = with_stored_parts(given.get(name), stored[name])
    return merged


def made_in(folder: str) -> str | None:
    """Where ``prepare`` made this folder, if it did."""
    return where_prepared(_prepared_settings(folder)) if os.path.isfile(os.path.join(folder, FLAGS_FILE)) else None


def _prepared_settings(folder: str) -> dict[str, Any]:
    path = os.path.abspath(os.path.join(folder, FLAGS_FILE))
    if not os.path.isfile(path):
        raise DataError(f"--prepared must be a folder that polyfeed prepare made, and there is no {path}")
    known = {flag_name(field.name): field for field in fields(SpeechSettings) if field.name != "prepared"}
    settings: dict[str, Any] = {}
    for number, line in read_lines(path):
        name, equals, text = line.strip(" \t").partition("=")
        try:
            field = known[name]
            kind = flag_type(field)
            if bool(equals) == (kind is bool):
                raise ValueError
            settings[field.name] = kind(text) if equals else True
        except (KeyError, ValueError):
            raise DataError(f"{path}, line {number}: expected a --flag=value of the task, not {line!r}") from None
    return settings
