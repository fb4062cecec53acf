"""From the energies of bands to features, on four channels at a time."""

from collections.abc import Iterator

import numpy as np

from aotc.asm import Function, Register, at, indexed
from aotc.asm.helium import HELIUM, LOAD_WORDS, STORE_WORDS, STORES, hardware_loop, vector
from aotc.asm.operands import Lane, Operand
from aotc.kernels.contract import require, required
from aotc.kernels.drivers import row_of
from aotc.kernels.signal.frames import PASS_PARAMETERS, Pass, assembly_pass, frame_tiles
from aotc.kernels.signal.logarithm import Logarithms
from aotc.kernels.signal.noise import NOISE_PARAMETERS, NoiseSubtraction
from aotc.kernels.signal.pcan import Gains
from aotc.kernels.signal.square_root import FIRST_CHORD, HIGH_BITS, ROOT_PARAMETERS, Roots
from aotc.ops.signal.logarithm import LN_2
from aotc.ops.signal.noise import SHRUNK_BITS, SNR_BITS, parabolas

_LANES = 4
_GATHER = "vldrw.u32.gather"


def _new(asm: Function, role: str, mnemonic: str, *operands: Operand) -> Register:
    asm(mnemonic, result := vector(asm, role), *operands)
    return result


def _loaded(asm: Function, role: str, pointer: Register) -> Register:
    asm.stream(LOAD_WORDS, result := vector(asm, role), pointer)
    return result


def _filled(asm: Function, role: str, *values: int) -> Register:
    """The values take turns in the lanes."""
    with asm.scope():
        scalars = [asm.constant(role, each) for each in values]
    result = _new(asm, role, "vdup.32", scalars[0])
    for lane in range(_LANES):
        if lane % len(values):
            asm("vmov.32", Lane(result, lane), scalars[lane % len(values)])
    return result


class VectorRoots(Roots):
    def quick_roots(self) -> Pass:
        asm = Function(HELIUM, "aotc_quick_roots", ROOT_PARAMETERS, f"The roots of {self.length} numbers.")
        table, source, out, shift = asm.arguments
        asm("ldr", shift, at(shift))
        asm("and", shift, shift, 31)
        asm("rsb", shift, shift, 0)
        asm.add_constant(table, table, -4 * FIRST_CHORD)
        asm("add", uppers := asm.take("uppers"), source, 4)
        greatest = asm.take("greatest")
        asm.set(greatest, 0)
        offsets, ones = _filled(asm, "offsets", 0, 8, 16, 24), _filled(asm, "ones", 1)
        drop, lift = asm.constant("drop", -HIGH_BITS), asm.constant("lift", 1 << 32 - HIGH_BITS)
        bias, most = asm.constant("bias", -32), asm.constant("most", 0xFFFF)
        with hardware_loop(asm, self.length, masked_lanes=_LANES):
            high, low = _new(asm, "high", _GATHER, at(uppers, offsets)), _new(asm, "low", _GATHER, at(source, offsets))
            for pointer in (source, uppers):
                asm.advance(pointer, 8 * _LANES)
            is_wide = _new(asm, "is_wide", "vmin.u32", high, ones)
            halvings = _new(asm, "halvings", "vmul.i32", is_wide, drop)
            asm("vmaxv.u32", greatest, high)
            top = _new(asm, "top", "vshl.u32", low, halvings)
            asm("vmla.s32", top, high, lift)
            asm("vorr", top, top, ones)
            asm("vclz.i32", zeros := asm.reuse(high, "zeros"), top)
            asm("vbic", zeros, zeros, ones)
            asm("vshl.u32", top, top, zeros)
            asm("vadd.i32", halvings, halvings, zeros)
            asm("vhadd.s32", halvings, halvings, bias)  # as the shift of Newton's step
            asm("vshr.u32", place := asm.reuse(zeros, "place"), top, 24)
            reciprocal = _new(asm, "reciprocal", _GATHER, indexed(table, place, "uxtw #2"))
            asm("vshr.u32", place, top, 8)
            asm("vmullb.u16", place, place, reciprocal)
            asm("vsub.i32", reciprocal, reciprocal, place)
            asm("vmulh.u32", root := asm.reuse(top, "root"), top, reciprocal)
            asm("vsub.i32", work := asm.reuse(place, "work"), ones, halvings)
            asm("vadd.i32", work, work, bias)
            asm("vshl.u32", root, root, work)
            asm("vmul.i32", work, root, root)
            asm("vsub.i32", work, low, work)
            asm("vmulh.u32", work, work, reciprocal)
            asm("vshl.u32", work, work, halvings)
            asm("vadd.i32", root, root, work)
            asm("vmul.i32", work, root, root)
            asm("vsub.i32", low, root, low)
            asm("vadd.i32", work, work, low)
            asm("vshr.u32", work, work, 31)
            asm("vadd.i32", root, root, work)
            asm("vmul.i32", is_wide, is_wide, drop)  # next to the greatest word, or 0
            asm("vdup.32", work, most)
            asm("vmax.u32", work, work, is_wide)
            asm("vmin.u32", root, root, work)
            asm("vshl.u32", root, shift)
            asm.stream(STORE_WORDS, root, out)
        asm.store(greatest, at(asm.load("highs", asm.stack_arguments[0])))
        return assembly_pass(asm.finish())


