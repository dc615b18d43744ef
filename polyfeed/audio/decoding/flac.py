"""A decoder for whole 16-bit mono FLAC files (RFC 9639), the usual form of speech corpora.

It outruns libsndfile, as the row "Decoding FLAC" of ``benchmarks/speech.py`` shows.
The kernel reports only success or failure. Any file that it refuses, damaged ones included, goes to libsndfile.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from polyfeed.audio.decoding.sndfile import Sndfile
from polyfeed.audio.decoding.source import Source
from polyfeed.common import Bytes, Integers, inlined, kernel

_STREAM_START = (b"fLaC\0\0\0\x22", b"fLaC\x80\0\0\x22")
_MOST_SAMPLES = 1 << 27
_WORD = 8  # bytes read at once, and so the padding after a file's content
_SURE_BITS = 57  # valid bits that ``_peek`` gives at the least, whatever bit it starts at
_BITS = 16
_SHORT_BLOCK, _LARGEST_BLOCK = 192, 1 << 16
_HIGHEST_ORDER = 32
_REFUSED = 1 << 60  # a position beyond any file
_FIXED_PREDICTORS = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [2, -1, 0, 0], [3, -3, 1, 0], [4, -6, 4, -1]])
# By their code in a frame's header; 6 and 7 mean that the size follows.
BLOCK_SIZES = np.array([0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << np.arange(8))])


def _crc_tables() -> NDArray[np.uint16]:
    """Row n has the CRC-16 of each byte followed by n zero bytes."""
    values, rows = np.arange(256) << 8, []
    for _ in range(_WORD):
        for _ in range(8):
            values = (values << 1 ^ (values >> 15) * 0x8005) & 0xFFFF
        rows.append(values)
    return np.array(rows, np.uint16)


CRC = _crc_tables()


class StreamInfo(NamedTuple):
    rate: int
    channels: int
    bits: int
    length: int


class Flac:
    """One stream, whose first frame has the sample number ``origin``. ``count_samples`` goes through all frames."""

    lossy = False

    def __init__(self, source: Source, info: StreamInfo, origin: int, count_samples: Callable[[], int]) -> None:
        self._source, self._info, self._origin, self._count_samples = source, info, origin, count_samples
        self.rate, self.channels = info.rate, info.channels
        self.frames: int | None = info.length

    def read(self, first: int, count: int) -> NDArray[Any]:
        if (count := min(count, self._info.length - first)) <= 0:
            return np.zeros((0, self.channels), np.int16)
        if count == self._info.length:
            return self._whole()
        start = 0 if self._origin else first  # seeking goes by the frames' own numbers
        return Sndfile(self._source).read(start, first - start + count)[first - start :]

    def _whole(self) -> NDArray[Any]:
        source, (_, channels, bits, length) = self._source, self._info
        if (channels, bits) == (1, _BITS) and length <= _MOST_SAMPLES and source.size <= 4 * _MOST_SAMPLES:
            content, plain = np.zeros(source.size + _WORD, np.uint8), np.empty(length, np.int16)
            source.read_into(0, content[:-_WORD])
            if decode(content, plain):
                return plain[:, None]
        if next_stream(source, 1) < source.size:
            raise ValueError("damaged, or several FLAC files that state one length, joined end to end")
        samples = Sndfile(source).read(0, length)
        # libFLAC puts silence in the place of frames that are missing.
        stretches = samples[: length - length % _SHORT_BLOCK].reshape(-1, _SHORT_BLOCK * channels)
        if not stretches.any(axis=1).all() and (counted := self._count_samples()) < length:
            raise ValueError(f"damaged: its frames hold {counted} of {length} samples")
        return samples


def next_stream(source: Source, start: int) -> int:
    """Where the next stream's header is, or the source's size."""
    place = source.find(b"fLaC", start)
    while place < source.size and source.read(place, 8) not in _STREAM_START:
        place = source.find(b"fLaC", place + 1)
    return place


@intrinsic
def _big_endian_word(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        word = builder.load(builder.bitcast(builder.gep(data, [args[1]]), ir.IntType(64).as_pointer()), align=1)
        return builder.bswap(word) if np.little_endian else word

    return types.uint64(array, types.intp), generate


@inlined
def _peek(content: Bytes, position: int) -> np.uint64:
    """A word of the bits from ``position`` on. Every read goes through here; beyond the end it gives the padding."""
    return _big_endian_word(content, min(position >> 3, len(content) - _WORD)) << np.uint64(position & 7)


@inlined
def _unsigned(content: Bytes, position: int, bits: int) -> Any:
    return np.int64(_peek(content, position) >> np.uint64(64 - bits))


@inlined
def _signed(content: Bytes, position: int, bits: int) -> Any:
    return np.int64(_peek(content, position)) >> (64 - bits) if bits else 0


@inlined
def _zeros(word: np.uint64) -> Any:
    """The number of zero bits before the word's first 1."""
    return np.int64(leading_zeros(word))


