"""Unrolled Fourier transforms, and from them the power spectrum of windowed frames, one in each lane.

A frame is a grid, filled row by row. A real transform down each column, then a complex one along each row of the
result, gives every bin once: two passes over the data, each step of which is unrolled and works in registers.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyfeed.audio.kernels.lanes import LANES
from polyfeed.audio.kernels.unrolled import Memory, unrolled

_VECTORS_AT_ONCE = 8


class Grid(NamedTuple):
    rows: int
    columns: int
    filled: int  # rows that hold samples; the others are zero padding and cost nothing

    @property
    def size(self) -> int:
        return self.rows * self.columns

    @property
    def capacity(self) -> int:
        return self.filled * self.columns

    def twiddles(self) -> NDArray[np.float32]:
        """The twiddle factors between the column pass and the row pass: (rows / 2, columns, 2), flattened."""
        turns = np.outer(np.arange(self.rows // 2), np.arange(self.columns)) / self.size
        return np.exp(-2j * np.pi * turns).astype(np.complex64).view(np.float32).ravel()


# 25 ms at 8 and at 16 kHz, then anything up to 2,048 samples.
GRIDS = (Grid(16, 16, 13), Grid(32, 16, 25), Grid(32, 16, 32), Grid(32, 32, 32), Grid(64, 32, 64))


@dataclass(frozen=True)
class Complex:
    """A complex number whose parts are ``Vector`` objects or floats."""

    real: Any
    imag: Any = 0.0

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: "Complex") -> "Complex":
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def power(self) -> Any:
        return self.real * self.real + self.imag * self.imag


def _turn(share: float) -> Complex:
    """exp(-2 pi i share), with exact zeros, which make their products vanish."""
    return Complex(round(math.cos(math.tau * share), 14), round(-math.sin(math.tau * share), 14))


Bins = Iterable[tuple[int, Complex]]


def _staged(bins: Bins, vectors: int) -> Bins:
    """A part that fits in the registers is finished at once. Of a larger one, each bin is made when it is needed."""
    return list(bins) if vectors <= _VECTORS_AT_ONCE else bins


def transform(point: Callable[[int], Complex], size: int) -> Bins:
    """The discrete Fourier transform, as (bin, value) pairs, in the order that keeps fewest values in registers."""
    if size == 1:
        yield 0, point(0)
        return
    if size % 2:
        yield from _nine_points(point) if size == 9 else _odd_transform(point, size)
        return
    half = size // 2
    evens = _staged(transform(lambda n: point(2 * n), half), 2 * half)
    odds = _staged(transform(lambda n: point(2 * n + 1), half), 2 * half)
    for (k, even), (_, odd) in zip(evens, odds, strict=True):
        turned = odd * _turn(k / size)
        yield from [(k, even + turned), (k + half, even - turned)]


def _nine_points(point: Callable[[int], Complex]) -> Bins:
    """As three transforms of three points, twice."""

    def third(first: int) -> list[Complex]:
        bins = dict(transform(lambda n: point(3 * n + first), 3))
        return [bins[k] * _turn(first * k / 9) for k in range(3)]

    for k, turned in enumerate(zip(third(0), third(1), third(2), strict=True)):
        yield from ((k + 3 * j, value) for j, value in transform(turned.__getitem__, 3))


def _odd_transform(point: Callable[[int], Complex], size: int) -> Bins:
    """Points n and size - n share their cosines, and so do bins k and size - k."""
    first, pairs = point(0), []
    for n in range(1, size // 2 + 1):
        early, late = point(n), point(size - n)
        pairs.append((n, early + late, early - late))
    yield 0, sum((both for _, both, _ in pairs), first)
    for k in range(1, size // 2 + 1):
        cosines = sum((both * Complex(_turn(n * k / size).real) for n, both, _ in pairs), first)
        sines = sum((apart * Complex(0.0, _turn(n * k / size).imag) for n, _, apart in pairs), Complex(0.0))
        yield from [(k, cosines + sines), (size - k, cosines - sines)]


def real_transform(sample: Callable[[int], Any], size: int) -> Bins:
    """:func:`transform` for real samples: bins 0 to size / 2, since the others mirror them."""
    if size == 1:
        yield 0, Complex(sample(0))
        return
    half = size // 2
    evens = _staged(real_transform(lambda n: sample(2 * n), half), half)
    odds = _staged(real_transform(lambda n: sample(2 * n + 1), half), half)
    for (k, even), (_, odd) in zip(evens, odds, strict=True):
        turned = odd * _turn(k / size)
        yield k, even + turned
        if half - k != k:
            yield half - k, (even - turned).conjugate()


def _transform_column(grid: Grid, column: Memory, window: Memory, offset: Memory) -> None:
    """The first pass: windows one column and transforms it in place.

    Bin k goes to rows 2k and 2k + 1. The first and last bins, which are real, go to rows 0 and 1.
    """
    rows, columns, filled = grid
    mean = offset[0]

    def sample(row: int) -> Any:
        # This way round, x86 subtracts straight from memory.
        return -(mean - column[row * columns]) * window.scalar(row * columns) if row < filled else 0.0

    for k, value in real_transform(sample, rows):
        column[columns if 2 * k == rows else 2 * k * columns] = value.real
        if 0 < 2 * k < rows:
            column[(2 * k + 1) * columns] = value.imag


def _transform_rows(grid: Grid, frames: Memory, twiddles: Memory, power: Memory) -> None:
    """The second pass: transforms along the rows, and writes each bin's power.

    Result j of column bin k is bin k + rows * j of the frame, or the mirror image of one.
    """
    rows, columns, _ = grid
    for j, value in real_transform(frames.__getitem__, columns):
        if 2 * j < columns:
            power[rows * j] = value.power()
    for j, value in transform(lambda n: Complex(frames[columns + n]) * _turn(n / (2 * columns)), columns):
        if 2 * j < columns:
            power[rows * j + rows // 2] = value.power()
    with frames.loop(1, rows // 2) as k:
        row, turns = frames.moved(2 * columns * LANES, k), twiddles.moved(2 * columns, k)
        rising, falling = power.moved(LANES, k), power.moved(-LANES, k)

        def point(n: int) -> Complex:
            value = Complex(row[n], row[columns + n])
            return value * Complex(turns.scalar(2 * n), turns.scalar(2 * n + 1)) if n else value

        for j, value in transform(point, columns):
            if 2 * j < columns:
                rising[rows * j] = value.power()
            else:
                falling[rows * (columns - j)] = value.power()


@unrolled(*GRIDS)
def power_spectrum(grid: Grid, frames: Memory, offset: Memory, window: Memory, twiddles: Memory, power: Memory) -> None:
    """Fills ``power`` from ``(frames - offset) * window``, without the Nyquist bin. Overwrites ``frames``."""
    with frames.loop(0, grid.columns) as column:
        _transform_column(grid, frames.moved(LANES, column), window.moved(1, column), offset)
    _transform_rows(grid, frames, twiddles, power)
