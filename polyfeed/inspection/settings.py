"""The flags of fairseq-train, beyond a modality's own, that decide what a run reads. The defaults are fairseq's."""

import re
from dataclasses import dataclass
from functools import partial

from polyfeed.common import flag, require_flag
from polyfeed.loading import QUADRATIC_HELP, TARGET_TOKENS_HELP, Limits
from polyfeed.masked_audio import EAT
from polyfeed.waveform import WAVEFORM_TASKS

SPEECH_TASK, MASKED_AUDIO_TASK = "unify_speech_text_task", "masked_audio_pretraining"
FOLDER_TASKS = (MASKED_AUDIO_TASK, EAT, *WAVEFORM_TASKS)  # which take a folder with a manifest for each split


@dataclass(frozen=True)
class TrainerSettings:
    task: str = flag(SPEECH_TASK, f"or one that takes its folder of manifests too: {', '.join(FOLDER_TASKS)}")
    max_tokens: int | None = flag(None, "frames of audio or phones of text in a batch, padding included")
    max_tokens_valid: int | None = flag(None, "the same for validation (default: --max-tokens)")
    batch_size: int | None = flag(None, "rows in a batch", argparse_alias="--max-sentences")
    required_batch_size_multiple: int = flag(8, "in rows, for batches that --max-tokens ends")
    max_target_tokens: int = flag(0, TARGET_TOKENS_HELP)
    quadratic_length: int = flag(0, QUADRATIC_HELP)
    grouped_shuffling: bool = flag(False, "the ranks get steps of like cost")
    seed: int = flag(1, "fairseq's seed")
    distributed_world_size: int = flag(1, "number of ranks; torchrun's --nproc-per-node and --nnodes give it too")
    update_freq: str = flag("1", "batches of each rank in an update; a comma list gives one for each epoch")
    skip_remainder_batch: bool = flag(False, "an epoch's last update is left out if it is short")
    train_subset: str = flag("train", "the training split in the task's folder")
    valid_subset: str = flag("valid", "the validation splits in the task's folder, as a comma list")
    fp16: bool = flag(False, "the run discards steps that overflow", argparse_alias="--memory-efficient-fp16")
    cpu: bool = flag(False, "the run is on the CPU, whose generator then draws the model's span masks")
    arch: str | None = flag(None, "span masks are replayed for the mmspeech_* models")
    audio_mask_length: int = flag(10, "of the model's masked spans, in frames after subsampling by 4")
    dropout: float = flag(0.1, "the model's; a probability")
    attention_dropout: float = flag(0.0, "the model's; a probability")

    def __post_init__(self) -> None:
        require = partial(require_flag, self)
        require("task", self.task in (SPEECH_TASK, *FOLDER_TASKS), " or ".join([SPEECH_TASK, *FOLDER_TASKS]))
        counts = ("max_tokens", "batch_size", "required_batch_size_multiple", "distributed_world_size")
        for name in (*counts, "max_tokens_valid", "audio_mask_length"):
            require(name, getattr(self, name) is None or getattr(self, name) >= 1, "at least 1")
        for name in ("max_target_tokens", "quadratic_length"):
            require(name, getattr(self, name) >= 0, "at least 0")
        listed = re.fullmatch(r"[\[(]? *[1-9]\d*( *, *[1-9]\d*)*,? *[\])]?", self.update_freq, re.ASCII)
        require("update_freq", bool(listed), "a number from 1, or a comma list of them")

    @property
    def has_limits(self) -> bool:
        return bool(self.max_tokens or self.batch_size)

    @property
    def limits(self) -> Limits:
        added = self.max_target_tokens or None, self.quadratic_length or None
        return Limits(self.max_tokens, self.batch_size, self.required_batch_size_multiple, *added)

    @property
    def has_reference_model(self) -> bool:
        return (self.arch or "").startswith("mmspeech_")

    def batches_per_update(self, epoch: int) -> int:
        by_epoch = re.findall(r"\d+", self.update_freq)
        return int(by_epoch[min(epoch, len(by_epoch)) - 1])

    def updates_in(self, rounds: int, epoch: int) -> int:
        """In an epoch that gives each rank ``rounds`` batches."""
        whole, rest = divmod(rounds, self.batches_per_update(epoch))
        return whole + bool(rest and not self.skip_remainder_batch)
