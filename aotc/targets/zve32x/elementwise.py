"""Additions, products, PReLU and tables."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from aotc.kernels.code import Definition
from aotc.kernels.contract import Job
from aotc.kernels.streamed.add import PLANE_FIELDS, PlaneParams, StreamedAdd
from aotc.kernels.streamed.base import TileParams
from aotc.kernels.streamed.binary import MICRO_PARAMETERS, Binary, BinaryParams, StreamedBinary
from aotc.kernels.streamed.each_row import TABLE_PARAMETERS, StreamedLookUp
from aotc.ops.binary import Mul, Prelu
from aotc.targets.assembly import Register
from aotc.targets.riscv import ZERO
from aotc.targets.zve32x.requantize import Epilogue, EpilogueWriter
from aotc.targets.zve32x.runs import each_run
from aotc.targets.zve32x.vectors import RoundingMode, VectorRoutine, lanes_at

_LANES = 16
_TABLE_LANES = 64


@contextmanager
def _each_vector(asm: VectorRoutine, binary: Binary, bits: int) -> Iterator[list[Register]]:
    """Gives the bytes of both operands, with elements of this width in force. The body stores the results."""
    _, *pointers = asm.arguments
    with each_run(asm, binary) as left, asm.until(left, ZERO):
        asm.set_length(count := asm.take("count"), left, bits)
        stored = asm.groups("stored", 2, 8)
        for values, pointer in zip(stored, pointers, strict=False):
            asm("vle8.v", values, lanes_at(pointer))
        yield stored
        for pointer in pointers:
            asm("add", pointer, pointer, count)
        asm("sub", left, left, count)


def _row_cycles(binary: Binary, lanes: int, vector_cycles: float) -> float:
    return 20 + binary.runs * (4 + math.ceil(binary.period / lanes) * (8 + vector_cycles))


class VectorAdd(StreamedAdd):
    @property
    def lanes(self) -> int:
        return _LANES if self.period <= _LANES else 2 * _LANES

    def row_cycles(self) -> float:
        return _row_cycles(self.binary, self.lanes, 2 + 2 * self.lanes)

    def micro_kernel(self) -> Definition:
        asm = VectorRoutine("aotc_vector_add_row", MICRO_PARAMETERS, "Adds two rows.", self.lanes)
        parameters, _, _, out = asm.arguments
        fields = asm.fields(parameters, PlaneParams, PLANE_FIELDS)
        asm.rounding(RoundingMode.DOWN)
        with _each_vector(asm, self.binary, 32) as stored:
            total, other = asm.group("total", 32), asm.group("other", 32)
            for wide, values in zip((total, other), stored, strict=True):
                asm("vsext.vf4", wide, values)
            asm("vmul.vx", total, total, fields["of_a"])
            asm("vmacc.vx", total, fields["of_b"], other)
            asm("vadd.vx", total, total, fields["addend"])
            asm.elements(16)
            asm("vnclip.wx", total, total, fields["shift"])
            asm.elements(8)
            asm("vnclip.wi", total, total, 0)
            if self.binary.clamp != (-128, 127):
                asm("vmax.vx", total, total, fields["low"])
                asm("vmin.vx", total, total, fields["high"])
            asm("vse8.v", total, lanes_at(out))
        return asm.definition()


@dataclass(frozen=True, kw_only=True, eq=False)
class ProductParams(BinaryParams):
    a_zero_point: int
    b_zero_point: int
    product: TileParams
    positive: TileParams  # for a PReLU


class VectorProduct(StreamedBinary):
    """A PReLU is the sum of a term for each sign, of which one is zero."""

    computes = (Mul, Prelu)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.epilogues = [Epilogue(stairs) for stairs in self.binary.products]

    def row_cycles(self) -> float:
        terms = sum(4 + each.cycles(_LANES) for each in self.epilogues)
        return _row_cycles(self.binary, _LANES, 11 + terms + 5 * (len(self.epilogues) - 1))

    def parameters(self, **common: Any) -> BinaryParams:
        product, positive = (self.epilogues[index].tile_parameters(0, 0) for index in (0, -1))
        a, b = self.binary.a.type.zero_point, self.binary.b.type.zero_point
        return ProductParams(a_zero_point=a, b_zero_point=b, product=product, positive=positive, **common)

    def micro_kernel(self) -> Definition:
        asm = VectorRoutine(f"aotc_vector_{self.binary.op.name}_row", MICRO_PARAMETERS, "Multiplies two rows.", _LANES)
        parameters, _, _, out = asm.arguments
        zero_points = asm.fields(parameters, ProductParams, ["a_zero_point", "b_zero_point"]).values()
        writer, *of_positive = (
            EpilogueWriter(asm, epilogue, parameters, ProductParams.offset_of(f"{name}.length"))
            for epilogue, name in zip(self.epilogues, ("product", "positive"), strict=False)
        )
        with _each_vector(asm, self.binary, 8) as stored:
            a, b = asm.groups("centered", 2, 16)
            for centered, values, zero_point in zip((a, b), stored, zero_points, strict=True):
                asm("vwsub.vx", centered, values, zero_point)
            asm.elements(16)
            positives = [_positive_term(asm, each, a) for each in of_positive]
            asm("vwmul.vv", product := asm.group("product", 32), a, b)
            writer.scale_uniformly(product)
            for positive in positives:
                asm("vadd.vv", product, product, positive)
            writer.to_bytes([product])
            asm("vse8.v", product, lanes_at(out))
        return asm.definition()


def _positive_term(asm: VectorRoutine, writer: EpilogueWriter, centered: Register) -> Register:
    """In halfwords. It leaves only the negative part in `centered`."""
    part, term = asm.group("positive", 16), asm.group("positive_term", 32)
    asm("vmax.vx", part, centered, ZERO)
    asm("vsub.vv", centered, centered, part)
    asm("vwadd.vx", term, part, ZERO)
    writer.scale_uniformly(term)
    return term


class VectorLookUp(StreamedLookUp):
    def cycles(self, rows: int) -> float:
        return 40 + rows * (22 + 7 * math.ceil(self.row_length / _TABLE_LANES) + 1.125 * self.row_length)

    def micro_kernel(self) -> Definition:
        asm = VectorRoutine("aotc_vector_look_up", TABLE_PARAMETERS, "Replaces each byte with its entry.", _TABLE_LANES)
        source, out, left, table = asm.arguments
        with asm.until(left, ZERO):
            asm.set_length(count := asm.take("count"), left, 8)
            indices, entries = asm.group("indices", 8), asm.group("entries", 8)
            asm("vle8.v", indices, lanes_at(source))
            asm("vluxei8.v", entries, lanes_at(table), indices)
            asm("vse8.v", entries, lanes_at(out))
            asm("add", source, source, count)
            asm("add", out, out, count)
            asm("sub", left, left, count)
        return asm.definition()


KERNELS = [VectorAdd, VectorProduct, VectorLookUp]
