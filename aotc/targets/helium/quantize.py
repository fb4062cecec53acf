"""Floats to int8, in integer lanes. Planes are interleaved by scattering."""

from functools import cache

from aotc.asm import Function, Lane, Register, Routine, at, indexed
from aotc.asm.helium import HELIUM, LOAD_WORDS, STORES, hardware_loop, splat, vector
from aotc.ir import Array
from aotc.kernels.elementwise.quantizing import INFINITY, MANTISSA_BITS, Planes, QuantizeMicroKernel, QuantizeTile
from aotc.kernels.elementwise.tiles import UNARY_PARAMETERS
from aotc.kernels.packing import joined
from aotc.targets.helium.requantize import SUM_LANES

_TOP_BIT = 1 << 31
_BINADES = 11  # from the least exponent that matters, which is that of under half a step, to that of 256 steps
_FRACTION_BITS = 32 - _BINADES  # of an estimate


class HeliumQuantize(QuantizeMicroKernel):
    """Magnitudes are doubled, which drops the sign, and counted from the `_floor`."""

    def generate(self) -> Routine:
        return _quantize(self.planes, greatest=int(self.thresholds[-1]))

    def constants(self) -> Array:
        return joined(2 * (self.thresholds - _floor(self.planes)))


def _floor(planes: Planes) -> int:
    return planes.unit_exponent - _BINADES - _FRACTION_BITS << MANTISSA_BITS


@cache
def _quantize(planes: Planes, greatest: int) -> Routine:
    """Shifts and sums are spelled as products where that lets the pipes take turns."""
    asm = Function(HELIUM, "aotc_quantize_row", UNARY_PARAMETERS, f"Quantizes {planes.channels} by {planes.length}.")
    thresholds, source, out = asm.arguments
    ceiling, reciprocal = splat(asm, "ceiling", 2 * greatest), splat(asm, "reciprocal", planes.reciprocal >> _BINADES)
    asm("vmov.i8", minus_ones := vector(asm, "minus_ones"), 0xFF)
    places = _places(asm, planes.channels)
    infinity, floor = asm.constant("infinity", INFINITY), asm.constant("floor", 2 * _floor(planes))
    one, two, half_byte = asm.constant("one", 1), asm.constant("two", 2), asm.constant("half_byte", 128)
    to_whole = asm.constant("to_whole", 1 << 31 - _FRACTION_BITS)
    above, below = asm.constant("above", planes.zero_point + 1), asm.constant("below", planes.zero_point - 1)
    with (
        asm.repeated(planes.channels),
        asm.stepping(source, planes.step),
        asm.stepping(out, 1),
        hardware_loop(asm, planes.length, masked_lanes=SUM_LANES),
    ):
        bits, steps, spare = (vector(asm, role) for role in ("bits", "steps", "spare"))
        asm.stream(LOAD_WORDS, bits, source)
        asm("vcmphi.u32", bits, infinity)
        asm("vmul.i32", bits, bits, two)
        asm("vmin.u32", bits, bits, ceiling)
        asm("vmul.i32", steps, bits, half_byte, note="the mantissa")
        asm("vqsub.u32", bits, bits, floor)
        asm("vqdmulh.s32", spare, bits, half_byte, note="the exponent")
        asm("vorr.i32", steps, _TOP_BIT)
        asm("vmulh.u32", steps, steps, reciprocal)
        asm("vshl.s32", steps, steps, spare)
        asm("vqdmulh.s32", steps, steps, to_whole)
        asm("vldrw.u32.gather", spare, indexed(thresholds, steps, "uxtw #2"))
        asm("vsub.i32", bits, bits, spare)
        asm("vqdmlah.s32", steps, bits, one, note="one less than the magnitude in steps")
        asm("vadd.i32", spare, steps, above)
        asm("vmlas.s32", steps, minus_ones, below)
        asm("vpsel", steps, steps, spare)
        asm("vqmovnb.s16", steps, steps)
        if places:
            asm("vstrb.32.scatter", steps, at(out, places))
            asm.advance(out, SUM_LANES * planes.channels)
        else:
            asm.stream(STORES[1][SUM_LANES], steps, out)
    return asm.finish()


def _places(asm: Function, stride: int) -> Register | None:
    if stride == 1:
        return None
    places = vector(asm, "places")
    for lane in 0, 1:
        with asm.scope():
            near, far = (asm.constant("place", each * stride) for each in (lane, lane + 2))
            asm("vmov", Lane(places, lane + 2), Lane(places, lane), near, far)
    return places


TILES = [QuantizeTile(isa=HELIUM, generator=HeliumQuantize, channels=SUM_LANES)]
