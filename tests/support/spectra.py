"""One-layer graphs of the operators from a frame to its bands, and frames that are hard on them."""

import itertools
from dataclasses import replace

import numpy as np

from aotc.ir import DType, GraphBuilder, Tensor, TensorType
from aotc.ops.matmul import MatMul
from aotc.ops.movement import Concat, Pad, Reshape, Transpose
from aotc.ops.plain import Arithmetic, Function, Operation, Unary
from aotc.ops.reduction import Sum
from aotc.ops.signal.auto_scale import FftAutoScale
from aotc.ops.signal.energy import Energy
from aotc.ops.signal.fft import Irfft, Rfft, is_fft_length, parts_of
from aotc.ops.signal.filter_bank import FilterBank
from aotc.ops.signal.window import ApplyWindow


def hard_frames(rng, shape, dtype):
    """Noise at full scale and below it, silence, and the extremes, which make sums wrap around."""
    if dtype == "float32":
        return [rng.normal(size=shape).astype(dtype), np.zeros(shape, dtype)]
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    noise = rng.integers(low, high, shape, dtype, endpoint=True)
    spiked = np.where(rng.random(shape) < 0.2, low, noise >> 6)
    extremes = [rng.choice([low, high], shape) for _ in range(4)] + [np.full(shape, each) for each in (low, 0, high)]
    return [each.astype(dtype) for each in (noise, noise >> 3, noise >> 13, spiked, *extremes)]


def layer(op, shape, dtype, *constants):
    builder = GraphBuilder()
    x = builder.input("x", TensorType(shape, dtype))
    node = builder.add_node(op, [x, *(Tensor.constant("weights", each) for each in constants)])
    return builder.finish({f"y{index}": y for index, y in enumerate(node.outputs)})


def windows():
    rng = np.random.default_rng(0)
    for length, shift, most in [
        (480, 12, 4096),
        (37, 12, 32767),
        (64, 15, 32767),
        (18, 0, 3),
        (50, 20, 32767),
        (3, 14, 9),
    ]:
        weights = rng.integers(0 if most == 4096 else -most - 1, most, length, np.int16, endpoint=True)
        yield layer(ApplyWindow(shift=shift), (3, length), DType.INT16, weights)


def auto_scales():
    for length in (480, 37, 22, 1):
        for microfrontend in (False, True):
            yield layer(FftAutoScale(microfrontend=microfrontend), (3, length), DType.INT16)


def transforms(dtype, lengths):
    for length in lengths:
        yield layer(Rfft(length=length), (2, length), dtype)
        yield layer(Rfft(length=length), (2, length * 5 // 8 | 1), dtype)
        yield layer(Irfft(), (2, length + 2), dtype)


def energies():
    for bins, start, end in [(257, 5, 241), (33, 0, 33), (20, 3, 18), (2, 1, 2)]:
        yield layer(Energy(start=start, end=end), (3, 2 * bins), DType.INT16)
    yield layer(Energy(start=1, end=8), (3, 18), DType.FLOAT32)


def band_weights(rng, channels, bins, widest, low, high):
    weights = np.zeros((channels, bins), np.int16)
    for band in weights[1:]:
        width = rng.integers(1, widest, endpoint=True)
        first = rng.integers(bins - width, endpoint=True)
        band[first : first + width] = rng.integers(low, high, width, endpoint=True)
    return weights


def filter_banks():
    rng = np.random.default_rng(0)
    for channels, bins, widest, low, high in [(40, 257, 24, 0, 4096), (7, 33, 33, -32768, 32767), (3, 2, 2, 0, 9)]:
        yield layer(FilterBank(), (3, bins), DType.UINT32, band_weights(rng, channels, bins, widest, low, high))
    yield layer(FilterBank(), (3, 33), DType.FLOAT32, np.float32(band_weights(rng, 9, 33, 12, -99, 99) / 99))


def steps():
    """All but the transforms."""
    return [*windows(), *auto_scales(), *energies(), *filter_banks()]


def bands_of(builder, rng, x):
    """From frames of int16 to their bands, with a window that may leave them quiet."""
    samples, shift = x.shape[-1], int(rng.choice([12, 12, 15, 18]))
    window = Tensor.constant("window", rng.integers(0, rng.choice([5, 300, 4097, 32768]), samples, np.int16))
    tapered = builder.add(ApplyWindow(shift=shift), x, window)
    scaled, _ = builder.add_node(FftAutoScale(microfrontend=bool(rng.integers(2))), [tapered]).outputs
    bins = (length := length_for(rng, samples)) // 2 + 1
    start, end = sorted(rng.choice(bins + 1, 2, replace=False).tolist())
    energies = builder.add(Energy(start=start, end=end), builder.add(Rfft(length=length), scaled))
    weights = band_weights(rng, int(rng.integers(2, 12)), bins, min(bins, 20), rng.choice([0, 0, 0, -4096]), 4096)
    return builder.add(FilterBank(), energies, Tensor.constant("weights", weights))


def length_for(rng, samples):
    """Of a transform that holds so many: mostly a power of two."""
    if rng.random() < 0.7:
        return max(4, 1 << (samples - 1).bit_length()) << int(rng.integers(3))
    return next(filter(is_fft_length, itertools.count(samples)))


def padded_transform(builder, x, length=64):
    padding = (*[(0, 0)] * (x.type.rank - 1), (0, length - x.shape[-1]))
    return builder.add(Rfft(length=length), builder.add(Pad(padding=padding), x))


def squares_of_slices(builder, x, starts=(0, 1), bins=None):
    even, _ = parts_of(x.type)
    shape = (*even.shape[:-1], bins or even.shape[-1])
    parts = (builder.add(replace(even, starts=(*even.starts[:-1], start), shape=shape), x) for start in starts)
    squares = [builder.add(Unary(function=Function.SQUARE), each) for each in parts]
    return builder.add(Arithmetic(operation=Operation.ADD), *squares)


def sums_of_pairs(builder, x):
    pairs = builder.add(Reshape(shape=(*x.shape[:-1], x.shape[-1] // 2, 2)), x)
    return builder.add(Sum(axes=(-1,)), builder.add(Arithmetic(operation=Operation.MUL), pairs, pairs))


def squared_magnitudes(builder, x):
    magnitudes = builder.add(Unary(function=Function.SQRT), sums_of_pairs(builder, x))
    return builder.add(Unary(function=Function.SQUARE), magnitudes)


def sums_of_stacked_parts(builder, x):
    parts = [builder.add(Reshape(shape=(*op.shape, 1)), builder.add(op, x)) for op in parts_of(x.type)]
    pairs = builder.add(Concat(), *parts)
    return builder.add(Sum(axes=(-1,)), builder.add(Unary(function=Function.SQUARE), pairs))


POWERS = [squares_of_slices, sums_of_stacked_parts, sums_of_pairs, squared_magnitudes]


def mel(builder, x, weights, from_the_left):
    """Of `[batch, frames, bins]`. From the left is as in librosa, where the bins come before the frames."""
    if not from_the_left:
        return builder.add(MatMul(), x, Tensor.constant("mel", weights.T.copy()))
    swap = Transpose(permutation=(0, 2, 1))
    return builder.add(swap, builder.add(MatMul(), Tensor.constant("mel", weights), builder.add(swap, x)))
