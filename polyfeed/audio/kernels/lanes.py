"""A vector of float32 lanes as a numba type, with its operators: sixteen lanes with AVX-512, otherwise eight.

numba's auto-vectoriser cannot find the frame-per-lane layout of our kernels. LLVM lowers this type to whatever the CPU
has: one AVX register, or two of SSE or NEON. Loads and stores check no bounds. Kernels do the same arithmetic in the
same order at either width, so their results do not depend on it.
"""

import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

from polyfeed.common import inlined

_HOST = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
CPU_FEATURES = frozenset(_HOST.split(","))
_FORCED = os.environ.get("_POLYFEED_LANES")  # for tests and benchmarks: either width runs on any CPU
LANES = int(_FORCED) if _FORCED in ("8", "16") else 16 if "+avx512f" in CPU_FEATURES else 8
TILE = 8  # vectors that are transposed at once, at either width
Lanes = Any  # exists only in compiled code

FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)
_ALL_BUT_SIGN = 0x7FFFFFFF
CACHE_LINE = 16  # floats


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


def _ints(values: Sequence[int]) -> Any:
    return ir.Constant(_INTS, list(values))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [context.cast(builder, args[1], signature.args[1], types.intp)])


def broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.Constant(FLOATS, ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _ints([0] * LANES))


