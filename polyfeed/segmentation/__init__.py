"""Images and their masks as U-Net takes them: normalised, resized, padded and augmented together."""

from polyfeed.segmentation._dataset import SegmentationDataset
from polyfeed.segmentation._example import preprocess

__all__ = ["SegmentationDataset", "preprocess"]
