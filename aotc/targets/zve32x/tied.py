"""Plain sums, with a filter in each lane."""

from aotc.asm import Function, Routine, at
from aotc.asm.rv32im import ZERO
from aotc.asm.zve32x import ZVE32X, Vectors
from aotc.kernels.gemm.tied import PARAMETERS, Sums, SumsTile


class VectorSums(Sums):
    def generate(self) -> Routine:
        asm = Function(ZVE32X, "aotc_sum_products", PARAMETERS, self.summary)
        (weights, centered, out), vectors = asm.arguments, Vectors(asm, self.filters)
        lanes = asm.constant("lanes", self.filters)
        with asm.repeated(self.tiles), asm.stepping(centered, 0):
            vectors.set_length(ZERO, lanes, 32)
            asm("vmv.v.x", sums := vectors.group("sums", 32), ZERO)
            vectors.elements(16)
            with asm.repeated(self.blocks):
                asm.stream("lh", value := asm.take("value"), centered)
                vectors.load_as(16, widened := vectors.group("weights", 16), weights, 8)
                asm("vwmacc.vx", sums, value, widened)
                asm.advance(weights, self.filters)
            asm("vse32.v", sums, at(out))
            asm.advance(out, 4 * self.filters)
        return asm.finish()


TILES = [SumsTile(isa=ZVE32X, generator=VectorSums, channels=lanes) for lanes in (16, 32)]
