"""Floats to int8, in integer lanes. Planes are interleaved by scattering."""

from functools import cache

from aotc.asm import Function, Lane, Register, Routine, at, indexed
from aotc.asm.helium import HELIUM, LOAD_WORDS, STORES, hardware_loop, splat, vector
from aotc.kernels.elementwise.quantizing import INFINITY, MANTISSA_BITS, Planes, QuantizeMicroKernel, QuantizeTile
from aotc.kernels.elementwise.tiles import UNARY_PARAMETERS
from aotc.targets.helium.requantize import SUM_LANES

_TOP_BIT = 1 << 31


class HeliumQuantize(QuantizeMicroKernel):
    def generate(self) -> Routine:
        return _quantize(self.planes, least=int(self.thresholds[0]) - 1, greatest=int(self.thresholds[-1]))


@cache
def _quantize(planes: Planes, least: int, greatest: int) -> Routine:
    """Magnitudes are first clamped to `least` and `greatest`, which keeps each shift and each index in range."""
    asm = Function(HELIUM, "aotc_quantize_row", UNARY_PARAMETERS, f"Quantizes {planes.channels} by {planes.length}.")
    thresholds, source, out = asm.arguments
    floor, ceiling = splat(asm, "least", least), splat(asm, "greatest", greatest)
    reciprocal, places = splat(asm, "reciprocal", planes.reciprocal), _places(asm, planes.channels)
    infinity, unit = asm.constant("infinity", INFINITY), asm.constant("unit", planes.unit_exponent)
    one, minus_one, byte = asm.constant("one", 1), asm.constant("minus_one", -1), asm.constant("byte", 256)
    zero_point = asm.constant("zero_point", planes.zero_point)
    with (
        asm.repeated(planes.channels),
        asm.stepping(source, planes.step),
        asm.stepping(out, 1),
        hardware_loop(asm, planes.length, masked_lanes=SUM_LANES),
    ):
        bits, steps, spare = (vector(asm, role) for role in ("bits", "steps", "spare"))
        asm.stream(LOAD_WORDS, bits, source)
        asm("vcmphi.u32", bits, infinity)
        asm("vbic.i32", bits, _TOP_BIT)
        asm("vmin.s32", bits, bits, ceiling)
        asm("vmax.s32", bits, bits, floor)
        asm("vmul.i32", steps, bits, byte)
        asm("vorr.i32", steps, _TOP_BIT)
        asm("vmulh.u32", steps, steps, reciprocal)
        asm("vshr.s32", spare, bits, MANTISSA_BITS)
        asm("vsub.i32", spare, spare, unit)
        asm("vshl.s32", steps, steps, spare)
        asm("vldrw.u32.gather", spare, indexed(thresholds, steps, "uxtw #2"))
        asm("vadd.i32", steps, steps, one)
        asm("vsub.i32", bits, bits, spare)
        asm("vqdmlah.s32", steps, bits, one, note="one less, if below the threshold")
        asm("vmul.i32", spare, steps, minus_one)
        asm("vpsel", steps, spare, steps)
        asm("vadd.i32", steps, steps, zero_point)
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
