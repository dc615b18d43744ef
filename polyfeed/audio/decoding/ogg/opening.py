"""Where a stream of an Ogg chain ends, what decodes it, and whether pages are damaged or missing."""

import functools
import itertools

import soundfile

from polyfeed.audio.decoding.ffmpeg import Ffmpeg
from polyfeed.audio.decoding.ogg.opus import quickest_decoder
from polyfeed.audio.decoding.ogg.pages import FIRST, LAST, LONGEST_PAGE, Page, page_at, page_from
from polyfeed.audio.decoding.recording import Checked, Decoder, Found, damage_at
from polyfeed.audio.decoding.sndfile import Sndfile
from polyfeed.audio.decoding.source import Source
from polyfeed.audio.decoding.tags import before_tags

_WALKED_WHOLE = 1 << 18  # bytes
_PROBE_STEP = 1.5
_VORBIS_BLOCK_SIZES = 28  # their byte in the first packet


def open_ogg(source: Source) -> Found:
    first = page_at(source, 0)
    second = first and page_at(source, first.end)
    if not first or not second:
        raise damage_at(first.end if first else 0, "no whole page of Ogg is there")
    alone = not second.flags & FIRST
    probed = _last_by_probing(source, first) if alone and source.size > _WALKED_WHOLE else None
    last = probed or _last_by_walking(source)
    stream = source.part(0, last.end)
    decoder = (_vorbis_or_opus(stream, first, last, is_long=bool(probed)) if alone else None) or Ffmpeg(stream, "ogg")
    return Found([Checked(decoder, functools.partial(_check, stream)) if probed else decoder], last.end)


def _vorbis_or_opus(source: Source, first: Page, last: Page, is_long: bool) -> Decoder | None:
    """Faster than FFmpeg's reading of Ogg. None for other codecs, and if a cut made these start before time 0."""
    packet = first.body[: _VORBIS_BLOCK_SIZES + 1]
    try:
        if packet.startswith(b"OpusHead"):
            return quickest_decoder(source, first, last, is_long)
        if packet.startswith(b"\x01vorbis"):
            blocks = 1 << (packet[-1] & 15), 1 << (packet[-1] >> 4)
            # A seek into the last page lands too late, by what is trimmed off its end.
            return (
                None
                if _starts_early(source, first, blocks)
                else Sndfile(source, (len(last.lacing) + 1) * blocks[1] // 2)
            )
    except soundfile.LibsndfileError:
        pass
    return None


def _starts_early(source: Source, first: Page, blocks: tuple[int, int]) -> bool:
    """Whether the first page of Vorbis's audio holds more samples than its time says."""
    page, packets = page_at(source, first.end), 1
    while page and packets < 3:  # of the header, which end a page
        packets += sum(size < 255 for size in page.lacing)
        page = page_at(source, page.end)
    if not page or page.flags & LAST:
        return False
    place, sizes = 0, []
    for before, size in itertools.pairwise(b"\0" + page.lacing):
        if before < 255 and size:
            sizes.append(blocks[page.body[place] >> 1 & 1])  # encoders have two modes, for short and for long blocks
        place += size
    whole = sizes[:-1] if page.lacing.endswith(b"\xff") else sizes
    return sum(one + other for one, other in itertools.pairwise(whole)) // 4 > page.time


def _last_by_walking(source: Source) -> Page:
    due: dict[int, int] = {}  # the next page's number, of each stream that has not ended
    place = streams = 0
    while True:
        if (page := page_at(source, place)) is None:
            raise damage_at(place, "no whole page of Ogg is there")
        if due.pop(page.serial, page.number if page.flags & FIRST else None) != page.number:
            raise damage_at(place, "pages of Ogg are missing")
        if not page.flags & LAST:
            due[page.serial] = page.number + 1
        streams += bool(page.flags & FIRST)
        if not due or (page.end == source.size and streams == 1):  # recorders of voice notes never end their stream
            return page
        place = page.end


def _last_by_probing(source: Source, first: Page) -> Page | None:
    """The last page of a long file that is one stream, from a few pages. None if they raise a doubt.

    A later stream has another serial or, if it has the same, numbers its pages anew. Probes that are each half as far
    again into the file then show a number that falls.
    """
    end = before_tags(source)
    tail_start = max(end - LONGEST_PAGE, 0)
    last = page_at(source, tail_start + max(source.read(tail_start, end - tail_start).rfind(b"OggS"), 0))
    if not last or not last.flags & LAST:
        return None
    pages, place = [first], first.end
    while place < last.start:
        if (page := page_from(source, place)) is None:
            return None
        pages.append(page)
        place = max(int(page.start * _PROBE_STEP), page.end)
    pages += [last] * (pages[-1] != last)
    rising = all(one.serial == other.serial and one.number < other.number for one, other in itertools.pairwise(pages))
    return last if rising else None


def _check(source: Source, used: range) -> None:
    """A decoder reads ahead, so the pages that it decoded may start well before those bytes."""
    place = max(used.start - 2 * LONGEST_PAGE, 0)
    page = page_from(source, place)
    while page and page.start <= used.stop and page.end < source.size:
        place, following = page.end, page_at(source, page.end)
        page = following if following and following.number == page.number + 1 else None
    if not page:
        raise damage_at(place, "pages of Ogg are missing")
