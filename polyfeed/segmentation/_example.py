"""From an image and its mask to the tensors that a model takes."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from polyfeed._images import Pixels
from polyfeed.errors import DataError
from polyfeed.segmentation._pixels import resized_classes, resized_image
from polyfeed.segmentation._sampling import Classes, Floats
from polyfeed.segmentation._settings import IGNORED, SegmentationSettings


def preprocess(
    image: ArrayLike,
    label: ArrayLike,
    *,
    input_size: int = 572,
    output_size: int = 388,
    num_classes: int = 2,
    dtype: torch.dtype | str = torch.float32,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The padded image, (channels, input_size, input_size) from -1 to 1, and the one-hot label of its centre,
    (num_classes, output_size, output_size).

    ``image`` is (H, W) or (H, W, 3), uint8 or uint16. ``label`` is (H, W): class ids, or black and white.
    """
    pixels, mask = np.asarray(image), np.asarray(label)
    sizes = {"input_size": input_size, "output_size": output_size, "num_classes": num_classes}
    settings = settings_from(**sizes, dtype=dtype, image_channels=3 if pixels.shape[2:] == (3,) else 1)
    resized, (classes, _) = resized_image(pixels, settings), resized_classes(mask, settings)
    check_same_size(pixels, mask)
    return as_tensor(padded(resized, settings), settings), as_tensor(one_hot(classes, num_classes), settings)


def settings_from(dtype: torch.dtype | str = "float32", **keywords: Any) -> SegmentationSettings:
    settings = SegmentationSettings(dtype=str(dtype).removeprefix("torch."), **keywords)
    settings.check()
    return settings


def check_same_size(image: Pixels, mask: Pixels) -> None:
    if image.shape[:2] != mask.shape[:2]:
        raise DataError(f"the mask's height and width are {mask.shape[:2]}, and the image's are {image.shape[:2]}")


def padded(image: Floats, settings: SegmentationSettings) -> Floats:
    return np.pad(image, [(0, 0), *[(settings.margin, settings.margin)] * 2])


def one_hot(classes: Classes, count: int) -> Floats:
    """Ignored pixels get class 0, so that every pixel has exactly one."""
    planes = classes == np.arange(count, dtype=np.uint8)[:, None, None]
    planes[0] |= classes == IGNORED
    return planes.astype(np.float32)


def as_tensor(values: Floats, settings: SegmentationSettings) -> torch.Tensor:
    return torch.from_numpy(values).to(getattr(torch, settings.dtype))
