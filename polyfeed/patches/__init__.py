"""Random patches of images, whitened by PCA and cached."""

from polyfeed.patches._dataset import PatchDataset
from polyfeed.patches._fitting import fit_whitener
from polyfeed.patches._picture import save_tiles
from polyfeed.patches._whitener import Whitener, normalise_channels

__all__ = ["PatchDataset", "Whitener", "fit_whitener", "normalise_channels", "save_tiles"]
