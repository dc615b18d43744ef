"""polyfeed's loader behind the interface of fairseq's epoch iterators."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from fairseq.data.iterators import CountingIterator, EpochBatchIterating

from fairseq_user_dir import stand_ins
from fairseq_user_dir.ddp import require_one_plan
from polyfeed.errors import DataError
from polyfeed.loading import Loader

# fairseq reads "epoch", and reads "iterations_in_epoch" from this version of its own state on.
_FAIRSEQ_STATE_VERSION = 2


class _Batches(CountingIterator):
    at_the_end: Callable[[], None] | None = None

    def __next__(self) -> Any:
        if self.at_the_end and not self.has_next():
            call, self.at_the_end = self.at_the_end, None
            call()
        return super().__next__()


class EpochIterator(EpochBatchIterating):
    def __init__(self, loader: Loader, epoch: int, for_trainer: bool = False) -> None:
        """For the trainer, a step without rows is a marked stand-in. For any other caller it is ``{}``."""
        self.loader, self.epoch, self._for_trainer = loader, epoch, for_trainer
        self.after_last_batch: Callable[[], None] | None = None  # called once the caller is done with that
        if loader.mixture.training:
            loader.start_at(epoch)
        self._running: CountingIterator | None = None
        self._rounds = 0  # the steps that the running iterator started with
        self._done_before = 0  # steps of this epoch that were done before a resume

    def __len__(self) -> int:
        return self._rounds if self._running is not None else len(self.loader)

    @cached_property
    def first_batch(self) -> Any:
        return self.loader.example()

    @property
    def next_epoch_idx(self) -> int:
        return self.epoch + (self.loader.mixture.training and self.end_of_epoch())

    @property
    def iterations_in_epoch(self) -> int:
        return self._done_before + (self._running.n if self._running is not None else 0)

    def end_of_epoch(self) -> bool:
        return self._running is not None and not self._running.has_next()

    def next_epoch_itr(
        self, shuffle: bool = True, fix_batches_to_gpus: bool = False, set_dataset_epoch: bool = True
    ) -> CountingIterator:
        self._drop_remainder()
        # Only now, since a resume gives changed clips their former lengths, and nodes may have indexed them apart.
        planner = self.loader.planner
        if (self._running is None or planner.is_windowed) and planner.mixture.training and self.loader.world_size > 1:
            of_pass = planner.of_pass(planner.at_rows(self.loader.position)[0])
            require_one_plan(
                planner.fingerprint() | {"data": [each.fingerprint()["data"] for each in (planner, of_pass)]}
            )
        self.epoch, self._done_before = self.next_epoch_idx, 0 if self.end_of_epoch() else self.iterations_in_epoch
        self._rounds = len(self.loader)
        # Counting from 0 after a resume too: fairseq's grouping for --update-freq loses steps from other offsets.
        self._running = _Batches(self._with_stand_ins() if self._for_trainer else self.loader, total=self._rounds)
        self._running.at_the_end = self.after_last_batch
        return self._running

    def state_dict(self) -> dict[str, Any]:
        self._drop_remainder()
        return {
            "version": _FAIRSEQ_STATE_VERSION,
            "epoch": self.next_epoch_idx,
            "iterations_in_epoch": 0 if self.end_of_epoch() else self.iterations_in_epoch,
            "polyfeed": self.loader.state_dict(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "polyfeed" not in state_dict:
            raise DataError("the checkpoint's position in the data is not polyfeed's; pass --reset-dataloader")
        self.epoch, self._done_before, self._running = state_dict["epoch"], state_dict["iterations_in_epoch"], None
        self.loader.load_state_dict(state_dict["polyfeed"], between_epochs=self._done_before == 0)

    def _with_stand_ins(self) -> Iterator[Any]:
        stand_in = None
        for sample in self.loader:
            # Read anew in each pass, or a validation that had lost every row would score a perfect 0.
            if not (sample or stand_in or (stand_in := self.loader.example())):
                raise DataError(f"{self.loader.mixture.main.source}: every row has been skipped as bad")
            yield sample or stand_ins.marked(stand_in)

    def _drop_remainder(self) -> None:
        """Skips the steps that --skip-remainder-batch cut from the end of the epoch, by shortening the iterator."""
        if self._running is not None and self.end_of_epoch():
            self.loader.skip(self._rounds - self._running.n)
            self._rounds = self._running.n
