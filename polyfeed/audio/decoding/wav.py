"""Reads plain 16-bit WAV straight into an array, and leaves any other WAV to libsndfile.

The row "Decoding WAV" of ``benchmarks/speech.py`` shows the gain.
"""

import struct

import numpy as np
from numpy.typing import NDArray

from polyfeed.audio.decoding.source import Source

_CHUNK = struct.Struct("<4sI")
_FORMAT = struct.Struct("<HHIIHH")
_PCM = 1
_MOST_CHANNELS = 256
HEAD = 512  # bytes, in which the samples must start


class PlainWav:
    lossy = False

    def __init__(self, source: Source, start: int, frames: int, rate: int, channels: int) -> None:
        self._source, self._start = source, start
        self.frames: int | None = frames
        self.rate, self.channels, self._length = rate, channels, frames
        self.end = start + 2 * channels * frames  # in bytes

    def read(self, first: int, count: int) -> NDArray[np.int16]:
        samples = np.empty((max(min(count, self._length - first), 0), self.channels), "<i2")
        if len(samples):
            self._source.read_into(self._start + 2 * self.channels * first, samples)
        return samples


def open_plain_wav(source: Source, head: bytes) -> PlainWav | None:
    """None unless ``head`` holds a whole, consistent header and the file holds all the audio that it promises."""
    if head[:4] != b"RIFF" or head[8:12] != b"WAVE":
        return None
    place, rate, channels = 12, 0, 0
    while place + _CHUNK.size <= len(head):
        name, size = _CHUNK.unpack_from(head, place)
        place += _CHUNK.size
        if name == b"data":
            whole = channels and 0 < size <= source.size - place
            return PlainWav(source, place, size // (2 * channels), rate, channels) if whole else None
        if name == b"fmt ":
            if channels or size < _FORMAT.size or place + size > len(head):
                return None
            tag, channels, rate, _, frame_bytes, bits = _FORMAT.unpack_from(head, place)
            if (tag, bits, frame_bytes) != (_PCM, 16, 2 * channels) or not 0 < channels <= _MOST_CHANNELS:
                return None
        place += size + size % 2
    return None
