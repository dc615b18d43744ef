"""The rows of the speech benchmark that take one clip at a time."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import peers
import soundfile
import soxr
from peers import FULL_SCALE, Floats
from results import Result
from timing import least_times

from polyfeed import audio
from polyfeed.audio.dsp.kaldi_options import FbankOptions
from polyfeed.audio.kernels.lanes import LANES, Lanes, load, splat, store
from polyfeed.common.jit import inlined, kernel

RATE = 16000
SPEEDS = (0.9, 1.0, 1.1)
FLOP_PER_FRAME = 11_500  # the least for Kaldi's steps at 16 kHz and 80 bins
FILLED_BINS = 74  # in slowed audio, the bins above these hold only the resampling filter's leakage
# Mean and largest error of log-mel values. soxr's filter is not sox's, which ours is.
SAME, OTHER_FILTER, ALIKE = (1e-3, 0.2), (2e-2, np.inf), (0.2, np.inf)


def require_agreement(work: str, who: str, ours: Sequence[Floats], theirs: Sequence[Floats], tolerance: Any) -> None:
    if any(abs(len(a) - len(b)) > 1 for a, b in zip(ours, theirs, strict=True)):
        raise SystemExit(f"{work}: polyfeed and {who} differ in length")
    error = np.concatenate([np.abs(a[: len(b)] - b[: len(a)]) for a, b in zip(ours, theirs, strict=True)])
    if not (error.mean() <= tolerance[0] and error.max() <= tolerance[1]):
        raise SystemExit(
            f"{work}: polyfeed and {who} differ by {error.mean():.1e} on average, {error.max():.1e} at most"
        )


def _speeds(calls: Mapping[str, Sequence[Callable[[], object]]], seconds: float, repeats: int) -> dict[str, float]:
    """Each contender's speed in times real time, from the sum of each clip's least time.

    Clips are timed one by one because, on a shared machine, a slow peer never gets through them all undisturbed.
    """
    numbered = {f"{who} {number}": call for who, each in calls.items() for number, call in enumerate(each)}
    # The process's clock, since DALI works on a thread of its own.
    times = least_times(numbered, repeats, clock=time.process_time)
    return {who: seconds / sum(times[f"{who} {n}"] for n in range(len(each))) for who, each in calls.items()}


def fbank(work: str, target: float, waves: list[Floats], options: FbankOptions, repeats: int) -> Result:
    rate = int(options.sample_frequency)
    waves = [wave if rate == RATE else soxr.resample(wave, RATE, rate) for wave in waves]
    ours = partial(audio.fbank, sample_rate=rate, num_mel_bins=options.num_mel_bins, window_type=options.window_type)
    scaled = [wave * FULL_SCALE for wave in waves]  # the peers are not charged for this
    calls = {"polyfeed": [partial(ours, wave) for wave in waves]}
    for who, extract in peers.fbank_peers(options).items():
        calls[who] = [partial(extract, wave) for wave in scaled]
        tolerance = ALIKE if who in peers.NOT_KALDI else SAME
        require_agreement(work, who, list(map(ours, waves)), list(map(extract, scaled)), tolerance)
    return Result(work, "lhotse", target, _speeds(calls, sum(map(len, waves)) / rate, repeats))


class Stored(NamedTuple):
    """A way to store clips, and the target for the way from such files to their fbank."""

    name: str
    container: str  # this and the codec are libsndfile's names
    codec: str
    rate: int
    target: float

    @property
    def work(self) -> str:
        return f"{self.name} to fbank at three speeds"

    def write(self, waves: list[Floats], folder: Path) -> list[str]:
        paths = [str(folder / f"{self.codec}-{self.rate}-{n}.{self.container.lower()}") for n in range(len(waves))]
        for path, wave in zip(paths, waves, strict=True):
            wave = wave if self.rate == RATE else soxr.resample(wave, RATE, self.rate).clip(-1, 1)
            soundfile.write(path, wave, self.rate, self.codec, format=self.container)
        return paths


def file_to_fbank(stored: Stored, waves: list[Floats], folder: Path, repeats: int) -> Iterator[Result | str]:
    """The other fbanks are timed at 16 kHz only, where they matter most."""
    jobs = [(path, speed) for path in stored.write(waves, folder) for speed in SPEEDS]
    calls = {"polyfeed": [partial(audio.features, *job) for job in jobs]}
    options = FbankOptions()
    fbanks = peers.fbank_peers(options) if stored.rate == RATE else {"lhotse": peers.lhotse_fbank(options)}
    for who, extract in fbanks.items():
        chain = peers.file_to_fbank(extract, lossy=stored.codec != "PCM_16")
        calls[f"soundfile + soxr + {who}"] = [partial(chain, *job) for job in jobs]
        ours, theirs = ([call()[:, :FILLED_BINS] for call in calls[name]] for name in ("polyfeed", [*calls][-1]))
        require_agreement(stored.work, who, ours, theirs, ALIKE if who in peers.NOT_KALDI else OTHER_FILTER)
    calls["decoding"] = [partial(audio.read_channels, path) for path, _ in jobs]
    speeds = _speeds(calls, len(SPEEDS) * sum(map(len, waves)) / RATE, repeats)
    decoding = speeds.pop("decoding")
    yield Result(stored.work, "soundfile + soxr + lhotse", stored.target, speeds)
    yield f"  {speeds['polyfeed'] / decoding:.0%} of the speed of its decoding alone: {decoding:,.0f} x real time"


def decoding(stored: Stored, waves: list[Floats], folder: Path, repeats: int) -> Result:
    """A decoder of our own beside libsndfile at its fastest: given a descriptor, and asked for int16."""

    def through_libsndfile(path: str) -> Any:
        with soundfile.SoundFile(os.open(path, os.O_RDONLY)) as file:
            return file.read(dtype="int16", always_2d=True)

    work, paths = f"Decoding {stored.name}", stored.write(waves, folder)
    readers: dict[str, Callable[[str], Any]] = {"polyfeed": audio.read_channels, "libsndfile": through_libsndfile}
    if not all(np.array_equal(audio.read_channels(path), through_libsndfile(path)) for path in paths):
        raise SystemExit(f"{work}: polyfeed and libsndfile differ")
    calls = {who: [partial(read, path) for path in paths] for who, read in readers.items()}
    return Result(work, "libsndfile", None, _speeds(calls, sum(map(len, waves)) / RATE, repeats))


def mp3_segments(wave: Floats, folder: Path, repeats: int) -> str:
    """What a segment costs at three places of a long MP3, which is one clip's frames over and over."""
    encoder: Any = av.CodecContext.create("libmp3lame", "w")
    encoder.sample_rate, encoder.layout, encoder.format, encoder.bit_rate = 48000, "mono", "fltp", 64000
    frame = av.AudioFrame.from_ndarray(soxr.resample(wave, RATE, 48000)[None], "fltp", "mono")
    frame.sample_rate = 48000
    frames = b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)]))
    (path := folder / "long.mp3").write_bytes(frames * -(-1200 * RATE // len(wave)))
    whole, starts = audio.read_channels(path), (10, 600, 1150)
    calls = {f"{start:,}": partial(audio.read_channels, path, audio.Excerpt(start, start + 3)) for start in starts}
    for start, read in zip(starts, calls.values(), strict=True):
        if not np.allclose(read(), whole[48000 * start : 48000 * (start + 3)], atol=1e-5):
            raise SystemExit(f"The segment at {start} s of an MP3 differs from the whole")
    costs = ", ".join(f"{1000 * spent:.1f} ms at {start} s" for start, spent in least_times(calls, repeats).items())
    return f"3 s of an MP3 of 20 minutes: {costs}"


@inlined
def _step(sums: tuple[Lanes, ...], factor: Lanes) -> tuple[Lanes, ...]:
    a, b, c = sums
    return a * factor + factor, b * factor + factor, c * factor + factor


@kernel
def _multiply_and_add(values: Floats, rounds: int) -> None:
    """Twelve independent chains, which keep the multiply-add units full."""
    factor = splat(0.5)
    first, second = (load(values, 0), load(values, 1), load(values, 2)), (load(values, 3), load(values, 4), factor)
    third, fourth = (load(values, 5), load(values, 6), load(values, 7)), (load(values, 8), load(values, 9), splat(0))
    for _ in range(rounds):
        first, second = _step(first, factor), _step(second, factor)
        third, fourth = _step(third, factor), _step(fourth, factor)
    total = factor
    for each in first + second + third + fourth:
        total += each
    store(values, 0, total)


def fbank_limit(repeats: int) -> tuple[float, float]:
    """This core's peak in FLOP/s, and the times real time at which an fbank would need all of it."""
    rounds, times = 1_000_000, []
    for _ in range(10 * repeats):
        start = time.thread_time()
        _multiply_and_add(np.ones(4 * LANES, np.float32), rounds)
        times.append(time.thread_time() - start)
    peak = 2 * 12 * LANES * rounds / min(times)
    return peak, peak / (100 * FLOP_PER_FRAME)
