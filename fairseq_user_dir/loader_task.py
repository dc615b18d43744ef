"""The part of a task that is the same for every modality: its batches come from polyfeed's loader."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from fairseq import utils
from fairseq.data import FairseqDataset
from fairseq.dataclass import FairseqDataclass
from fairseq.file_io import PathManager
from fairseq.logging import metrics
from fairseq.tasks import FairseqTask
from omegaconf import II

from fairseq_user_dir import attention, options, stand_ins
from fairseq_user_dir.iterator import EpochIterator
from fairseq_user_dir.rehearsal import rehearse
from fairseq_user_dir.run_config import RunConfig
from fairseq_user_dir.validation import check_validation_rows
from polyfeed import rng
from polyfeed.common import flag, require_flag
from polyfeed.errors import DataError
from polyfeed.loading import (
    QUADRATIC_HELP,
    TARGET_TOKENS_HELP,
    Batch,
    Loader,
    Mixture,
    Tally,
    WindowedStream,
    is_tallied,
    open_loader,
    shares,
)

__all__ = ["LoaderConfig", "LoaderTask"]

_AFTER_THE_LOSSES = 250  # fairseq's priority for a metric: its place in the log line


class MixtureDataset(FairseqDataset):
    """A mixture as a fairseq dataset. Indexing is only for looking at the main stream; training reads planned steps."""

    def __init__(self, mixture: Mixture) -> None:
        self.mixture = mixture

    def __len__(self) -> int:
        main = self.mixture.main
        return main.count if isinstance(main, WindowedStream) else len(main.rows)

    def __getitem__(self, index: int) -> Any:
        if isinstance(self.mixture.main, WindowedStream):
            raise TypeError("under --rows-per-epoch the rows have no numbers; read them through get_batch_iterator")
        row = int(self.mixture.main.rows[index])
        return self.mixture.main.load(row, rng.derive(self.mixture.seed, row))

    def collater(self, samples: Sequence[Any]) -> Batch:
        return self.mixture.main.collate(samples) if samples else {}


@dataclass
class LoaderConfig(FairseqDataclass):
    """The base class for the config of a :class:`LoaderTask`."""

    train_subset: str = II("dataset.train_subset")
    update_ordered_indices_seed: bool = II("dataset.update_ordered_indices_seed")
    max_target_tokens: int = flag(0, TARGET_TOKENS_HELP)
    quadratic_length: int = flag(0, QUADRATIC_HELP)
    try_costliest_first: bool = flag(False, "before any update, see that the costliest batches fit in memory")


def dtype_of(model: torch.nn.Module) -> torch.dtype:
    return next(model.parameters()).dtype


def _as_number(value: Any) -> Any:
    """An array, as fairseq's criteria log their logits, stays one."""
    return float(value) if math.prod(getattr(value, "shape", ())) == 1 else value


