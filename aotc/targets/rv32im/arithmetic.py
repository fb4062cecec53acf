"""Products of two tensors, and the additions that 32 bits do not hold."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from aotc.asm import Address, Function, Register, Routine, at
from aotc.asm.rv32im import LOADS, RV32IM, STORES
from aotc.ir import Array, DType
from aotc.kernels.code import Struct, load_fields
from aotc.kernels.contract import Job, require
from aotc.kernels.elementwise.tiles import BINARY_PARAMETERS, BinaryMicroKernel, BinaryTile
from aotc.kernels.packing import joined
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.tiles import Tile
from aotc.ops.binary import Add, Mul, Sub
from aotc.targets.rv32im.requantize import ACTIVATIONS, Epilogue, EpilogueWriter, Form, limit
from aotc.targets.rv32im.runs import each_run

_HALF_BITS = 16
Element = Callable[[Register, Register, Address], None]  # stores the result for two values, which it may spoil


@dataclass(frozen=True, kw_only=True, eq=False)
class _Runs(Struct):
    runs: int
    period: int


class _Row(NamedTuple):
    unrolled: int
    size: int
    repeats: tuple[bool, bool]
    has_runs: bool


class _Arithmetic(BinaryMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        binary = self.binary
        require(binary.a.type.dtype is binary.output.type.dtype, "The output has the operands' type.")
        self.runs = {"runs": binary.runs, "period": binary.period}
        unrolled = math.gcd(binary.period, tile.channels)
        self.row = _Row(unrolled, binary.output.type.dtype.size, binary.repeats, binary.runs > 1)

    def counts(self) -> dict[str, float]:
        return {"runs": self.binary.runs, "tiles": self.binary.period // self.row.unrolled}


def _each_element(asm: Function, row: _Row, element: Element) -> Routine:
    _, a, b, out = asm.arguments
    with each_run(asm, row.repeats, row.has_runs, row.size) as left, asm.counted(left, "tiles", row.unrolled):
        for offset in range(0, row.unrolled * row.size, row.size):
            with asm.scope():
                asm(LOADS[row.size], x := asm.take("x"), at(a, offset))
                asm(LOADS[row.size], y := asm.take("y"), at(b, offset))
                element(x, y, at(out, offset))
        for pointer in (a, b, out):
            asm.advance(pointer, row.unrolled * row.size)
    return asm.finish()


def _epilogue_after(asm: Function, form: Form, header: type[Struct]) -> EpilogueWriter:
    asm.add_constant(pointer := asm.take("epilogue"), asm.arguments[0], header.nbytes())
    return EpilogueWriter(asm, form, pointer)


def _halves(value: int) -> tuple[int, int]:
    """The upper and the lower, both signed."""
    upper = value + (1 << _HALF_BITS - 1) >> _HALF_BITS
    return upper, value - (upper << _HALF_BITS)


@dataclass(frozen=True, kw_only=True, eq=False)
class _MulHeader(_Runs):
    a_zero_point: int
    b_zero_point: int


class ScalarMul(_Arithmetic):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.epilogue = Epilogue(self.binary.products[0])
        is_cheap = self.epilogue.form.rung is Rung.ONCE
        require(self.row.size == 2 or is_cheap, "Bytes take one rounding, or else portable C is faster.")

    def constants(self) -> Array:
        a, b = self.binary.a.type, self.binary.b.type
        header = _MulHeader(**self.runs, a_zero_point=a.zero_point, b_zero_point=b.zero_point)
        return joined(header.as_header(), self.epilogue.header())

    def generate(self) -> Routine:
        return _mul_row(self.row, self.epilogue.form)


@cache
def _mul_row(row: _Row, form: Form) -> Routine:
    asm = Function(RV32IM, "aotc_mul_row", BINARY_PARAMETERS, "Multiplies two rows.")
    zero_points = load_fields(asm, asm.arguments[0], _MulHeader, "a_zero_point", "b_zero_point")
    epilogue = _epilogue_after(asm, form, _MulHeader)

    def element(x: Register, y: Register, out: Address) -> None:
        for value, zero_point in zip((x, y), zero_points, strict=True):
            asm("sub", value, value, zero_point)
        asm("mul", x, x, y)
        epilogue.store(x, out)

    return _each_element(asm, row, element)


@dataclass(frozen=True, kw_only=True, eq=False)
class _StagedHeader(_Runs):
    upper: int  # with `lower`, the multiplier of the operand with the lesser scale
    lower: int
    half: int
    shift: int


class StagedAdd(_Arithmetic):
    """With double rounding. The operand with the greater scale is halved, which takes only a shift."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        a, b = self.binary.a.type, self.binary.b.type
        require(not a.zero_point and not b.zero_point, "The operands have zero points of 0.")
        self.headroom, self.sign, (of_sum, *self.terms) = self.binary.staged_sum
        assert self.headroom == _HALF_BITS - 1
        self.epilogue, self.is_scaled = Epilogue(of_sum), tuple(bool(each.exponent[0]) for each in self.terms)
        require(all(each.mantissa[0] for each in self.terms), "Neither operand vanishes.")

    def constants(self) -> Array:
        term = self.terms[self.is_scaled[1]]
        (upper, lower), shift = _halves(int(term.mantissa[0])), -int(term.exponent[0])
        header = _StagedHeader(**self.runs, upper=upper, lower=lower, half=1 << shift >> 1, shift=shift)
        return joined(header.as_header(), self.epilogue.header())

    def generate(self) -> Routine:
        return _staged_row(self.row, self.is_scaled, self.sign, self.epilogue.form)


