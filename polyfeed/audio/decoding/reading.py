"""Audio files to mono waveforms at one rate."""

import errno
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from polyfeed.audio.decoding import clips_file
from polyfeed.audio.decoding.parts import RATES, Joined, open_recording
from polyfeed.audio.decoding.recording import Recording
from polyfeed.audio.decoding.sndfile import Sndfile
from polyfeed.audio.decoding.source import Source, blaming, split_address
from polyfeed.audio.decoding.wav import PlainWav
from polyfeed.audio.dsp.rate import resample
from polyfeed.audio.dsp.rate import resampled_length as resampled_length
from polyfeed.audio.samples import Samples, Wave, as_wave, mixed_down, peak
from polyfeed.common import PathLike, Result

LONGEST_CLIP = 24 * 3600  # seconds; the segments of a longer recording can still be read
MOST_OVERSHOOT = 0.5  # seconds by which a segment may end after its recording, as in Kaldi
_LOW_RATE, _LONGEST_AT_LOW_RATE = 4000, 3600  # resampling makes gigabytes of a small file at such a rate
_RESAMPLING_REACH = 0.05  # seconds of input on each side that bear on a sample
_MOST_SOUGHT = 0.5  # of a compressed clip; for more, decoding it whole is as quick
_SYSTEM_ERROR = 2  # libsndfile's code for a failed read


class Excerpt(NamedTuple):
    start: float = 0.0  # in seconds
    end: float | None = None
    channel: int | None = None  # otherwise all are averaged


class Description(NamedTuple):
    frames: int  # of the excerpt, at the file's own rate
    rate: int
    channels: int


WHOLE = Excerpt()


def load(
    path: PathLike,
    sample_rate: int = 16000,
    *,
    start: float | None = None,
    end: float | None = None,
    channel: int | None = None,
) -> Wave:
    """A file's audio as a mono float32 array in [-1, 1] at ``sample_rate``.

    ``path``, ``start``, ``end`` and ``channel`` are as in a manifest's ``Row``: a segment is in seconds, and channels
    count from 0. Without a channel, all are averaged. A float file beyond full scale is scaled down; the overshoot of
    a codec or of resampling is clipped. A missing, damaged or cut-off file raises ``DataError``.
    """
    if channel is not None and not float(channel).is_integer():
        raise ValueError(f"channel must be a whole number, not {channel!r}")
    excerpt = Excerpt(start or 0.0, end, None if channel is None else int(channel))  # pandas gives 1.0
    return as_wave(read_samples(path, sample_rate, excerpt))


def read_samples(address: PathLike, sample_rate: int, excerpt: Excerpt = WHOLE) -> Samples:
    """As ``load``, but 16-bit audio that needs no mixing or resampling stays int16."""
    if sample_rate <= 0:
        raise ValueError(f"sample_rate must be positive, not {sample_rate}")

    def decode(recording: Recording) -> Samples:
        return _as_samples(_read_frames(recording, excerpt), recording, excerpt.channel, sample_rate)

    return _with_recording(address, decode)


def read_stretch(address: PathLike, sample_rate: int, excerpt: Excerpt, wanted: range, whole: int) -> Samples | None:
    """The ``wanted`` part of what ``read_samples`` gives, found by seeking.

    None where the excerpt proves not to have ``whole`` samples, or where a part is no quicker to read, or not the same.
    """

    def decode(recording: Recording) -> Samples | None:
        first, count = _span(recording, excerpt)
        rate, is_exact = recording.rate, recording.frames is not None
        if not _is_worth_seeking(recording, len(wanted) / whole):
            return None
        if is_exact and resampled_length(count, rate, sample_rate) != whole:
            return None
        # The two rates' samples coincide once in each period. Starting at one keeps the resampler's phase.
        periods, reach = math.gcd(rate, sample_rate), _RESAMPLING_REACH * (rate != sample_rate)
        start = max(math.floor((wanted.start / sample_rate - reach) * periods), 0) if reach else wanted.start
        begin, end = start * rate // periods, min(math.ceil(wanted.stop * rate / sample_rate + reach * rate), count)
        skipped = wanted.start - start * sample_rate // periods
        samples = _as_samples(recording.read(first + begin, end - begin), recording, excerpt.channel, sample_rate)
        return samples[skipped : skipped + len(wanted)] if len(samples) >= skipped + len(wanted) else None

    return _with_recording(address, decode)


def _is_worth_seeking(recording: Recording, share: float) -> bool:
    if isinstance(recording, Joined) or (isinstance(recording, Sndfile) and recording.stores_floats):
        return False  # floats beyond full scale are scaled by the peak of them all
    return share <= _MOST_SOUGHT or isinstance(recording, PlainWav | clips_file.PackedClip)