def _as_lanes(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _lanes:
        return value
    return broadcast(builder, context.cast(builder, value, numba_type, types.float32))


def _is_float_array(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """``array.flat[index : index + LANES]``"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args), FLOATS.as_pointer())
        return builder.load(address, align=4)

    return (_lanes(array, index), generate) if _is_float_array(array) else None


@intrinsic
def load_one(typing: Any, array: Any, index: Any) -> Any:
    """``array.flat[index]`` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, builder.load(_address(context, builder, signature, args)))

    return (_lanes(array, index), generate) if _is_float_array(array) else None


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """``array.flat[index : index + LANES] = value``"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args), FLOATS.as_pointer())
        builder.store(args[2], address, align=4)
        return context.get_dummy_value()

    return (types.none(array, index, _lanes), generate) if _is_float_array(array) else None


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Asks for the cache line of ``array.flat[index]``. Harmless beyond the array's end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        word = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for_reading, second_level, data_cache = word(0), word(2), word(1)
        builder.call(function, [address, for_reading, second_level, data_cache])
        return context.get_dummy_value()

    return types.none(array, index), generate


@intrinsic
def splat(typing: Any, scalar: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_lanes(context, builder, args[0], scalar)

    return _lanes(scalar), generate


@intrinsic
def maximum(typing: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return _lanes(_lanes, _lanes), generate


@intrinsic
def minimum(typing: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), *args)

    return _lanes(_lanes, _lanes), generate


@intrinsic
def louder(typing: Any, magnitude: Any, value: Any) -> Any:
    """The larger of ``magnitude`` and ``abs(value)``. They are compared as integers, where NaN is largest."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        old, new = (builder.bitcast(each, _INTS) for each in args)
        new = builder.and_(new, _ints([_ALL_BUT_SIGN] * LANES))
        return builder.bitcast(builder.select(builder.icmp_signed(">", new, old), new, old), FLOATS)

    return _lanes(_lanes, _lanes), generate


@intrinsic
def reverse(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.shuffle_vector(args[0], args[0], _ints(range(LANES)[::-1]))

    return _lanes(_lanes), generate


def _interleaving(run: int, span: int) -> list[list[int]]:
    """Two shuffles that take ``run`` lanes from each of two vectors in turn, within every ``span`` lanes."""
    return [
        [
            source + start + half + taken + lane
            for start in range(0, LANES, span)
            for taken in range(0, span // 2, run)
            for source in (0, LANES)
            for lane in range(run)
        ]
        for half in (0, span // 2)
    ]


def _transposed(builder: Any, first: Any, stride: Any) -> list[Any]:
    """Emits the loads and shuffles of :func:`load_transposed`."""
    half = LANES // 2
    half_vector = ir.VectorType(ir.FloatType(), half)

    def load_half(row: int, column: int) -> Any:
        start = builder.bitcast(builder.gep(first, [builder.mul(stride, stride.type(row))]), half_vector.as_pointer())
        return builder.load(builder.gep(start, [stride.type(column // half)]), align=2)

    def shuffle(left: Any, right: Any, pattern: Sequence[int]) -> Any:
        return builder.shuffle_vector(left, right, _ints(pattern))

    def transposed_four(rows: list[Any]) -> list[Any]:
        """Within every four lanes, where shuffles are cheapest."""
        mixed = [shuffle(rows[i], rows[i + 1], pattern) for i in (0, 2) for pattern in _interleaving(1, 4)]
        return [shuffle(mixed[i], mixed[i + 2], pattern) for i in (0, 1) for pattern in _interleaving(2, 4)]

    vectors = []
    for column in range(0, TILE, half):
        # The loads join the halves, which spares the slow shuffles across them.
        rows = [shuffle(load_half(row, column), load_half(row + half, column), range(LANES)) for row in range(half)]
        if half == 4:
            vectors += transposed_four(rows)
        else:
            pairs = list(zip(transposed_four(rows[:4]), transposed_four(rows[4:]), strict=True))
            vectors += [shuffle(left, right, pattern) for pattern in _interleaving(4, 8) for left, right in pairs]
    return vectors


@intrinsic
def load_transposed(typing: Any, array: Any, index: Any, stride: Any) -> Any:
    """``TILE`` vectors. Lane j of vector i is ``array.flat[index + j * stride + i]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = _transposed(builder, _address(context, builder, signature, args), args[2])
        return context.make_tuple(builder, signature.return_type, vectors)

    return (types.UniTuple(_lanes, TILE)(array, index, types.intp), generate) if _is_float_array(array) else None


@intrinsic
def load_transposed_int16(typing: Any, array: Any, index: Any, stride: Any) -> Any:
    """Two tiles of :func:`load_transposed`, scaled to [-1, 1]. Samples are moved in pairs, as if each were a float."""
    tile, scale = types.UniTuple(_lanes, TILE), ir.Constant(FLOATS, [2.0**-31] * LANES)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = []
        for pairs in _transposed(builder, _address(context, builder, signature, args), args[2]):
            bits = builder.bitcast(pairs, _INTS)
            in_high_bits = builder.shl(bits, _ints([16] * LANES)), builder.and_(bits, _ints([-(1 << 16)] * LANES))
            vectors += [builder.fmul(builder.sitofp(each, FLOATS), scale) for each in in_high_bits]
        tiles = [context.make_tuple(builder, tile, each) for each in (vectors[:TILE], vectors[TILE:])]
        return context.make_tuple(builder, signature.return_type, tiles)

    return (types.UniTuple(tile, 2)(array, index, types.intp), generate) if array == types.int16[::1] else None


@intrinsic
def _split_exponent(typing: Any, value: Any) -> Any:
    """(m, e) with ``value = m * 2**e`` and m between sqrt(1/2) and sqrt(2), for normal positive floats."""
    root_half_bits, mantissa_bits = _ints([0x3F3504F3] * LANES), _ints([23] * LANES)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], _INTS)
        exponent = builder.ashr(builder.sub(bits, root_half_bits), mantissa_bits)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, mantissa_bits)), FLOATS)
        return context.make_tuple(builder, signature.return_type, [mantissa, builder.sitofp(exponent, FLOATS)])

    return types.UniTuple(_lanes, 2)(_lanes), generate


def _define_operator(instruction: str, *python_operators: Any) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = [_as_lanes(context, builder, *pair) for pair in zip(args, signature.args, strict=True)]
            # "contract" lets a product and a sum fuse where the CPU can.
            return getattr(builder, instruction)(*operands, flags=("contract",))

        return _lanes(left, right), generate

    def resolve(left, right):  # type: ignore[no-untyped-def]  # numba wants the signature of the lambda
        return (lambda left, right: apply(left, right)) if _lanes in (left, right) else None

    for python_operator in python_operators:
        overload(python_operator, jit_options={"forceinline": True})(resolve)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub)
_define_operator("fmul", operator.mul)
_define_operator("fdiv", operator.truediv)


@inlined
def log(value: Lanes) -> Lanes:
    """The natural logarithm, from the series of 2 artanh((m - 1) / (m + 1)), good to float32's last digit."""
    mantissa, exponent = _split_exponent(value)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    return exponent * 0.6931471805599453 + ratio * (2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@inlined
def store_tile(array: NDArray[np.float32], index: int, stride: int, values: tuple[Lanes, ...]) -> None:
    store(array, index, values[0])
    store(array, index + stride, values[1])
    store(array, index + 2 * stride, values[2])
    store(array, index + 3 * stride, values[3])
    store(array, index + 4 * stride, values[4])
    store(array, index + 5 * stride, values[5])
    store(array, index + 6 * stride, values[6])
    store(array, index + 7 * stride, values[7])


@inlined
def loudest(magnitude: Lanes, wave: NDArray[np.float32], start: int, end: int) -> Lanes:
    """``magnitude``, raised so that some lane holds the peak of ``wave[start:end]``."""
    whole = end - (end - start) % LANES
    for index in range(start, whole, LANES):
        magnitude = louder(magnitude, load(wave, index))
    for index in range(whole, end):
        magnitude = louder(magnitude, load_one(wave, index))
    return magnitude


@inlined
def largest_lane(magnitude: Lanes) -> float:
    lanes = np.empty(LANES, np.float32)
    store(lanes, 0, magnitude)
    for lane in range(LANES):
        magnitude = louder(magnitude, load_one(lanes, lane))
    store(lanes, 0, magnitude)
    return lanes[0]


@inlined
def fetch(samples: NDArray[Any], first: int, scale: float, wave: NDArray[np.float32]) -> None:
    """``wave`` becomes the samples from ``first`` on, with zeros where there are none."""
    start = min(max(-first, 0), len(wave))
    end = max(min(len(samples) - first, len(wave)), start)
    for index in range(start):
        wave[np.uint64(index)] = 0
    for index in range(start, end):
        wave[np.uint64(index)] = np.float32(samples[np.uint64(first + index)]) * np.float32(scale)
    for index in range(end, len(wave)):
        wave[np.uint64(index)] = 0


@inlined
def aligned_empty(count: int) -> NDArray[np.float32]:
    """A buffer that starts on a cache line."""
    memory = np.empty(count + CACHE_LINE, np.float32)
    skip = CACHE_LINE - np.int64(memory.ctypes.data) // 4 % CACHE_LINE
    return memory[skip : skip + count]
