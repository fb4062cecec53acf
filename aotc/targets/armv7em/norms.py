"""Softmax and standardization. The greatest input and the sums come from whole words."""

from collections.abc import Callable

from aotc.asm import Function, Register, at, indexed
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.instruction_set import WORD
from aotc.kernels.norms.tiles import GUARD_BITS, Moments, NormTile, Shares, SoftmaxMicroKernel, StandardizeMicroKernel
from aotc.ops.softmax import SUM_BITS, Softmax
from aotc.ops.standardization import Standardize
from aotc.targets.armv7em.clamp import keep_greater
from aotc.targets.armv7em.loads import misaligned_share
from aotc.targets.armv7em.reciprocals import gain_of, settle_tie, standardizer, table_for

_BATCH = 4  # loads that follow each other


def _each(asm: Function, load: str, source: Register, count: int, use: Callable[[list[Register]], None]) -> None:
    """Loads so many bytes or words, a batch at a time."""

    def batch(size: int) -> None:
        values = asm.take_many("value", size)
        for value in values:
            asm.stream(load, value, source)
        use(values)

    asm.in_batches(count, _BATCH, batch)


class DspSoftmax(SoftmaxMicroKernel):
    @staticmethod
    def write(asm: Function, shares: Shares) -> None:
        table, source, out, vectors = asm.arguments
        with asm.counted(vectors, "vectors"):
            with asm.stepping(source, 0):
                entries = table_for(asm, table, _greatest(asm, source, shares.depth))

            def each_exponential(use: Callable[[Register], None]) -> None:
                def look_up(values: list[Register]) -> None:
                    for value in values:
                        asm("ldr", value, indexed(entries, value, "lsl #2"))
                    for value in values:
                        use(value)

                _each(asm, "ldrsb", source, shares.depth, look_up)

            total = [asm.constant("total", 0) for _ in range(1 + shares.is_even)]

            def add(exponential: Register) -> None:
                if shares.is_even:
                    asm("adds", total[0], exponential)
                    asm("adc", total[1], total[1], 0)
                else:
                    asm("add", exponential, 1 << SUM_BITS - 1)
                    asm("add", total[0], total[0], exponential, f"lsr #{SUM_BITS}")

            with asm.stepping(source, 0):
                each_exponential(add)
            gain, shift = gain_of(asm, shares, total)
            if shift:
                asm("sub", shift, 1)
            asm("add", doubled := asm.take("doubled"), gain, gain)
            half, low = asm.constant("zero_point_and_a_half", 2 * shares.zero_point + 1), asm.take("low")

            def store_share(value: Register) -> None:
                asm("umull", low, value, value, doubled)
                if shift:
                    asm("add", value, value, low, "lsr #31")
                    asm("lsr", value, value, shift)
                    asm("add", value, half)
                else:
                    asm("add", value, half, value, f"lsr #{shares.shift - 1}")
                asm("ssat", value, 8, value, "asr #1")
                asm.stream("strb", value, out)

            if shift:
                asm.release(gain)
            each_exponential(store_share)
            if shares.is_even:
                settle_tie(asm, shares, gain, out)


def _greatest(asm: Function, source: Register, depth: int) -> Register:
    """The first word overlaps the second, unless the depth is a multiple of 4."""
    greatest, has_words = asm.take("greatest"), depth >= WORD
    with asm.scope():
        spoiled = asm.take("difference")

        def keep(values: list[Register]) -> None:
            for value in values:
                keep_greater(asm, 8, greatest, value, spoiled)

        asm("ldr" if has_words else "ldrb", greatest, at(source, 0, has_words * misaligned_share(depth)))
        asm.skip(source, (depth - 1) % WORD + 1 if has_words else 1)
        _each(asm, "ldr" if has_words else "ldrb", source, (depth - 1) // (WORD if has_words else 1), keep)
        for bits in (16, 8) * has_words:
            with asm.scope():
                asm("lsr", others := asm.take("others"), greatest, bits)
                keep([others])
    asm("sxtb", greatest, greatest)
    return greatest


class DspStandardize(StandardizeMicroKernel):
    @staticmethod
    def write(asm: Function, moments: Moments) -> None:
        unused, source, out, vectors = asm.arguments
        asm.release(unused)
        with asm.counted(vectors, "vectors"):
            with asm.stepping(source, 0):
                sums = _sums(asm, source, moments.depth)
            slope, intercept, mantissa = standardizer(asm, moments, *sums)
            below_half = asm.constant("below_half", (1 << GUARD_BITS - 1) - 1)
            low, is_odd = asm.take("low"), asm.take("is_odd")

            def store(values: list[Register]) -> None:
                for value in values:
                    asm("mla", value, value, slope, intercept)
                    asm("smull", low, value, value, mantissa)
                    asm("ubfx", is_odd, value, GUARD_BITS, 1)
                    asm("orr", low, low, is_odd)
                    asm("cmp", low, 1, note="carries, unless a half would be a tie that goes down")
                    asm("adc", value, value, below_half)
                    asm("asr", value, value, GUARD_BITS)
                    asm.stream("strh", value, out)

            _each(asm, "ldrsb", source, moments.depth, store)


def _sums(asm: Function, source: Register, depth: int) -> tuple[Register, Register]:
    """Of the stored values, and of their squares."""
    total, squares = asm.constant("total", 0), asm.constant("squares", 0)
    with asm.scope():
        ones, pair = asm.constant("ones", 0x10001), asm.take("pair")

        def add_words(words: list[Register]) -> None:
            for word in words:
                for rotation in (), ("ror #8",):
                    asm("sxtb16", pair, word, *rotation)
                    asm("smlad", total, pair, ones, total)
                    asm("smlad", squares, pair, pair, squares)

        def add_bytes(values: list[Register]) -> None:
            for value in values:
                asm("add", total, value)
                asm("mla", squares, value, value, squares)

        _each(asm, "ldr", source, depth // WORD, add_words)
        _each(asm, "ldrsb", source, depth % WORD, add_bytes)
    return total, squares


TILES = [
    NormTile(isa=ARMV7EM, generator=DspSoftmax, computes=(Softmax,), channels=_BATCH),
    NormTile(isa=ARMV7EM, generator=DspStandardize, computes=(Standardize,), channels=_BATCH),
]
