"""The settings of the waveform tasks: the keys of fairseq's own tasks, and those that polyfeed adds."""

# fairseq's omegaconf understands Optional[str], and not str | None.
# ruff: noqa: UP045

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Optional

from polyfeed.audio import ConvLayers, FeatureConfig, read_feature_config
from polyfeed.common import flag, flag_name, numbers_in, require_flag, settings_in
from polyfeed.corpus import BUCKETS_HELP, NoiseSettings
from polyfeed.errors import DataError

PRETRAINING, FINETUNING, HUBERT = WAVEFORM_TASKS = (
    "polyfeed_audio_pretraining",
    "polyfeed_audio_finetuning",
    "polyfeed_hubert_pretraining",
)
TRANSCRIPT = -1.0  # fairseq's label rate for labels that belong to a whole row

_FOR_TPUS = "it serves TPUs; on a GPU the model draws its own masks"
_WEIGHTS = "weigh the corpora in the split's name, as in --train-subset a:3,b:1"
# The stock tasks' keys that are refused, each with the one value that is accepted, and the reason.
REFUSED: dict[str, tuple[Any, str]] = {
    "binarized_dataset": (False, "give the manifest that was binarised; one of any size is indexed on disk"),
    "precompute_mask_indices": (False, _FOR_TPUS),
    "inferred_w2v_config": (None, _FOR_TPUS),
    "tpu": (False, "the loader serves GPUs and CPUs"),
    "multi_corpus_keys": (None, _WEIGHTS),
    "multi_corpus_sampling_weights": (None, _WEIGHTS),
    "rebuild_batches": (True, "batches are made anew for each epoch"),
    "subsample": (1, "list the rows to use in a manifest of their own"),
    "post_save_script": (None, "no config makes polyfeed run a command"),
}


def split_names(text: str) -> list[str]:
    """Of km,ltr or ["km", "ltr"]."""
    return re.findall(r"[^\s,'\"\[\]()]+", text)


@dataclass
class AddedSettings(NoiseSettings):
    """What polyfeed's tasks take beyond the stock tasks' keys."""

    config_yaml_path: Optional[str] = flag(None, "YAML that lists waveform_transforms (default: none)")


@dataclass
class WaveformSettings(AddedSettings):
    """The keys of all three stock tasks, with their meanings. Each task has only some of them."""

    task: str = PRETRAINING
    data: str = ""
    normalize: bool = flag(False, "each clip gets a mean of 0 and a variance of 1, before it is cropped")
    max_sample_size: Optional[int] = flag(None, "in samples; longer clips are cropped")
    min_sample_size: Optional[int] = flag(None, "in samples; shorter clips are left out")
    max_keep_size: Optional[int] = flag(None, "in samples; longer clips are left out")
    enable_padding: bool = flag(False, "pad a batch to its longest clip, and do not crop it to its shortest")
    pad_audio: bool = flag(False, "HuBERT's name for --enable-padding")
    random_crop: bool = flag(True, "as a flag, it turns random crops off: they then start with the clip")
    num_batch_buckets: int = flag(0, BUCKETS_HELP)
    labels: Any = flag(None, "suffix of the files of labels, or for HuBERT a list of them")
    label_dir: Optional[str] = flag(None, "folder of the labels and their dictionaries (default: the data's)")
    label_rate: float = flag(TRANSCRIPT, "labels in a second, or -1 for transcripts")
    label_rates: Optional[str] = flag(None, "comma list with a rate for each of --labels, where they differ")
    target_dictionary: Optional[str] = flag(None, "folder of the dictionary, if it is not beside the labels")
    single_target: bool = flag(False, "a batch has the first labels alone, as its target")
    autoregressive: bool = flag(False, "a batch has prev_output_tokens, and its targets end in EOS")
    precompute_mask_config: Optional[Mapping[str, Any]] = None

    def check(self) -> None:
        super().check()
        require = partial(require_flag, self)
        require("data", bool(self.data), "the folder with a manifest for each split")
        for name in ("max_sample_size", "max_keep_size"):
            require(name, getattr(self, name) is None or getattr(self, name) >= 1, "at least 1")
        require("labels", bool(self.label_names) or self.task == PRETRAINING, "given, such as ltr or km")
        require(
            "enable_padding", not (self.enable_padding and self.task == HUBERT), "left out for HuBERT: use pad_audio"
        )
        require("num_batch_buckets", self.num_batch_buckets >= 0, "at least 0")
        padding = "--pad-audio" if self.task == HUBERT else "--enable-padding"
        require("num_batch_buckets", self.pads or not self.num_batch_buckets, f"0 without {padding}")
        name = "label_rate" if self.label_rates is None else "label_rates"
        require(name, len(self.rates) == len(self.label_names), f"a number for each of {self.label_names}")
        require(name, all(rate > 0 or rate == TRANSCRIPT for rate in self.rates), "positive, or -1 for transcripts")
        if self.precompute_mask_config is not None:
            ConvLayers.parse(self.precompute_mask_config["feature_encoder_spec"])

    @property
    def label_names(self) -> list[str]:
        """Of the labels that are read. As in fairseq, pretraining reads none, whatever ``labels`` says."""
        if self.task != HUBERT:
            return [self.labels] if self.labels and self.task == FINETUNING else []
        names = ["ltr"] if self.labels is None else self.labels
        return split_names(names) if isinstance(names, str) else list(names)

    @property
    def rates(self) -> list[float]:
        if self.label_rates is None:
            return [self.label_rate] * len(self.label_names)
        return list(map(float, numbers_in(self.label_rates, ",")))

    @property
    def has_transcripts(self) -> bool:
        """Then no clip is cropped, since its transcript would keep the words that were cut off."""
        return TRANSCRIPT in self.rates

    @property
    def longest_crop(self) -> int:
        return sys.maxsize if self.has_transcripts or not self.max_sample_size else self.max_sample_size

    @property
    def pads(self) -> bool:
        asked = self.pad_audio if self.task == HUBERT else self.enable_padding or self.labels is not None
        return asked or self.has_transcripts

    def left_out(self, samples: Any, training: bool) -> list[tuple[Any, str, bool]]:
        """For each limit: which of these lengths it leaves out, why, and whether fairseq's own task does so too."""
        longest = self.max_sample_size if self.has_transcripts and training else None
        limits = [
            (self.min_sample_size, -1, "shorter than --min-sample-size {}", True),
            (self.max_keep_size, 1, "longer than --max-keep-size {}", True),
            (longest, 1, "longer than --max-sample-size {}, with transcripts that cannot be cropped", False),
        ]
        return [(side * (samples - at) > 0, why.format(at), stock) for at, side, why, stock in limits if at is not None]

    def transforms(self, split: str) -> FeatureConfig:
        config = read_feature_config(self.config_yaml_path, split, self.sample_rate)
        if config.transforms or config.extractor != FeatureConfig.extractor:
            raise DataError(
                f"{self.config_yaml_path}: {self.task} makes no features, so it takes only waveform_transforms"
            )
        return config


def waveform_settings(given: Mapping[str, Any]) -> WaveformSettings:
    """Checked settings, from a task's config with its name as ``task``."""
    for name, (accepted, reason) in REFUSED.items():
        if given.get(name, accepted) != accepted:
            raise DataError(f"{flag_name(name)} (task.{name}) is refused: {reason}")
    settings = WaveformSettings(**settings_in(dict(given), WaveformSettings))
    settings.check()
    return settings
