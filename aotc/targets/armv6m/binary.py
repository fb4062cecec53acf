"""Additions, subtractions and products of two tensors. Each run of a row is computed from its end."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import NamedTuple

from aotc.asm import Function, Register, Routine, at
from aotc.asm.armv6m import ARMV6M, far_branch, to_high
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require, required
from aotc.kernels.elementwise.tiles import BINARY_PARAMETERS, BinaryMicroKernel, BinaryTile
from aotc.kernels.tiles import Tile
from aotc.ops.binary import Add, Additive, Mul, Sub
from aotc.ops.fixed_point import Rounding
from aotc.targets.armv6m.frames import add_slot, copy_to_slots, fetch_high, header_words
from aotc.targets.armv6m.requantize import Form, Output, product_epilogue, scale, store

_HALF = 16  # bits of a word
_OPERANDS = "a", "b"


class _Row(NamedTuple):
    slots: tuple[str, ...]
    repeats: tuple[bool, bool]


class _Binary(BinaryMicroKernel):
    """Its constants are a header, which goes to slots."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        binary = self.binary
        self.header = {"run_bytes": binary.period * binary.output.type.dtype.size}
        self.header |= {"runs": binary.runs} if binary.runs > 1 else {}

    @property
    def row(self) -> _Row:
        return _Row(tuple(self.header), self.binary.repeats)

    def constants(self) -> Array:
        return header_words(self.header)


class PlaneAdd(_Binary):
    """Of bytes. If the plane is too wide for a word, the low halves of its terms are apart, as `fine_*`."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        addition, self.output = self.binary.addition, Output.of(DType.INT8, self.binary.clamp)
        plane = required(addition.narrow_plane or addition.wide_plane, "A single rounding gives the sum's results.")
        self.is_wide = addition.narrow_plane is None
        terms = {"of_a": plane.of_a, "of_b": plane.of_b, "addend": plane.addend}
        if self.is_wide:
            require(plane.shift >= _HALF, "The output is not far finer than the inputs.")
            self.header |= {f"fine_{name}": value % (1 << _HALF) for name, value in terms.items()}
        dropped = _HALF * self.is_wide
        self.header |= {name: value >> dropped for name, value in terms.items()} | {"shift": plane.shift - dropped}

    def generate(self) -> Routine:
        return _add_bytes(self.row, self.is_wide, self.output)


class HalfwordAdd(_Binary):
    """TFLite's own steps. The operand with the larger scale needs only a shift to reach the common one."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        op, a, b = self.binary.op, self.binary.a.type, self.binary.b.type
        assert isinstance(op, Additive)
        require(op.rounding is Rounding.DOUBLE and not a.zero_point and not b.zero_point, "It adds as TFLite does.")
        *to_common, to_output = op.staged_multipliers(a, b)
        self.subtracts, self.scaled = op.sign < 0, ""
        for name, multiplier in zip(_OPERANDS, to_common, strict=True):
            mantissa, shift = multiplier.mantissa.item(), -multiplier.exponent.item()
            if (mantissa, shift) != (2**30, 0):
                self.scaled = name
                self.header |= {"of_operand": mantissa, "half": 1 << shift >> 1, "operand_shift": shift}
        self.epilogue = product_epilogue(self.binary.staircase(to_output, (-(2**30), 2**30)))
        self.header |= self.epilogue.header

    def generate(self) -> Routine:
        return _add_halfwords(self.row, self.scaled, self.subtracts, self.epilogue.form)


