"""Addition with each of TFLite's roundings, for int16 and for the int8 additions that no plane gives."""

from dataclasses import dataclass
from functools import cache

from aotc.asm import Function, Register, Routine, post_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.thumb import SUFFIXES
from aotc.ir import Array, DType
from aotc.kernels.code import Struct, load_fields
from aotc.kernels.contract import Job, require
from aotc.kernels.elementwise.tiles import BINARY_PARAMETERS, BinaryMicroKernel, BinaryTile
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.tiles import Tile
from aotc.ops.binary import Add
from aotc.ops.fixed_point import Rounding
from aotc.targets.armv7em.linear import ACTIVATIONS
from aotc.targets.armv7em.requantize import Form, control_word
from aotc.targets.armv7em.runs import clamp_of, each_run, require_long_row


@dataclass(frozen=True, kw_only=True, eq=False)
class _Header(Struct):
    runs: int
    period: int
    coarse_offset: int
    fine_offset: int
    fine_multiplier: int
    fine_shift: int
    multiplier: int
    control: int


@dataclass(frozen=True)
class _Shape:
    dtype: DType
    headroom: int
    is_a_coarse: bool
    are_alike: bool  # the fine operand's multiplier is a half too
    has_pairs: bool
    is_odd: bool
    repeats: tuple[bool, bool]


class DspStagedAdd(BinaryMicroKernel):
    """The coarse operand has the greater scale. Its multiplier is exactly a half, which needs only a shift."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        binary = self.binary
        require_long_row(binary)
        assert isinstance(binary.op, Add)
        self.op, is_a_coarse = binary.op, binary.a.type.scale >= binary.b.type.scale
        self.coarse, self.fine = coarse, fine = (binary.a.type, binary.b.type)[:: 1 if is_a_coarse else -1]
        require(self.op.rounding is Rounding.DOUBLE, "The rounding is double.")
        is_centered = coarse.dtype is DType.INT16 and coarse.zero_point == fine.zero_point == 0
        require(is_centered or coarse.dtype is DType.INT8, "The operands are int8, or int16 with zero points of 0.")
        _, self.from_fine, self.to_output = self.op.staged_multipliers(coarse, fine)
        require(self.to_output.exponent < 0, "The sum shrinks by more than half.")
        self.clamp = clamp_of(binary)
        self.shape = _Shape(
            fine.dtype,
            self.op.headroom(fine),
            is_a_coarse,
            are_alike=bool(self.from_fine.exponent == 0 and self.from_fine.mantissa),
            has_pairs=binary.period > 1,
            is_odd=binary.period % 2 == 1,
            repeats=binary.repeats,
        )

    def counts(self) -> dict[str, float]:
        return {"runs": self.binary.runs, "pairs": self.binary.period // 2}

    def generate(self) -> Routine:
        return _add_row(self.shape)

    def constants(self) -> Array:
        return _Header(
            runs=self.binary.runs,
            period=self.binary.period,
            coarse_offset=1 - (self.coarse.zero_point << self.shape.headroom),
            fine_offset=-self.fine.zero_point << self.shape.headroom + 1,
            fine_multiplier=int(self.from_fine.mantissa),
            fine_shift=max(-1 - int(self.from_fine.exponent), 0),
            multiplier=int(self.to_output.mantissa),
            control=int(control_word(self.op.zero_point, -1 - self.to_output.exponent)),
        ).as_header()


@cache
def _add_row(shape: _Shape) -> Routine:
    asm = Function(ARMV7EM, f"aotc_staged_add_{shape.dtype}", BINARY_PARAMETERS, "Adds two rows.")
    _, _, *names = _Header.__dataclass_fields__
    constants = dict(zip(names, load_fields(asm, asm.arguments[0], _Header, *names), strict=True))
    with each_run(asm, shape.repeats, shape.dtype.size) as left:
        if shape.has_pairs:
            asm("lsr", left, left, 1)
            with asm.counted(left, "pairs"):
                _add_elements(asm, shape, constants, 2)
        _add_elements(asm, shape, constants, shape.is_odd)
    return asm.finish()


def _add_elements(asm: Function, shape: _Shape, constants: dict[str, Register], count: int) -> None:
    (_, a, b, out), dtype, bits = asm.arguments, shape.dtype, shape.headroom
    epilogue = Form(Rung.TWICE_AWAY, dtype, is_rectified=False)
    pairs = [(asm.take("coarse_value"), asm.take("fine_value")) for _ in range(count)]
    for pair in pairs:
        for value, source in zip(pair, (a, b) if shape.is_a_coarse else (b, a), strict=True):
            asm(f"ldrs{SUFFIXES[dtype.size]}", value, post_increment(source, dtype.size))
    for total, fine in pairs:
        asm("add", total, constants["coarse_offset"], total, f"lsl #{bits}", note="twice its part, plus one")
        asm("add", fine, constants["fine_offset"], fine, f"lsl #{bits + 1}")
        if shape.are_alike:
            asm("add", total, total, fine, "asr #1")
        else:
            asm("smmulr", fine, fine, constants["fine_multiplier"])
            asm("add", fine, fine, fine, "asr #31", note="ties go away from zero")
            asm("asr", fine, fine, constants["fine_shift"])
            asm("add", total, total, fine)
        asm("bic", total, total, 1, note="twice the rounded sum")
        epilogue.requantize(asm, total, constants["multiplier"], constants["control"], scale_bits=1)
        asm(epilogue.store, total, post_increment(out, dtype.size))


TILES = [BinaryTile(isa=ARMV7EM, generator=DspStagedAdd, computes=(Add,), channels=2, activations=ACTIVATIONS)]
