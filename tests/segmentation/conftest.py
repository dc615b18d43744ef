import numpy as np
import pytest
import tifffile


@pytest.fixture(scope="session")
def slices():
    """Seven images of bright blocks, and their masks."""
    source = np.random.default_rng(0)
    masks = 255 * source.integers(2, size=(7, 4, 5), dtype=np.uint8).repeat(6, axis=1).repeat(6, axis=2)
    return masks // 2 + source.integers(128, size=masks.shape, dtype=np.uint8), masks


@pytest.fixture
def stacks(tmp_path, slices):
    """ISBI's layout, written by another library than the one that reads it."""
    folder = tmp_path / "stacks"
    folder.mkdir()
    for name, pages in {"train-volume": slices[0], "train-labels": slices[1], "test-volume": slices[0][:2]}.items():
        tifffile.imwrite(folder / f"{name}.tif", pages)
    return folder