def _as_samples(frames: NDArray[Any], recording: Recording, channel: int | None, sample_rate: int) -> Samples:
    samples = _mono(frames, channel)
    if frames.dtype.kind == "f" and (top := peak(as_wave(samples))) > 1 and not recording.lossy:
        samples = samples / np.float32(top)
    if recording.rate != sample_rate:
        return resample(samples, recording.rate, sample_rate)
    return np.clip(samples, -1, 1) if recording.lossy else samples


def read_channels(address: PathLike, excerpt: Excerpt = WHOLE) -> NDArray[Any]:
    """(frames, channels) as they are decoded: int16 or float32, at the file's own rate."""
    return _with_recording(address, lambda recording: _read_frames(recording, excerpt))


def describe_audio(address: PathLike, excerpt: Excerpt = WHOLE) -> Description:
    """From the header or the frames' headers, wherever that is exact."""

    def measure(recording: Recording) -> Description:
        frames = len(_read_frames(recording, excerpt)) if recording.frames is None else _span(recording, excerpt)[1]
        return Description(frames, recording.rate, recording.channels)

    return _with_recording(address, measure)


def _with_recording(address: PathLike, use: Callable[[Recording], Result]) -> Result:
    def attempt() -> Result:
        path, offset, size = split_address(address)
        if size is not None and path.endswith(clips_file.SUFFIX):
            return use(clips_file.PackedClip(path, offset, size))
        with Source(address) as source:
            try:
                return use(open_recording(source))
            except soundfile.LibsndfileError as error:
                if error.code == _SYSTEM_ERROR:
                    raise OSError(errno.EIO, os.strerror(errno.EIO)) from None
                raise ValueError(f"damaged, or not audio that libsndfile reads ({error.error_string})") from None

    return blaming(address, attempt)


def _span(recording: Recording, excerpt: Excerpt) -> tuple[int, int]:
    """The first frame and the number of them: exact where the recording knows its length, otherwise the most."""
    start, end, channel = excerpt
    if recording.rate not in RATES:
        raise ValueError(f"damaged: its header gives a sample rate of {recording.rate} Hz")
    # A table may say which channel of a recording a mono file was taken from.
    if channel is not None and recording.channels > 1 and not 0 <= channel < recording.channels:
        raise ValueError(f"has {recording.channels} channels, and so no channel {channel} (counting from 0)")
    if not (0 <= start < 1e9 and (end is None or start <= end < 1e9)):
        raise ValueError(f"{start} s to {end} s is no segment")
    first, longest = round(start * recording.rate), _longest(recording) * recording.rate
    count = math.inf if end is None else round(end * recording.rate) - first
    if recording.frames is None:
        return first, int(min(count, longest + 1))
    return first, _checked_count(int(min(count, max(recording.frames - first, 0))), recording, excerpt)


def _longest(recording: Recording) -> int:
    return LONGEST_CLIP if recording.rate >= _LOW_RATE else _LONGEST_AT_LOW_RATE


def _checked_count(count: int, recording: Recording, excerpt: Excerpt) -> int:
    start, end, _ = excerpt
    seconds = count / recording.rate
    if seconds > (longest := _longest(recording)):
        rate = f" at {recording.rate} Hz" * (longest < LONGEST_CLIP)
        raise ValueError(
            f"{round(seconds / 3600, 1):,g} hours long{rate}; the limit for one clip{rate} is {longest // 3600}"
        )
    if (start and not count) or (end is not None and end - start > seconds + MOST_OVERSHOOT):
        ending = f"at {start + seconds:.2f} s" if count else "before it"
        raise ValueError(f"the segment runs from {start} s to {end or 'the end'}, and the recording ends {ending}")
    return count


def _read_frames(recording: Recording, excerpt: Excerpt) -> NDArray[Any]:
    frames = recording.read(*_span(recording, excerpt))
    if recording.frames is None:
        _checked_count(len(frames), recording, excerpt)
    return frames


def _mono(frames: NDArray[Any], channel: int | None) -> Samples:
    if frames.shape[1] == 1:
        return frames.reshape(-1)
    if channel is not None:
        return np.ascontiguousarray(frames[:, channel])
    return mixed_down(frames)


def warm_up_reading() -> None:
    """Compiles or loads the kernels that mix and resample, so that forked workers inherit them."""
    stereo = np.ones((1, 2), np.int16)
    for samples in (stereo[0], mixed_down(stereo)):
        resample(samples, 48000, 16000)
