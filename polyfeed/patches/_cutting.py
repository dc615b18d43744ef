"""Random patches by number. Patch n lies in image n // patches_per_image, at a place hashed from the seed and n."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from polyfeed import rng
from polyfeed.loading.stream import Rows
from polyfeed.patches._settings import PatchSettings
from polyfeed.patches._sources import Images, Source

_PER_BATCH = 4096


class Cutter:
    def __init__(self, sources: Sequence[Source], settings: PatchSettings) -> None:
        self.sources, self.settings = sources, settings
        self._starts = np.cumsum([0, *map(len, sources)])
        self.images = int(self._starts[-1])

    def batches(self, total: int, count: int) -> Iterator[NDArray[np.uint8]]:
        """``count`` patches, spread evenly over the first ``total``."""
        for start in range(0, count, _PER_BATCH):
            steps = np.arange(start, min(start + _PER_BATCH, count))
            yield self.cut(steps * (total // count) + steps * (total % count) // count)

    def cut(self, numbers: Rows) -> NDArray[np.uint8]:
        """(len(numbers), H, W, 3). The numbers must not fall."""
        height, width, _ = self.settings.patch_shape
        patches = np.empty((len(numbers), *self.settings.patch_shape), np.uint8)
        owners = numbers // self.settings.patches_per_image
        keys = rng.derive_each(rng.derive(self.settings.patch_seed, "patches"), numbers)
        down, across = (rng.as_uniform(rng.derive_from_each(keys, side)) for side in ("top", "left"))
        for first, images in self._runs(owners):
            own = slice(*np.searchsorted(owners, [first, first + len(images)]))
            windows = sliding_window_view(images, (height, width, 3), axis=(1, 2, 3))[:, :, :, 0]
            tops, lefts = (down[own] * windows.shape[1]).astype(int), (across[own] * windows.shape[2]).astype(int)
            patches[own] = windows[owners[own] - first, tops, lefts]
        return patches

    def _runs(self, owners: Rows) -> Iterator[tuple[int, Images]]:
        for source, start, end in zip(self.sources, self._starts, self._starts[1:], strict=False):
            wanted = owners[slice(*np.searchsorted(owners, [start, end]))] - start
            if len(wanted):
                yield from ((start + first, images) for first, images in source.images(wanted))
