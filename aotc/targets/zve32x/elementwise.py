"""Additions, products, PReLU and tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from aotc.asm import Function, Register, Routine, at
from aotc.asm.rv32im import ZERO
from aotc.asm.zve32x import ZVE32X, RoundingMode, Vectors
from aotc.ir import Array
from aotc.kernels.code import Struct, load_fields
from aotc.kernels.contract import Job, require
from aotc.kernels.elementwise.binary import Binary
from aotc.kernels.elementwise.tiles import (
    BINARY_PARAMETERS,
    TABLE_PARAMETERS,
    BinaryMicroKernel,
    BinaryTile,
    PlaneHeader,
    PlaneMicroKernel,
    RowMicroKernel,
    TableTile,
)
from aotc.kernels.packing import joined
from aotc.kernels.requantize.staircase import Staircase
from aotc.kernels.rows import row_bytes
from aotc.kernels.tiles import Tile
from aotc.ops.binary import Additive, Mul, Prelu
from aotc.targets.rv32im.runs import each_run
from aotc.targets.rv32im.streams import Header
from aotc.targets.zve32x.requantize import Epilogue, EpilogueWriter
from aotc.targets.zve32x.weights import ACTIVATIONS


@contextmanager
def _each_vector(vectors: Vectors, binary: Binary, bits: int) -> Iterator[list[Register]]:
    """Gives both operands as they are stored, with elements of this width in force. The body stores the results."""
    asm, size = vectors.asm, binary.a.type.dtype.size
    _, *pointers = asm.arguments
    with each_run(asm, binary.repeats, binary.runs > 1, size) as left, asm.until(left, ZERO, "tiles"):
        vectors.set_length(count := asm.take("count"), left, bits)
        stored = vectors.groups("stored", 2, 8 * size)
        for values, pointer in zip(stored, pointers, strict=False):
            asm(f"vle{8 * size}.v", values, at(pointer))
        yield stored
        vectors.skip(count, size, *pointers)
        asm("sub", left, left, count)


class VectorAdd(PlaneMicroKernel):
    def generate(self) -> Routine:
        asm = Function(ZVE32X, "aotc_vector_add_row", BINARY_PARAMETERS, "Adds two rows.")
        (header, _, _, out), vectors = asm.arguments, Vectors(asm, self.tile.channels)
        of_a, of_b, addend, shift = load_fields(asm, header, PlaneHeader, "of_a", "of_b", "addend", "shift")
        bounds = load_fields(asm, header, PlaneHeader, "low", "high") if self.binary.clamp != (-128, 127) else []
        vectors.rounding(RoundingMode.DOWN)
        with _each_vector(vectors, self.binary, 32) as stored:
            total, other = vectors.group("total", 32), vectors.group("other", 32)
            for wide, values in zip((total, other), stored, strict=True):
                asm("vsext.vf4", wide, values)
            asm("vmul.vx", total, total, of_a)
            asm("vmacc.vx", total, of_b, other)
            asm("vadd.vx", total, total, addend)
            vectors.elements(16)
            asm("vnclip.wx", total, total, shift)
            vectors.elements(8)
            asm("vnclip.wi", total, total, 0)
            for mnemonic, bound in zip(("vmax.vx", "vmin.vx"), bounds, strict=False):
                asm(mnemonic, total, total, bound)
            asm("vse8.v", total, at(out))
        return asm.finish()


@dataclass(frozen=True, kw_only=True, eq=False)
class ScaledHeader(Struct):
    """A `Header` for each staircase follows."""

    runs: int
    period: int
    a_zero_point: int
    b_zero_point: int


class _Scaled(BinaryMicroKernel):
    """Scales terms of the centred operands, each by its own staircase. The first staircase finishes the output."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        a, b, output = self.binary.a.type, self.binary.b.type, self.binary.output.type
        require(a.dtype is output.dtype, "The operands and the output are of one type.")
        require(a.dtype.size == 1 or not (a.zero_point or b.zero_point), "An int16 operand has a zero point of 0.")
        self.epilogues = [Epilogue(stairs) for stairs in self.staircases()]

    def staircases(self) -> Sequence[Staircase]:
        return self.binary.products

    def combine(self, vectors: Vectors, writers: Sequence[EpilogueWriter], a: Register, b: Register) -> Register:
        """From halfwords, whose width is in force, to halfwords that lack the zero point."""
        raise NotImplementedError

    def constants(self) -> Array:
        binary, a, b = self.binary, self.binary.a.type.zero_point, self.binary.b.type.zero_point
        header = ScaledHeader(runs=binary.runs, period=binary.period, a_zero_point=a, b_zero_point=b)
        return joined(header.as_header(), *(each.header() for each in self.epilogues))

    def generate(self) -> Routine:
        bits = 8 * self.binary.a.type.dtype.size
        asm = Function(ZVE32X, f"aotc_vector_{self.binary.op.name}_row", BINARY_PARAMETERS, "Combines two rows.")
        (header, _, _, out), vectors = asm.arguments, Vectors(asm, self.tile.channels)
        zero_points = load_fields(asm, header, ScaledHeader, "a_zero_point", "b_zero_point") if bits == 8 else []
        writers = [
            EpilogueWriter(vectors, each.form, header, ScaledHeader.nbytes() + i * Header.nbytes(), finishes=not i)
            for i, each in enumerate(self.epilogues)
        ]
        with _each_vector(vectors, self.binary, bits) as stored:
            a, b = vectors.groups("centered", 2, 16) if zero_points else stored
            for centered, values, zero_point in zip((a, b), stored, zero_points, strict=False):
                asm("vwsub.vx", centered, values, zero_point)
            vectors.elements(16)
            writers[0].finish([results := self.combine(vectors, writers, a, b)])
            asm(f"vse{bits}.v", results, at(out))
        return asm.finish()


