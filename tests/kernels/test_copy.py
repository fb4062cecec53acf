import numpy as np
import pytest

from aotc.ir import DType, GraphBuilder, Quant, Tensor, TensorType
from aotc.kernels.portable.copy import ChosenChannels, StridedCopy, Take
from aotc.ops.indexing import Gather, MirrorPad, Repeat, Tile
from aotc.ops.movement import Concat, Pad, Slice, Transpose
from tests.support.kernel_tester import check_kernels
from tests.support.movements import KINDS, random_movement
from tests.support.passes import graph_of
from tests.support.running import assert_compiles_exactly


def movements(seed, count):
    """Some operands of those that have several are constants."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        dtype = [DType.INT8, DType.INT8, DType.INT16, DType.FLOAT32, DType.INT64][rng.integers(5)]
        (op, types), builder = random_movement(KINDS[index % len(KINDS)], rng, dtype), GraphBuilder()
        varying = rng.integers(len(types))
        operands = [
            builder.input(f"x{position}", type)
            if position == varying or rng.random() < 0.6
            else Tensor("constant", type, rng.integers(-6, 6, type.shape).astype(type.dtype.numpy))
            for position, type in enumerate(types)
        ]
        yield builder.finish({"y": builder.add(op, *operands)})


@pytest.mark.parametrize(("target", "count"), [("host", 132), ("cortex-m0plus", 44)])
def test_copies(target, count):
    kernels = check_kernels([StridedCopy, Take], target, list(movements(count, count)), cases_per_kernel=count)
    assert len(kernels) == count


@pytest.mark.parametrize("target", ["host", "cortex-m0plus"])
def test_chosen_channels(target):
    def gather(shape, chosen, dtype):
        builder, indices = GraphBuilder(), np.random.default_rng(0).integers(-shape[-1] - 2, shape[-1] + 2, chosen)
        x = builder.input("x", TensorType(shape, dtype))
        return builder.finish({"y": builder.add(Gather(axis=-1), x, Tensor.constant("indices", indices))})

    shapes = [((1, 3, 5, 8), 8), ((1, 2, 3, 70), 60), ((1, 4, 1), (2, 3)), ((3, 7), 1)]
    graphs = [gather(*each, dtype) for each in shapes for dtype in (DType.INT8, DType.FLOAT32)]
    assert len(check_kernels([ChosenChannels], target, graphs)) == len(graphs)


def test_chains_of_copies_under_the_planner():
    """Mirrors, reversals and tiles read rows out of order, and padding reads none."""
    rng, builder, outputs = np.random.default_rng(0), GraphBuilder(), {}
    for chain in range(6):
        x = builder.input(f"x{chain}", TensorType((1, 6, 4, 4), DType.INT8, Quant.per_tensor(0.1, 3)))
        for _ in range(4):
            height = x.shape[1]
            choices = [
                Pad(padding=((0, 0), (2, 3), (0, 0), (0, 0))),
                MirrorPad(padding=((0, 0), (2, 2), (0, 0), (0, 0))),
                Slice(starts=(0, height - 1, 0, 0), shape=(1, (height + 1) // 2, *x.shape[2:]), steps=(1, -2, 1, 1)),
                Tile(repeats=(1, 2, 1, 1)),
                Repeat(repeats=(1, 2, 1, 1)),
                Transpose(permutation=(0, 2, 1, 3)),
                Concat(axis=1),
            ]
            op = choices[rng.integers(len(choices))]
            x = builder.add(op, *[x] * (2 if isinstance(op, Concat) else 1))
        outputs[f"y{chain}"] = builder.add(Slice(starts=(0, 0, 0, 1), shape=(*x.shape[:3], 1)), x)
    assert_compiles_exactly(builder.finish(outputs))


def test_the_rows_of_a_long_transposed_batch_need_no_table():
    built = assert_compiles_exactly(
        graph_of("input %x: int8[3,300,4]  %y = transpose(%x, permutation=(1, 0, 2))  output %y")
    )
    assert "table0" not in built.files["net.c"]
