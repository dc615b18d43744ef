"""``polyfeed_audio_pretraining``, ``polyfeed_audio_finetuning`` and ``polyfeed_hubert_pretraining``

Each extends the stock task and its config, so that it has the keys, the state and the scoring of the installed fairseq.
"""

# fairseq's omegaconf understands Optional[str], and not str | None.
# ruff: noqa: UP045

import logging
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Optional

import torch
from fairseq.data import Dictionary
from fairseq.tasks import audio_finetuning, audio_pretraining, hubert_pretraining, register_task
from omegaconf import II

from fairseq_user_dir import checkpoints
from fairseq_user_dir.dictionaries import dictionary_of
from fairseq_user_dir.loader_task import LoaderConfig
from fairseq_user_dir.stock_task import StockTask
from fairseq_user_dir.waveform.example_models import with_example_model
from fairseq_user_dir.waveform.greedy_ctc import GreedyCtc
from polyfeed.common import flag
from polyfeed.corpus import BUCKETS_HELP
from polyfeed.errors import DataError
from polyfeed.loading import Mixture
from polyfeed.waveform import (
    FINETUNING,
    HUBERT,
    PRETRAINING,
    AddedSettings,
    WaveformSettings,
    open_waveform_split,
    read_dictionaries,
    split_names,
    waveform_settings,
)

logger = logging.getLogger(__name__)


@dataclass
class BlockMaskConfig:
    """data2vec 2.0's masks. Left empty, it takes the model's settings."""

    feature_encoder_spec: str = II("model.modalities.audio.feature_encoder_spec")
    clone_batch: int = II("model.clone_batch")
    mask_prob: float = II("model.modalities.audio.mask_prob")
    mask_length: int = II("model.modalities.audio.mask_length")
    mask_prob_adjust: float = II("model.modalities.audio.mask_prob_adjust")
    mask_dropout: float = II("model.modalities.audio.mask_dropout")
    inverse_mask: bool = II("model.modalities.audio.inverse_mask")
    non_overlapping: bool = False
    expand_adjacent: bool = False


@dataclass
class PretrainingConfig(LoaderConfig, AddedSettings, audio_pretraining.AudioPretrainingConfig):
    precompute_mask_config: Optional[BlockMaskConfig] = None


@dataclass
class FinetuningConfig(LoaderConfig, AddedSettings, audio_finetuning.AudioFinetuningConfig):
    label_dir: Optional[str] = flag(None, "folder of the labels and their dictionary (default: the data's)")
    target_dictionary: Optional[str] = flag(None, "folder of the dictionary, if it is not beside the labels")


@dataclass
class HubertConfig(LoaderConfig, AddedSettings, hubert_pretraining.HubertPretrainingConfig):
    label_rates: Optional[str] = flag(None, "comma list with a rate for each of --labels, where they differ")
    num_batch_buckets: int = flag(0, BUCKETS_HELP)


class WaveformTask(StockTask):
    name: str
    # fairseq's decoders make the task from their own flags, and pass the checkpoint's config when they load a split.
    keys_of_checkpoint: tuple[str, ...] = ("normalize", "sample_rate", "labels", "enable_padding", "autoregressive")

    @cached_property
    def settings(self) -> WaveformSettings:
        """Not made sooner: a fine-tuned model sets up the task of its pretraining too, whose files may be gone."""
        return waveform_settings(self.config_values() | {"task": self.name})

    def label_dictionaries(self) -> list[Dictionary]:
        """Those in use, which under evaluation are the checkpoint's."""
        return []

    def load_dataset(self, split: str, combine: bool = False, task_cfg: Any = None, **kwargs: Any) -> None:
        if task_cfg is not None:
            saved = {
                key: getattr(task_cfg, key)
                for key in self.keys_of_checkpoint
                if getattr(task_cfg, key, None) is not None
            }
            self.settings = waveform_settings(self.config_values() | saved | {"task": self.name})
        super().load_dataset(split, combine, task_cfg, **kwargs)

    def open_split(self, split: str, training: bool) -> Mixture:
        return open_waveform_split(self.settings, [each.symbols for each in self.label_dictionaries()], split, training)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> torch.nn.Module:
        return super().build_model(with_example_model(cfg, self.run_config), from_checkpoint)

    def build_generator(self, models: Sequence[torch.nn.Module], args: Any, **kwargs: Any) -> Any:
        if all(hasattr(model, "decoder") for model in models):
            return super().build_generator(models, args, **kwargs)
        if self.target_dictionary is None:
            raise DataError("only a fine-tuned model can be decoded")
        if args.nbest != 1 or args.sampling or args.score_reference or args.prefix_size or args.lm_path:
            raise DataError("a CTC model is decoded greedily: one hypothesis, with no prefix or language model")
        logger.info("CTC is decoded greedily, so --beam and the limits on length have no effect")
        return GreedyCtc(self.target_dictionary)

    def check_start(self, checkpoint: str | None) -> None:
        """The output layer of other symbols would load without complaint if their numbers match."""
        super().check_start(checkpoint)
        if checkpoint is not None and (now := self.label_dictionaries()):
            state = _task_state(checkpoint)
            saved = [state["target_dictionary"]] if "target_dictionary" in state else state.get("dictionaries", now)
            if [each.symbols for each in saved] != [each.symbols for each in now]:
                raise DataError(f"{checkpoint} was trained with other dictionaries than those of {self.cfg.labels} now")

    def _read_dictionaries(self) -> list[Dictionary]:
        return list(map(dictionary_of, read_dictionaries(self.settings, self.cfg.train_subset)))


