"""Reads planned steps, in worker processes or in this one."""

import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from polyfeed.common import attempt, keep_freed_memory
from polyfeed.errors import RowError
from polyfeed.loading.mailboxes import AVAILABLE, Mailboxes, Notice
from polyfeed.loading.stream import Batch, Keys, Rows, Step, Stream, collated
from polyfeed.loading.tally import batch_counts

Loaded = tuple[dict[str, Batch], list[RowError], list[dict[str, float]]]

_FORKS = sys.platform == "linux"
_KEPT_BYTES = 1 << 27  # that a worker has freed, for the waves of its next batch


def load_rows(stream: Stream, rows: Rows, keys: Keys) -> tuple[dict[int, Any], list[RowError]]:
    """Loads the rows. Returns the examples, keyed by their places in ``rows``, and the faults of the bad rows."""
    results = [attempt(stream.load, row, key) for row, key in zip(rows.tolist(), keys.tolist(), strict=True)]
    examples = {place: result for place, result in enumerate(results) if not isinstance(result, RowError)}
    return examples, [result for result in results if isinstance(result, RowError)]


def read_step(streams: list[Stream], step: Step) -> Loaded:
    batches: dict[str, Batch] = {stream.name: {} for stream in streams}
    faults, counts = [], []
    for stream, (rows, keys, shape) in zip(streams, step, strict=False):
        examples, own_faults = load_rows(stream, rows, keys)
        faults += own_faults
        if examples:
            batches[stream.name] = collated(stream, list(examples.values()), shape)
            costs = stream.costs(rows, keys).tolist()
            is_cut, padded_to = getattr(stream, "cuts_to_shortest", False), shape.length if shape else 0
            counts.append(batch_counts(stream.name, [costs[at] for at in examples], is_cut, padded_to))
    return batches, faults, counts


class _StepReader(Dataset[Any]):
    """A dataset indexed by a whole step, rows and keys included, so a persistent worker has no state to go stale."""

    def __init__(self, streams: list[Stream], mailboxes: Mailboxes | None) -> None:
        self.streams, self.mailboxes = streams, mailboxes

    def __getitem__(self, numbered: tuple[int, Step]) -> Loaded | Notice:
        number, step = numbered
        loaded = read_step(self.streams, step)
        return self.mailboxes.post(number, loaded) if self.mailboxes else loaded


class _Steps:
    """A sampler whose steps can be replaced between epochs."""

    upcoming: Iterable[Step] = ()

    def __iter__(self) -> Iterator[tuple[int, Step]]:
        return enumerate(self.upcoming)


def _start_worker(_number: int) -> None:
    keep_freed_memory(_KEPT_BYTES)


def _unchanged(loaded: Any) -> Any:
    return loaded


class Workers:
    def __init__(self, streams: list[Stream], count: int, prefetch: int) -> None:
        self._streams, self._count, self._prefetch, self._steps = streams, count, prefetch, _Steps()

    def read(self, steps: Iterable[Step]) -> Iterator[Loaded]:
        """Yields the loaded steps in order. Starting to read ends any earlier reading."""
        if not (self._count or torch.cuda.is_initialized()):  # a DataLoader would only add its own cost to each step
            yield from (read_step(self._streams, step) for step in steps)
            return
        self._steps.upcoming = steps
        for arrival in self._pool:
            yield arrival.collect() if isinstance(arrival, Notice) else arrival

    def renewed(self, streams: list[Stream]) -> "Workers":
        """Those that are running have the streams as they were at the fork."""
        return Workers(streams, self._count, self._prefetch)

    @cached_property
    def _pool(self) -> DataLoader[Any]:
        """The ``DataLoader`` of the workers, made at the first batch, when it is known whether a GPU is in use."""
        # torch keeps ``prefetch`` steps of each worker under way, and sends the next before we collect one.
        mailboxes = Mailboxes(self._count * self._prefetch + 2) if self._count and _FORKS and AVAILABLE else None
        with_workers: dict[str, Any] = {
            "persistent_workers": True,
            "worker_init_fn": _start_worker,
            "prefetch_factor": self._prefetch,
            # Spawned ranks would spawn their workers too, copying every index and loading every kernel again.
            "multiprocessing_context": "fork" if _FORKS else None,
        }
        return DataLoader(
            _StepReader(self._streams, mailboxes),
            batch_size=None,
            sampler=self._steps,
            collate_fn=_unchanged,
            num_workers=self._count,
            pin_memory=torch.cuda.is_initialized(),
            generator=torch.Generator(),  # or starting an epoch would draw from the global one
            **(with_workers if self._count else {}),
        )
