"""``masked_audio_pretraining``"""

from dataclasses import dataclass, fields
from typing import Any

import torch
from fairseq.tasks import register_task
from omegaconf import II, MISSING

from fairseq_user_dir.loader_task import LoaderConfig, LoaderTask, MixtureDataset
from polyfeed._flags import flag
from polyfeed.masked_audio.collate import Collater
from polyfeed.masked_audio.settings import MaskedAudioSettings
from polyfeed.masked_audio.stream import find_split, open_split


@dataclass
class MaskedAudioConfig(LoaderConfig, MaskedAudioSettings):
    data: str = flag(MISSING, "folder with a manifest for each split, such as train.tsv, valid.jsonl or dev-clean/")
    train_subset: str = II("dataset.train_subset")


@register_task("masked_audio_pretraining", dataclass=MaskedAudioConfig)
class MaskedAudioTask(LoaderTask):
    # It has no symbols.
    source_dictionary = target_dictionary = None

    def __init__(self, cfg: MaskedAudioConfig, **kwargs: Any) -> None:
        super().__init__(cfg)
        self.settings = MaskedAudioSettings(**{f.name: getattr(cfg, f.name) for f in fields(MaskedAudioSettings)})
        self.completed = self.settings.completed()
        self._collater = Collater(self.completed)

    def load_dataset(self, split: str, combine: bool = False, task_cfg: Any = None, **kwargs: Any) -> None:
        mixture = open_split(self.settings, find_split(self.cfg.data, split), split == self.cfg.train_subset)
        self.datasets[split] = MixtureDataset(mixture, seed=0)

    def finish(self, sample: Any, dtype: torch.dtype) -> Any:
        return self._collater.finish(sample, dtype)
