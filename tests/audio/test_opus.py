"""Opus at 48 kHz is decoded by PyAV's libopus, from packets that polyfeed joins. The oracle is libsndfile."""

import functools
import io
import re
import struct

import av
import numpy as np
import pytest
import soundfile
from support import noise

from polyfeed import audio
from polyfeed.audio import Excerpt, describe_audio
from polyfeed.audio.decoding.ogg import opus
from polyfeed.audio.decoding.sndfile import Sndfile
from polyfeed.errors import DataError

RATE = 48000
# Bits a second, channels, and the encoder's options.
MODES = {
    "celt": (64000, 1, {}),
    "silk": (8000, 1, {"application": "voip"}),
    "hybrid": (24000, 1, {"application": "voip"}),
    "stereo": (48000, 2, {}),
    "largest frames": (510000, 2, {}),
    "2.5 ms": (64000, 1, {"frame_duration": "2.5"}),
    "40 ms": (64000, 1, {"frame_duration": "40"}),
    "60 ms of silk": (8000, 1, {"frame_duration": "60", "application": "voip"}),
    "120 ms": (32000, 1, {"frame_duration": "120"}),
    "constant size": (32000, 1, {"vbr": "off"}),
    "silence left out": (12000, 1, {"dtx": "1", "application": "voip"}),
}


@functools.cache
def encoded(mode, seconds=2.013, comment="", leap_at=None):
    """A vowel-like buzz in noise, with a pause. At ``leap_at`` seconds the time stamps leap by a second."""
    (bit_rate, channels, options), time = MODES[mode], np.arange(round(seconds * RATE)) / RATE
    buzz = sum(np.sin(2 * np.pi * (110 + time) * overtone * time) / (6 * overtone) for overtone in range(1, 6))
    wave = (buzz + 0.2 * noise(channels * len(time), 0).reshape(channels, -1)) * (time % 2 < 1.2)
    file, layout = io.BytesIO(), ("mono", "stereo")[channels - 1]
    with av.open(file, "w", format="ogg", options={"page_duration": "1500000"}) as output:
        output.metadata["comment"] = comment
        stream = output.add_stream("libopus", RATE, {"compression_level": "1"} | options, layout=layout)
        stream.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(wave.T.astype(np.float32).reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts = RATE, 0
        for packet in [*stream.encode(frame), *stream.encode()]:
            if leap_at and packet.pts >= leap_at * RATE:
                packet.pts = packet.dts = packet.pts + RATE
            output.mux(packet)
    return file.getvalue()


def with_checksum(page):
    page, checksum = bytearray(page), 0
    page[22:26] = bytes(4)
    for byte in page:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = checksum << 1 ^ (0x104C11DB7 if checksum >> 31 else 0)
    return bytes(page[:22] + struct.pack("<I", checksum) + page[26:])


def pages_of(content):
    return [b"OggS" + page for page in re.split(b"OggS", content)[1:]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "clip.opus"


def by_libsndfile(path, first=0, count=-1):
    return soundfile.read(path, count, first, dtype="float32", always_2d=True)[0]


def assert_close(ours, theirs, tolerance=1e-5):
    assert ours.shape == theirs.shape and np.abs(ours - theirs).max() < tolerance


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_gives_libsndfiles_samples_and_a_length_without_decoding(path, monkeypatch, mode):
    path.write_bytes(encoded(mode))
    monkeypatch.delattr(Sndfile, "read")
    assert_close(audio.read_channels(path), wanted := by_libsndfile(path))
    monkeypatch.delattr(opus.Opus, "read")
    assert describe_audio(path) == (len(wanted), RATE, wanted.shape[1])


def test_cover_art_and_the_headers_gain(path, monkeypatch):
    head, *others = pages_of(encoded("celt", comment="picture" * 20000))
    path.write_bytes(b"".join([with_checksum(head[:44] + struct.pack("<h", -6 * 256) + head[46:]), *others]))
    monkeypatch.delattr(Sndfile, "read")
    assert_close(audio.read_channels(path), by_libsndfile(io.BytesIO(encoded("celt"))) * 10 ** (-6 / 20), 1e-4)


def test_segments_of_a_long_file_whose_packets_span_pages(path, monkeypatch):
    """libsndfile fails to seek to the end of this one, so FFmpeg's own decoder is the oracle."""
    path.write_bytes(content := encoded("largest frames", 9.001))
    with av.open(path) as file:
        whole = np.concatenate([frame.to_ndarray() for frame in file.decode(audio=0)], axis=1).T
    assert len(content) > 1 << 18 and any(page[5] & 1 for page in pages_of(content))
    monkeypatch.delattr(Sndfile, "read")
    assert_close(audio.read_channels(path), whole, 1e-3)
    for first in [1, *range(9000, len(whole), 30011), len(whole) - 1]:
        excerpt = Excerpt(first / RATE, first / RATE + 0.25)
        assert_close(audio.read_channels(path, excerpt), whole[first : first + RATE // 4], 1e-3)


@pytest.mark.parametrize(("mode", "seconds"), [("celt", 4.0), ("largest frames", 9.001)])
def test_time_stamps_that_leap_are_left_to_libsndfile(path, mode, seconds):
    path.write_bytes(encoded(mode, seconds, leap_at=2.5))
    whole = audio.read_channels(path)
    assert (
        np.array_equal(whole, by_libsndfile(path)) and describe_audio(path).frames == len(whole) < (seconds + 1) * RATE
    )


def test_a_pyav_without_libopus_leaves_it_to_libsndfile(path, monkeypatch):
    path.write_bytes(encoded("celt"))
    monkeypatch.setattr(opus, "_has_libopus", lambda: False)
    assert np.array_equal(audio.read_channels(path), by_libsndfile(path))


def test_a_packet_that_does_not_decode_is_an_error(path, capfd):
    pages = pages_of(encoded("120 ms"))
    page = bytearray(pages[2])
    body = 27 + page[26]
    page[body + 1 : body + 10] = bytes([page[body + 1] | 0x40]) + b"\xff" * 8  # more padding than the packet has bytes
    path.write_bytes(b"".join([*pages[:2], with_checksum(page), *pages[3:]]))
    with pytest.raises(DataError, match=r"clip.opus: damaged .* cannot be decoded"):
        audio.load(path)
    assert capfd.readouterr() == ("", "")
