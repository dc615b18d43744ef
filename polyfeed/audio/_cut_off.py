"""Telling that a file was cut off. libsndfile reads what is left, and at most notes it in its log."""

import os
import re

import soundfile

_WAV_SIZES = re.compile(r"^\s*(?:data|SSND)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)
_RF64_FRAMES = re.compile(r"does not match value from 'ds64' chunk of (\d+)")
_SPHERE_FRAMES = re.compile(rb"sample_count -i (\d+)")
_OGG_SIGNS = ("Last page lacks an end-of-stream bit", "Junk after the last page")  # whole files may show either
_STREAMED_SIZE = 0x7FFF0000  # programs that write to a pipe cannot know the size, and put a huge one
_MP3_SLACK = 3 * 1152  # decoders differ by a frame or two at each end


def check_header(file: soundfile.SoundFile) -> None:
    log = file.extra_info
    if (sizes := _WAV_SIZES.search(log)) and int(sizes[2]) + 1 < int(sizes[1]) < _STREAMED_SIZE:
        raise ValueError(f"the file is cut off: {sizes[2]} of {sizes[1]} bytes of audio are there")
    if all(sign in log for sign in _OGG_SIGNS):
        raise ValueError("the file is cut off in the middle of a page")
    promised = (
        _SPHERE_FRAMES.search(os.pread(file.name, 1024, 0)) if file.format == "NIST" else _RF64_FRAMES.search(log)
    )
    if promised:
        _require(file.frames, int(promised[1]))


def check_decoded(file: soundfile.SoundFile, samples: int) -> None:
    comparable = file.format != "OGG"
    if file.format == "MP3":
        comparable = samples < file.frames - _MP3_SLACK and _states_its_length(file.name)
    if comparable:
        _require(samples, file.frames)


def _states_its_length(descriptor: int) -> bool:
    """Without a Xing or Info frame, an MP3's length is only a guess from its first bit rate."""
    head, first_frame = os.pread(descriptor, 10, 0), 0
    if head.startswith(b"ID3"):
        first_frame = 10 + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(reversed(head[6:])))
    return re.search(b"Xing|Info", os.pread(descriptor, 48, first_frame)) is not None


def _require(samples: int, promised: int) -> None:
    if samples < promised:
        raise ValueError(f"the file is cut off: {samples} of {promised} samples are there")
