"""Addition with each of TFLite's roundings, for int16 and for the int8 additions that no plane gives."""

from dataclasses import dataclass

from aotc.ir import DType, Tensor, row_count
from aotc.kernels.code import Call, Definition, Struct
from aotc.kernels.contract import Job, Kernel, Stages, require
from aotc.kernels.requantize.rungs import Rung
from aotc.ops.binary import Add
from aotc.ops.fixed_point import Rounding
from aotc.targets.armv7em.add import call_on_rows
from aotc.targets.armv7em.frames import SUFFIXES, counted_loop, load_words
from aotc.targets.armv7em.linear import Entry
from aotc.targets.armv7em.requantize import EpilogueShape, control_word
from aotc.targets.assembly import Function, Register
from aotc.targets.thumb import THUMB2, post_increment


@dataclass(frozen=True, kw_only=True, eq=False)
class DspStagedAddParams(Struct):
    coarse_offset: int
    fine_offset: int
    fine_multiplier: int
    fine_shift: int
    multiplier: int
    control: int
    pairs: int  # of elements in a row


class DspStagedAdd(Kernel):
    """The coarse operand has the greater scale. Its multiplier is exactly a half, which needs only a shift."""

    computes = (Add,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        stages = Stages(job)
        self.op, node = stages.expect(Add)
        bounds = stages.take_clamps(node.output)
        stages.expect_end()
        self.coarse, self.fine = sorted(node.inputs, key=lambda each: -each.type.scale)
        coarse, fine = self.coarse.type, self.fine.type
        require(coarse.shape == fine.shape, "The addition is of two tensors of one shape.")
        require(self.op.rounding is Rounding.DOUBLE, "The rounding is double.")
        is_centered = coarse.dtype is DType.INT16 and coarse.zero_point == fine.zero_point == 0
        require(is_centered or coarse.dtype is DType.INT8, "The operands are int8, or int16 with zero points of 0.")
        _, self.from_fine, self.to_output = self.op.staged_multipliers(coarse, fine)
        require(self.to_output.exponent < 0, "The sum shrinks by more than half.")
        self.row_length = coarse.elements // row_count(coarse.shape)
        self.in_place, self.entry = (self.coarse, self.fine), Entry(job.node.output, bounds)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.coarse, self.job.node.output, self.fine

    def cycles(self, rows: int) -> float:
        return self.entry.cycles(rows) + rows * (75 + 19.5 * self.row_length)

    def emit(self) -> Call:
        bits = self.op.headroom(self.fine.type)
        parameters = DspStagedAddParams(
            coarse_offset=1 - (self.coarse.type.zero_point << bits),
            fine_offset=-self.fine.type.zero_point << bits + 1,
            fine_multiplier=int(self.from_fine.mantissa),
            fine_shift=max(-1 - int(self.from_fine.exponent), 0),
            multiplier=int(self.to_output.mantissa),
            control=int(control_word(self.op.zero_point, -1 - self.to_output.exponent)),
            pairs=self.row_length // 2,
        )
        return call_on_rows(self.entry, self._add_row(), parameters)

    def _add_row(self) -> Definition:
        dtype, (pairs, rest) = self.fine.type.dtype, divmod(self.row_length, 2)
        words = [f"aotc_staged_add_{dtype}", *["alike"] * self._are_alike, *["pairs"] * bool(pairs), *["odd"] * rest]
        struct = DspStagedAddParams.definition()
        parameters = ("const void *coarse", "const void *fine", "void *out", f"const {struct} *p")
        asm = Function(THUMB2, "_".join(words), parameters, "Adds two rows.")
        *rows, p = asm.arguments
        *names, _ = DspStagedAddParams.__dataclass_fields__
        constants = {name: asm.take(name) for name in names}
        load_words(asm, [*constants.values(), left := asm.reuse(p, "pairs")], p)
        if pairs:
            with counted_loop(asm, left):
                self._add_elements(asm, rows, constants, 2)
        self._add_elements(asm, rows, constants, rest)
        return asm.definition([struct])

    @property
    def _are_alike(self) -> bool:
        """Whether the fine operand's multiplier is a half too."""
        return bool(self.from_fine.exponent == 0 and self.from_fine.mantissa)

    def _add_elements(self, asm: Function, rows: list[Register], constants: dict[str, Register], count: int) -> None:
        (*sources, out), dtype, bits = rows, self.fine.type.dtype, self.op.headroom(self.fine.type)
        epilogue = EpilogueShape(Rung.TWICE_AWAY, dtype, is_rectified=False)
        pairs = [(asm.take("coarse_value"), asm.take("fine_value")) for _ in range(count)]
        for pair in pairs:
            for value, source in zip(pair, sources, strict=True):
                asm(f"ldrs{SUFFIXES[dtype.size]}", value, post_increment(source, dtype.size))
        for total, fine in pairs:
            asm("add", total, constants["coarse_offset"], total, f"lsl #{bits}", note="twice its part, plus one")
            asm("add", fine, constants["fine_offset"], fine, f"lsl #{bits + 1}")
            if self._are_alike:
                asm("add", total, total, fine, "asr #1")
            else:
                asm("smmulr", fine, fine, constants["fine_multiplier"])
                asm("add", fine, fine, fine, "asr #31", note="ties go away from zero")
                asm("asr", fine, fine, constants["fine_shift"])
                asm("add", total, total, fine)
            asm("bic", total, total, 1, note="twice the rounded sum")
            epilogue.requantize(asm, total, constants["multiplier"], constants["control"], scale_bits=1)
            asm(epilogue.store, total, post_increment(out, dtype.size))


KERNELS = [DspStagedAdd]