class AlignedHalfwordAdd(_Binary):
    """ONNX's one rounding, of a total in two words."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        op, a, b = self.binary.op, self.binary.a.type, self.binary.b.type
        of_a, of_b, shift = self.binary.even_sum
        require(_HALF + 2 <= shift <= 32, "The output's scale is near the inputs'.")
        addend = (1 << shift - 1) - a.zero_point * of_a - b.zero_point * of_b
        self.output = Output.of(DType.INT16, self.binary.clamp)
        self.header |= {"of_a": of_a, "of_b": of_b, "total_low": addend, "total_high": addend >> 32}
        self.header |= {"shift": shift, "rest_of_word": 32 - shift, "zero_point": op.zero_point}
        self.header |= self.output.header(self.binary.clamp)

    def generate(self) -> Routine:
        return _add_aligned_halfwords(self.row, self.output)


class HalfwordMultiply(_Binary):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.epilogue = product_epilogue(*self.binary.products)
        self.header |= self.epilogue.header

    def generate(self) -> Routine:
        return _multiply_halfwords(self.row, self.epilogue.form)


def _open(name: str, summary: str, row: _Row) -> tuple[Function, list[Register]]:
    """Gives the pointers to both operands and the output."""
    asm = Function(ARMV6M, name, BINARY_PARAMETERS, summary)
    header, *pointers = asm.arguments
    copy_to_slots(asm, header, row.slots)
    asm.release(header)
    return asm, pointers


@contextmanager
def _each_element(asm: Function, row: _Row, pointers: list[Register], size: int) -> Iterator[Register]:
    """Gives its offset from the pointers."""
    has_runs = "runs" in row.slots
    with asm.loop("runs") if has_runs else nullcontext() as next_run:
        asm("subs", index := asm.fetch("run_bytes", "index"), size)
        with asm.loop("tiles") as top:
            yield index
            asm("subs", index, size)
            asm("bpl", top)
        if next_run:
            asm("ldr", index, asm.slot("run_bytes"))
            for pointer, starts_again in zip(pointers, (*row.repeats, False), strict=True):
                if not starts_again:
                    asm("add", pointer, index)
            asm("subs", runs := asm.fetch("runs"), 1)
            asm.spill(runs)
            far_branch(asm, "ne", next_run)


@cache
def _add_bytes(row: _Row, is_wide: bool, output: Output) -> Routine:
    asm, pointers = _open("aotc_add_row", "Adds two rows of bytes.", row)
    in_high = ("of_a", "of_b", "fine_of_a", "fine_of_b", "fine_addend") if is_wide else ("shift",)
    terms = {name: fetch_high(asm, name) for name in ("addend", *in_high)}
    terms |= {} if is_wide else {name: asm.fetch(name) for name in ("of_a", "of_b")}
    with _each_element(asm, row, pointers, 1) as index:
        x, y = values = [asm.take(name) for name in _OPERANDS]
        for value, pointer in zip(values, pointers, strict=False):
            asm("ldrsb", value, at(pointer, index))
        (_wide_plane if is_wide else _narrow_plane)(asm, x, y, terms)
        asm.release(y)
        asm.advance(x, -output.origin)
        store(asm, output, x, at(pointers[-1], index))
    return asm.finish()


def _narrow_plane(asm: Function, x: Register, y: Register, terms: dict[str, Register]) -> None:
    asm("muls", x, terms["of_a"])
    asm("muls", y, terms["of_b"])
    asm("adds", x, x, y)
    asm("add", x, terms["addend"])
    asm.move(y, terms["shift"])
    asm("asrs", x, y)


def _wide_plane(asm: Function, x: Register, y: Register, terms: dict[str, Register]) -> None:
    with asm.scope():
        fine, factor = asm.take("fine"), asm.take("factor")
        for product, value, term in ((fine, x, "fine_of_a"), (factor, y, "fine_of_b")):
            asm.move(product, terms[term])
            asm("muls", product, value)
        asm("adds", fine, fine, factor)
        asm("add", fine, terms["fine_addend"])
        asm("asrs", fine, fine, _HALF)
        for value, term in ((x, "of_a"), (y, "of_b")):
            asm.move(factor, terms[term])
            asm("muls", value, factor)
        asm("adds", x, x, y)
        asm("adds", x, x, fine)
        asm("add", x, terms["addend"])
    with asm.scope():
        asm("asrs", x, asm.fetch("shift"))


@contextmanager
def _each_halfword(asm: Function, row: _Row, pointers: list[Register], output: Output) -> Iterator[list[Register]]:
    """Gives both operands. The body leaves in the first what is to be stored, and releases the second."""
    pointers = [to_high(asm, pointer) for pointer in pointers]
    with _each_element(asm, row, pointers, DType.INT16.size) as index:
        values = [asm.take(name) for name in _OPERANDS]
        for value, pointer in zip(values, pointers, strict=False):
            asm.move(value, pointer)
            asm("ldrsh", value, at(value, index))
        yield values
        asm.move(out := asm.take("out"), pointers[-1])
        store(asm, output, values[0], at(out, index))


@cache
def _add_halfwords(row: _Row, scaled: str, subtracts: bool, form: Form) -> Routine:
    asm, pointers = _open("aotc_add_row", "Adds two rows of halfwords.", row)
    with _each_halfword(asm, row, pointers, form.output) as (x, y):
        for value in (x, y):
            if value.role == scaled:
                _to_common_scale(asm, value)
            else:
                asm("lsls", value, value, 14)
        asm("subs" if subtracts else "adds", x, x, y)
        asm.release(y)
        scale(asm, form, x)
    return asm.finish()


def _to_common_scale(asm: Function, x: Register) -> None:
    """`x << 15` times a Q31 number with ties up, and then shifted with ties away from zero."""
    with asm.scope():
        factor, fine = asm.fetch("of_operand"), asm.take("fine")
        asm("uxth", fine, factor)
        asm("muls", fine, x)
        asm("lsrs", factor, factor, _HALF)
        asm("muls", x, factor)
        asm("asrs", fine, fine, _HALF)
        asm("adcs", x, fine, note="the carry rounds")
        asm("asrs", fine, x, 31)
        asm("adds", x, x, fine)
        add_slot(asm, x, "half")
        asm("asrs", x, asm.fetch("operand_shift"))


@cache
def _add_aligned_halfwords(row: _Row, output: Output) -> Routine:
    asm, pointers = _open("aotc_add_row", "Adds two rows of halfwords, with ties to even.", row)
    with _each_halfword(asm, row, pointers, output) as (x, y):
        low, high = asm.fetch("total_low"), asm.fetch("total_high")
        for value in (x, y):
            _add_product(asm, low, high, value)
        asm.release(y)
        asm("movs", x, low)
        asm("lsrs", x, shift := asm.fetch("shift"))
        asm("lsls", high, rest := asm.fetch("rest_of_word"))
        asm("orrs", x, high)
        asm("lsls", low, rest)
        with asm.skipped_if("bne", taken=1):
            asm("lsrs", x, x, 1)
            asm("lsls", x, x, 1, note="a tie goes to even")
        asm.release(low, high, shift, rest)
        add_slot(asm, x, "zero_point")
    return asm.finish()


def _add_product(asm: Function, low: Register, high: Register, x: Register) -> None:
    """Of a halfword and its multiplier, to a total in two words."""
    with asm.scope():
        factor, fine = asm.fetch(f"of_{x.role}"), asm.take("fine")
        asm("uxth", fine, factor)
        asm("muls", fine, x)
        asm("asrs", factor, factor, _HALF)
        asm("muls", x, factor)
        asm("asrs", sign := asm.reuse(factor, "sign"), fine, 31)
        asm("adds", low, low, fine)
        asm("adcs", high, sign)
        asm("lsls", fine, x, _HALF)
        asm("asrs", x, x, _HALF)
        asm("adds", low, low, fine)
        asm("adcs", high, x)


@cache
def _multiply_halfwords(row: _Row, form: Form) -> Routine:
    asm, pointers = _open("aotc_multiply_row", "Multiplies two rows of halfwords.", row)
    with _each_halfword(asm, row, pointers, form.output) as (x, y):
        asm("muls", x, y)
        asm.release(y)
        scale(asm, form, x)
    return asm.finish()


ADDER = BinaryTile(isa=ARMV6M, generator=PlaneAdd, computes=(Add, Sub))
TILES = [
    ADDER,
    BinaryTile(isa=ARMV6M, generator=HalfwordAdd, computes=(Add, Sub), activations=(DType.INT16,)),
    BinaryTile(isa=ARMV6M, generator=AlignedHalfwordAdd, computes=(Add, Sub), activations=(DType.INT16,)),
    BinaryTile(isa=ARMV6M, generator=HalfwordMultiply, computes=(Mul,), activations=(DType.INT16,)),
]
