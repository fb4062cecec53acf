"""One-layer graphs of the operators from bands to features and around frames, and numbers that are hard on them."""

import numpy as np

from aotc.ir import DType, GraphBuilder, Tensor, TensorType
from aotc.ops.conversion import Cast
from aotc.ops.plain import Arithmetic, Minimum, Operation
from aotc.ops.signal.framing import Frame, OverlapAdd
from aotc.ops.signal.logarithm import BandLog
from aotc.ops.signal.noise import GAIN_TABLE_LENGTH, Pcan, SubtractNoise
from aotc.ops.signal.square_root import BandRoot
from aotc.ops.signal.window import ApplyWindow


def of_every_length(rng, shape, dtype):
    """Unsigned numbers with any number of bits, and now and then all of them set."""
    most = np.iinfo(dtype).max
    full = np.where(rng.random(shape) < 0.1, np.array(most, dtype), rng.integers(most, size=shape, dtype=dtype))
    return full >> rng.integers(8 * full.itemsize, size=shape, dtype=dtype, endpoint=True)


def hard_squares(rng, count):
    """Both sides of the edges at which a rounded root changes or saturates."""
    roots = [0, 1, 0xFFFE, 0xFFFF, 0x10000, 0xFFFFFFFE, 0xFFFFFFFF, *of_every_length(rng, count, "uint32").tolist()]
    edges = [root * root + root + beyond for root in roots for beyond in (0, 1)]
    return np.array([*edges, *((1 << bits) - less for bits in range(64) for less in (0, 1)), 2**64 - 1], np.uint64)


def random_gains(rng):
    return rng.integers(-32768, 32767, GAIN_TABLE_LENGTH, np.int16, endpoint=True) >> rng.integers(8, dtype=np.int16)


def random_subtraction(rng):
    """Half are as in real front ends, and the others wrap around."""
    bits, is_wild = int(rng.integers(1, 31)), rng.random() < 0.5
    even, odd, floor, *retention = rng.integers(1 << 31 if is_wild else 1 << bits, size=5).tolist()
    return SubtractNoise(
        smoothing=(even, odd),
        retention=tuple(retention) if is_wild else ((1 << bits) - even, (1 << bits) - odd),
        floor=floor,
        fraction_bits=bits,
        extra_bits=int(rng.integers(32 if is_wild else 12)),
        clamping=bool(rng.integers(2)),
    )


def as_bytes(builder, logs, divisor):
    """As a front end's file spells it."""
    x = builder.add(Cast(dtype=DType.INT32), logs)
    steps = [
        (Arithmetic(operation=Operation.MUL), 256),
        (Arithmetic(operation=Operation.DIV), divisor),
        (Minimum(), 255),
    ]
    for op, number in steps:
        x = builder.add(op, x, Tensor.constant("number", np.int32(number)))
    return builder.add(Cast(dtype=DType.UINT8), x)


def layer(op, *operands):
    """An operand is a constant array, or the shape and the type of an input."""
    builder = GraphBuilder()
    tensors = [
        Tensor.constant("gains", each)
        if isinstance(each, np.ndarray)
        else builder.input(f"x{index}", TensorType(*each))
        for index, each in enumerate(operands)
    ]
    return builder.finish({f"y{index}": y for index, y in enumerate(builder.add_node(op, tensors).outputs)})


def band_layers():
    rng = np.random.default_rng(0)
    for channels, scale, shift in [(40, 64, 3), (7, 1600, 0), (1, 2**31 - 1, 31), (18, 2900, 9)]:
        bands = ((2, 3, channels), DType.UINT32)
        yield layer(BandRoot(), ((3, channels), DType.UINT64), ((3, 1), DType.INT32))
        yield layer(random_subtraction(rng), bands, ((2, 1, channels), DType.UINT32))
        gains = ((GAIN_TABLE_LENGTH,), DType.INT16) if channels == 7 else random_gains(rng)
        yield layer(Pcan(shift=2 * shift), bands, bands, gains)
        yield layer(BandLog(scale=scale, shift=shift), bands)


def framed_windows():
    rng = np.random.default_rng(0)
    for shape, length, step in [((1, 800), 480, 160), ((2, 40), 13, 6), ((30,), 4, 10)]:
        builder = GraphBuilder()
        frames = builder.add(Frame(length=length, step=step), builder.input("x", TensorType(shape, DType.INT16)))
        weights = Tensor.constant("weights", rng.integers(4097, size=length, dtype=np.int16))
        yield builder.finish({"y": builder.add(ApplyWindow(shift=12), frames, weights)})


def framing_layers():
    for dtype, length, step in [(DType.INT16, 12, 4), (DType.INT16, 7, 5), (DType.FLOAT32, 8, 4), (DType.INT16, 9, 1)]:
        yield layer(OverlapAdd(step=step), ((2, 3, length), dtype), ((2, length - step), dtype))
        yield layer(Frame(length=length, step=step), ((2, 30), dtype))
    for shape, length, step in [((31,), 3, 7), ((2, 3, 16), 4, 4), ((1, 16), 16, 2), ((2, 9), 1, 1)]:
        yield layer(Frame(length=length, step=step), (shape, DType.INT16))