class LoaderTask(FairseqTask):
    """The base of polyfeed's tasks. Define :meth:`open_split` to get bucketing, mixing, ranks and exact resume."""

    refused_options = options.REFUSED
    _criterion: Any = None
    _loader_to_rehearse: Loader | None = None
    _shapes_repeat = False

    def __init__(self, cfg: LoaderConfig, **kwargs: Any) -> None:
        super().__init__(cfg)
        self._tally: Tally | None = None
        self.run_config = RunConfig(cfg)
        attention.keep_off_cudnn()
        if cfg.update_ordered_indices_seed is True:
            key = "dataset.update_ordered_indices_seed"
            raise options.refusal(key, options.REFUSED[key].reason)
        if self.run_config.model_files():
            options.refuse_options(self.run_config, self.refused_options)
        # fairseq-generate applies --model-overrides to the checkpoint's config, which it does not make the task from.
        for name, value in self.run_config.task_overrides().items():
            setattr(cfg, name, value)
        # On the instance, so that a subclass's own steps never see the mark.
        self.train_step = stand_ins.discounting(self.train_step, ignore_grad=True)  # type: ignore[method-assign]
        self.valid_step = stand_ins.discounting(self.valid_step)  # type: ignore[method-assign]

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> torch.nn.Module:
        # Only here does it show that the config is of a training about to start, and not one that a checkpoint stored.
        if not from_checkpoint and self.run_config.get("checkpoint.save_dir") is not None:
            options.refuse_options(self.run_config, self.refused_options)
            if not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0:
                self.check_start(self.run_config.starting_checkpoint())
        return super().build_model(cfg, from_checkpoint)

    def build_criterion(self, *args: Any, **kwargs: Any) -> Any:
        self._criterion = super().build_criterion(*args, **kwargs)
        return self._criterion

    def begin_epoch(self, epoch: int, model: Any) -> None:
        """Only now is the position of a resumed run known, with the model on its device and the optimiser built."""
        super().begin_epoch(epoch, model)
        loader, self._loader_to_rehearse = self._loader_to_rehearse, None
        if loader is not None:
            with attention.cudnn_allowed(self._shapes_repeat):
                rehearse(loader, model, self._criterion, partial(self.finish, dtype=dtype_of(model)), self.run_config)

    def check_start(self, checkpoint: str | None) -> None:
        """fairseq itself would train from scratch if the checkpoint to start from were missing."""
        sharded = self.run_config.get("distributed_training.use_sharded_state")  # the files then have other names
        if checkpoint is not None and not sharded and not PathManager.isfile(checkpoint):
            raise DataError(f"{checkpoint}: no such checkpoint")

    def build_generator(self, models: Any, args: Any, *more: Any, **kwargs: Any) -> Any:
        if self.target_dictionary is None:
            raise DataError(f"{type(self).__name__} has no text to decode; evaluate it with fairseq-validate")
        return super().build_generator(models, args, *more, **kwargs)

    @property
    def source_dictionary(self) -> Any:
        return None

    @property
    def target_dictionary(self) -> Any:
        return None

    def open_split(self, split: str, training: bool) -> Mixture:
        """Returns the split's :class:`Mixture`, made with the given ``training``.

        When the training split is evaluated, it is opened with ``training=False`` too.
        """
        raise NotImplementedError(f"{type(self).__name__} must define open_split")

    def load_dataset(self, split: str, combine: bool = False, task_cfg: Any = None, **kwargs: Any) -> None:
        # fairseq-generate and fairseq-validate pass the checkpoint's config. They evaluate, whatever the split.
        self.datasets[split] = self._dataset(split, split == self.cfg.train_subset and task_cfg is None)

    def _dataset(self, split: str, training: bool) -> MixtureDataset:
        mixture = self.open_split(split, training)
        if mixture.training != training:
            raise ValueError(f"open_split({split!r}, {training}) must give a Mixture with training={training}")
        return MixtureDataset(mixture)

    @cached_property
    def _training_split_to_validate(self) -> MixtureDataset:
        return self._dataset(self.cfg.train_subset, False)

    def _mixture_to_validate(self, split: str) -> Mixture | None:
        dataset = self._training_split_to_validate if split == self.cfg.train_subset else self.datasets.get(split)
        return dataset.mixture if isinstance(dataset, MixtureDataset) else None

    def finish(self, sample: Any, dtype: torch.dtype) -> Any:
        """Completes a sample on the device, just before the model gets it.

        By default it casts float32 to ``dtype``, since fairseq-validate and fairseq-generate cast only the model.
        """
        return utils.apply_to_sample(lambda each: each.to(dtype) if each.dtype == torch.float32 else each, sample)

    def train_step(
        self, sample: Any, model: Any, criterion: Any, optimizer: Any, update_num: int, ignore_grad: bool = False
    ) -> tuple[torch.Tensor, int, dict[str, Any]]:
        sample = self.finish(sample, dtype_of(model))
        with attention.cudnn_allowed(self._shapes_repeat):
            loss, size, log = super().train_step(sample, model, criterion, optimizer, update_num, ignore_grad)
        if ignore_grad:
            loss, size, log = stand_ins.zeroed(loss, size, log)
        return loss, size, log | (self._tally.take() if self._tally else {})

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        try:
            # Some criteria log every entry that they find.
            theirs = [{name: log[name] for name in log if not is_tallied(name)} for log in logging_outputs]
            super().reduce_metrics(theirs, criterion)
        except ZeroDivisionError:  # a criterion's mean over nothing but stand-ins
            if any(log.get("loss") for log in logging_outputs):
                raise
            metrics.log_scalar("loss", 0, weight=0)
        for name, percent, weight in shares(logging_outputs):
            metrics.log_scalar(name, percent, weight, priority=_AFTER_THE_LOSSES, round=2)

    def valid_step(self, sample: Any, model: Any, criterion: Any) -> tuple[torch.Tensor, int, dict[str, Any]]:
        if not sample:  # fairseq-validate has no stand-in for a rank that ran out
            return torch.zeros(()), 0, {}
        loss, size, log = super().valid_step(self.finish(sample, dtype_of(model)), model, criterion)
        # fairseq-validate pickles every batch's log into a small buffer, which tensors would soon fill.
        return loss, size, {name: _as_number(value) for name, value in log.items()}

    def has_sharded_data(self, split: str) -> bool:
        return False

    def get_batch_iterator(
        self,
        dataset: MixtureDataset,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        max_positions: Any = None,
        ignore_invalid_inputs: bool = False,
        required_batch_size_multiple: int = 1,
        seed: int = 1,
        num_shards: int = 1,
        shard_id: int = 0,
        num_workers: int = 0,
        epoch: int = 1,
        data_buffer_size: int = 0,
        disable_iterator_cache: bool = False,
        **ordering: Any,
    ) -> EpochIterator:
        """The dataset's iterator. It is reused across epochs and validations, so that its workers stay alive."""
        for_trainer = "skip_remainder_batch" in ordering
        # With --valid-subset train, only these arguments tell the trainer's call for validation from that for training.
        if dataset.mixture.training and for_trainer and "grouped_shuffling" not in ordering:
            dataset = self._training_split_to_validate
        settings = (max_tokens, max_sentences, required_batch_size_multiple, seed, num_shards, shard_id, num_workers)
        known_settings, known = self.dataset_to_epoch_iter.get(dataset, (None, None))
        if not disable_iterator_cache and known_settings == settings and known.next_epoch_idx == epoch:
            return known
        # Evaluation under --batch-size alone has no use for the setting that a checkpoint brings.
        counts_squares = dataset.mixture.training or max_tokens is not None
        loader = open_loader(
            dataset.mixture,
            max_tokens=max_tokens,
            batch_size=max_sentences,
            size_multiple=required_batch_size_multiple,
            max_target_tokens=self._limit("max_target_tokens"),
            quadratic_length=self._limit("quadratic_length") if counts_squares else None,
            grouped=bool(ordering.get("grouped_shuffling")),
            seed=seed,
            rank=shard_id,
            world_size=num_shards,
            num_workers=num_workers,
            prefetch=max(2, data_buffer_size // max(num_workers, 1)),
        )
        if dataset.mixture.training:
            check_validation_rows(self.run_config, self._mixture_to_validate)
            self._tally, self._shapes_repeat = loader.tally, bool(dataset.mixture.buckets)
            self._loader_to_rehearse = loader if self._tries_costliest_first() else None
        iterator = EpochIterator(loader, max(epoch, 1), for_trainer)
        self.dataset_to_epoch_iter[dataset] = (settings, iterator)
        return iterator

    def _limit(self, name: str) -> int | None:
        value = getattr(self.cfg, name, 0)  # an older checkpoint's config lacks it
        require_flag(self.cfg, name, value >= 0, "at least 0")
        return value or None

    def _tries_costliest_first(self) -> bool:
        asked = getattr(self.cfg, "try_costliest_first", False)
        if asked and self.run_config.get("distributed_training.ddp_backend") == "fully_sharded":
            raise options.refusal("task.try_costliest_first", "a fully sharded model cannot be run apart from training")
        return asked
