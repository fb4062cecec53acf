"""Fourier transforms of int16, four butterflies at a time. A point is a pair of lanes.

A leg has been divided by its radix when it is rotated, so the saturating complex product is exact there.
"""

import numpy as np

from aotc.asm import Function, Register, at
from aotc.asm.helium import HELIUM, LOAD_WORDS, LOADS, STORE_WORDS, VECTOR_BYTES, hardware_loop, mask, stream, vector
from aotc.kernels.signal.fft import IN_PLACE_PARAMETERS, POINT_BYTES, PackedFft, Stage, reciprocal
from aotc.kernels.signal.frames import PASS_PARAMETERS, Pass, assembly_pass, frame_tiles

_POINTS, _LANES = 4, 8
GATHER, SCATTER = "vldrw.u32.gather", "vstrw.32.scatter"


def loaded(asm: Function, role: str, pointer: Register, mnemonic: str = LOAD_WORDS) -> Register:
    asm.stream(mnemonic, values := vector(asm, role), pointer)
    return values


def spaced_pointers(asm: Function, first: Register, count: int, stride: int) -> list[Register]:
    others = asm.take_many(first.role, count - 1)
    for index, pointer in enumerate(others, 1):
        asm.add_constant(pointer, first, stride * index)
    return [first, *others]


def _rotated(asm: Function, points: Register, table: Register) -> Register:
    twiddles, result = loaded(asm, "twiddles", table), vector(asm, "rotated")
    asm("vqrdmlsdh.s16", result, points, twiddles)
    asm("vqrdmladhx.s16", result, points, twiddles)
    asm.release(points, twiddles)
    return result


def _rotate_wrapping(asm: Function, points: Register, table: Register) -> None:
    """In place, through products of 32 bits, for points so large that the result may wrap around."""
    with asm.scope():
        twiddles, real, other = loaded(asm, "twiddles", table), vector(asm, "real"), vector(asm, "other")
        asm("vmullb.s16", real, points, twiddles)
        asm("vmullt.s16", other, points, twiddles)
        asm("vsub.i32", real, real, other)
        asm("vrev32.16", swapped := vector(asm, "swapped"), twiddles)
        asm("vmullb.s16", imaginary := asm.reuse(twiddles, "imaginary"), points, swapped)
        asm("vmullt.s16", swapped, points, swapped)
        asm("vrshrnb.i32", points, real, 15)
        asm("vadd.i32", imaginary, imaginary, swapped)
        asm("vrshrnt.i32", points, imaginary, 15)


def _mix(asm: Function, a: Register, b: Register, is_turned: bool = False) -> list[Register]:
    """Their sum and their difference, in their stead. If `b` is turned, it is first multiplied by i."""
    total = vector(asm, "sum")
    if is_turned:
        asm("vcadd.i16", total, a, b, 90)
        asm("vcadd.i16", a, a, b, 270)
    else:
        asm("vadd.i16", total, a, b)
        asm("vsub.i16", a, a, b)
    asm.release(b)
    return [total, asm.reuse(a, "difference")]


