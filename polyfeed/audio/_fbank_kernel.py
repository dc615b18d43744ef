"""Kaldi's fbank on vector instructions.

Eight frames go through the eight lanes of a vector together, so every step between the two transposes is lane-wise
arithmetic in a buffer that stays in the first-level cache. The real FFT of n samples is a complex FFT of n / 2 points,
with even samples as real and odd samples as imaginary parts. ``_fbank_plain`` is the same in NumPy.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyfeed._jit import inlined, kernel
from polyfeed.audio._fbank_options import EPSILON, FbankOptions
from polyfeed.audio._lanes import (
    LANES,
    Lanes,
    aligned_zeros,
    load,
    load_eight,
    load_one,
    log,
    maximum,
    prefetch,
    splat,
    store,
    store_eight,
    transpose,
)
from polyfeed.audio._wave import NOT_FINITE

Floats = NDArray[np.float32]
Indices = NDArray[np.uint32]
Complex = tuple[Lanes, Lanes]

POINT = 2 * LANES  # floats in one complex point of the buffer: eight real parts, then eight imaginary ones
SMALLEST_FFT = 32
FETCH_STRIDE = 12  # samples fetched ahead per pair of bins, which covers eight hops of the usual sizes


class Tables(NamedTuple):
    window: Floats  # zero-padded to whole vectors
    twiddles: Floats  # (cos, sin) of -2 pi k / points
    untangle_twiddles: Floats  # (cos, sin) of -pi k / points
    positions: Indices  # where the FFT leaves point k in the buffer
    mel_bounds: Indices  # each filter's stretch of the next two tables, of even length
    mel_positions: Indices
    mel_weights: Floats


def supports(options: FbankOptions) -> bool:
    size = options.fft_size
    usual = options.use_power and options.use_log_fbank and not options.use_energy and not options.dither
    return usual and size >= SMALLEST_FFT and size & (size - 1) == 0


def _output_order(points: int) -> NDArray[np.int64]:
    """The frequency in each place after decimation in frequency by fours, and by two at the end if need be."""
    if points <= 2:
        return np.arange(points)
    return np.concatenate([4 * _output_order(points // 4) + quarter for quarter in range(4)])


def _turns(count: int, period: int) -> Floats:
    return np.exp(-2j * np.pi * np.arange(count) / period).astype(np.complex64).view(np.float32)


@functools.lru_cache(maxsize=16)
def _tables(options: FbankOptions) -> Tables:
    points = options.fft_size // 2
    positions = (np.argsort(_output_order(points)) * POINT).astype(np.uint32)
    bins, weights = [], []
    for row in options.mel_filters():
        used = np.flatnonzero(row)
        bins.append(np.pad(used, (0, used.size % 2)))
        # The untangling leaves every spectrum value doubled, hence the quarter.
        weights.append(np.pad(row[used] / 4, (0, used.size % 2)))
    return Tables(
        window=np.pad(options.window(), (0, -options.window_size % LANES)).astype(np.float32),
        twiddles=_turns(points, points),
        untangle_twiddles=_turns(points // 2 + 1, 2 * points),
        positions=positions,
        mel_bounds=np.cumsum([0, *map(len, bins)]).astype(np.uint32),
        mel_positions=positions[np.concatenate(bins)],
        mel_weights=np.concatenate(weights).astype(np.float32),
    )


def fast_fbank(wave: Floats, gain: float, options: FbankOptions) -> Floats:
    """(frames, bins) for every whole window of ``wave * gain``. ``wave`` is contiguous and holds at least one."""
    size, hop, bins = options.window_size, options.hop, options.num_mel_bins
    frames = (len(wave) - size) // hop + 1
    out = np.empty((frames + -frames % LANES, bins + -bins % LANES), np.float32)
    emphasis = float(options.preemphasis_coefficient)
    if not _fbank(wave, gain, size, hop, emphasis, bool(options.remove_dc_offset), *_tables(options), out):
        raise ValueError(NOT_FINITE)
    return np.ascontiguousarray(out[:frames, :bins])


@inlined
def _gather_frames(wave: Floats, start: int, hop: int, size: int, buffer: Floats) -> Lanes:
    """Sample n of the eight frames from ``start`` becomes vector n of the buffer. Returns the frames' means."""
    # Summing distances from the first sample keeps the precision on audio with a large offset.
    first = transpose(load_eight(wave, start, hop))[0]
    total = splat(0.0)
    whole = size - size % LANES
    for sample in range(0, whole, LANES):
        a, b, c, d, e, f, g, h = vectors = transpose(load_eight(wave, start + sample, hop))
        store_eight(buffer, sample * LANES, LANES, vectors)
        total += (((a + b) + (c + d)) + ((e + f) + (g + h))) - first * LANES
    if whole < size:
        store_eight(buffer, whole * LANES, LANES, transpose(load_eight(wave, start + whole, hop)))
        for sample in range(whole, size):
            total += load(buffer, sample * LANES) - first
    return first + total / size


