"""Floats to int8, with no branch and no FPU."""

from functools import cache

from aotc.asm import Function, Routine, indexed
from aotc.asm.armv7em import ARMV7EM
from aotc.kernels.elementwise.quantizing import INFINITY, MANTISSA_BITS, Planes, QuantizeMicroKernel, QuantizeTile
from aotc.kernels.elementwise.tiles import UNARY_PARAMETERS

_TOP_BIT = 1 << 31
_ROUND = 4  # elements in a round of the loop


class DspQuantize(QuantizeMicroKernel):
    def generate(self) -> Routine:
        return _quantize(self.planes)


@cache
def _quantize(planes: Planes) -> Routine:
    asm = Function(ARMV7EM, "aotc_quantize_row", UNARY_PARAMETERS, f"Quantizes {planes.channels} by {planes.length}.")
    thresholds, source, out = asm.arguments
    reciprocal, zero_point = asm.constant("reciprocal", planes.reciprocal), asm.constant("zero", planes.zero_point)
    unit, one = asm.constant("unit", (planes.unit_exponent + 1 << MANTISSA_BITS) - 1), asm.constant("one", _TOP_BIT)

    def elements(count: int) -> None:
        bits, magnitude, steps, spare = map(asm.take, ("bits", "magnitude", "steps", "spare"))
        for _ in range(count):
            asm.stream("ldr", bits, source)
            asm("bic", magnitude, bits, _TOP_BIT)
            asm("orr", steps, one, bits, f"lsl #{31 - MANTISSA_BITS}")
            asm("umull", spare, steps, steps, reciprocal)
            asm("sub", spare, unit, magnitude)
            asm("usat", spare, 8, spare, f"asr #{MANTISSA_BITS}")
            asm("lsr", steps, steps, spare)
            asm("usat", steps, planes.index_bits, steps)
            asm("ldr", spare, indexed(thresholds, steps, "lsl #2"))
            asm("cmp", magnitude, spare)
            asm("adc", steps, steps, 0)
            asm("cmp", bits, INFINITY)
            asm("ite", "hi")
            asm("subhi.w", steps, zero_point, steps)
            asm("addls.w", steps, zero_point, steps)
            asm("ssat", steps, 8, steps)
            with asm.stepping(out, planes.channels):
                asm.stream("strb", steps, out)

    with asm.repeated(planes.channels), asm.stepping(source, planes.step), asm.stepping(out, 1):
        asm.in_batches(planes.length, _ROUND, elements)
    return asm.finish()


TILES = [QuantizeTile(isa=ARMV7EM, generator=DspQuantize, channels=_ROUND)]