@cache
def _staged_row(row: _Row, is_scaled: tuple[bool, ...], sign: int, form: Form) -> Routine:
    asm = Function(RV32IM, "aotc_staged_add_row", BINARY_PARAMETERS, "Adds two rows of int16, at a common scale.")
    upper, lower, half, shift = load_fields(asm, asm.arguments[0], _StagedHeader, "upper", "lower", "half", "shift")
    epilogue, lower_half = _epilogue_after(asm, form, _StagedHeader), asm.constant("lower_half", 1 << _HALF_BITS - 1)

    def scale(value: Register) -> None:
        asm("mul", carry := asm.take("carry"), value, lower)
        asm("srai", correction := asm.take("sign"), value, 31)
        asm("mul", value, value, upper)
        asm("add", carry, carry, lower_half)
        asm("srai", carry, carry, _HALF_BITS)
        for addend in (carry, correction, half):
            asm("add", value, value, addend)
        asm("sra", value, value, shift)

    def element(x: Register, y: Register, out: Address) -> None:
        for value, needs_product in zip((x, y), is_scaled, strict=True):
            if needs_product:
                scale(value)
            else:
                asm("slli", value, value, _HALF_BITS - 2)
        asm("add" if sign > 0 else "sub", x, x, y)
        epilogue.store(x, out)

    return _each_element(asm, row, element)


@dataclass(frozen=True, kw_only=True, eq=False)
class _EvenHeader(_Runs):
    a_upper: int
    b_upper: int
    upper_addend: int  # with the lower one: a half, and the fraction of what the operands' zero points take away
    a_lower: int
    b_lower: int
    lower_addend: int
    shift: int  # of the upper sum
    fraction_shift: int  # which leaves only the bits that `shift` drops
    whole_addend: int
    zero_point: int
    low: int
    high: int


class EvenAdd(_Arithmetic):
    """With even rounding. The halves of the multipliers give two sums, each of which fits a word."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        op, a, b = self.binary.op, self.binary.a.type, self.binary.b.type
        of_a, of_b, shift = self.binary.even_sum
        require(0 < shift - _HALF_BITS < 32, "The point lies in the upper sum.")
        whole, fraction = divmod((1 << shift - 1) - a.zero_point * of_a - b.zero_point * of_b, 1 << shift)
        uppers, lowers = zip(*map(_halves, (of_a, of_b, fraction)), strict=True)
        reach = max(((abs(m) + abs(n)) << 15) + abs(addend) for m, n, addend in (uppers, lowers))
        require(reach + (1 << 15) < 2**31, "Both sums fit a word.")
        self.header = _EvenHeader(
            **self.runs,
            **dict(zip(("a_upper", "b_upper", "upper_addend"), uppers, strict=True)),
            **dict(zip(("a_lower", "b_lower", "lower_addend"), lowers, strict=True)),
            shift=shift - _HALF_BITS,
            fraction_shift=32 + _HALF_BITS - shift,
            whole_addend=whole,
            zero_point=op.zero_point,
            low=self.binary.clamp[0],
            high=self.binary.clamp[1],
        )

    def constants(self) -> Array:
        return self.header.as_header()

    def generate(self) -> Routine:
        return _even_row(self.row)


@cache
def _even_row(row: _Row) -> Routine:
    asm = Function(RV32IM, "aotc_even_add_row", BINARY_PARAMETERS, "Adds two rows, with ties to even.")
    load = partial(load_fields, asm, asm.arguments[0], _EvenHeader)
    uppers, lowers = load("a_upper", "b_upper", "upper_addend"), load("a_lower", "b_lower", "lower_addend")
    shift, fraction_shift, whole_addend = load("shift", "fraction_shift", "whole_addend")
    zero_point, low, high = load("zero_point", "low", "high")

    def element(x: Register, y: Register, out: Address) -> None:
        lower, other = asm.take("lower"), asm.take("other")
        for total, (of_x, of_y, addend) in ((lower, lowers), (x, uppers)):
            asm("mul", total, x, of_x)
            asm("mul", other, y, of_y)
            asm("add", total, total, addend)
            asm("add", total, total, other)
        asm("srai", other, lower, _HALF_BITS)
        asm("add", x, x, other)
        asm("slli", lower, lower, _HALF_BITS)
        asm("sll", other, x, fraction_shift)
        asm("or", other, other, lower)
        asm("sra", x, x, shift)
        asm("add", x, x, whole_addend)
        with asm.detour_if("beqz", other):  # a tie, which has gone up
            asm("andi", x, x, -2)
        asm("add", x, x, zero_point)
        limit(asm, x, "blt", low)
        limit(asm, x, "bgt", high)
        asm(STORES[row.size], x, out)

    return _each_element(asm, row, element)


_tile = partial(BinaryTile, isa=RV32IM, channels=4, activations=ACTIVATIONS)
TILES = [
    _tile(generator=ScalarMul, computes=(Mul,)),
    _tile(generator=StagedAdd, computes=(Add, Sub), activations=(DType.INT16,)),
    _tile(generator=EvenAdd, computes=(Add, Sub)),
]
