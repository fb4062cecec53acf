"""Plain sums of four filters, through `smlad`."""

from aotc.asm import Function, Routine
from aotc.asm.armv7em import ARMV7EM
from aotc.kernels.gemm.tied import PARAMETERS, Sums, SumsTile

_MOST_UNROLLED = 8  # blocks


class DspSums(Sums):
    def generate(self) -> Routine:
        asm = Function(ARMV7EM, "aotc_sum_products", PARAMETERS, self.summary)
        weights, centered, out = asm.arguments
        is_straight = self.blocks <= _MOST_UNROLLED
        with asm.repeated(self.tiles), asm.stepping(centered, 0):
            sums = asm.take_many("sum", self.filters)
            for total in [] if is_straight else sums:
                asm.set(total, 0)
            with asm.repeated(1 if is_straight else self.blocks):
                for block in range(self.blocks if is_straight else 1):
                    with asm.scope():
                        pairs, words, even = asm.take_many("pair", 2), asm.take_many("word", 2), asm.take("even")
                        for pair in pairs:
                            asm.stream("ldr", pair, centered)
                        for two in (sums[:2], sums[2:]):
                            for word in words:
                                asm.stream("ldr", word, weights)
                            for total, word in zip(two, words, strict=True):
                                asm("sxtb16", even, word)
                                asm("sxtb16", word, word, "ror #8")
                                if is_straight and not block:
                                    asm("smuad", total, even, pairs[0])
                                else:
                                    asm("smlad", total, even, pairs[0], total)
                                asm("smlad", total, word, pairs[1], total)
            for total in sums:
                asm.stream("str", total, out)
        return asm.finish()


TILES = [SumsTile(isa=ARMV7EM, generator=DspSums, channels=4, block=(0, 2, 1, 3))]
