"""The steps on both sides of a Fourier transform, on pairs of samples."""

from collections.abc import Iterator

from aotc.asm import Function, Register
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.thumb import SUFFIXES
from aotc.kernels.contract import require, required
from aotc.kernels.signal.auto_scale import PEAK_PARAMETERS, SHIFT_PARAMETERS, AutoScale
from aotc.kernels.signal.energy import SquaredMagnitudes
from aotc.kernels.signal.filter_bank import Bands
from aotc.kernels.signal.frames import PASS_PARAMETERS, Pass, assembly_pass, frame_tiles
from aotc.kernels.signal.window import Taper

_BINS_AT_ONCE = 4


def _batches(asm: Function, halfwords: int, words: int) -> Iterator[list[int]]:
    """The sizes of the accesses in a loop's body, and then of those that are left over. The caller emits each."""
    trips, rest = divmod(halfwords, 2 * words)
    for count, sizes in [(trips, [4] * words), (1, [4] * (rest // 2) + [2] * (rest % 2))]:
        if count and sizes:
            with asm.repeated(count):
                yield sizes


def _load(asm: Function, role: str, pointer: Register, sizes: list[int]) -> list[Register]:
    values = asm.take_many(role, len(sizes))
    for value, size in zip(values, sizes, strict=True):
        asm.stream(f"ldr{SUFFIXES[size]}", value, pointer)
    return values


def _store(asm: Function, values: list[Register], pointer: Register, sizes: list[int]) -> None:
    for value, size in zip(values, sizes, strict=True):
        asm.stream(f"str{SUFFIXES[size]}", value, pointer)


class PairedTaper(Taper):
    def list_passes(self) -> Iterator[Pass]:
        weights, shift = required(self.weights, "The weights are constant."), self.op.shift
        asm = Function(ARMV7EM, "aotc_taper", PASS_PARAMETERS, f"Tapers {self.length} samples.")
        table, source, out = asm.arguments
        must_saturate = self.can_saturate or not 0 < shift < 16
        for sizes in _batches(asm, self.length, words=4):
            pairs, factors = _load(asm, "samples", source, sizes), _load(asm, "weights", table, sizes)
            low = asm.take("low")
            for pair, factor in zip(pairs, factors, strict=True):
                asm("smulbb", low, pair, factor)
                asm("smultt", pair, pair, factor)
                if must_saturate:
                    for product in (low, pair):
                        asm("ssat", product, 16, product, *([f"asr #{shift}"] if shift else []))
                    asm("pkhbt", pair, low, pair, "lsl #16")
                else:
                    asm("lsl", pair, pair, 16 - shift)
                    asm("pkhtb", pair, pair, low, f"asr #{shift}")
            _store(asm, pairs, out, sizes)
        yield assembly_pass(asm.finish(), weights)


class PairedAutoScale(AutoScale):
    def find_peak(self) -> Pass:
        asm = Function(ARMV7EM, "aotc_peak", PEAK_PARAMETERS, f"ORs the magnitudes of {self.length} samples.")
        source, out = asm.arguments
        peaks, zero, negated = asm.constant("peaks", 0), asm.constant("zero", 0), asm.take("negated")
        for sizes in _batches(asm, self.length, words=8):
            for pair in _load(asm, "samples", source, sizes):
                asm("ssub16", negated, zero, pair)
                asm("sel", pair, negated, pair)
                asm("orr", peaks, peaks, pair)
        asm("lsl", negated, peaks, 16)
        asm("orr", peaks, peaks, negated)
        asm("lsr", peaks, peaks, 16)
        asm.stream("str", peaks, out)
        return assembly_pass(asm.finish())

    def shift(self) -> Pass:
        asm = Function(ARMV7EM, "aotc_shift_up", SHIFT_PARAMETERS, f"Shifts {self.length} samples left.")
        bits, source, out = asm.arguments
        asm.stream("ldr", count := asm.take("count"), bits)
        asm.forget(bits)
        asm.set(spilt := asm.reuse(bits, "spilt"), 1 << 16)  # the bits that a lower sample pushes into the upper one
        asm("lsl", spilt, spilt, count)
        asm("sub", spilt, spilt, 1 << 16)
        for sizes in _batches(asm, self.length, words=8):
            for pair in (pairs := _load(asm, "samples", source, sizes)):
                asm("lsl", pair, pair, count)
                asm("bic", pair, pair, spilt)
            _store(asm, pairs, out, sizes)
        return assembly_pass(asm.finish())


class PairedSquares(SquaredMagnitudes):
    def square(self, bins: int) -> Pass:
        require(self.input.type.dtype.is_integer, "The bins are int16.")
        asm = Function(ARMV7EM, "aotc_square_bins", PASS_PARAMETERS[1:], f"The squared magnitudes of {bins} bins.")
        source, out = asm.arguments
        for sizes in _batches(asm, 2 * bins, words=8):
            for value in (values := _load(asm, "bin", source, sizes)):
                asm("smuad", value, value, value)
            _store(asm, values, out, sizes)
        return assembly_pass(asm.finish())


class LongBands(Bands):
    def list_passes(self) -> Iterator[Pass]:
        constants, groups = self.unsigned_table(_BINS_AT_ONCE)
        asm = Function(ARMV7EM, "aotc_sum_bands", PASS_PARAMETERS, f"Sums {len(self.weights)} bands in 64 bits.")
        table, source, out = asm.arguments
        with asm.repeated(len(self.weights)):
            bins, left = asm.take("bins"), asm.take("groups")
            asm.stream("ldrh", bins, table)
            asm.stream("ldrh", left, table)
            asm("add", bins, source)
            total = asm.constant("low", 0), asm.constant("high", 0)
            with asm.counted(left, groups):
                weights = _load(asm, "weight", table, [2] * _BINS_AT_ONCE)
                for half in (weights[:2], weights[2:]):
                    with asm.scope():
                        for value, weight in zip(_load(asm, "bin", bins, [4, 4]), half, strict=True):
                            asm("umlal", *total, value, weight)
            _store(asm, list(total), out, [4, 4])
        yield assembly_pass(asm.finish(), constants)


TILES = frame_tiles(ARMV7EM, PairedTaper, PairedAutoScale, PairedSquares, LongBands)
