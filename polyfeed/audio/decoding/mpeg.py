"""MP3, MP2 and AAC in ADTS: bare runs of frames. Only counting them gives the length. FFmpeg decodes them."""

import itertools
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyfeed.audio.decoding.recording import Found, damage_at
from polyfeed.audio.decoding.source import Source
from polyfeed.audio.decoding.tags import after_tags, before_tags, tag_size
from polyfeed.common import Bytes, Integers, inlined, kernel

SYNC = re.compile(rb"\xff(?=[\xe0-\xff])")
_HEADER, _LONGEST_FRAME = 7, 1 << 13  # bytes
_WALKED_AT_ONCE, _SEARCHED = 1 << 20, 1 << 16  # bytes
_SURE_RUN = 3  # frames; so many in a row are no accident
_DECODED_AT_ONCE = 64  # frames
_DECODER_DELAY = 529  # samples
_RESERVOIR = 511  # the most bytes that an MP3 frame borrows from those before it
_MOST_OVERHEAD = 38  # bytes of a frame that lend nothing
_SETTLING = 3  # frames that a decoder needs to fill its filters
_MISCOUNT = 1  # encoders differ on whether the Xing frame counts itself

# A header's codes. The layer's is 0 for AAC.
_MPEG_1, _LAYER_1, _LAYER_2, _LAYER_3, _AAC = 3, 3, 2, 1, 0
_CODECS = {_LAYER_1: "mp1float", _LAYER_2: "mp2float", _LAYER_3: "mp3float", _AAC: "aac"}
_RATES, _RATE_DIVISORS = (44100, 48000, 32000), {_MPEG_1: 1, 2: 2, 0: 4}
_LOW_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_KILOBITS = {  # by whether it is MPEG-1, and the layer
    (True, _LAYER_1): tuple(range(32, 449, 32)),
    (True, _LAYER_2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, _LAYER_3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, _LAYER_1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, _LAYER_2): _LOW_KILOBITS,
    (False, _LAYER_3): _LOW_KILOBITS,
}
_XING, _INFO = (int.from_bytes(name, "big") for name in (b"Xing", b"Info"))


def _samples_per_frame(version: int, layer: int) -> int:
    return 384 if layer == _LAYER_1 else 576 if layer == _LAYER_3 and version != _MPEG_1 else 1152


