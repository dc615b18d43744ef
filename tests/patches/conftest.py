import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session")
def images():
    """Forty smooth 32x32 images, none of them symmetric."""
    coarse = np.random.default_rng(0).integers(256, size=(40, 7, 9, 3), dtype=np.uint8)
    return np.array([Image.fromarray(image).resize((32, 32)) for image in coarse])


@pytest.fixture
def npy(tmp_path, images):
    np.save(tmp_path / "images.npy", images)
    return tmp_path / "images.npy"
