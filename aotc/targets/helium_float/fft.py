"""Fourier transforms of floats, two butterflies at a time. Its tables are the bits of floats, among offsets."""

from collections.abc import Iterator

import numpy as np

from aotc.asm import Function, Register, at
from aotc.asm.helium import (
    HELIUM_FLOAT,
    LOAD_WORDS,
    LOADS,
    STORE_WORDS,
    VECTOR_BYTES,
    hardware_loop,
    mask,
    stream,
    vector,
)
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.signal.fft import IN_PLACE_PARAMETERS, Fft, Stage
from aotc.kernels.signal.frames import PASS_PARAMETERS, Pass, assembly_pass, frame_tiles
from aotc.ops.signal.fixed_fft import radices
from aotc.targets.helium.fft import GATHER, SCATTER, loaded, spaced_pointers

_POINTS, _LANES, _POINT_BYTES = 2, 4, 8
_LONGEST = 8192  # for an offset to fit a halfword


def _bits(values: Array | float) -> Array:
    return np.array(values, np.float32, order="C").view(np.int32)


def _computed(asm: Function, role: str, mnemonic: str, *operands: Register | int) -> Register:
    asm(mnemonic, result := vector(asm, role), *operands)
    return result


def _rotated(asm: Function, points: Register, table: Register) -> Register:
    twiddles = loaded(asm, "twiddles", table)
    asm("vcmla.f32", result := _computed(asm, "rotated", "vcmul.f32", points, twiddles, 0), points, twiddles, 90)
    asm.release(points, twiddles)
    return result


def _mix(asm: Function, a: Register, b: Register, is_turned: bool = False) -> list[Register]:
    """Their sum and their difference, in their stead. If `b` is turned, it is first multiplied by i."""
    total = _computed(asm, "sum", "vcadd.f32", a, b, 90) if is_turned else _computed(asm, "sum", "vadd.f32", a, b)
    asm("vcadd.f32", a, a, b, 270) if is_turned else asm("vsub.f32", a, a, b)
    asm.release(b)
    return [total, asm.reuse(a, "difference")]


