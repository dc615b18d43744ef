"""The one layout and scale of a waveform: mono float32, shape (N,), in [-1, 1]."""

import math
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polyfeed.audio.kernels.lanes import largest_lane, loudest, splat
from polyfeed.common import kernel

FULL_SCALE = 32768.0
MOST_PEAK = 2.0  # resampling, filters and lossy codecs overshoot full scale
NOT_FINITE = "the audio holds NaN or infinite samples"
Wave = NDArray[np.float32]
Features = NDArray[np.float32]  # (frames, bins)
Samples = NDArray[np.float32 | np.int16]  # a wave, or 16-bit audio as it is stored


def as_wave(samples: ArrayLike) -> Wave:
    wave = as_samples(samples)
    return _as_floats(wave) if wave.dtype == np.int16 else cast(Wave, wave)


def as_samples(samples: ArrayLike) -> Samples:
    """Takes (N,), (1, N) or (N, 1), as floats or int16, in an array or a CPU tensor."""
    wave = np.asarray(samples)
    if wave.ndim == 1 and wave.dtype.char in "fh" and wave.dtype.isnative and wave.flags.carray:
        return wave
    if wave.ndim == 2 and 1 in wave.shape:
        wave = wave.reshape(-1)
    if wave.ndim != 1:
        raise ValueError(f"a waveform must be mono, shaped (N,), (1, N) or (N, 1), not {wave.shape}")
    if wave.dtype.kind != "f" and wave.dtype != np.int16:
        raise ValueError(f"a waveform must hold floats in [-1, 1] or int16, not {wave.dtype}")
    # Writable, because a read-only array would make numba compile every kernel a second time.
    return np.require(wave, np.float32 if wave.dtype.kind == "f" else np.int16, ["C", "W", "A"])


@kernel
def _as_floats(samples: NDArray[np.int16]) -> Wave:
    floats = np.empty(len(samples), np.float32)
    for index in range(len(samples)):
        floats[index] = np.float32(samples[index]) * np.float32(1 / FULL_SCALE)
    return floats


def mixed_down(frames: NDArray[Any]) -> Wave:
    """The mean of (frames, channels). NumPy's own is slow along so short an axis, and gives the same values."""
    if frames.shape[1] != 2:
        return (frames if frames.dtype.kind == "f" else frames * np.float32(1 / FULL_SCALE)).mean(axis=1)
    if frames.dtype.kind == "f":
        return (frames[:, 0] + frames[:, 1]) * np.float32(0.5)
    return _mean_of_pairs(as_samples(frames.reshape(-1)))


@kernel
def _mean_of_pairs(samples: NDArray[np.int16]) -> Wave:
    wave = np.empty(len(samples) // 2, np.float32)
    for index in range(len(wave)):
        wave[index] = (np.float32(samples[2 * index]) + np.float32(samples[2 * index + 1])) * np.float32(
            0.5 / FULL_SCALE
        )
    return wave


@kernel
def _peak(wave: Wave) -> float:
    """The largest magnitude, or NaN where a sample is."""
    return largest_lane(loudest(splat(0.0), wave, 0, len(wave)))


def peak(wave: Wave) -> float:
    return checked_peak(_peak(wave))


def checked_peak(top: float, most: float = math.inf) -> float:
    if not math.isfinite(top):
        raise ValueError(NOT_FINITE)
    if top > most:
        raise ValueError(
            f"a waveform must hold floats in [-1, 1] or int16, and this one reaches {top:.6g}; "
            "if it has the scale of 16-bit audio, divide it by 32768"
        )
    return float(top)


def checked_samples(samples: ArrayLike) -> Samples:
    """As ``as_samples``, for what a user gives: floats at another scale would give wrong features."""
    wave = as_samples(samples)
    if wave.dtype != np.int16:
        checked_peak(_peak(wave), MOST_PEAK)
    return wave
