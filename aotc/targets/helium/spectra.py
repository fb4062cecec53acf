"""The steps on both sides of a Fourier transform, on eight samples or four bins at a time."""

from collections.abc import Iterator

from aotc.asm import Function
from aotc.asm.helium import HELIUM, LOAD_WORDS, LOADS, STORE_WORDS, STORES, hardware_loop, mask, stream, vector
from aotc.kernels.contract import require, required
from aotc.kernels.signal.auto_scale import PEAK_PARAMETERS, SHIFT_PARAMETERS, AutoScale
from aotc.kernels.signal.energy import SquaredMagnitudes
from aotc.kernels.signal.filter_bank import Bands
from aotc.kernels.signal.frames import PASS_PARAMETERS, Pass, assembly_pass, frame_tiles
from aotc.kernels.signal.window import Taper

_SAMPLES, _BINS = 8, 4  # in a vector
_LOAD_SAMPLES, _STORE_SAMPLES = LOADS[2][_SAMPLES], STORES[2][_SAMPLES]


class VectorTaper(Taper):
    """Its products are words, which an odd frame's end would cut in half, so only the last accesses are masked."""

    def list_passes(self) -> Iterator[Pass]:
        weights = required(self.weights, "The weights are constant.")
        shift, must_saturate = self.op.shift, self.can_saturate or not 1 <= self.op.shift <= 16
        asm = Function(HELIUM, "aotc_taper", PASS_PARAMETERS, f"Tapers {self.length} samples.")
        table, source, out = asm.arguments

        def taper(is_masked: bool) -> None:
            samples, factors, products, results = (vector(asm, each) for each in ("in", "weights", "products", "out"))
            stream(asm, _LOAD_SAMPLES, samples, source, is_masked)
            stream(asm, _LOAD_SAMPLES, factors, table, is_masked)
            for half, into in (("b", products), ("t", samples)):
                asm(f"vmull{half}.s16", into, samples, factors)
                if must_saturate:  # not by vqshrn, which some versions of the GNU assembler encode as vqrshrn
                    asm.emit([("vshr.s32", into, into, shift)] if shift else [])
                    asm(f"vqmovn{half}.s32", results, into)
                else:
                    asm(f"vshrn{half}.i32", results, into, shift)
            stream(asm, _STORE_SAMPLES, results, out, is_masked)

        trips, rest = divmod(self.length, _SAMPLES)
        if trips:
            with hardware_loop(asm, trips):
                taper(is_masked=False)
        if rest:
            mask(asm, _SAMPLES, asm.constant("rest", rest))
            taper(is_masked=True)
        yield assembly_pass(asm.finish(), weights)


class VectorAutoScale(AutoScale):
    def find_peak(self) -> Pass:
        asm = Function(HELIUM, "aotc_peak", PEAK_PARAMETERS, f"The greatest magnitude of {self.length} samples.")
        source, out = asm.arguments
        asm("vmov.i16", peaks := vector(asm, "peaks"), 0)
        with hardware_loop(asm, self.length, masked_lanes=_SAMPLES):
            asm.stream(_LOAD_SAMPLES, samples := vector(asm, "samples"), source)
            asm("vmaxa.s16", peaks, samples)
        asm("vmaxv.u16", peak := asm.constant("peak", 0), peaks)
        asm.stream("str", peak, out)
        return assembly_pass(asm.finish())

    def shift(self) -> Pass:
        asm = Function(HELIUM, "aotc_shift_up", SHIFT_PARAMETERS, f"Shifts {self.length} samples left.")
        bits, source, out = asm.arguments
        asm.stream("ldr", count := asm.take("count"), bits)
        with hardware_loop(asm, self.length, masked_lanes=_SAMPLES):
            asm.stream(_LOAD_SAMPLES, samples := vector(asm, "samples"), source)
            asm("vshl.s16", samples, count)
            asm.stream(_STORE_SAMPLES, samples, out)
        return assembly_pass(asm.finish())


class VectorSquares(SquaredMagnitudes):
    def square(self, bins: int) -> Pass:
        require(self.input.type.dtype.is_integer, "The bins are int16.")
        asm = Function(HELIUM, "aotc_square_bins", PASS_PARAMETERS[1:], f"The squared magnitudes of {bins} bins.")
        source, out = asm.arguments
        with hardware_loop(asm, bins, masked_lanes=_BINS):
            asm.stream(LOAD_WORDS, parts := vector(asm, "bins"), source)
            asm("vmullb.s16", real := vector(asm, "real"), parts, parts)
            asm("vmullt.s16", imaginary := vector(asm, "imaginary"), parts, parts)
            asm("vadd.i32", real, real, imaginary)
            asm.stream(STORE_WORDS, real, out)
        return assembly_pass(asm.finish())


class VectorBands(Bands):
    def list_passes(self) -> Iterator[Pass]:
        constants, groups = self.unsigned_table(_BINS)
        asm = Function(HELIUM, "aotc_sum_bands", PASS_PARAMETERS, f"Sums {len(self.weights)} bands in 64 bits.")
        table, source, out = asm.arguments
        total = asm.take("low", among=["r4"]), asm.take("high", among=["r5"])  # an even register and an odd one
        with asm.repeated(len(self.weights)):
            asm.stream("ldrh", bins := asm.take("bins"), table)
            asm.stream("ldrh", left := asm.take("groups"), table)
            asm("add", bins, source)
            for half in total:
                asm.set(half, 0)
            with hardware_loop(asm, left, trips=groups):
                asm.stream(LOAD_WORDS, values := vector(asm, "bins"), bins)
                asm.stream(LOADS[2][_BINS], weights := vector(asm, "weights"), table)
                asm("vmlaldava.u32", *total, values, weights)
            for half in total:
                asm.stream("str", half, out)
        yield assembly_pass(asm.finish(), constants)


TILES = frame_tiles(HELIUM, VectorTaper, VectorAutoScale, VectorSquares, VectorBands)
