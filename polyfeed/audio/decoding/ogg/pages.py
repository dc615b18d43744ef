"""Ogg's pages (RFC 3533)."""

import re
import struct
import zlib
from typing import NamedTuple

from polyfeed.audio.decoding.source import Source

_HEADER = struct.Struct("<4sxBqIIIB")  # magic, flags, time, the stream's serial, the page's number, CRC, segments
_CRC_FIELD = slice(22, 26)
FIRST, LAST = 2, 4  # flags
_LONGEST_HEADER, LONGEST_PAGE = _HEADER.size + 255, 1 << 16
_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Page(NamedTuple):
    start: int
    end: int
    flags: int
    serial: int
    number: int
    time: int  # in samples, at the end of the last packet that ends on it
    lacing: bytes  # the sizes of its segments; one under 255 ends a packet
    body: bytes


def page_from(source: Source, place: int) -> Page | None:
    for size in (LONGEST_PAGE // 8, LONGEST_PAGE):  # most pages are short
        for magic in re.finditer(b"OggS", source.read(place, size)):
            if page := page_at(source, place + magic.start()):
                return page
    return None


def page_at(source: Source, place: int) -> Page | None:
    """None unless a whole page with the right checksum starts here."""
    head = source.read(place, _LONGEST_HEADER)
    if len(head) < _HEADER.size or head[:4] != b"OggS":
        return None
    _, flags, time, serial, number, checksum, segments = _HEADER.unpack_from(head)
    lacing = head[_HEADER.size : _HEADER.size + segments]
    size = _HEADER.size + segments + sum(lacing)
    stored = source.read(place, size)
    content, body = bytearray(stored), stored[_HEADER.size + segments :]
    content[_CRC_FIELD] = bytes(4)
    whole = len(content) == size and _crc(content) == checksum
    return Page(place, place + size, flags, serial, number, time, lacing, body) if whole else None


def _crc(content: bytearray) -> int:
    """Ogg's CRC is zlib's with the bits in the other order, and without its inversions."""
    mirrored = zlib.crc32(content.translate(_BITS_REVERSED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int.from_bytes(mirrored.to_bytes(4, "little").translate(_BITS_REVERSED), "big")