class VectorNoise(NoiseSubtraction):
    """An estimate moves by a share of its distance from the signal, which is one product of 33 bits by 32."""

    def subtract(self) -> Pass:
        op, spare = self.op, self.spare_bits
        is_mean = all(a + b == 1 << op.fraction_bits for a, b in zip(op.smoothing, op.retention, strict=True))
        require(spare and is_mean, "The smoothing and the retention add up to 1, and no factor reaches it.")
        asm = Function(HELIUM, "aotc_follow_noise", NOISE_PARAMETERS, f"Subtracts the noise of {self.length} channels.")
        source, before, out, after = asm.arguments
        shares = _filled(asm, "shares", *(each << spare for each in op.smoothing))
        floor = _filled(asm, "floor", op.floor << spare)
        with hardware_loop(asm, self.length, masked_lanes=_LANES):
            signal, noise = _loaded(asm, "signal", source), _loaded(asm, "noise", before)
            scaled = _new(asm, "scaled", "vshl.i32", signal, op.extra_bits)
            step, borrow = _new(asm, "step", "vsub.i32", scaled, noise), _new(asm, "borrow", "vhsub.u32", scaled, noise)
            asm("vmulh.u32", step, step, shares)
            asm("vshr.s32", borrow, borrow, 31)
            asm("vmul.i32", borrow, borrow, shares)
            asm("vadd.i32", noise, noise, step)
            asm("vadd.i32", noise, noise, borrow)
            asm.emit([("vmin.u32", noise, noise, scaled)] if op.clamping else [])
            asm.stream(STORE_WORDS, noise, after)
            asm("vqsub.u32", scaled, scaled, noise)
            asm("vmulh.u32", signal, signal, floor)
            asm.emit([("vshr.u32", scaled, scaled, op.extra_bits)] if op.extra_bits else [])
            asm("vmax.u32", scaled, scaled, signal)
            asm.stream(STORE_WORDS, scaled, out)
        return assembly_pass(asm.finish())


