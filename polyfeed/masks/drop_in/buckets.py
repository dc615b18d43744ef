"""fairseq's length buckets."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polyfeed.common import bucket_ends
from polyfeed.masks.checks import whole


def _sizes(name: str, values: ArrayLike) -> NDArray[Any]:
    sizes = np.asarray(values)
    if (wrong := sizes[~(sizes >= 0)]).size:
        raise ValueError(f"{name} must be at least 0, not {wrong[0]}")
    return sizes


def get_buckets(sizes: ArrayLike, num_buckets: int) -> NDArray[Any]:
    """The upper ends of at most ``num_buckets`` buckets that hold about equally many of ``sizes``."""
    count = whole("num_buckets", num_buckets, 1)
    if np.size(sizes) == 0:
        raise ValueError(f"sizes must hold something, not {sizes!r}")
    return bucket_ends(_sizes("sizes", sizes), count)


def get_bucketed_sizes(orig_sizes: ArrayLike, buckets: ArrayLike) -> NDArray[Any]:
    """Each size, raised to the upper end of its bucket."""
    sizes, ends = _sizes("sizes", orig_sizes), _sizes("buckets", buckets)
    if ends.ndim != 1 or ends.size == 0 or (ends[1:] < ends[:-1]).any():
        raise ValueError(f"buckets must be a rising list, not {ends.tolist()}")
    if (too_large := sizes[sizes > ends[-1]]).size:
        raise ValueError(f"the size {too_large.max()} is above the last bucket, {ends[-1]}")
    return ends[np.searchsorted(ends, sizes)].astype(sizes.dtype)
