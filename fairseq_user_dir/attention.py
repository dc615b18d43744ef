"""Keeps torch's attention off cuDNN, which builds a plan for every new shape, wherever shapes keep changing."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from torch.backends import cuda


def keep_off_cudnn() -> None:
    """For the whole process, since validation and decoding run a model in many ways."""
    _was_allowed()
    cuda.enable_cudnn_sdp(False)


@contextmanager
def cudnn_allowed(shapes_repeat: bool) -> Iterator[None]:
    """A backward pass takes the back end of its forward pass."""
    before = cuda.cudnn_sdp_enabled()
    cuda.enable_cudnn_sdp(before or (shapes_repeat and _was_allowed()))
    try:
        yield
    finally:
        cuda.enable_cudnn_sdp(before)


@functools.cache
def _was_allowed() -> bool:
    """Before the first task was made: the user may have turned it off."""
    return bool(cuda.cudnn_sdp_enabled())