class VectorFft(PackedFft):
    lengths = range(32, 16385)  # every pass fills its vectors, and an offset fits a halfword

    def first_pass(self, stage: Stage) -> Pass:
        asm = Function(HELIUM, "aotc_first_butterflies", PASS_PARAMETERS, f"Butterflies of {stage.radix} samples.")
        table, source, out = asm.arguments
        sources = spaced_pointers(asm, source, stage.radix, POINT_BYTES * stage.groups)
        outs, factor = (
            spaced_pointers(asm, out, stage.radix, POINT_BYTES),
            asm.constant("reciprocal", reciprocal(stage.radix)),
        )
        if self.given % _LANES:
            mask(asm, _LANES, asm.constant("last", self.given % _LANES))
        for trips, values in self.first_runs(stage, together=_POINTS):
            with hardware_loop(asm, trips):
                legs = [vector(asm, "leg") for _ in sources]
                for leg, pointer, count in zip(legs, sources, values, strict=True):
                    if count:
                        stream(asm, LOADS[2][_LANES], leg, pointer, is_masked=count < _LANES)
                        asm("vqrdmulh.s16", leg, leg, factor)
                    else:
                        asm("vmov.i16", leg, 0)
                places = loaded(asm, "places", table, LOADS[2][_POINTS])
                for index, result in self._butterfly(asm, legs).items():
                    asm(SCATTER, result, at(outs[index], places))
        return assembly_pass(asm.finish(), self.destination_offsets())

    def later_pass(self, stage: Stage) -> Pass:
        """A span of two points is half a vector, which then gathers the legs of two groups."""
        asm = Function(HELIUM, "aotc_butterflies", IN_PLACE_PARAMETERS, f"Butterflies that span {stage.span} points.")
        table, points = asm.arguments
        together, stride = max(1, _POINTS // stage.span), POINT_BYTES * stage.span
        twiddles = np.tile(self.twiddles(stage), (together, 1, 1))
        constants = twiddles.reshape(-1, _POINTS, stage.radix - 1, 2).swapaxes(1, 2).ravel()
        pointers, factor = spaced_pointers(asm, points, stage.radix, stride), asm.constant("reciprocal", reciprocal(4))
        places = loaded(asm, "places", table, LOADS[2][_POINTS]) if together > 1 else None
        if places:
            offsets = np.add.outer(stage.radix * stride * np.arange(together), POINT_BYTES * np.arange(stage.span))
            constants = np.concatenate([offsets.ravel(), constants], dtype=np.int16)

        def butterflies() -> None:
            legs: list[Register] = []
            for pointer in pointers:
                leg = vector(asm, "leg")
                asm(GATHER, leg, at(pointer, places)) if places else asm(LOAD_WORDS, leg, at(pointer))
                asm("vqrdmulh.s16", leg, leg, factor)
                legs.append(_rotated(asm, leg, table) if legs else leg)
            for index, result in self._butterfly(asm, legs).items():
                if places:
                    asm(SCATTER, result, at(pointers[index], places))
                else:
                    asm.stream(STORE_WORDS, result, pointers[index])

        trips, groups = len(twiddles) // _POINTS, stage.groups // together
        with asm.repeated(groups) if trips > 1 else hardware_loop(asm, groups):
            with hardware_loop(asm, trips):
                butterflies()
            if groups > 1:
                asm.skip(table, -twiddles.nbytes)
                for pointer in pointers:
                    asm.skip(pointer, stride * (stage.radix * together - (not places)))
        return assembly_pass(asm.finish(), constants)._replace(arguments=("out",))

    def untangle(self) -> Pass:
        asm = Function(HELIUM, "aotc_untangle", PASS_PARAMETERS, "Pairs of bins, from both ends to the middle.")
        table, source, out = asm.arguments
        source_end, out_end = asm.take("in_end"), asm.take("out_end")
        for start, end in ((source, source_end), (out, out_end)):
            asm.add_constant(end, start, POINT_BYTES * (self.points - _POINTS))
            asm.advance(start, POINT_BYTES)
        header = [*(POINT_BYTES * np.arange(_POINTS)[::-1]), *[1, -1] * _POINTS]
        backwards, conjugating = loaded(asm, "backwards", table, LOADS[2][_POINTS]), loaded(asm, "signs", table)
        factor = asm.constant("reciprocal", reciprocal(2))
        plus, minus = ("vadd.i16", "vsub.i16") if self.is_inverse else ("vhadd.s16", "vhsub.s16")
        with hardware_loop(asm, self.points // 2 // _POINTS):
            asm(GATHER, high := vector(asm, "high"), at(source_end, backwards))
            asm("vmul.i16", high, high, conjugating)
            low = loaded(asm, "low", source)
            for leg in (high, low):
                asm("vqrdmulh.s16", leg, leg, factor)
            even, odd = _mix(asm, low, high)
            _rotate_wrapping(asm, odd, table)
            asm(plus, result := vector(asm, "bins"), even, odd)
            asm.stream(STORE_WORDS, result, out)
            asm(minus, real := vector(asm, "real"), even, odd)
            asm(minus, odd, odd, even)
            asm("vmovnb.i32", odd, real)
            asm(SCATTER, odd, at(out_end, backwards))
            for end in (source_end, out_end):
                asm.advance(end, -VECTOR_BYTES)
        return assembly_pass(asm.finish(), np.concatenate([header, self.untangling_twiddles().ravel()], dtype=np.int16))

    def _butterfly(self, asm: Function, legs: list[Register]) -> dict[int, Register]:
        """The results by their legs, in the order in which they are ready."""
        if len(legs) == 2:
            return dict(enumerate(_mix(asm, legs[0], legs[1])))
        (even, centre), (outer, across) = _mix(asm, legs[0], legs[2]), _mix(asm, legs[1], legs[3])
        results = [*_mix(asm, even, outer), *_mix(asm, centre, across, is_turned=True)]
        return dict(zip((0, 2, *self.mirrored_legs()), results, strict=True))


TILES = frame_tiles(HELIUM, VectorFft)