@inlined
def _unfolded(value: Any) -> Any:
    return (value >> 1) ^ -(value & 1)


@inlined
def _rice_code(word: np.uint64, low_bits: int) -> tuple[Any, Any, np.uint64]:
    """Decodes the Rice code at the top of ``word``: its value, its length in bits, and the rest of the word.

    The result is valid only if the whole code lies within the word's valid bits, which the caller checks.
    """
    zeros = _zeros(word)
    length = zeros + 1 + low_bits
    # The closing 1 of the zeros comes along with the low bits, and is taken off the high part.
    value = np.int64(word >> np.uint64(-length & 63)) + ((zeros - 1) << low_bits)
    return _unfolded(value), length, word << np.uint64(length & 63)


@inlined
def _rice_codes(content: Bytes, position: int, low_bits: int, block: Integers, index: int, end: int) -> int:
    while index < end:
        first, first_length, rest = _rice_code(_peek(content, position), low_bits)
        second, second_length, rest = _rice_code(rest, low_bits)
        third, third_length, _ = _rice_code(rest, low_bits)
        if index + 3 <= end and first_length + second_length + third_length <= _SURE_BITS:
            block[np.uint64(index)], block[np.uint64(index + 1)], block[np.uint64(index + 2)] = first, second, third
            position, index = position + first_length + second_length + third_length, index + 3
            continue
        start = position
        while _peek(content, position) == 0:
            if position >> 3 >= len(content):
                return _REFUSED
            position += _SURE_BITS
        position += _zeros(_peek(content, position))
        value = _unsigned(content, position, 1 + low_bits) + ((position - start - 1) << low_bits)
        block[np.uint64(index)], position, index = _unfolded(value), position + 1 + low_bits, index + 1
    return position


@inlined
def _plain_values(content: Bytes, position: int, bits: int, values: Integers, index: int, end: int) -> int:
    for place in range(index, end):
        values[place] = _signed(content, position + (place - index) * bits, bits)
    return position + (end - index) * bits


@inlined
def _residuals(content: Bytes, position: int, block: Integers, order: int, size: int) -> int:
    method, halvings = _unsigned(content, position, 2), _unsigned(content, position + 2, 4)
    width, each, index = 4 + method, size >> halvings, _HIGHEST_ORDER + order
    if method > 1 or each << halvings != size or each < order:
        return _REFUSED
    position += 6
    for end in range(_HIGHEST_ORDER + each, _HIGHEST_ORDER + size + 1, each):
        low_bits, position = _unsigned(content, position, width), position + width
        if low_bits == (1 << width) - 1:
            position = _plain_values(content, position + 5, _unsigned(content, position, 5), block, index, end)
        else:
            position = _rice_codes(content, position, low_bits, block, index, end)
        index = end
    return position


@inlined
def _four_terms(block: Integers, index: int, weights: tuple[int, ...]) -> int:
    near = weights[0] * block[np.uint64(index)] + weights[1] * block[np.uint64(index - 1)]
    return near + weights[2] * block[np.uint64(index - 2)] + weights[3] * block[np.uint64(index - 3)]


@inlined
def _add_predictions(block: Integers, weights: Integers, order: int, shift: int, size: int) -> None:
    """Turns the residuals in ``block`` into samples, by linear prediction. ``weights`` are zero from ``order`` on.

    The term of the latest sample is added last, so that the other terms need not wait for that sample.
    """
    near, far = (weights[1], weights[2], weights[3], weights[4]), (weights[5], weights[6], weights[7], weights[8])
    newest, latest = weights[0], block[_HIGHEST_ORDER + order - 1]
    for index in range(_HIGHEST_ORDER + order, _HIGHEST_ORDER + size):
        earlier = _four_terms(block, index - 2, near) + _four_terms(block, index - 6, far)
        for back in range(9, order, 4):
            group = weights[back], weights[back + 1], weights[back + 2], weights[back + 3]
            earlier += _four_terms(block, index - 1 - back, group)
        latest = block[np.uint64(index)] + ((earlier + newest * latest) >> shift)
        block[np.uint64(index)] = latest


