import numpy as np
import pytest

from aotc import Options
from aotc.asm.tuning.cortex import CORTEX_M7
from aotc.compiler.pipeline import build
from aotc.kernels.catalogue import kernels_of
from aotc.kernels.contract import NotApplicableError
from aotc.kernels.requantize.rungs import Rung
from aotc.ops.reference import Reference
from aotc.targets.armv7em import chain
from tests.support.graphs import Network
from tests.support.kernel_tester import check_kernels, job_of
from tests.support.passes import graph_of
from tests.support.running import run_emitted

TARGET = "cortex-m4"
FOURS, FIVES, STRIPS, SEQUENCE = kernels_of(chain)
# The input, the filters, the window, and the stride and the dilation along the row.
IMAGES = [
    ((5, 8, 16), 8, (3, 3), 1, 1),
    ((7, 19, 12), 10, (3, 3), 2, 1),
    ((9, 23, 3), 18, (3, 3), 1, 1),
    ((6, 13, 23), 6, (2, 5), 2, 1),
    ((4, 21, 10), 12, (3, 3), 1, 2),
    ((12, 42, 2), 16, (4, 7), 3, 1),
    ((3, 9, 70), 6, (3, 2), 1, 1),
    ((14, 30, 1), 20, (2, 2), 1, 1),
]
POINTWISE = [((7, 13, 28), 30, (1, 1), 2, 1), ((9, 5, 32), 24, (1, 1), 1, 1), ((3, 3, 188), 22, (1, 1), 1, 1)]
SEQUENCES = [((43, 1, 16), 16, (3, 1), 1, 1), ((150, 1, 7), 14, (5, 1), 2, 1), ((37, 1, 40), 8, (4, 1), 1, 1)]


def convolutions(sizes, rounds=2):
    for seed, (shape, filters, kernel, stride, dilation) in enumerate(sizes * rounds):
        net, is_sequence = Network(np.random.default_rng(seed)), shape[1] == 1
        strides, groups = (stride, 1) if is_sequence else (1, stride), 1 + (seed % 5 == 4 and not is_sequence)
        x = net.input((1, *shape[:2], shape[2] * groups))
        choices = {"gain": 1, "weight_zero_point": (0, -37, 0, 0, 90)[seed % 5]}
        yield net.finish(net.conv(x, filters * groups, kernel, strides, (1, dilation), "same", groups, **choices))


def shapes(kernels):
    return [kernel.micro.shape for kernel in kernels]


def test_overlapping_windows_equal_the_reference():
    kernels = check_kernels([STRIPS], TARGET, list(convolutions(IMAGES)), cases_per_kernel=16)
    found = shapes(kernels)
    assert {(each.block.taps, each.block.stride) for each in found} == {(3, 1), (3, 2), (5, 2), (7, 3), (2, 1)}
    assert {(bool(each.ahead), bool(each.round)) for each in found} == {(0, 1), (1, 0), (1, 1)}
    assert {each.linked for each in found} == {1, 2}
    assert {each.has_offsets for each in found} == {False, True}
    assert {each.epilogue.rung for each in found} >= {Rung.FIXED_LINE, Rung.TWICE_AWAY}
    assert {kernel.windows.geometry.out_width % 4 for kernel in kernels} == {0, 1, 2, 3}
    assert {len(kernel.windows.passes) for kernel in kernels} == {1, 2}


def test_listed_pixels_equal_the_reference():
    kernels = check_kernels([FOURS, FIVES], TARGET, list(convolutions(POINTWISE + IMAGES[1:4], 1)))
    assert {(each.block.pixels, each.has_offsets) for each in shapes(kernels)} == {(4, 0), (4, 1), (5, 0), (5, 1)}
    assert {kernel.windows.strip is None for kernel in kernels} == {False, True}
    assert {(bool(each.ahead), bool(each.round)) for each in shapes(kernels)} == {(0, 1), (1, 0), (1, 1)}


def test_sequences_equal_the_reference():
    kernels = check_kernels([SEQUENCE], TARGET, list(convolutions(SEQUENCES, 1)))
    assert {(each.block.taps, each.block.stride) for each in shapes(kernels)} == {(3, 1), (5, 2), (4, 1)}


def test_code_that_is_ordered_for_another_core_equals_the_reference():
    graphs = list(convolutions([IMAGES[1], POINTWISE[0], SEQUENCES[0]], 1))
    check_kernels(kernels_of(chain, CORTEX_M7), "cortex-m7", graphs, cases_per_kernel=2)


def heaviest(depth):
    """Each pair of filters has another two of the extreme weights throughout."""
    weights = np.repeat([-128, -128, -128, 127, 127, -128, 127, 127], depth * 9).tolist()
    return graph_of(f"""input %x: int8[1,4,33,{depth}] {{scale=0.1}}
        const %w: int8[8,3,3,{depth}] {{scale=0.01}} = {weights}
        %y = conv2d(%x, %w, strides=(1, 2)) | requantize(scale=66.1)  output %y""")


def test_sums_may_fill_their_24_bits():
    graph = heaviest(56)
    built = build(graph, Options(target=TARGET, name="net", optimize="speed"))
    assert "net_chain_4x3" in built.files["net.c"]
    # Windows that are all low, all high, and each of those beside the other.
    columns = [np.resize(np.repeat(run, 3), 33) for run in ([-128], [127], [-128, 127], [127, 127, -128])]
    inputs = [[np.broadcast_to(each[:, None], graph.inputs[0].shape).astype(np.int8)] for each in columns]
    for case, (output,) in zip(inputs, run_emitted(built.fit.emitter, inputs).outputs, strict=True):
        (expected,) = Reference(graph).run(case)
        assert output == expected.tobytes() and np.abs(expected.astype(int)).max() > 120
    with pytest.raises(NotApplicableError, match="24 bits"):
        STRIPS(job_of(heaviest(57)))
