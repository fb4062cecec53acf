"""The product of two int8 tensors, and PReLU."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from aotc.asm import Function, Register, Routine, at, post_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.instruction_set import WORD
from aotc.ir import Array
from aotc.kernels.code import Struct, load_fields
from aotc.kernels.contract import Job, require, required
from aotc.kernels.elementwise.tiles import BINARY_PARAMETERS, BinaryMicroKernel, BinaryTile
from aotc.kernels.packing import as_bytes, joined
from aotc.kernels.tiles import Tile
from aotc.ops.binary import Mul, Prelu
from aotc.targets.armv7em.loads import misaligned_share
from aotc.targets.armv7em.requantize import Form, cheapest_epilogue
from aotc.targets.armv7em.runs import clamp_of, each_run

_ROUND = 8  # elements in a round of the loop
_SCALE_BITS = 1  # `b` is doubled, which spares the two roundings a shift of each product
_BYTES = np.arange(-128, 128)


@dataclass(frozen=True, kw_only=True, eq=False)
class _Header(Struct):
    runs: int
    period: int
    a_centring: int  # minus the zero point, in both halves
    b_centring: int  # the same, doubled
    offset: int
    multiplier: int
    control: int


class _Row(NamedTuple):
    """All that the code depends on."""

    has_rounds: bool
    rest: int
    repeats: tuple[bool, bool]
    epilogue: Form
    misaligned: float  # the share of the words of an operand that does not repeat


class DspMul(BinaryMicroKernel):
    """Takes a word of each operand at a time."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        require(self.binary.row_length >= _ROUND, f"A row has {_ROUND} elements, which repay the call.")
        epilogue = cheapest_epilogue(self.binary.products[0], np.array([_SCALE_BITS]))
        self.epilogue = required(epilogue, "The upper word of one product gives the results.")
        self.clamp = None if self.epilogue.shape.is_rectified else clamp_of(self.binary)
        self.rounds, rest = divmod(self.binary.period, _ROUND)
        misaligned = misaligned_share(self.binary.period)
        self.row = _Row(self.rounds > 0, rest, self.binary.repeats, self.epilogue.shape, misaligned)

    def counts(self) -> dict[str, float]:
        return {"runs": self.binary.runs, "rounds": self.rounds}

    def constants(self) -> Array:
        binary, ((multiplier, control),) = self.binary, self.epilogue.constants
        return _Header(
            runs=binary.runs,
            period=binary.period,
            a_centring=_in_both_halves(-binary.a.type.zero_point),
            b_centring=_in_both_halves(-binary.b.type.zero_point << _SCALE_BITS),
            offset=self.epilogue.offsets[0],
            multiplier=multiplier,
            control=control,
        ).as_header()

    def generate(self) -> Routine:
        return _product_row(self.row, is_prelu=False)


class DspPrelu(DspMul):
    """A table after the header has the result for each `a` that is not negative. No branch depends on the data."""

    def constants(self) -> Array:
        centred = np.maximum(_BYTES - self.binary.a.type.zero_point, 0)
        return joined(super().constants(), as_bytes(self.binary.products[1].evaluate(centred[None])))

    def generate(self) -> Routine:
        return _product_row(self.row, is_prelu=True)


def _in_both_halves(value: int) -> int:
    return (value & 0xFFFF) * 0x10001


@cache
def _product_row(row: _Row, is_prelu: bool) -> Routine:
    name, summary = ("prelu", "Scales the negatives of a row.") if is_prelu else ("mul", "Multiplies two rows.")
    asm = Function(ARMV7EM, f"aotc_{name}_row", BINARY_PARAMETERS, summary)
    writer = _Writer(asm, row, is_prelu)
    with each_run(asm, row.repeats, 1) as left:
        if row.has_rounds:
            asm("bic", left, left, _ROUND - 1)
            with asm.counted(left, "rounds", _ROUND):
                writer.elements(_ROUND)
        writer.elements(row.rest)
    return asm.finish()


class _Writer:
    """Holds the constants' registers. Each method moves the three pointers past what it computes."""

    def __init__(self, asm: Function, row: _Row, is_prelu: bool) -> None:
        self.asm, self.row = asm, row
        header, *self.sources, self.out = asm.arguments
        self.a_centring, self.b_centring = load_fields(asm, header, _Header, "a_centring", "b_centring")
        self.offset, self.multiplier, self.control = load_fields(
            asm, header, _Header, "offset", "multiplier", "control"
        )
        self.table = asm.take("table") if is_prelu else None
        if self.table:
            asm.add_constant(self.table, header, _Header.nbytes() - _BYTES[0])

    def elements(self, count: int) -> None:
        words, singles = (0, count) if self.table else divmod(count, WORD)
        for compute in [self._word] * words + [self._single] * singles:
            with self.asm.scope():
                compute()

    def _word(self) -> None:
        asm = self.asm
        (a_even, a_odd), (b_even, b_odd), b_word = asm.take_many("a", 2), asm.take_many("b", 2), asm.take("b_word")
        for word, source, repeats in zip((a_odd, b_word), self.sources, self.row.repeats, strict=True):
            asm("ldr", word, post_increment(source, WORD, 0 if repeats else self.row.misaligned))
        for a, b, rotation in ((a_even, b_even, ()), (a_odd, b_odd, ("ror #8",))):
            asm("sxtab16", a, self.a_centring, a_odd, *rotation)
            asm("sxtab16", b, self.b_centring, b_word, *rotation)
            asm("sxtab16", b, b, b_word, *rotation)
        result = asm.reuse(b_word, "result")
        for mnemonic in ("smlabb", "smlatt"):
            for a, b in ((a_even, b_even), (a_odd, b_odd)):
                self._product(mnemonic, result, a, b)
                asm.stream("strb", result, self.out)

    def _single(self) -> None:
        asm = self.asm
        a, b, positive = asm.take("a_value"), asm.take("b_value"), asm.take("positive")
        for value, source in zip((a, b), self.sources, strict=True):
            asm.stream("ldrsb", value, source)
        if self.table:
            asm("ldrb", positive, at(self.table, a))
        asm("add", b, self.b_centring, b, f"lsl #{_SCALE_BITS}")
        asm("sadd16", a, a, self.a_centring, note="its sign is what selects" if self.table else "")
        self._product("smlabb", a, a, b)
        if self.table:
            asm("sel", a, positive, a)
        asm.stream("strb", a, self.out)

    def _product(self, mnemonic: str, result: Register, a: Register, b: Register) -> None:
        self.asm(mnemonic, result, a, b, self.offset)
        self.row.epilogue.requantize(self.asm, result, self.multiplier, self.control, _SCALE_BITS)


TILES = [
    BinaryTile(isa=ARMV7EM, generator=DspMul, computes=(Mul,), channels=_ROUND),
    BinaryTile(isa=ARMV7EM, generator=DspPrelu, computes=(Prelu,), channels=_ROUND),
]
