"""Segmentation as a stream of the loader."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from polyfeed._faults import SkipBudget
from polyfeed._images import ImageBudget
from polyfeed.loading.stream import Batch, Keys, Mixture, Rows
from polyfeed.segmentation._augment import augment, draw
from polyfeed.segmentation._example import as_tensor, one_hot, padded
from polyfeed.segmentation._pairs import Resized
from polyfeed.segmentation._settings import IGNORED, SegmentationSettings
from polyfeed.segmentation._splits import Data, find_split
from polyfeed.segmentation._survey import survey

Example = dict[str, Any]


class SegmentationStream:
    """Every image costs 1, so ``max_tokens`` counts images."""

    name = "segmentation"

    def __init__(
        self, settings: SegmentationSettings, data: Data, split: str, training: bool, budget: SkipBudget
    ) -> None:
        settings.check()
        self.settings, self.augmenting = settings, training and settings.augment
        self.pairs, rows = find_split(data, split, settings)
        self.source = self.pairs.source
        self.rows, self.fingerprint = survey(self.pairs, rows, budget)
        self._kept: dict[int, Resized] = {}
        self._room = (settings.memory_mb << 20) // (settings.output_size**2 * (4 * settings.image_channels + 1))
        self.load(int(self.rows[0]), 0)  # forked workers inherit the kernels that this loads

    def costs(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        return self.largest_costs(rows)

    def largest_costs(self, rows: Rows) -> NDArray[np.int64]:
        return np.ones_like(rows)

    def load(self, row: int, key: int) -> Example:
        settings, resized = self.settings, self._resized(row)
        image, classes = resized.image, resized.classes
        if self.augmenting and classes is not None:
            image, classes = augment(image, classes, draw(key, settings), settings)
        else:
            image = padded(image, settings)
        example = {"id": self.pairs.ids[row], "size": torch.tensor(resized.size), "image": as_tensor(image, settings)}
        if classes is not None:
            example["label"] = as_tensor(one_hot(classes, settings.num_classes), settings)
            example["weight"] = as_tensor((classes != IGNORED).astype(np.float32), settings)
        return example

    def collate(self, examples: Sequence[Example]) -> Batch:
        stacked = {name: torch.stack([example[name] for example in examples]) for name in examples[0] if name != "id"}
        ids = np.array([example["id"] for example in examples])
        return {"id": ids, "net_input": {"image": stacked.pop("image")}} | stacked

    def _resized(self, row: int) -> Resized:
        """The first ones to come stay. In shuffled passes, no rule for evicting would hit more often."""
        resized = self._kept.get(row) or self.pairs[row]
        if len(self._kept) < self._room:
            self._kept[row] = resized
        return resized


def open_split(settings: SegmentationSettings, data: Data, split: str, training: bool) -> Mixture:
    budget = ImageBudget(settings.max_bad_rows)
    return Mixture(SegmentationStream(settings, data, split, training, budget), training=training, budget=budget)