class FloatVectorFft(Fft):
    """Floats may take their radices in any order. An even one goes first, so that every later span fills vectors."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(self.dtype is DType.FLOAT32, "The values are float32.")
        require(
            self.points % 4 == 0 and 2 * self.points <= _LONGEST, f"The length is a multiple of 8, to {_LONGEST:,}."
        )
        first = 2 if self.points % 8 else 4
        self.radices = [*(radices(self.points // first) or []), first]

    def first_pass(self, stage: Stage) -> Pass:
        asm = Function(
            HELIUM_FLOAT, "aotc_first_butterflies", PASS_PARAMETERS, f"Butterflies of {stage.radix} samples."
        )
        table, source, out = asm.arguments
        sources = spaced_pointers(asm, source, stage.radix, _POINT_BYTES * stage.groups)
        outs = spaced_pointers(asm, out, stage.radix, _POINT_BYTES)
        if self.given % _LANES:
            mask(asm, _LANES, asm.constant("last", self.given % _LANES))
        for trips, values in self.first_runs(stage, together=_POINTS):
            with hardware_loop(asm, trips):
                legs = [vector(asm, "leg") for _ in sources]
                for leg, pointer, count in zip(legs, sources, values, strict=True):
                    stream(asm, LOAD_WORDS, leg, pointer, count < _LANES) if count else asm("vmov.i32", leg, 0)
                places = loaded(asm, "places", table, LOADS[2][_LANES])
                for index, result in self._butterfly(asm, legs, {}):
                    asm(SCATTER, result, at(outs[index], places))
        offsets = np.add.outer(_POINT_BYTES * self.destinations(), [0, _POINT_BYTES // 2])
        return assembly_pass(asm.finish(), offsets.astype(np.int16))

    def later_pass(self, stage: Stage) -> Pass:
        asm = Function(
            HELIUM_FLOAT, "aotc_butterflies", IN_PLACE_PARAMETERS, f"Butterflies that span {stage.span} points."
        )
        table, points = asm.arguments
        stride, trips = _POINT_BYTES * stage.span, stage.span // _POINTS
        twiddles = _bits(self.twiddles(stage).reshape(trips, _POINTS, -1, 2).swapaxes(1, 2))
        pointers = spaced_pointers(asm, points, stage.radix, stride)
        half = range(1, stage.radix // 2 + 1) if stage.radix % 2 else []
        used = (
            part for j in half for k in half for part in _bits(self.roots(stage.radix))[j * k % stage.radix].tolist()
        )
        factors = {bits: asm.constant("factor", bits) for bits in dict.fromkeys(used)}
        with asm.repeated(stage.groups) if trips > 1 else hardware_loop(asm, stage.groups):
            with hardware_loop(asm, trips):
                legs: list[Register] = []
                for pointer in pointers:
                    asm(LOAD_WORDS, leg := vector(asm, "leg"), at(pointer))
                    legs.append(_rotated(asm, leg, table) if legs else leg)
                for index, result in self._butterfly(asm, legs, factors):
                    asm.stream(STORE_WORDS, result, pointers[index])
                    asm.release(result)
            if stage.groups > 1:
                asm.skip(table, -twiddles.nbytes)
                for pointer in pointers:
                    asm.skip(pointer, stride * (stage.radix - 1))
        return assembly_pass(asm.finish(), twiddles)._replace(arguments=("out",))

    def untangle(self) -> Pass:
        asm = Function(HELIUM_FLOAT, "aotc_untangle", PASS_PARAMETERS, "Pairs of bins, from both ends to the middle.")
        table, source, out = asm.arguments
        source_end, out_end = asm.take("in_end"), asm.take("out_end")
        for start, end in ((source, source_end), (out, out_end)):
            asm.add_constant(end, start, _POINT_BYTES * (self.points - _POINTS))
            asm.advance(start, _POINT_BYTES)
        scale, signs = 1 / (2 * self.points if self.is_inverse else 2), np.tile([1, -1], _POINTS)
        header = [np.array([8, 12, 0, 4], np.int32), _bits(signs), _bits(scale * signs)]
        backwards, conjugating, scaling = (loaded(asm, role, table) for role in ("backwards", "signs", "scales"))
        factor = asm.constant("scale", int(_bits(scale)))
        with hardware_loop(asm, self.points // 2 // _POINTS):
            asm(GATHER, high := vector(asm, "high"), at(source_end, backwards))
            asm("vmul.f32", high, high, scaling)
            asm("vmul.f32", low := loaded(asm, "low", source), low, factor)
            even, across = _mix(asm, low, high)
            low, high = _mix(asm, even, _rotated(asm, across, table))
            asm.stream(STORE_WORDS, low, out)
            asm("vmul.f32", high, high, conjugating)
            asm(SCATTER, high, at(out_end, backwards))
            for end in (source_end, out_end):
                asm.advance(end, -VECTOR_BYTES)
        return assembly_pass(asm.finish(), np.concatenate([*header, _bits(self.untangling_twiddles()).ravel()]))

    def _butterfly(
        self, asm: Function, legs: list[Register], factors: dict[int, Register]
    ) -> Iterator[tuple[int, Register]]:
        """Each result with its leg, as soon as it is ready. `factors` holds the parts of an odd radix's roots."""
        if len(legs) == 2:
            yield from enumerate(_mix(asm, legs[0], legs[1]))
        elif len(legs) == 4:
            (even, centre), (outer, across) = _mix(asm, legs[0], legs[2]), _mix(asm, legs[1], legs[3])
            yield from zip((0, 2), _mix(asm, even, outer), strict=True)
            yield from zip(self.mirrored_legs(), _mix(asm, centre, across, is_turned=True), strict=True)
        else:
            radix, roots = len(legs), _bits(self.roots(len(legs))).tolist()
            pairs = {j: _mix(asm, legs[j], legs[-j]) for j in range(1, radix // 2 + 1)}
            for k in pairs:
                centre, arm = _computed(asm, "centre", "vand", legs[0], legs[0]), vector(asm, "arm")
                for j, (total, difference) in pairs.items():
                    cosine, sine = (factors[part] for part in roots[j * k % radix])
                    asm("vfma.f32", centre, total, cosine)
                    asm("vfma.f32" if j > 1 else "vmul.f32", arm, difference, sine)
                yield from zip((k, radix - k), _mix(asm, centre, arm, is_turned=True), strict=True)
            for total, _ in pairs.values():
                asm("vadd.f32", legs[0], legs[0], total)
            yield 0, legs[0]


TILES = frame_tiles(HELIUM_FLOAT, FloatVectorFft)
