"""Gives each rank its planned steps, and keeps the one position that all ranks share."""

import itertools
import os
import time
import warnings
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from polyfeed.errors import RowError
from polyfeed.loading.batching import Limits
from polyfeed.loading.bookmarks import Bookmarks
from polyfeed.loading.costs.costliest import costliest_steps
from polyfeed.loading.plan import Planner, Position
from polyfeed.loading.stream import Batch, Mixture, Step, Stream
from polyfeed.loading.tally import Tally, shares
from polyfeed.loading.windows import Background
from polyfeed.loading.workers import Loaded, Workers, read_step

_BARE_IN_LIGHTNING = (
    "Lightning may lose or repeat steps from here on: it can neither resume a bare loader nor follow its epochs when "
    "their lengths differ. Give it a polyfeed.trainers.LightningData; see docs/trainers.md"
)


class Loader:
    """Iterating gives this rank's samples up to the end of the current pass.

    In training, the passes form one endless run of steps, and rank r of w takes steps r, r + w, ... of it. A last round
    that is short is filled from the next pass, so every rank has the same number of real batches and no step is
    repeated or lost. In evaluation, each iteration is the same single pass, and a rank that runs out gets ``{}``.
    """

    def __init__(
        self, planner: Planner, *, rank: int = 0, world_size: int = 1, num_workers: int = 0, prefetch: int = 2
    ) -> None:
        if not 0 <= rank < world_size:
            raise ValueError(f"rank {rank} is not one of {world_size} ranks")
        self.planner, self.mixture = planner, planner.mixture
        self.rank, self.world_size = rank, world_size
        self.position: Position = (1, 0)
        self.tally = Tally(stream.name for stream in self.mixture.streams)
        self._workers = Workers(self.mixture.streams, num_workers, prefetch)
        self._background: tuple[int, Background] | None = None  # with the pass that it prepares
        self._bookmarks = Bookmarks(planner)
        self._length_told_to_lightning: int | None = None

    @property
    def epoch(self) -> int:
        """The pass that the next sample belongs to, counted from 1."""
        return self.position[0]

    def __len__(self) -> int:
        """The samples that this rank has left in the pass."""
        return self.planner.rounds_from(self.position, self.world_size)

    def __iter__(self) -> Iterator[Any]:
        asked = delivered = time.perf_counter()
        self.position = self.planner.at_rows(self.position)
        number, steps = self.epoch, _steps_of_rank(self.planner, self.position, len(self), self.rank, self.world_size)
        read = self._read_windows if self.planner.is_windowed else self._workers.read
        for batches, faults, counts in read(steps):
            sample = self._sample(batches, faults)
            self._prepare_windows(number + 1)
            self.skip(1)
            for each in counts:
                self.tally.add(each)
            now = time.perf_counter()
            self.tally.add_time(waited=now - asked, elapsed=now - delivered)
            delivered = now
            yield sample
            asked = time.perf_counter()

    def skip(self, rounds: int) -> None:
        """Moves past that many samples of every rank, reading nothing."""
        if self.mixture.training and rounds:
            self.position = self.planner.after(self.position, rounds * self.world_size)
            self.planner.forget_windows_before(self.epoch)

    def _read_windows(self, steps: Iterator[Step]) -> Iterator[Loaded]:
        """Workers are forked for each pass, and so lack the windows of the next, into which a last round may reach."""
        (number, step), planner, ranks = self.position, self.planner, self.world_size
        within = len(range(step + self.rank, len(planner[number]), ranks))
        yield from self._workers.renewed(planner.of_pass(number).mixture.streams).read(itertools.islice(steps, within))
        for last in steps:
            later, _ = planner.at_rows(planner.after((number, step), self.rank + within * ranks))
            yield read_step(planner.of_pass(later).mixture.streams, last)

    def _prepare_windows(self, number: int) -> None:
        if self.planner.is_windowed and (self._background is None or self._background[0] != number):
            self._background = number, Background(partial(self.planner.index_windows, number))

    def example(self) -> Any:
        """The first sample of the current pass that is not empty, read in this process."""
        number, _ = self.planner.at_rows(self.position)
        plan, streams = self.planner[number], self.planner.of_pass(number).mixture.streams
        samples = (self._sample(*read_step(streams, plan.with_shapes(step))[:2]) for step in range(len(plan)))
        return next(filter(None, samples), {})

    def costliest(self) -> Iterator[tuple[Any, str]]:
        """Up to four samples that need the most memory of the current pass, each with a description.

        They are the same on every rank, and are read in this process. The position and the report stay as they are.
        """
        number, _ = self.planner.at_rows(self.position)
        streams = self.planner.of_pass(number).mixture.streams
        for step, description in costliest_steps(streams, self.planner[number]):
            if sample := self._sample(read_step(streams, step)[0], []):  # bad rows count when training meets them
                yield sample, description

    def start_at(self, number: int) -> None:
        """Begins the run with that pass."""
        self.position = number, 0
        self.planner.regroup(since=1, number=number, offset=0)

    def report(self) -> dict[str, float]:
        """``data_wait``, ``padding`` and each ``mix_NAME`` of this rank since the last report, in percent."""
        return {name: percent for name, percent, _ in shares([self.tally.take()])}

    def state_dict(self) -> dict[str, Any]:
        """The position after the last sample given. It is the same on every rank, and is plain JSON."""
        return self._bookmarks.save(self.position)

    def load_state_dict(self, state: dict[str, Any], between_epochs: bool = False) -> None:
        """Refuses a position in other data, unless the cause is bad rows within the budget, or may be a correction
        of the reading.

        ``between_epochs`` allows new limits, since no pass is half done.
        """
        self.position = self._bookmarks.restore(state, between_epochs)
        self._workers = self._workers.renewed(self.mixture.streams)  # changed clips may have their former lengths again

    @property
    def batch_sampler(self) -> SimpleNamespace:
        """Lightning calls ``batch_sampler.sampler.set_epoch`` before each epoch, which lets us warn of a wrong one."""
        return SimpleNamespace(sampler=SimpleNamespace(set_epoch=self._check_lightning_epoch))

    def _check_lightning_epoch(self, epochs_done: int) -> None:
        self._length_told_to_lightning = self._length_told_to_lightning or len(self)
        pass_is_begun = self.position[1] >= self.world_size
        out_of_step = pass_is_begun or self.epoch <= epochs_done or len(self) != self._length_told_to_lightning
        if self.mixture.training and out_of_step:
            warnings.warn(_BARE_IN_LIGHTNING, stacklevel=1)

    def _sample(self, batches: dict[str, Batch], faults: list[RowError]) -> Any:
        if faults:
            self.mixture.budget.spend(faults)
        return self.mixture.arrange(batches) if any(batches.values()) else {}


