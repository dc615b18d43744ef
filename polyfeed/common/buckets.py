"""fairseq's rule for length buckets, which the loader and the drop-in ``get_buckets`` share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def bucket_ends(sizes: NDArray[Any], count: int) -> NDArray[Any]:
    """The upper ends of at most ``count`` buckets that hold about equally many of ``sizes``."""
    return np.unique(np.percentile(sizes, np.linspace(0, 100, count + 1)[1:], method="lower"))
