"""A training run's settings, and the plan that fairseq-train makes from them."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from polyfeed.audio import FrontEnd
from polyfeed.common import corpus_exists, settings_in
from polyfeed.corpus import Corpus, find_split
from polyfeed.errors import DataError
from polyfeed.inspection.settings import MASKED_AUDIO_TASK, SPEECH_TASK, TrainerSettings
from polyfeed.loading import Mixture, Planner
from polyfeed.masked_audio import EAT, MaskedAudioSettings, eat_settings, open_masked_split
from polyfeed.speech import SpeechSettings, front_end, open_split, text_encoder
from polyfeed.text import TextEncoder
from polyfeed.waveform import WAVEFORM_TASKS, open_waveform_split, read_dictionaries, waveform_settings


class Run:
    """``given`` holds the settings that were named, by field; ``data`` is the folder of a task that takes one."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.given = given
        self.trainer: TrainerSettings = TrainerSettings(**settings_in(given, TrainerSettings))
        task = self.trainer.task
        self.is_speech, self.is_waveform = task == SPEECH_TASK, task in WAVEFORM_TASKS
        self.is_masked_audio = task in (MASKED_AUDIO_TASK, EAT)
        if not (self.is_speech or given.get("data")):
            raise DataError(f"--task {task} needs its folder of manifests")
        self.settings: Any = _settings_of(task, given)
        # Features are made here in any case: the draws are the same, and no device is needed.
        self.on_device = getattr(self.settings, "device_front_end", False)
        if self.on_device:
            self.settings.device_front_end = False

    @cached_property
    def encoder(self) -> TextEncoder:
        return text_encoder(self.settings)

    @cached_property
    def dictionaries(self) -> list[list[str]]:
        """Of a waveform task's labels."""
        return read_dictionaries(self.settings, self.trainer.train_subset)

    def front_end(self, split: str) -> FrontEnd:
        """A waveform task has none; for it, this one draws the spectrograms that a page shows."""
        if self.is_waveform:
            return FrontEnd(self.settings.sample_rate, self.settings.transforms(split))
        made = self.settings.front_end() if self.is_masked_audio else front_end(self.settings, split)
        if self.on_device:
            made.require_device_support()
        return made

    def corpora_in_folder(self, split: str) -> list[Corpus]:
        return find_split(self.given["data"], split)

    def mixture(self) -> Mixture:
        return self._open("train" if self.is_speech else self.trainer.train_subset, True)

    def validation_mixtures(self) -> Iterator[Mixture]:
        """Those whose manifests are at hand."""
        if not self.is_speech:
            for split in self.trainer.valid_subset.split(","):
                if all(corpus_exists(corpus.path) for corpus in self.corpora_in_folder(split)):
                    yield self._open(split, False)
        else:
            yield from (self._open(split, False) for split in self.settings.valid_splits())

    def _open(self, split: str, training: bool) -> Mixture:
        if self.is_waveform:
            return open_waveform_split(self.settings, self.dictionaries, split, training)
        if self.is_masked_audio:
            return open_masked_split(self.settings, self.corpora_in_folder(split), training)
        return open_split(self.settings, self.encoder, split)

    def planner(self) -> Planner:
        trainer = self.trainer
        if not trainer.has_limits:
            raise DataError("batches depend on the run's --max-tokens or --batch-size, and neither is given")
        return Planner.of_run(self.mixture(), trainer.limits, trainer.seed, trainer.grouped_shuffling)


def _settings_of(task: str, given: dict[str, Any]) -> Any:
    if task in WAVEFORM_TASKS:
        return waveform_settings(given)
    if task == EAT:  # in polyfeed's own layout, which has the same rows and masks
        given = vars(eat_settings(given))
    kind = SpeechSettings if task == SPEECH_TASK else MaskedAudioSettings
    return kind(**settings_in(given, kind))
