"""Changing the sample rate, as soxr does at its high quality.

A kernel with soxr's filter lowers the usual rates, three times as fast, and rounds differently. Where there is nothing
but rounding to see, trained models have seen soxr's. So soxr itself raises rates, which leaves bins empty, and takes
clips that hold digital silence.
"""

import functools
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from polyfeed import rng
from polyfeed.audio.kernels.downsample import (
    REACH,
    Blocks,
    Tables,
    choose_blocks,
    downsample,
    plain_downsample,
    tables_for,
)
from polyfeed.audio.samples import Samples, Wave, as_samples, as_wave
from polyfeed.common import Floats, kernel

_SILENCE_SECONDS = 0.01  # zeros for twice as long are always noticed
_MOST_ROUNDING = 2e-6  # of full scale
_STEEPEST = 6  # inputs an output; beyond, soxr has more stages, which take long to settle


class _Filter(NamedTuple):
    tables: Tables
    opening: Floats  # (outputs, inputs): soxr's own weights for its first outputs, where its stages start from rest


def resampled_length(samples: int, from_rate: int, to_rate: int) -> int:
    return -(-samples * to_rate // from_rate)


def resample(samples: Samples, from_rate: int, to_rate: int) -> Wave:
    """Clips what overshoots full scale."""
    samples, length = as_samples(samples), resampled_length(len(samples), from_rate, to_rate)
    lowering = _filter(from_rate, to_rate) if to_rate < from_rate else None
    if lowering is None or _holds_silence(samples, math.ceil(_SILENCE_SECONDS * from_rate)):
        resampled = _through_soxr(as_wave(samples), from_rate, to_rate)
        return np.clip(resampled, -1, 1, out=resampled)
    resampled = downsample(samples, lowering.tables, length)
    _redo_opening(resampled, as_wave(samples[: lowering.opening.shape[1]]), lowering.opening)
    return resampled


def _through_soxr(wave: Wave, from_rate: int, to_rate: int) -> Wave:
    """``wave`` is (N,) or (N, channels)."""
    # soxr rounds the length; trailing zeros, which it assumes anyway, make it long enough to cut.
    padded = np.concatenate([wave, np.zeros((-(-from_rate // to_rate), *wave.shape[1:]), np.float32)])
    return soxr.resample(padded, from_rate, to_rate)[: resampled_length(len(wave), from_rate, to_rate)]


@kernel
def _holds_silence(samples: Samples, span: int) -> bool:
    for start in range(0, len(samples) - span + 1, span):
        index = start
        while samples[index] == 0:
            index += 1
            if index == start + span:
                return True
    return False


@kernel
def _redo_opening(resampled: Wave, first_inputs: Wave, opening: Floats) -> None:
    for output in range(min(len(opening), len(resampled))):
        total = 0.0
        for index in range(len(first_inputs)):
            total += opening[output, index] * first_inputs[index]
        resampled[output] = min(max(total, -1.0), 1.0)


@functools.lru_cache(maxsize=16)
def _filter(from_rate: int, to_rate: int) -> _Filter | None:
    """Measured from soxr. None where the kernel has no blocks for these rates, or would give other samples."""
    ratio = Fraction(from_rate, to_rate)
    if ratio > _STEEPEST or (blocks := choose_blocks(ratio)) is None:
        return None
    tables = tables_for(blocks, _response(blocks, from_rate, to_rate))
    noise = (rng.uniform(0, blocks.inputs) - 0.5).astype(np.float32)
    errors = np.abs(plain_downsample(noise, tables, blocks.outputs) - _through_soxr(noise, from_rate, to_rate))
    outputs = 1 + int(np.flatnonzero(errors > _MOST_ROUNDING).max(initial=-1))
    if outputs == 0:
        return _Filter(tables, np.zeros((0, 0), np.float32))
    if outputs > REACH:
        return None
    clicks = np.eye(math.ceil((outputs + REACH) * ratio), dtype=np.float32)
    return _Filter(tables, _through_soxr(clicks, from_rate, to_rate)[:outputs].copy())


def _response(blocks: Blocks, from_rate: int, to_rate: int) -> NDArray[np.float64]:
    """soxr's gain at each bin of a block, from what it makes of one click."""
    click = np.zeros(2 * blocks.inputs, np.float32)
    click[blocks.inputs] = from_rate / to_rate
    before, after = _through_soxr(click, from_rate, to_rate).astype(np.float64).reshape(2, blocks.outputs)
    return np.fft.rfft(before + after).real