@inlined
def _subframe(
    content: Bytes, position: int, kind: int, bits: int, block: Integers, weights: Integers, size: int
) -> int:
    if kind == 0:
        block[_HIGHEST_ORDER : _HIGHEST_ORDER + size] = _signed(content, position, bits)
        return position + bits
    if kind == 1:
        return _plain_values(content, position, bits, block, _HIGHEST_ORDER, _HIGHEST_ORDER + size)
    order, shift = kind - 31 if kind >= 32 else kind - 8, 0
    if not (kind >= 32 or 0 <= order < len(_FIXED_PREDICTORS)):
        return _REFUSED
    position = _plain_values(content, position, bits, block, _HIGHEST_ORDER, _HIGHEST_ORDER + order)
    weights[:] = 0
    if kind >= 32:
        precision, shift = _unsigned(content, position, 4) + 1, _signed(content, position + 4, 5)
        position = _plain_values(content, position + 9, precision, weights, 0, order)
        if precision == 16 or shift < 0:
            return _REFUSED
    else:
        for back in range(order):
            weights[back] = _FIXED_PREDICTORS[order, back]
    position = _residuals(content, position, block, order, size)
    _add_predictions(block, weights, order, shift, size)
    return position


@inlined
def _frame_header(content: Bytes, position: int) -> tuple[int, int]:
    """Reads a frame's header: the position after it, and the block's size, which is 0 unless it is 16-bit mono."""
    head = _unsigned(content, position, 32)
    size_code, rate_code, layout = head >> 12 & 15, head >> 8 & 15, head & 0xFF
    if head >> 17 != 0x7FFC or rate_code == 15 or layout not in (0, 8):
        return position, 0
    position += 32
    position += 8 * max(_zeros(~_peek(content, position)), 1)  # skips the frame's number, coded as in UTF-8
    size = BLOCK_SIZES[size_code]
    if size_code in (6, 7):
        size, position = _unsigned(content, position, 8 * (size_code - 5)) + 1, position + 8 * (size_code - 5)
    rate_bits = 0 if rate_code < 12 else 8 if rate_code == 12 else 16
    return position + rate_bits + 8, size


@inlined
def _checksum(content: Bytes, start: int, end: int) -> Any:
    """The CRC-16 of these bytes. An intact frame ends with its own checksum, so it gives zero."""
    crc = np.uint64(0)
    whole = end - (end - start) % _WORD
    for index in range(start, whole, _WORD):
        word, crc = _peek(content, 8 * index) ^ (crc << np.uint64(48)), np.uint64(0)
        for row in range(_WORD):
            crc ^= np.uint64(CRC[row, (word >> np.uint64(8 * row)) & np.uint64(255)])
    for index in range(whole, end):
        byte = (crc >> np.uint64(8)) ^ np.uint64(content[index])
        crc = (crc << np.uint64(8)) & np.uint64(0xFFFF) ^ np.uint64(CRC[0, byte])
    return np.int64(crc)


@kernel
def decode(content: Bytes, samples: NDArray[np.int16]) -> bool:
    """Fills ``samples`` from a file that is followed by a word of zeros, and tells whether all of it was well."""
    end, position, last = 8 * (len(content) - _WORD), 32, 0
    while not last and position < end:
        last = _unsigned(content, position, 1)
        position += 32 + 8 * _unsigned(content, position + 8, 24)
    # A block's samples stand after a run of zeros, so that no predictor reaches out of it.
    block, weights = np.empty(_HIGHEST_ORDER + _LARGEST_BLOCK, np.int64), np.empty(_HIGHEST_ORDER + 4, np.int64)
    block[:_HIGHEST_ORDER] = 0
    done = 0
    while done < len(samples):
        start = position
        position, size = _frame_header(content, position)
        head = _unsigned(content, position, 8)
        wasted = _zeros(_peek(content, position + 8)) + 1 if head & 1 else 0
        if not 0 < size <= len(samples) - done or head >> 7 or wasted >= _BITS:
            return False
        position = _subframe(content, position + 8 + wasted, head >> 1, _BITS - wasted, block, weights, size)
        position += -position % 8 + 16
        if position > end or _checksum(content, start >> 3, position >> 3):
            return False
        excess = 0
        for index in range(size):
            sample = block[np.uint64(_HIGHEST_ORDER + index)] << wasted
            samples[np.uint64(done + index)], excess = sample, excess | (sample + (1 << _BITS - 1))
        if excess >> _BITS:
            return False
        done += size
    return position == end
