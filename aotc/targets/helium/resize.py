"""Blending, with a pixel's channels in the lanes. They are halfwords where those hold the totals."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from aotc.asm import Function, Register, Routine, at
from aotc.asm.helium import HELIUM, LOADS, STORES, VECTOR_BYTES, hardware_loop, mask, splat, stream, vector
from aotc.asm.instruction_set import WORD
from aotc.asm.thumb import LOW
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.packing import joined
from aotc.kernels.resize.tiles import PARAMETERS, BlendMicroKernel, BlendTile
from aotc.kernels.tiles import Tile
from aotc.targets.helium.requantize import SUM_LANES, Epilogue, EpilogueWriter

Finish = Callable[[Register], None]  # turns blends into results, in place
_UNROLLED = 2  # vectors, which keep both pipes busy


class HeliumBlend(BlendMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        b = self.blending
        self.total_bytes = 2 if b.fits_halfwords else WORD
        self.bits, self.lanes = 8 * self.total_bytes, VECTOR_BYTES // self.total_bytes
        require(b.channels > 1, "There are two channels or more.")
        self.is_straight = b.channels <= _UNROLLED * self.lanes  # a pixel has no loop, and only its store is masked
        self.slack_bytes = -b.channels % self.lanes * self.total_bytes * self.is_straight
        self.epilogue = None if b.keeps_scale else Epilogue(b.stairs)
        is_centred = b.output.dtype is DType.INT8 or not b.output.zero_point
        require(is_centred or b.keeps_scale, "An int16 output with a new scale has a zero point of 0.")

    def columns(self) -> Array:
        b = self.blending
        table = b.column_table(b.channels * self.total_bytes)
        if not self.epilogue:
            return table
        return joined(self.epilogue.uniform_constants(self.epilogue.form(may_be_scalar=True)), table).view(np.int32)

    def generate(self) -> Routine:
        b = self.blending
        asm = Function(HELIUM, "aotc_blend_row", PARAMETERS, f"Blends {b.pixels} pixels of {b.channels}.")
        columns, rows, weights, down = asm.arguments
        with asm.scope():
            self._down(asm, rows, weights, down)
        asm.release(rows, weights)
        out, source = asm.load("out", asm.stack_arguments[0], LOW), asm.take("source")
        finish = self._rescaling(asm, columns, self.epilogue) if self.epilogue else self._snapping(asm)
        vectors, rest = -(-b.channels // self.lanes), b.channels % self.lanes
        is_masked = self.is_straight and rest > 0
        if is_masked:
            with asm.scope():
                mask(asm, self.lanes, asm.constant("rest", rest))
        with (
            hardware_loop(asm, b.pixels) if self.is_straight else asm.repeated(b.pixels),
            asm.stepping(out, b.channels * b.output.dtype.size),
        ):
            asm.stream("ldr", source, columns)
            column_weights = asm.take_many("weight", b.pixel_weights)
            for weight in column_weights:
                asm.stream("ldr", weight, columns)
            asm("add", source, source, down)
            if self.is_straight or not rest:
                unrolled = vectors if self.is_straight else math.gcd(vectors, _UNROLLED)
                loop = hardware_loop(asm, vectors // unrolled)
            else:
                unrolled, loop = 1, hardware_loop(asm, b.channels, masked_lanes=self.lanes)
            with loop:
                batch = [self._along(asm, source, column_weights) for _ in range(unrolled)]
                if self.is_straight:
                    asm.forget(source)
                for blends in batch:
                    with asm.scope():
                        finish(blends)
                    stream(asm, STORES[b.output.dtype.size][self.lanes], blends, out, is_masked and blends == batch[-1])
        return asm.finish()

    def _down(self, asm: Function, rows: Register, weights: Register, down: Register) -> None:
        """Totals that will be given a new scale lose their zero point here."""
        b = self.blending
        inputs = [asm.load("row", at(rows, WORD * i), LOW) for i in range(b.height)]
        factors = [asm.load("weight", at(weights, WORD * i)) for i in range(b.height)]
        offset = b.input.zero_point * int(b.rows.weights[0].sum()) * bool(self.epilogue)
        asm.move(cursor := asm.reuse(rows, "cursor"), down)
        centre = asm.reuse(weights, "centre")
        if offset:
            asm.set(centre, offset)
        with hardware_loop(asm, b.row_length, masked_lanes=self.lanes):
            totals = vector(asm, "totals")
            for i, row in enumerate(inputs):
                with asm.scope():
                    asm.stream(LOADS[b.input.dtype.size][self.lanes], values := vector(asm, "values"), row)
                    asm(self._product(i), totals, values, factors[i])
            if offset:
                asm("vsub.i32", totals, totals, centre)
            asm.stream(STORES[self.total_bytes][self.lanes], totals, cursor)

    def _along(self, asm: Function, source: Register, weights: Sequence[Register]) -> Register:
        b, blends = self.blending, vector(asm, "blends")

        def load(values: Register) -> Register:
            with asm.stepping(source, b.channels * self.total_bytes):
                asm.stream(LOADS[self.total_bytes][self.lanes], values, source)
            return values

        with asm.scope(), asm.stepping(source, VECTOR_BYTES):
            if b.interpolates:
                asm("vsub.i32", fall := vector(asm, "fall"), load(blends), load(fall))
                asm("vqdmlah.s32", blends, fall, *weights)
                asm("vshr.s32", blends, blends, b.spare_bits)
            elif b.is_wide:
                self._sum_twice(asm, blends, load, weights)
            else:
                for j, weight in enumerate(weights):
                    with asm.scope():
                        asm(self._product(j), blends, load(vector(asm, "values")), weight)
                if b.dropped:
                    asm("vshr.s32", blends, blends, b.dropped)
        return blends

    def _sum_twice(
        self, asm: Function, blends: Register, load: Callable[[Register], Register], weights: Sequence[Register]
    ) -> None:
        """Exactly but modulo a word, and in terms that are each rounded down. The first sum mends the second."""
        dropped, totals = self.blending.dropped, vector(asm, "totals")
        for j, weight in enumerate(weights):
            with asm.scope():
                asm(self._product(j), totals, values := load(vector(asm, "values")), weight)
                asm("lsl", scaled := asm.take("scaled"), weight, 31 - dropped)
                asm("vqdmlah.s32" if j else "vqdmulh.s32", blends, values, scaled)
        asm("vshl.i32", rest := vector(asm, "rest"), blends, dropped)
        asm("vsub.i32", rest, totals, rest)
        asm("vshr.u32", rest, rest, dropped)
        asm("vadd.i32", blends, blends, rest)
        if self.blending.is_sticky:
            asm("vshl.i32", totals, totals, 32 - dropped)
            asm("vmov.i32", rest, 1)
            asm("vmin.u32", totals, totals, rest)
            asm("vorr", blends, blends, totals)

    def _product(self, tap: int) -> str:
        return f"vmla.s{self.bits}" if tap else f"vmul.i{self.bits}"

    def _rescaling(self, asm: Function, columns: Register, epilogue: Epilogue) -> Finish:
        """Moves `columns` past the epilogue's constants."""
        form = epilogue.form(may_be_scalar=True)
        constants = columns
        if not form.is_scalar:
            asm.move(constants := asm.take("constants", among=LOW), columns)
            asm.advance(columns, joined(epilogue.uniform_constants(form)).size)
        writer = EpilogueWriter(asm, form, constants)

        def finish(blends: Register) -> None:
            with asm.stepping(constants, 0):
                writer.scale(blends)
            writer.to_elements(blends)

        return finish

    def _snapping(self, asm: Function) -> Finish:
        b, lane, top = self.blending, self.bits, self.bits - 1
        bits, addend, bit, gain = b.snapping
        numbers = {"gain": gain, "addend": addend, "to_whole": bits and 1 << top - bits}
        held = {role: asm.constant(role, value) for role, value in numbers.items() if value}
        bounds = [] if b.stays_inside else [splat(asm, "bound", bound) for bound in b.clamp]

        def finish(blends: Register) -> None:
            if gain:
                flags = vector(asm, "flags")
                if bit < top:
                    asm(f"vshl.i{lane}", flags, blends, top - bit)
                asm(f"vshr.u{lane}", flags, flags if bit < top else blends, top)
                asm(f"vmla.s{lane}", blends, flags, held["gain"])
            if addend:
                asm(f"vadd.i{lane}", blends, blends, held["addend"])
            if bits:
                asm(f"vqdmulh.s{lane}", blends, blends, held["to_whole"])
            for mnemonic, bound in zip(("vmax.s32", "vmin.s32"), bounds, strict=False):
                asm(mnemonic, blends, blends, bound)

        return finish


TILES = [BlendTile(isa=HELIUM, generator=HeliumBlend, channels=SUM_LANES)]
