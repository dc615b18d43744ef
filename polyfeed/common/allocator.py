"""Settings of the C library's allocator."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for them
_LARGEST_KEPT_ARRAY = 1 << 25  # bytes; glibc allows no more


def keep_freed_memory(most_bytes: int) -> None:
    """Stops glibc from returning large arrays to the system, since faulting their pages in again is slow."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_TRIM_THRESHOLD, most_bytes)
        mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT_ARRAY)