def _frame_sizes() -> NDArray[np.int16]:
    """In bytes, by a header's version and layer, and then its bit rate, sample rate and padding. 0 is no frame."""
    sizes = np.zeros((4, 4, 16, 4, 2), np.int16)
    for (version, divisor), layer in itertools.product(_RATE_DIVISORS.items(), (_LAYER_1, _LAYER_2, _LAYER_3)):
        slot = 4 if layer == _LAYER_1 else 1
        per_second = np.array(_KILOBITS[version == _MPEG_1, layer])[:, None] * (1000 // 8)
        slots = _samples_per_frame(version, layer) // slot * per_second // (np.array(_RATES) // divisor)
        sizes[version, layer, 1:15, :3] = (slots[:, :, None] + [0, 1]) * slot
    return sizes.reshape(16, 128)


_SIZES = _frame_sizes()


@inlined
def _number(content: Bytes, place: int, size: int) -> Any:
    value = np.int64(0)
    for index in range(place, place + size):
        value = value << 8 | np.int64(content[index])
    return value


@inlined
def _frame(content: Bytes, place: int) -> tuple[Any, Any, int]:
    """A frame's size, or 0; its kind, which is its codec, rate and channels; and where a Xing tag would be in it."""
    word = _number(content, place, 4)
    if word >> 16 & 0xFFF6 == 0xFFF0:
        size = _number(content, place + 3, 3) >> 5 & 0x1FFF
        return size if size > _HEADER else 0, word & 0x00F63DC0, 0
    if word >> 21 != 0x7FF:
        return 0, 0, 0
    mono, version, layer = word >> 6 & 3 == 3, word >> 19 & 3, word >> 17 & 3
    side_info = (17 if mono else 32) if version == _MPEG_1 else (9 if mono else 17)
    size = np.int64(_SIZES[word >> 17 & 15, word >> 9 & 127])
    return size, word & 0x001E0C00 | mono, 4 + side_info if layer == _LAYER_3 else 0


@kernel
def _walk(content: Bytes, kind: int) -> tuple[Integers, int, int, bool]:
    """The bounds of the frames of ``kind`` that lead ``content``. A kind of -1 starts a run; Xing frames only do that.

    Also gives the kind, the place of the first frame's Xing tag or 0, and whether ``content`` ends inside a frame.
    """
    bounds, count, first_tag = np.empty(len(content) // _HEADER + 2, np.int64), 0, 0
    bounds[0] = place = 0
    while place + _HEADER <= len(content):
        size, this_kind, tag = _frame(content, place)
        if size == 0 or (kind >= 0 and this_kind != kind):
            return bounds[: count + 1], kind, first_tag, False
        if place + size > len(content):
            break
        name = _number(content, place + tag, 4) if 0 < tag <= size - 4 else 0
        if name in (_XING, _INFO) and _number(content, place + tag - 4, 4) == 0:
            if kind >= 0:
                return bounds[: count + 1], kind, first_tag, False
            first_tag = tag
        kind, place, count = this_kind, place + size, count + 1
        bounds[count] = place
    return bounds[: count + 1], kind, first_tag, place < len(content) and content[place] == 0xFF


class _Run(NamedTuple):
    """Frames of one kind, each directly after the other."""

    bounds: Integers  # one more than there are frames
    kind: int
    xing: bytes  # the first frame from its Xing tag on, if it has one
    cut: bool

    @property
    def frames(self) -> int:
        return len(self.bounds) - 1


def _run_at(source: Source, start: int, most_bytes: int | None = None) -> _Run:
    pieces, place, kind, xing = [np.array([start])], start, -1, b""
    while True:
        content = source.read(place, most_bytes or min(_SEARCHED + place - start, _WALKED_AT_ONCE))
        bounds, kind, tag, cut = _walk(np.frombuffer(content, np.uint8), kind)
        xing = content[tag : bounds[1]] if tag else xing
        pieces.append(place + bounds[1:])
        if most_bytes or len(bounds) == 1 or place + len(content) >= source.size:
            return _Run(np.concatenate(pieces), kind, xing, cut)
        place += int(bounds[-1])


def _search(source: Source, start: int) -> _Run | None:
    """The start of the first run near ``start`` that can be no accident."""
    for sync in SYNC.finditer(source.read(start, _SEARCHED)):
        run = _run_at(source, start + sync.start(), (_SURE_RUN + 1) * _LONGEST_FRAME)
        if run.frames >= _SURE_RUN or (run.frames and run.bounds[-1] == before_tags(source)):
            return run
    return None


def open_mpeg(source: Source) -> Found | None:
    """None if there are no frames at or near the start."""
    run = _run_at(source, 0)
    if run.frames < _SURE_RUN and not run.xing:
        if (found := _search(source, 0)) is None:
            return None
        if found.bounds[0] and not found.xing and _borrows(source.read(found.bounds[0], _HEADER)):
            raise damage_at(0, "the first frames are missing")
        run = _run_at(source, int(found.bounds[0]))
    runs = []
    while run.frames:
        runs.append(run)
        _check_count(source, run)
        end = int(run.bounds[-1])
        if run.cut:
            raise damage_at(end, "the last frame is not whole")
        place = after_tags(source, end)
        run = _run_at(source, place)
        padded = place > end and not tag_size(source.read(end, 32))
        if run.cut and not run.frames:
            raise damage_at(place, "the last frame is not whole")
        if (padded and not run.xing) if run.frames else _search(source, place):
            raise damage_at(end, "frames are missing")
    groups = [list(group) for _, group in itertools.groupby(runs, lambda run: run.kind)]
    return Found([Mpeg(source, group) for group in groups], end)


def _borrows(header: bytes) -> bool:
    """Whether a frame needs bytes of those before it, which the first of a stream never does."""
    side_info = header[4:] if header[1] & 1 else header[6:]  # after the checksum, if there is one
    return header[1] >> 1 & 3 == _LAYER_3 and side_info[0] > 0


class _Xing(NamedTuple):
    frames: int  # 0 if it is not stated, as is the size
    size: int
    delay: int  # samples that the encoder put before the audio
    padding: int  # and after it


def _read_xing(tag: bytes) -> _Xing:
    flags, place, fields = int.from_bytes(tag[4:8], "big"), 8, []
    for bit, size in enumerate((4, 4, 100, 4)):  # frames, bytes, a table for seeking, quality
        size *= flags >> bit & 1
        fields.append(int.from_bytes(tag[place : place + size], "big"))
        place += size
    lame = tag[place : place + 24]
    gaps = int.from_bytes(lame[21:], "big") if len(lame) == 24 and lame[0] else 0
    return _Xing(fields[0], fields[1], gaps >> 12, gaps & 0xFFF)


def _check_count(source: Source, run: _Run) -> None:
    frames, size, _, _ = _read_xing(run.xing)
    if not run.xing and (vbri := source.read(int(run.bounds[0]) + 36, 18))[:4] == b"VBRI":  # Fraunhofer's form
        frames, size = int.from_bytes(vbri[14:], "big"), int.from_bytes(vbri[10:14], "big")
    slack = _MISCOUNT if size <= run.bounds[-1] - run.bounds[0] else 0
    if run.frames - 1 < frames - slack:
        raise damage_at(int(run.bounds[-1]), f"{run.frames - 1} of {frames} frames are there")


class Mpeg:
    """Runs of one kind. As in FFmpeg, the encoder's silence stays between them, and after more frames than stated."""

    lossy = True

    def __init__(self, source: Source, runs: list[_Run]) -> None:
        self._source, xing = source, _read_xing(runs[0].xing)
        silent = 1 if runs[0].xing else 0
        self._starts = np.concatenate([run.bounds[:-1] for run in runs])[silent:]
        self._ends = np.concatenate([run.bounds[1:] for run in runs])[silent:]
        header = source.read(int(runs[0].bounds[0]), 4)
        version, self._layer = header[1] >> 3 & 3, header[1] >> 1 & 3
        if self._layer == _AAC:  # its header hides a doubled rate and parametric stereo
            self._per_frame, self.rate, self.channels = self._shape_of_first_frame()
        else:
            self._per_frame = _samples_per_frame(version, self._layer)
            self.rate = _RATES[header[2] >> 2 & 3] // _RATE_DIVISORS[version]
            self.channels = 1 if header[3] >> 6 == 3 else 2
        self._delay = xing.delay + _DECODER_DELAY if xing.frames else 0
        end = len(self._starts) * self._per_frame
        if xing.frames and len(self._starts) <= xing.frames + _MISCOUNT:
            end = min(end, xing.frames * self._per_frame - max(xing.padding - _DECODER_DELAY, 0))
        self._length = max(end - self._delay, 0)
        self.frames: int | None = self._length

    def read(self, first: int, count: int) -> NDArray[Any]:
        import av

        start, end = first + self._delay, min(first + count, self._length) + self._delay
        if end <= start:
            return np.zeros((0, self.channels), np.float32)
        begin, stop = self._run_up(start // self._per_frame), -(-end // self._per_frame)
        samples = np.empty((self.channels, (stop - begin) * self._per_frame), np.float32)
        decoder, queue = av.CodecContext.create(_CODECS[self._layer], "r"), av.AudioFifo()
        if self._layer == _AAC and begin:
            self._decoded(decoder, 0, 1)  # it may hold the layout of the channels
        for index in range(begin, stop, _DECODED_AT_ONCE):
            frames = min(_DECODED_AT_ONCE, stop - index)
            for frame in self._decoded(decoder, index, index + frames):
                queue.write(frame)
            block: Any = queue.read()
            if block is None or (block.samples, len(block.planes)) != (frames * self._per_frame, self.channels):
                raise damage_at(int(self._starts[index]), "a frame near there cannot be decoded")
            place = (index - begin) * self._per_frame
            for channel, plane in zip(samples, block.planes, strict=True):  # to_ndarray would copy once more
                channel[place : place + block.samples] = np.frombuffer(plane, np.float32, block.samples)
        return samples[:, start - begin * self._per_frame : end - begin * self._per_frame].T

    def _run_up(self, index: int) -> int:
        """The frame to start from, for the one at ``index`` to come out right."""
        index, lent = max(index - _SETTLING, 0), 0
        while index and lent < _RESERVOIR:
            index -= 1
            lent += max(int(self._ends[index] - self._starts[index]) - _MOST_OVERHEAD, 8)
        return index

    def _shape_of_first_frame(self) -> tuple[int, int, int]:
        import av

        for frame in self._decoded(av.CodecContext.create(_CODECS[self._layer], "r"), 0, 1):
            return frame.samples, frame.sample_rate, len(frame.layout.channels)
        raise damage_at(int(self._starts[0]), "the first frame cannot be decoded")

    def _decoded(self, decoder: Any, begin: int, stop: int) -> list[Any]:
        import av

        starts, ends = self._starts[begin:stop], self._ends[begin:stop]
        if self._layer != _AAC and np.array_equal(starts[1:], ends[:-1]):
            starts, ends = starts[:1], ends[-1:]  # one packet of many frames saves calls
        packets = (self._source.read(a, b - a) for a, b in zip(starts.tolist(), ends.tolist(), strict=True))
        try:
            return [frame for packet in packets for frame in decoder.decode(av.Packet(packet))]
        except av.FFmpegError:
            raise damage_at(int(starts[0]), "a frame near there cannot be decoded") from None
