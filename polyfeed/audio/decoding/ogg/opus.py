"""Opus in Ogg (RFC 7845), decoded by PyAV's build of libopus, which is about twice as fast as libsndfile's.

PyAV decodes at 48 kHz only. libsndfile keeps other rates, more than two channels, and streams whose time stamps do not
count their samples. The row "Opus at 48 kHz" of benchmarks/speech.py shows the gain.
"""

import bisect
import functools
import itertools
import operator
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyfeed.audio.decoding.ogg.pages import LAST, Page, page_at, page_from
from polyfeed.audio.decoding.recording import Decoder, damage_at
from polyfeed.audio.decoding.sndfile import Sndfile
from polyfeed.audio.decoding.source import Source

_RATE = 48000
_PRE_SKIP, _CHANNEL_MAP = slice(10, 12), 18  # in the first packet
_RUN_UP = _RATE // 4  # samples decoded before a segment, in which the decoder settles
_READ_THROUGH = 1 << 13  # bytes; a shorter stretch is not searched by halves

# A packet's first byte gives its mode in the top five bits, and how its frames are counted in the last two (RFC 6716).
_FRAME_SAMPLES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4
_ONE_FRAME, _COUNTED = 0, 3
_VARIED_SIZES, _COUNT_BITS = 0x80, 0x3F  # in the second byte of a packet whose frames are counted
_MOST_SAMPLES, _MOST_FRAME_BYTES = 5760, 1275
_CODED_SIZES = [
    bytes([size]) if size < 252 else struct.pack("BB", 252 + size % 4, (size - 252) // 4)
    for size in range(_MOST_FRAME_BYTES + 1)
]


class _Run(NamedTuple):
    """Packets that follow each other."""

    packets: list[bytes]
    times: list[int]  # at which each starts, and the last one ends
    used: range


def quickest_decoder(source: Source, first: Page, last: Page, is_long: bool) -> Decoder:
    general = Sndfile(source)
    if general.rate == _RATE and not first.body[_CHANNEL_MAP] and _has_libopus():
        opus = Opus(source, first, last, general)
        if opus.is_regular(all_through=not is_long):
            return opus
    return general


@functools.cache
def _has_libopus() -> bool:
    import av  # here, since most corpora never need it

    return "libopus" in av.codecs_available  # a PyAV that was built against the system's FFmpeg may lack it


class Opus:
    """``general`` takes over for a stretch of a long stream that proves not to be regular."""

    rate, lossy = _RATE, True

    def __init__(self, source: Source, first: Page, last: Page, general: Sndfile) -> None:
        self._source, self._last, self._general = source, last, general
        self.channels, self.used = general.channels, range(0)
        self.frames: int | None = None
        self._whole: _Run | None = None
        # The pre-skip is taken off here, since a segment's first packet has none.
        self._head = first.body[: _PRE_SKIP.start] + bytes(2) + first.body[_PRE_SKIP.stop :]
        self._zero = last.time - general.stated_frames  # the time of the first sample that is heard
        origin = self._zero - int.from_bytes(first.body[_PRE_SKIP], "little")
        tags = page_at(source, first.end)
        while tags and min(tags.lacing, default=255) == 255:  # cover art takes many pages
            tags = page_at(source, tags.end)
        self._before_audio = (tags or first)._replace(time=origin)

    def is_regular(self, all_through: bool) -> bool:
        """Whether the time stamps count the samples. If they do all through, the length is known without decoding."""
        run = self._run(self._before_audio, self._last.time if all_through else self._zero + 1)
        if run and all_through:
            self._whole, self.frames = run, self._general.stated_frames
        return run is not None

    def read(self, first: int, count: int) -> NDArray[Any]:
        start, end = self._zero + first, min(self._zero + first + count, self._last.time)
        if end <= start:
            return np.zeros((0, self.channels), np.float32)
        if (run := self._whole or self._run(self._page_before(start - _RUN_UP), end)) is None:
            samples = self._general.read(first, count)
            self.used = self._general.used
            return samples
        begin, stop = max(bisect.bisect(run.times, start - _RUN_UP) - 1, 0), bisect.bisect_left(run.times, end)
        self.used, time = run.used, run.times[begin]
        return self._decoded(run.packets[begin:stop], run.times[stop] - time)[start - time : end - time]

    def _page_before(self, time: int) -> Page:
        """A page that ends shortly before ``time``, or at it."""
        found, high = self._before_audio, self._last.start
        while found.time < time and high - found.end > _READ_THROUGH:
            page = page_from(self._source, middle := (found.end + high) // 2)
            if page and found.time <= page.time <= time:
                found = page
            else:
                high = middle
        return found

    def _run(self, page: Page, end: int) -> _Run | None:
        """The packets that end after ``page``, up to the time ``end``. None if the pages' times do not count them."""
        *_, unfinished = _split(page, b"")
        packets, times, start = [], [page.time], page.start
        while times[-1] < end:
            following = page_at(self._source, page.end)
            if following is None or following.number != page.number + 1:
                return None
            *finished, unfinished = _split(page := following, unfinished)
            if not all(samples := list(map(_samples_in, finished))):
                return None
            packets += finished
            times[-1:] = itertools.accumulate(samples, initial=times[-1])
            is_trimmed = page.flags & LAST and page.time < times[-1]
            if finished and page.time != times[-1] and not is_trimmed:
                return None
        return _Run(packets, times, range(start, page.end))

    def _decoded(self, packets: Sequence[bytes], count: int) -> NDArray[np.float32]:
        import av

        decoder: Any = av.CodecContext.create("libopus", "r")
        # libopus's own defaults, which FFmpeg changes.
        decoder.options = {"request_sample_fmt": "flt", "apply_phase_inv": str(self.channels - 1)}
        decoder.extradata, samples, place = self._head, np.empty(count * self.channels, np.float32), 0
        try:
            for packet in _joined(packets):
                for frame in decoder.decode(av.Packet(packet)):
                    size = frame.samples * self.channels
                    samples[place : place + size] = np.frombuffer(frame.planes[0], np.float32, size)
                    place += size
        except av.FFmpegError:
            pass
        if place != samples.size:
            raise damage_at(self.used.start, "a packet of Opus after there cannot be decoded")
        return samples.reshape(count, self.channels)


def _split(page: Page, unfinished: bytes) -> list[bytes]:
    """The packets that end on a page, and last the start of one that does not, which may be empty."""
    ends = [end for size, end in zip(page.lacing, itertools.accumulate(page.lacing), strict=True) if size < 255]
    pieces = [page.body[start:end] for start, end in itertools.pairwise([0, *ends, len(page.body)])]
    pieces[0] = unfinished + pieces[0]
    return pieces


def _samples_in(packet: bytes) -> int:
    """0 for what is no packet of Opus."""
    if not packet:
        return 0
    counting, samples = packet[0] & 3, _FRAME_SAMPLES[packet[0] >> 3]
    if counting == _ONE_FRAME:
        return samples if len(packet) <= 1 + _MOST_FRAME_BYTES else 0
    if counting == _COUNTED:
        return samples * (packet[1] & _COUNT_BITS) if len(packet) > 1 else 0
    return 2 * samples


def _joined(packets: Sequence[bytes]) -> Iterator[bytes]:
    """The same frames in packets of up to 120 ms, which saves calls of the decoder."""
    for mode, alike in itertools.groupby(packets, operator.itemgetter(0)):
        if mode & 3 != _ONE_FRAME:
            yield from alike
            continue
        frames, at_once = [packet[1:] for packet in alike], _MOST_SAMPLES // _FRAME_SAMPLES[mode >> 3]
        for start in range(0, len(frames), at_once):
            group = frames[start : start + at_once]
            sizes = [_CODED_SIZES[len(frame)] for frame in group[:-1]]
            yield b"".join([bytes([mode | _COUNTED, _VARIED_SIZES | len(group)]), *sizes, *group])
