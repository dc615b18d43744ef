"""Decoding with libsndfile. It is never given MPEG audio, whose length it guesses and whose decoder prints."""

import os
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from polyfeed.audio.decoding.source import Source

_BLOCK = 1 << 22  # values read at once, so that a lying header costs no memory


class Sndfile:
    """``linear_end`` is a number of frames at the end which are never sought, but decoded from before them."""

    def __init__(self, source: Source, linear_end: int = 0) -> None:
        # Python opened the file, since libsndfile only says "System error". A descriptor is faster than callbacks.
        self._content = source.as_file()
        self._file = file = soundfile.SoundFile(os.dup(source.descriptor) if source.whole_file else self._content)
        self.rate, self.channels, self.lossy = file.samplerate, file.channels, file.format == "OGG"
        self.frames = None if self.lossy else file.frames  # Ogg's time stamps can promise more than was encoded
        self.stated_frames: int = file.frames
        self._last_seek = max(file.frames - linear_end, 0) if file.seekable() else 0
        self.stores_floats, self.used = file.subtype in ("FLOAT", "DOUBLE"), range(0)

    def read(self, first: int, count: int) -> NDArray[Any]:
        file = self._file
        # Casting later is three times as fast as libsndfile's conversion.
        dtype = "int16" if file.subtype == "PCM_16" else "float32"
        run_up = max(first - self._last_seek, 0)
        count = min(count, file.frames - first)
        if count <= 0:
            return np.zeros((0, self.channels), dtype)
        if first > run_up or file.subtype == "OPUS":  # without a seek, a stream that starts late keeps its pre-skip
            file.seek(first - run_up)
        start = self._content.tell() if first > run_up else 0
        blocks, missing = [], run_up + count
        while missing:
            blocks.append(file.read(wanted := min(missing, max(_BLOCK // self.channels, 1)), dtype, always_2d=True))
            missing -= len(blocks[-1])
            if len(blocks[-1]) < wanted:
                break
        self.used = range(start, self._content.tell())
        if missing and self.frames is not None:
            raise ValueError(f"the file is cut off: {first + count - missing} of {self.frames} samples are there")
        return (blocks[0] if len(blocks) == 1 else np.concatenate(blocks))[run_up:]