@register_task(PRETRAINING, dataclass=PretrainingConfig)
class PolyfeedAudioPretraining(WaveformTask, audio_pretraining.AudioPretrainingTask):
    name = PRETRAINING


@register_task(FINETUNING, dataclass=FinetuningConfig)
class PolyfeedAudioFinetuning(WaveformTask, audio_finetuning.AudioFinetuningTask):
    name = FINETUNING

    @property
    def target_dictionary(self) -> Dictionary:
        return self.state.target_dictionary

    def load_target_dictionary(self) -> Dictionary:
        return self._read_dictionaries()[0]

    def label_dictionaries(self) -> list[Dictionary]:
        return [self.target_dictionary]


@register_task(HUBERT, dataclass=HubertConfig)
class PolyfeedHubertPretraining(WaveformTask, hubert_pretraining.HubertPretrainingTask):
    name = HUBERT
    keys_of_checkpoint = ("normalize", "sample_rate")

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        """fairseq runs --labels as Python, which fails on km and on its own default."""
        super().add_args(parser)
        for action in parser._actions:  # noqa: SLF001
            if action.dest == "labels":
                action.type = split_names

    @property
    def target_dictionary(self) -> Dictionary | None:
        return self.state.target_dictionary if self.cfg.fine_tuning else None

    def load_dictionaries(self) -> Any:
        if self.cfg.fine_tuning and len(self.cfg.labels) != 1:
            raise DataError(f"task.labels must name one set of labels for fine-tuning, not {self.cfg.labels}")
        return self._read_dictionaries()[0] if self.cfg.fine_tuning else self._read_dictionaries()

    def label_dictionaries(self) -> list[Dictionary]:
        return [self.state.target_dictionary] if self.cfg.fine_tuning else self.dictionaries

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> torch.nn.Module:
        pretrains = getattr(cfg, "_name", None) == "hubert" and not from_checkpoint
        if pretrains and (cfg.label_rate <= 0 or set(self.settings.rates) != {cfg.label_rate}):
            raise DataError(
                "the model hubert needs one label_rate for all its labels, such as 100 for those of MFCC; "
                f"it has {cfg.label_rate:g}, and they have {self.settings.rates}"
            )
        pretrained = self.cfg.fine_tuning and not from_checkpoint and getattr(cfg, "w2v_path", None)
        # Loading the fine-tuned model needs these, and would look for their files where pretraining had them.
        if pretrained and (dictionaries := _task_state(pretrained).get("dictionaries")):
            self.state.merge_state_dict({"dictionaries": dictionaries})
        model = super().build_model(cfg, from_checkpoint)
        # As wav2vec's task does. Without it, loading the fine-tuned model would need the pretrained one's file.
        if (pretraining := getattr(getattr(model, "cfg", None), "w2v_args", None)) is not None:
            cfg.w2v_args = pretraining
        return model


def _task_state(checkpoint: str) -> dict[str, Any]:
    """Empty for a file that cannot be looked into, such as one in torch's older format. fairseq then judges it."""
    with suppress(DataError):
        return checkpoints.peek(checkpoint).get("task_state", {})
    return {}