@inlined
def _shape_frames(buffer: Floats, means: Lanes, emphasis: float, window: Floats, fft_size: int) -> None:
    """DC removal, pre-emphasis, the window and zero padding."""
    previous = load(buffer, 0) - means
    for sample in range(0, len(window), 2):
        even = load(buffer, sample * LANES) - means
        odd = load(buffer, (sample + 1) * LANES) - means
        store(buffer, sample * LANES, (even - previous * emphasis) * load_one(window, sample))
        store(buffer, (sample + 1) * LANES, (odd - even * emphasis) * load_one(window, sample + 1))
        previous = odd
    for sample in range(len(window), fft_size):
        store(buffer, sample * LANES, splat(0.0))


@inlined
def _load_point(buffer: Floats, index: int) -> Complex:
    return load(buffer, index), load(buffer, index + LANES)


@inlined
def _store_point(buffer: Floats, index: int, point: Complex) -> None:
    store(buffer, index, point[0])
    store(buffer, index + LANES, point[1])


@inlined
def _twiddle(table: Floats, number: int) -> Complex:
    return load_one(table, 2 * number), load_one(table, 2 * number + 1)


@inlined
def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@inlined
def _sum_and_difference(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


@inlined
def _four_point_transform(buffer: Floats, index: int, stride: int) -> tuple[Complex, Complex, Complex, Complex]:
    even_sum, even_gap = _sum_and_difference(_load_point(buffer, index), _load_point(buffer, index + 2 * stride))
    odd_sum, odd_gap = _sum_and_difference(_load_point(buffer, index + stride), _load_point(buffer, index + 3 * stride))
    zeroth, second = _sum_and_difference(even_sum, odd_sum)
    first = even_gap[0] + odd_gap[1], even_gap[1] - odd_gap[0]
    third = even_gap[0] - odd_gap[1], even_gap[1] + odd_gap[0]
    return zeroth, first, second, third


@inlined
def _complex_fft(buffer: Floats, points: int, twiddles: Floats) -> None:
    """In place; the result stands in the order of ``_output_order``."""
    end = points * POINT
    span, turn = points, 1
    while span > 4:
        stride = span // 4 * POINT
        for group in range(0, end, span * POINT):
            for k in range(span // 4):
                index = group + k * POINT
                zeroth, first, second, third = _four_point_transform(buffer, index, stride)
                _store_point(buffer, index, zeroth)
                _store_point(buffer, index + stride, _times(first, _twiddle(twiddles, k * turn)))
                _store_point(buffer, index + 2 * stride, _times(second, _twiddle(twiddles, 2 * k * turn)))
                _store_point(buffer, index + 3 * stride, _times(third, _twiddle(twiddles, 3 * k * turn)))
        span, turn = span // 4, turn * 4
    if span == 4:
        for index in range(0, end, 4 * POINT):
            zeroth, first, second, third = _four_point_transform(buffer, index, POINT)
            _store_point(buffer, index, zeroth)
            _store_point(buffer, index + POINT, first)
            _store_point(buffer, index + 2 * POINT, second)
            _store_point(buffer, index + 3 * POINT, third)
    else:
        for index in range(0, end, 2 * POINT):
            zeroth, first = _sum_and_difference(_load_point(buffer, index), _load_point(buffer, index + POINT))
            _store_point(buffer, index, zeroth)
            _store_point(buffer, index + POINT, first)


@inlined
def _power_spectrum(buffer: Floats, positions: Indices, twiddles: Floats, wave: Floats, upcoming: int) -> None:
    """Untangles the spectra of the even and the odd samples, for bins k and points - k at once. Each bin's power
    replaces its real part. Meanwhile the samples of the next frames are fetched from memory."""
    points = len(positions)
    for k in range(points // 2 + 1):
        prefetch(wave, upcoming + k * FETCH_STRIDE)
        low_index, high_index = positions[np.uint64(k)], positions[np.uint64((points - k) & (points - 1))]
        low, high = _load_point(buffer, low_index), _load_point(buffer, high_index)
        even = low[0] + high[0], low[1] - high[1]
        odd = _times((low[1] + high[1], high[0] - low[0]), _twiddle(twiddles, k))
        rising, falling = _sum_and_difference(even, odd)
        # In this order: for k = 0 both are one place, and the Nyquist bin is the one that Kaldi leaves out.
        store(buffer, high_index, falling[0] * falling[0] + falling[1] * falling[1])
        store(buffer, low_index, rising[0] * rising[0] + rising[1] * rising[1])


@inlined
def _mel_energies(buffer: Floats, bounds: Indices, positions: Indices, weights: Floats, mel: Floats) -> None:
    term = 0
    for number in range(len(bounds) - 1):
        even = odd = splat(0.0)
        end = bounds[np.uint64(number + 1)]
        while term < end:
            even += load(buffer, positions[np.uint64(term)]) * load_one(weights, term)
            odd += load(buffer, positions[np.uint64(term + 1)]) * load_one(weights, term + 1)
            term += 2
        store(mel, number * LANES, even + odd)


@inlined
def _scatter_logs(mel: Floats, out: Floats, frame: int) -> None:
    bins = out.shape[1]
    for index in range(0, bins * LANES, LANES):
        store(mel, index, log(maximum(load(mel, index), splat(EPSILON))))
    for number in range(0, bins, LANES):
        store_eight(out, frame * bins + number, bins, transpose(load_eight(mel, number * LANES, LANES)))


@kernel
def _fbank(
    wave: Floats,
    gain: float,
    size: int,
    hop: int,
    emphasis: float,
    remove_dc: bool,
    window: Floats,
    twiddles: Floats,
    untangle_twiddles: Floats,
    positions: Indices,
    mel_bounds: Indices,
    mel_positions: Indices,
    mel_weights: Floats,
    out: Floats,
) -> bool:
    """Fills ``out``, and tells whether all samples were finite."""
    points, width = len(positions), len(window)
    reach = (LANES - 1) * hop + width
    buffer = aligned_zeros(points * POINT)
    mel = aligned_zeros(out.shape[1] * LANES)
    tail = aligned_zeros(reach)
    scaled_window = aligned_zeros(width)
    for sample in range(width):
        scaled_window[sample] = window[sample] * gain

    poison = splat(0.0)
    for frame in range(0, len(out), LANES):
        start = frame * hop
        if start + reach <= len(wave):
            means = _gather_frames(wave, start, hop, size, buffer)
        else:
            # Never read past the end: the last frames come from a padded copy.
            for sample in range(reach):
                tail[sample] = wave[start + sample] if start + sample < len(wave) else 0.0
            means = _gather_frames(tail, 0, hop, size, buffer)
        poison += means * 0.0  # zero, unless a sample is NaN or infinite
        _shape_frames(buffer, means if remove_dc else splat(0.0), emphasis, scaled_window, 2 * points)
        _complex_fft(buffer, points, twiddles)
        _power_spectrum(buffer, positions, untangle_twiddles, wave, start + reach)
        _mel_energies(buffer, mel_bounds, mel_positions, mel_weights, mel)
        _scatter_logs(mel, out, frame)
    store(mel, 0, poison)
    return not np.isnan(mel[:LANES].sum())
