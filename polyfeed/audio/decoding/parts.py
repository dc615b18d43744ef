"""Finds all the audio of a file. Its content names the format, and joined files have several parts."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from polyfeed.audio.decoding import chunks, containers, mpeg
from polyfeed.audio.decoding.flac_stream import open_flac
from polyfeed.audio.decoding.ogg.opening import open_ogg
from polyfeed.audio.decoding.recording import Found, Recording, damage_at
from polyfeed.audio.decoding.sndfile import Sndfile
from polyfeed.audio.decoding.source import Source
from polyfeed.audio.decoding.tags import after_tags, before_tags
from polyfeed.audio.decoding.wav import HEAD, open_plain_wav
from polyfeed.audio.dsp.rate import resample, resampled_length
from polyfeed.audio.samples import FULL_SCALE

MOST_PARTS = 1000
RATES = range(100, 1_000_001)
_MOST_STRAY_BYTES = 4096  # after audio that states its end; more may be audio that the header left out
_MOST_RATE_RATIO = 24  # between parts, as from 8 to 192 kHz
_UNRECOGNISED = 1  # libsndfile's code

_FORMATS: dict[bytes, Callable[[Source], Found]] = {
    chunks.CHUNKED: chunks.open_chunked,
    chunks.AU: chunks.open_au,
    chunks.SPHERE: chunks.open_sphere,
    rb"fLaC": open_flac,
    rb"OggS": open_ogg,
    rb"....ftyp": containers.open_mp4,
    rb"\x1a\x45\xdf\xa3": containers.open_matroska,
    rb"\x30\x26\xb2\x75": containers.open_asf,
    rb"#!AMR(?:-WB)?\n": containers.open_amr,
}
_MAGIC = re.compile(b"|".join(b"(%b)" % magic for magic in _FORMATS), re.DOTALL)
_OPENERS = list(_FORMATS.values())


def open_recording(source: Source) -> Recording:
    if (plain := open_plain_wav(source, source.read(0, HEAD))) and plain.end == source.size:
        return plain
    place = after_tags(source, 0)
    found = _open_known(source.part(place)) or _open_other(source, place)
    parts = list(found.recordings)
    while len(parts) <= MOST_PARTS and (place := after_tags(source, end := place + found.end)) < source.size:
        rest = source.part(place)
        if following := _open_known(rest):
            found = following
            parts += found.recordings
        elif (stray := before_tags(rest)) > (_MOST_STRAY_BYTES if found.end_is_stated else 0):
            raise damage_at(end, f"its audio stops making sense or is said to end there, and {stray} more bytes follow")
        else:
            break
    if len(parts) > MOST_PARTS:
        raise ValueError(f"is over {MOST_PARTS:,} files joined end to end; encode it anew as one")
    for part in parts:
        if part.rate not in RATES:
            raise ValueError(f"damaged: its header gives a sample rate of {part.rate} Hz")
    return parts[0] if len(parts) == 1 else Joined(parts)


def _open_known(source: Source) -> Found | None:
    head = source.read(0, 16)
    if magic := _MAGIC.match(head):
        return _OPENERS[(magic.lastindex or 0) - 1](source)
    return mpeg.open_mpeg(source) if mpeg.SYNC.match(head) else None


def _open_other(source: Source, start: int) -> Found:
    """One of libsndfile's rare formats, or MPEG audio after stray bytes."""
    if not (source.read(0, 3) == b"ID3" or mpeg.SYNC.match(source.read(0, 2))):
        try:
            return Found([Sndfile(source)], source.size - start)
        except soundfile.LibsndfileError as error:
            if error.code != _UNRECOGNISED:
                raise
    if found := mpeg.open_mpeg(source.part(start)):
        return found
    raise ValueError("damaged, or not audio in a format that polyfeed reads")


class Joined:
    """Parts, one after the other, at the highest rate of any. A mono part goes to every channel."""

    def __init__(self, parts: Sequence[Recording]) -> None:
        self._parts = parts
        self.rate, self.channels = max(part.rate for part in parts), max(part.channels for part in parts)
        self.lossy = any(part.lossy or part.rate != self.rate for part in parts)
        for part in parts:
            if part.channels not in (1, self.channels) or part.rate * _MOST_RATE_RATIO < self.rate:
                one, other = (f"{each.channels} channels at {each.rate} Hz" for each in (part, self))
                raise ValueError(f"joins parts that do not fit: one has {one}, and the whole {other}")
        lengths = [self._length(part) for part in parts]
        self.frames = None if None in lengths else sum(filter(None, lengths))

    def read(self, first: int, count: int) -> NDArray[Any]:
        blocks = [np.zeros((0, self.channels), np.float32)]
        for part in self._parts:
            if (length := self._length(part)) is not None and length <= first:
                first -= length
                continue
            # A part of unknown length is read from its start, to learn how much of ``first`` it takes up.
            start = first if length is not None and part.rate == self.rate else 0
            block = self._read_part(part, start, first - start + count)
            blocks.append(np.broadcast_to(block, (len(block), self.channels))[first - start : first - start + count])
            first, count = max(first - start - len(block), 0), count - len(blocks[-1])
            if count <= 0:
                break
        return np.concatenate(blocks)

    def _length(self, part: Recording) -> int | None:
        return None if part.frames is None else resampled_length(part.frames, part.rate, self.rate)

    def _read_part(self, part: Recording, first: int, count: int) -> NDArray[Any]:
        if part.rate != self.rate:
            count = math.ceil(count * part.rate / self.rate) + part.rate  # the filter looks ahead
        block = part.read(first, count)
        block = block if block.dtype.kind == "f" else block * np.float32(1 / FULL_SCALE)
        if part.rate == self.rate:
            return block
        return np.stack([resample(np.ascontiguousarray(each), part.rate, self.rate) for each in block.T], axis=1)
