"""Fourier transforms of int16, a butterfly at a time. A point is a word, with its real part in the lower half."""

from aotc.asm import Function, Register, at
from aotc.asm.armv7em import ARMV7EM
from aotc.kernels.signal.fft import IN_PLACE_PARAMETERS, POINT_BYTES, PackedFft, Stage, reciprocal
from aotc.kernels.signal.frames import PASS_PARAMETERS, Pass, assembly_pass, frame_tiles


class _Divider:
    """With its reciprocal doubled, a rounded product is the upper half of a word."""

    def __init__(self, asm: Function, radix: int) -> None:
        self._asm = asm
        self._factor, self._half = asm.constant("reciprocal", 2 * reciprocal(radix)), asm.constant("half", 1 << 15)

    def __call__(self, point: Register, imaginary: Register | None = None) -> None:
        """In place. The imaginary part may come from another word."""
        with (asm := self._asm).scope():
            asm("smlabb", real := asm.take("real"), point, self._factor, self._half)
            asm("smlatb", point, imaginary or point, self._factor, self._half)
            asm("pkhtb", point, point, real, "asr #16")


def _rotate(asm: Function, point: Register, twiddle: Register, rounding: Register) -> None:
    with asm.scope():
        asm("smlsd", real := asm.take("real"), point, twiddle, rounding)
        asm("smladx", point, point, twiddle, rounding)
        asm("lsl", point, point, 1)
        asm("pkhtb", point, point, real, "asr #15")


def _mix(asm: Function, a: Register, b: Register, plus: str = "sadd16", minus: str = "ssub16") -> list[Register]:
    """Their sum and their difference, in their stead."""
    asm(plus, total := asm.take("sum"), a, b)
    asm(minus, a, a, b)
    asm.release(b)
    return [total, asm.reuse(a, "difference")]


class PairedFft(PackedFft):
    lengths = range(8, 2049)  # a butterfly's legs are within reach of one pointer

    def first_pass(self, stage: Stage) -> Pass:
        asm = Function(ARMV7EM, "aotc_first_butterflies", PASS_PARAMETERS, f"Butterflies of {stage.radix} samples.")
        table, source, out = asm.arguments
        divide, misaligned = _Divider(asm, stage.radix), self.given % 2 / 2
        for trips, values in self.first_runs(stage, together=1):
            with asm.repeated(trips):
                asm.stream("ldrh", place := asm.take("place"), table)
                legs = asm.take_many("leg", stage.radix)
                for index, leg in reversed(list(enumerate(legs))):
                    if values[index]:
                        address = at(source, POINT_BYTES * stage.groups * index, misaligned)
                        load = "ldr" if values[index] == 2 else "ldrh"
                        asm(load, leg, address) if index else asm.stream(load, leg, source, misaligned=misaligned)
                for leg, count in zip(legs, values, strict=True):
                    divide(leg) if count else asm.set(leg, 0)
                asm("add", place, out)
                for index, result in enumerate(self._butterfly(asm, legs)):
                    asm("str", result, at(place, POINT_BYTES * index))
        return assembly_pass(asm.finish(), self.destination_offsets())

    def later_pass(self, stage: Stage) -> Pass:
        asm = Function(ARMV7EM, "aotc_butterflies", IN_PLACE_PARAMETERS, f"Butterflies that span {stage.span} points.")
        table, points = asm.arguments
        twiddles, stride = self.twiddles(stage), POINT_BYTES * stage.span
        divide, rounding = _Divider(asm, stage.radix), asm.constant("rounding", 1 << 14)
        asm.add_constant(end := asm.take("end"), points, POINT_BYTES * self.points)
        asm.spill(end)
        with asm.until(points, asm.slot("end"), stage.groups):
            with asm.repeated(stage.span):
                legs, roots = asm.take_many("leg", stage.radix), asm.take_many("twiddle", stage.radix - 1)
                for index, root in enumerate(roots):
                    asm("ldr", root, at(table, POINT_BYTES * index))
                for index, leg in enumerate(legs):
                    asm("ldr", leg, at(points, stride * index))
                asm.advance(table, POINT_BYTES * len(roots))
                for leg in legs:
                    divide(leg)
                for leg, root in zip(legs[1:], roots, strict=True):
                    _rotate(asm, leg, root, rounding)
                first, *others = self._butterfly(asm, legs)
                for index, result in enumerate(others, 1):
                    asm("str", result, at(points, stride * index))
                asm.stream("str", first, points)
            asm.advance(table, -twiddles.nbytes)
            asm.advance(points, stride * (stage.radix - 1))
        return assembly_pass(asm.finish(), twiddles)._replace(arguments=("out",))

    def untangle(self) -> Pass:
        asm = Function(ARMV7EM, "aotc_untangle", PASS_PARAMETERS, "Pairs of bins, from both ends to the middle.")
        table, source, out = asm.arguments
        source_end, out_end = asm.take("in_end"), asm.take("out_end")
        for start, end in ((source, source_end), (out, out_end)):
            asm.add_constant(end, start, POINT_BYTES * (self.points - 1))
            asm.advance(start, POINT_BYTES)
        divide, rounding = _Divider(asm, 2), asm.constant("rounding", 1 << 14)
        zero = asm.constant("zero", 0)
        plus, minus = ("sadd16", "ssub16") if self.is_inverse else ("shadd16", "shsub16")
        with asm.repeated(self.points // 2):
            low, high = asm.take("low"), asm.take("high")
            asm.stream("ldr", low, source)
            with asm.stepping(source_end, -POINT_BYTES):
                asm.stream("ldr", high, source_end)
            divide(low)
            asm("ssub16", negated := asm.take("negated"), zero, high)
            divide(high, imaginary=negated)
            asm.release(negated)
            even, odd = _mix(asm, low, high)
            asm.stream("ldr", twiddle := asm.take("twiddle"), table)
            _rotate(asm, odd, twiddle, rounding)
            asm(plus, result := asm.reuse(twiddle, "bin"), even, odd)
            asm.stream("str", result, out)
            asm(minus, result, even, odd)
            asm(minus, odd, odd, even)
            asm("pkhbt", result, result, odd, "lsl #0")
            with asm.stepping(out_end, -POINT_BYTES):
                asm.stream("str", result, out_end)
        return assembly_pass(asm.finish(), self.untangling_twiddles())

    def _butterfly(self, asm: Function, legs: list[Register]) -> list[Register]:
        if len(legs) == 2:
            return _mix(asm, legs[0], legs[1])
        (even, centre), (outer, across) = _mix(asm, legs[0], legs[2]), _mix(asm, legs[1], legs[3])
        results = dict(zip((0, 2), _mix(asm, even, outer), strict=True))
        results |= zip(self.mirrored_legs(), _mix(asm, centre, across, "sasx", "ssax"), strict=True)
        return [results[index] for index in range(4)]


TILES = frame_tiles(ARMV7EM, PairedFft)
