"""Straight-line vector code from ordinary Python.

A function under ``@unrolled`` runs once, while its caller is compiled. Its loops and recursion leave no trace, and the
arithmetic that it does on ``Vector`` objects becomes the instructions.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import isclose
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from polyfeed.audio.kernels.lanes import CPU_FEATURES, FLOATS, LANES, broadcast

_FUSE = ("contract",)
_FEW_REGISTERS = LANES == 8 and "+avx" in CPU_FEATURES


def _constant(value: float) -> Any:
    return ir.Constant(FLOATS, [value] * LANES)


@dataclass(frozen=True)
class Vector:
    """``factor * register``. A constant factor waits for the next sum, where a fused multiply-add takes it for free."""

    builder: Any
    register: Any
    factor: float = 1.0

    def __add__(self, other: Any) -> "Vector":
        if not isinstance(other, Vector):  # only ever zero
            return self
        large, small = (self, other) if abs(self.factor) >= abs(other.factor) else (other, self)
        ratio = small.factor / large.factor
        if isclose(abs(ratio), 1):
            combine = self.builder.fadd if ratio > 0 else self.builder.fsub
            return large.in_order(combine(large.register, small.register, flags=_FUSE))
        # Asked for by name: LLVM would not fuse a product that two sums share.
        signature = ir.FunctionType(FLOATS, [FLOATS] * 3)
        fused = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.fmuladd.v{LANES}f32")
        return large.in_order(self.builder.call(fused, [small.register, _constant(ratio), large.register]))

    def in_order(self, register: Any) -> "Vector":
        """An empty instruction that reads a sum keeps it in its place. LLVM's own order spills twice as many."""
        if _FEW_REGISTERS:
            self.builder.asm(ir.FunctionType(ir.VoidType(), [FLOATS]), "", "x", [register], side_effect=True)
        return replace(self, register=register)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Vector):
            return replace(self, factor=self.factor * other) if other else 0.0
        product = self.builder.fmul(self.register, other.register, flags=_FUSE)
        return Vector(self.builder, product, self.factor * other.factor)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Vector":
        return self * -1.0

    def __sub__(self, other: Any) -> "Vector":
        return self + -other

    def __rsub__(self, other: Any) -> "Vector":
        return -self + other

    def value(self) -> Any:
        if isclose(abs(self.factor), 1):
            return self.register if self.factor > 0 else self.builder.fneg(self.register, flags=_FUSE)
        return self.builder.fmul(self.register, _constant(self.factor), flags=_FUSE)


@dataclass(frozen=True)
class Memory:
    """A place in a float32 array. Indexing counts whole vectors, and checks no bounds."""

    builder: Any
    pointer: Any

    def __getitem__(self, index: int) -> Vector:
        return Vector(self.builder, self.builder.load(self._vector_at(index), align=4))

    def __setitem__(self, index: int, vector: Vector) -> None:
        self.builder.store(vector.value(), self._vector_at(index), align=4)

    def scalar(self, index: int) -> Vector:
        """One float, in every lane."""
        return Vector(self.builder, broadcast(self.builder, self.builder.load(self.moved(index).pointer)))

    def moved(self, floats: int, times: Any = None) -> "Memory":
        """The place ``floats`` further on, or ``floats * times`` where ``times`` is known only at run time."""
        distance = cgutils.intp_t(floats) if times is None else self.builder.mul(times, cgutils.intp_t(floats))
        return Memory(self.builder, self.builder.gep(self.pointer, [distance]))

    @contextmanager
    def loop(self, start: int, stop: Any) -> Iterator[Any]:
        """Emits a real loop in the compiled code, where a Python loop would be unrolled. Yields its counter."""
        stop = cgutils.intp_t(stop) if isinstance(stop, int) else stop
        with cgutils.for_range(self.builder, stop, cgutils.intp_t(start)) as loop:
            yield loop.index

    def afresh(self, stride: Any) -> Any:
        """The same integer, hidden from LLVM, which would else keep all its multiples through a loop, and spill."""
        return self.builder.asm(ir.FunctionType(stride.type, [stride.type]), "", "=r,0", [stride], side_effect=True)

    def registers(self, count: int) -> "Memory":
        """``count`` vectors of zeros, to carry sums through a :meth:`loop`. LLVM keeps them in registers."""
        slots = cgutils.alloca_once(self.builder, ir.ArrayType(FLOATS, count), zfill=True)
        return Memory(self.builder, self.builder.bitcast(slots, self.pointer.type))

    def _vector_at(self, index: int) -> Any:
        return self.builder.bitcast(self.moved(index * LANES).pointer, FLOATS.as_pointer())


def unrolled(*variants: Any) -> Callable[[Callable[..., None]], Any]:
    """Turns ``function(variant, *arguments)`` into ``function(number of the variant, tuple of arguments)`` for kernels.

    An array arrives as ``Memory``, and an integer as a value that is known only at run time.
    """

    def decorate(function: Callable[..., None]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            arguments = [
                Memory(builder, context.make_array(kind)(context, builder, each).data)
                if isinstance(kind, types.Array)
                else each
                for kind, each in zip(signature.args[1], cgutils.unpack_tuple(builder, args[1]), strict=True)
            ]
            # An aligned slot makes LLVM align the stack, so that no spilled register straddles two cache lines.
            slot = cgutils.alloca_once(builder, FLOATS)
            builder.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r", [slot], side_effect=True)
            for number, variant in enumerate(variants):
                with builder.if_then(builder.icmp_signed("==", args[0], args[0].type(number))):
                    function(variant, *arguments)
            return context.get_dummy_value()

        return intrinsic(lambda typing, number, arguments: (types.none(types.intp, arguments), generate))

    return decorate