class VectorMul(_Scaled):
    def combine(self, vectors: Vectors, writers: Sequence[EpilogueWriter], a: Register, b: Register) -> Register:
        vectors.asm("vwmul.vv", product := vectors.group("product", 32), a, b)
        writers[0].scale_uniformly(product)
        return product


class VectorPrelu(VectorMul):
    """The sum of a term for each sign, of which one is zero."""

    def combine(self, vectors: Vectors, writers: Sequence[EpilogueWriter], a: Register, b: Register) -> Register:
        asm, part, positive = vectors.asm, vectors.group("positive", 16), vectors.group("positive_term", 32)
        asm("vmax.vx", part, a, ZERO)
        asm("vsub.vv", a, a, part)
        asm("vwadd.vx", positive, part, ZERO)
        writers[1].scale_uniformly(positive)
        product = super().combine(vectors, writers, a, b)
        asm("vadd.vv", product, product, positive)
        return product


class VectorStagedAdd(_Scaled):
    """Double rounding step by step, for int16 and for where no plane is exact."""

    def staircases(self) -> Sequence[Staircase]:
        return self.binary.staged_sum.staircases

    def combine(self, vectors: Vectors, writers: Sequence[EpilogueWriter], a: Register, b: Register) -> Register:
        asm, staged, terms = vectors.asm, self.binary.staged_sum, vectors.groups("term", 2, 32)
        vectors.elements(32)
        for term, values, writer in zip(terms, (a, b), writers[1:], strict=True):
            asm("vsext.vf2", term, values)
            asm("vsll.vi", term, term, staged.headroom)
            writer.scale_uniformly(term, bits=32)
        asm("vadd.vv" if staged.sign > 0 else "vsub.vv", terms[0], *terms)
        writers[0].scale_uniformly(terms[0])
        return terms[0]


class VectorLookUp(RowMicroKernel):
    def generate(self) -> Routine:
        asm = Function(ZVE32X, "aotc_vector_look_up", TABLE_PARAMETERS, "Replaces each byte with its entry.")
        (table, source, out, left), vectors = asm.arguments, Vectors(asm, self.tile.channels)
        with asm.until(left, ZERO, "tiles"):
            vectors.set_length(count := asm.take("count"), left, 8)
            indices, entries = vectors.group("indices", 8), vectors.group("entries", 8)
            with asm.running("filled"):
                asm("vle8.v", indices, at(source))
                asm("vluxei8.v", entries, at(table), indices)
                asm("vse8.v", entries, at(out))
            vectors.skip(count, 1, source, out)
            asm("sub", left, left, count)
        return asm.finish()

    def counts(self) -> dict[str, float]:
        counts = super().counts()
        return counts | {"filled": row_bytes(self.job.node.output) / counts["tiles"] / self.tile.channels}


_scaled = partial(BinaryTile, isa=ZVE32X, channels=16, activations=ACTIVATIONS)
TILES = [
    *(BinaryTile(isa=ZVE32X, generator=VectorAdd, computes=(Additive,), channels=lanes) for lanes in (16, 32)),
    _scaled(generator=VectorStagedAdd, computes=(Additive,)),
    _scaled(generator=VectorMul, computes=(Mul,)),
    _scaled(generator=VectorPrelu, computes=(Prelu,)),
    TableTile(isa=ZVE32X, generator=VectorLookUp, channels=64),
]
