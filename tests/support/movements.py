"""Generated instances of every operator that the strided-copy kernels compute."""

from aotc.ir import DType, Quant, TensorType
from aotc.ops.indexing import DepthToSpace, Gather, Mirror, MirrorPad, Repeat, SpaceToDepth, Tile
from aotc.ops.movement import Concat, Pad, Reshape, Slice, Transpose

KINDS = "pad mirror_pad slice transpose tile repeat depth_to_space space_to_depth concat gather reshape".split()  # noqa: SIM905


def random_movement(kind, rng, dtype=DType.INT8, shape=None):
    """An operator, and the types of its operands. Those that suit any shape are made for `shape`, if it is given."""

    def numbers(low, high, count):
        return tuple(rng.integers(low, high, count, endpoint=True).tolist())

    def tensor(shape):
        return TensorType(tuple(shape), dtype, Quant.per_tensor(0.5, 5) if dtype.is_integer else None)

    rank, block = len(shape) if shape else numbers(1, 5, 1)[0], numbers(1, 3, 1)[0]
    shape, axis = shape or numbers(1, 5, rank), numbers(-rank, rank - 1, 1)[0]
    padding = tuple(numbers(0, 2, 2) if rng.random() < 0.6 else (0, 0) for _ in shape)
    batch, height, width, channels = numbers(1, 3, 4)
    match kind:
        case "pad":
            return Pad(padding=padding, value=rng.choice([None, 1])), [tensor(shape)]
        case "mirror_pad":
            return MirrorPad(padding=padding, mode=list(Mirror)[rng.integers(3)]), [tensor(shape)]
        case "slice":
            picks = [range(n)[rng.integers(n) :: rng.choice([1, 1, 2, -1, -2])] for n in shape]
            starts, steps = tuple(int(pick.start) for pick in picks), tuple(int(pick.step) for pick in picks)
            return Slice(starts=starts, shape=tuple(map(len, picks)), steps=steps), [tensor(shape)]
        case "transpose":
            return Transpose(permutation=tuple(rng.permutation(rank).tolist())), [tensor(shape)]
        case "tile" | "repeat":
            return (Tile if kind == "tile" else Repeat)(repeats=numbers(1, 2, rank)), [tensor(shape)]
        case "depth_to_space":
            return DepthToSpace(block=block), [tensor((batch, height, width, channels * block**2))]
        case "space_to_depth":
            return SpaceToDepth(block=block), [tensor((batch, height * block, width * block, channels))]
        case "concat":
            axis %= rank
            return Concat(axis=axis), [tensor((*shape[:axis], n, *shape[axis + 1 :])) for n in numbers(1, 4, block)]
        case "gather":
            index_type = [DType.INT16, DType.INT32, DType.INT64][rng.integers(3)]
            return Gather(axis=axis), [tensor(shape), TensorType(numbers(1, 3, block - 1), index_type)]
    return Reshape(shape=tuple(rng.permutation(shape).tolist())), [tensor(shape)]
