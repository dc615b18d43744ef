"""Whole-corpus passes over text and audio, with progress bars."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from polyfeed import rng
from polyfeed._faults import SkipBudget
from polyfeed._files import PathLike, atomic_write
from polyfeed._row_audio import read_row
from polyfeed.audio._cmvn import Features
from polyfeed.audio._front_end import FrontEnd
from polyfeed.errors import DataError, RowError
from polyfeed.loading.stream import Rows
from polyfeed.manifest import Manifest, Row
from polyfeed.manifest._index import RowIndex
from polyfeed.speech.codebook import Codebook
from polyfeed.speech.streams import usable_samples
from polyfeed.text.normalise import normalise

_THREADS = min(os.cpu_count() or 1, 16)


def normalised_texts(manifests: Sequence[Manifest], lang: str, budget: SkipBudget) -> Iterator[str]:
    with tqdm(desc="vocabulary", total=sum(map(len, manifests)), unit=" rows") as progress:
        for manifest in manifests:
            for index in range(len(manifest)):
                try:
                    yield normalise(manifest[index].text, lang)
                except RowError as fault:
                    budget.spend([fault])
                progress.update()


class Clips:
    """The usable audio of a manifest. Making it finds the faults that headers show, before any long pass starts."""

    def __init__(self, manifest: Manifest, front_end: FrontEnd, budget: SkipBudget) -> None:
        self.manifest, self.front_end, self.budget = manifest, front_end, budget
        index = RowIndex(
            manifest, ["samples"], lambda row: [usable_samples(row, front_end)], [front_end.sample_rate], budget
        )
        self.rows = index.rows

    def sample(self, count: int) -> Rows:
        return np.sort(self.rows[rng.permutation(0, len(self.rows))[:count]])

    def features(self, rows: Rows, label: str) -> Iterator[tuple[Row, Features]]:
        """In order. Decoding and the kernels release the interpreter's lock, so threads use all cores."""

        def read(entry: Row) -> Features:
            return self.front_end(read_row(entry, self.front_end.sample_rate), 0)

        self.front_end.warm_up()
        pending: deque[tuple[Row, Future[Features]]] = deque()
        with ThreadPoolExecutor(_THREADS) as threads, threadpool_limits(1):
            for done, row in enumerate(tqdm(rows.tolist(), label, unit=" clips"), 1):
                entry = self.manifest[row]
                pending.append((entry, threads.submit(read, entry)))
                while len(pending) > (4 * _THREADS if done < len(rows) else 0):
                    entry, result = pending.popleft()
                    try:
                        yield entry, result.result()
                    except DataError as error:
                        self.budget.spend([RowError(self.manifest.path, entry.line, str(error))])


def write_codes(clips: Clips, codebook: Codebook, path: PathLike) -> None:
    """A TSV of id, full audio path and codes, in MMSpeech's form."""
    with atomic_write(path) as file:
        for row, frames in clips.features(clips.rows, "audio codes"):
            file.write(f"{row.id}\t{row.audio}\t{','.join(map(str, codebook.encode(frames).tolist()))}\n".encode())
