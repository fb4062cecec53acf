"""Plain sums, with a filter in each lane."""

from aotc.asm import Function, Routine
from aotc.asm.helium import HELIUM, LOADS, STORE_WORDS, hardware_loop, vector
from aotc.kernels.gemm.tied import PARAMETERS, Sums, SumsTile
from aotc.targets.helium.requantize import SUM_LANES


class HeliumSums(Sums):
    def generate(self) -> Routine:
        asm = Function(HELIUM, "aotc_sum_products", PARAMETERS, self.summary)
        weights, centered, out = asm.arguments
        with asm.repeated(self.tiles), asm.stepping(centered, 0):
            sums = [vector(asm, f"sums{index}") for index in range(self.filters // SUM_LANES)]
            for totals in sums:
                asm("vmov.i32", totals, 0)
            with hardware_loop(asm, self.blocks):
                asm.stream("ldrsh", value := asm.take("value"), centered)
                for totals in sums:
                    with asm.scope():
                        asm.stream(LOADS[1][SUM_LANES], lanes := vector(asm, "weights"), weights)
                        asm("vmla.s32", totals, lanes, value)
            for totals in sums:
                asm.stream(STORE_WORDS, totals, out)
        return asm.finish()


TILES = [SumsTile(isa=HELIUM, generator=HeliumSums, channels=4 * SUM_LANES)]