class VectorGains(Gains):
    """Two words for each count of leading zeros: the constant above the square term, and the linear one."""

    def list_passes(self) -> Iterator[Pass]:
        constant, linear, square = parabolas(required(self.gains, "The gains are constant."))[::-1].T.astype(np.int32)
        require(0 < self.op.shift < 32, "The shift is from 1 to 31.")
        parameters = (*PASS_PARAMETERS, "const void *noise")
        asm = Function(HELIUM, "aotc_apply_gains", parameters, f"Normalizes {self.length} channels.")
        table, source, out, noises = asm.arguments
        asm("add", slopes := asm.take("slopes"), table, constant.nbytes)
        knee = _filled(asm, "knee", 2 << SNR_BITS)
        with hardware_loop(asm, self.length, masked_lanes=_LANES):
            place = _loaded(asm, "place", noises)
            zeros = _new(asm, "zeros", "vclz.i32", place)
            ends, slope = (_new(asm, each.role, _GATHER, indexed(each, zeros, "uxtw #2")) for each in (table, slopes))
            asm("vshl.u32", place, place, zeros)
            asm("vshl.i32", place, place, 1)
            asm("vshr.u32", place, place, 22)
            asm("vmullb.s16", gain := asm.reuse(zeros, "gain"), ends, place)
            asm("vshr.s32", gain, gain, 5)
            asm("vadd.i32", gain, gain, slope)
            asm("vmul.i32", gain, gain, place)
            asm("vshr.s32", ends, ends, 16)
            asm("vrshr.s32", gain, gain, 15)
            asm("vadd.i32", gain, gain, ends)
            asm("vmovlb.s16", gain, gain)
            signal = _loaded(asm, "signal", source)
            ratio, high = _new(asm, "ratio", "vmul.i32", signal, gain), _new(asm, "high", "vmulh.u32", signal, gain)
            asm("vshr.u32", ratio, ratio, self.op.shift)
            asm("vsli.32", ratio, high, 32 - self.op.shift)
            asm("vmin.u32", curved := asm.reuse(high, "curved"), ratio, knee)
            asm("vsub.i32", ratio, ratio, curved)
            asm("vmul.i32", curved, curved, curved)
            asm("vshr.u32", ratio, ratio, SNR_BITS - SHRUNK_BITS)
            asm("vshr.u32", curved, curved, 2 + 2 * SNR_BITS - SHRUNK_BITS)
            asm("vadd.i32", ratio, ratio, curved)
            asm.stream(STORE_WORDS, ratio, out)
        words = np.concatenate([constant << 16 | square & 0xFFFF, linear << 5])
        yield assembly_pass(asm.finish(), words)._replace(arguments=("in", "out", row_of(1)))


class VectorLogarithms(Logarithms):
    def take_logs(self) -> Pass:
        require(not self.can_saturate, "No logarithm is too large for int16.")
        asm = Function(HELIUM, "aotc_band_logs", PASS_PARAMETERS, f"The logarithms of {self.length} channels.")
        table, source, out = asm.arguments
        octave, octaves = asm.constant("octave", -1 << 16), asm.constant("octaves", 31 << 16)
        ln_2, scale = asm.constant("ln_2", LN_2 << 15), asm.constant("scale", self.op.scale << 15)
        ones, within = _filled(asm, "ones", 1), _filled(asm, "within", 511)
        if self.levels is not None:
            asm("add", levels := asm.take("levels"), table, self.segments.nbytes)
            last = _filled(asm, "last", len(self.levels) - 1)
        with hardware_loop(asm, self.length, masked_lanes=_LANES):
            log = _loaded(asm, "log", source)
            asm("vshl.i32", log, log, self.op.shift)
            asm("vmax.u32", log, log, ones)
            zeros = _new(asm, "zeros", "vclz.i32", log)
            asm("vshl.u32", log, log, zeros)
            asm("vshl.i32", log, log, 1)
            place = _new(asm, "place", "vshr.u32", log, 25)
            segment = _new(asm, "segment", _GATHER, indexed(table, place, "uxtw #2"))
            asm("vshr.u32", log, log, 16)
            asm("vand", place, log, within)
            asm("vmla.s32", log, zeros, octave)
            asm("vmullb.s16", place, place, segment)
            for term in (segment, place):
                asm("vshr.s32", term, term, 16)
                asm("vadd.i32", log, log, term)
            asm("vadd.i32", log, log, octaves)
            for factor in (ln_2, scale):
                asm("vqrdmulh.s32", log, log, factor)
            if self.levels is None:
                asm.stream(STORES[2][_LANES], log, out)
            else:
                asm("vmin.u32", log, log, last)
                asm("vldrb.u32.gather", place, at(levels, log))
                asm.stream(STORES[1][_LANES], place, out)
        return assembly_pass(asm.finish())


TILES = frame_tiles(HELIUM, VectorRoots, VectorNoise, VectorGains, VectorLogarithms)
