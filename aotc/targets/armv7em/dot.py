"""Dense layers of one or two filters, such as a detector's last, on which a tile of four would be mostly idle."""

from functools import cache

import numpy as np

from aotc.asm import Function, Register, Routine, at, post_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require, required
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.linear_tiles import LinearTile
from aotc.kernels.packing import joined
from aotc.kernels.windows import InPlace
from aotc.targets.armv7em.linear import DspLinear, as_words, starting_sums
from aotc.targets.armv7em.loads import load_words
from aotc.targets.armv7em.requantize import Form, cheapest_epilogue

_MOST_FILTERS = 2
_LEAST_VALUES = 32  # fewer save less than this code is worth
_WORDS_AT_ONCE, _WORDS_IN_A_ROUND = 2, 4


class DspDot(DspLinear):
    """Each filter has its bias, its weights as they are, and then its multiplier and control."""

    def __init__(self, job: Job, tile: LinearTile, windows: InPlace) -> None:
        length = windows.geometry.channels
        is_vector = windows.geometry.width == 1 and length >= _LEAST_VALUES and length % 4 == 0
        require(is_vector, f"Each row is one vector of at least {_LEAST_VALUES} values, in whole words.")
        require(windows.geometry.out_channels <= _MOST_FILTERS, f"There are at most {_MOST_FILTERS} filters.")
        super().__init__(job, tile, windows)
        epilogue = cheapest_epilogue(self.stairs, np.zeros(self.filters, np.int64))
        self.epilogue = required(epilogue, "A high-word formula gives the results.")

    def generate(self) -> Routine:
        return _routine(self.filters, self.geometry.channels // 4, self.epilogue.shape)

    def counts(self, pixels: int) -> dict[str, float]:
        return {}

    def constants(self, filters: Array) -> Array:
        weights = np.ascontiguousarray(self.layer.matrix[filters], np.int8).view("<i4")
        biases = starting_sums(self.layer, self.epilogue)[filters, None]
        return joined(as_words(biases, weights, self.epilogue.constants[filters]))


@cache
def _routine(filters: int, words: int, epilogue: Form) -> Routine:
    asm = Function(ARMV7EM, f"aotc_dot_{words}_{epilogue}", InPlace.PARAMETERS, "A vector times each filter in turn.")
    weights, values, out, pixels = asm.arguments
    asm.release(pixels)
    total = asm.take("sum")

    def multiply(count: int) -> None:
        for first in range(0, count, _WORDS_AT_ONCE):
            _add_products(asm, total, values, weights, range(first, min(first + _WORDS_AT_ONCE, count)))
        asm.advance(values, 4 * count)
        asm.advance(weights, 4 * count)

    with asm.repeated(filters):
        asm("ldr", total, post_increment(weights, 4))
        asm.in_batches(words, _WORDS_IN_A_ROUND, multiply)
        with asm.scope():
            multiplier, control = (
                asm.load(role, at(weights, 4 * i)) for i, role in enumerate(("multiplier", "control"))
            )
            epilogue.requantize(asm, total, multiplier, control, 0)
        asm(epilogue.store, total, post_increment(out, 1))
        asm.advance(weights, 8)
        asm.advance(values, -4 * words)
    return asm.finish()


def _add_products(asm: Function, total: Register, values: Register, weights: Register, words: range) -> None:
    with asm.scope():
        inputs, factors = asm.take_many("inputs", len(words)), asm.take_many("factors", len(words))
        load_words(asm, inputs, values, 4 * words.start)
        load_words(asm, factors, weights, 4 * words.start)
        evens = asm.take_many("even", 2)
        for odds in zip(inputs, factors, strict=True):
            for even, odd in zip(evens, odds, strict=True):
                asm("sxtb16", even, odd)
                asm("sxtb16", odd, odd, "ror #8")
            asm("smlad", total, *evens, total)
            asm("smlad", total, *odds, total)


TILES = [GemmTile(isa=ARMV7EM, generator=DspDot, channels=1, activations=(DType.INT8,), windows=(InPlace,))]