def _steps_of_rank(planner: Planner, position: Position, rounds: int, rank: int, ranks: int) -> Iterator[Step]:
    """It holds no loader, so that one which is dropped in the middle of a pass ends its workers at once."""
    if not planner.mixture.training:
        plan = planner[1]
        own = (plan.with_shapes(step) for step in range(rank, len(plan), ranks))
        yield from itertools.islice(itertools.chain(own, [[]]), rounds)
        return
    for done in range(rounds):
        position = planner.at_rows(planner.after(position, ranks if done else rank))
        yield planner[position[0]].with_shapes(position[1])


def open_loader(
    data: Stream | Mixture,
    *,
    max_tokens: int | None = None,
    batch_size: int | None = None,
    size_multiple: int = 1,
    max_target_tokens: int | None = None,
    quadratic_length: int | None = None,
    grouped: bool = False,
    seed: int = 1,
    num_workers: int = 0,
    prefetch: int = 2,
    rank: int | None = None,
    world_size: int | None = None,
) -> Loader:
    """A loader of a mixture, or of one stream for training. The ranks are those of ``torch.distributed``, unless given.

    ``max_tokens`` bounds the rows of a batch times its longest row, and a batch that it ends is cut to a multiple of
    ``size_multiple``. It counts a length n as n + n * n / ``quadratic_length``. ``max_target_tokens`` bounds the rows
    times the longest target. ``grouped`` gives the ranks steps of like cost. Each worker keeps ``prefetch`` steps
    ready.
    """
    mixture = data if isinstance(data, Mixture) else Mixture(data)
    rank, world_size = ranks_of(rank, world_size)
    limits = Limits(max_tokens, batch_size, size_multiple, max_target_tokens, quadratic_length)
    planner = Planner.of_run(mixture, limits, seed, grouped)
    return Loader(planner, rank=rank, world_size=world_size, num_workers=num_workers, prefetch=prefetch)


def ranks_of(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """As given, or else those of ``torch.distributed``."""
    if rank is not None and world_size is not None:
        return rank, world_size
    if (rank, world_size) != (None, None):
        raise ValueError(f"give both rank and world_size, or neither, not {rank} and {world_size}")
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:  # or every rank would read the same batches
        raise ValueError("WORLD_SIZE is set: call init_process_group before open_loader, or give rank and world_size")
    return 0, 1
