import numpy as np
import pytest

from aotc.compiler.pipeline import build
from aotc.ir import DType, GraphBuilder, Tensor, TensorType
from aotc.kernels.catalogue import kernels_of
from aotc.kernels.portable.copy import StridedCopy
from aotc.kernels.signal import logarithm, noise, overlap_add, pcan, square_root, window
from aotc.ops.reference import evaluate
from aotc.ops.signal.logarithm import BandLog
from aotc.ops.signal.noise import Pcan
from aotc.ops.signal.square_root import BandRoot
from aotc.options import Options
from aotc.targets.helium import bands as vector_bands
from tests.support import bands
from tests.support.kernel_tester import check_kernels
from tests.support.running import array_of, run_emitted


def test_portable_kernels():
    kernels = [each for module in (square_root, noise, pcan, logarithm, overlap_add) for each in kernels_of(module)]
    check_kernels([*kernels, StridedCopy], "host", [*bands.band_layers(), *bands.framing_layers()], cflags="-O1")


def test_helium_tiles():
    check_kernels(kernels_of(vector_bands), "cortex-m55", list(bands.band_layers()))


def test_a_window_reads_frames_in_place():
    assert len(check_kernels([window.Taper], "host", list(bands.framed_windows()))) == 3


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_numbers_of_every_length(target):
    """Uniform words, which the tester draws, are nearly all large."""
    rng, builder = np.random.default_rng(0), GraphBuilder()
    squares = np.sort(np.append(bands.hard_squares(rng, 1500), np.arange(300, dtype=np.uint64)))
    squares = np.resize(squares, (1, 33, 105))
    words = [bands.of_every_length(rng, squares.shape, "uint32") for _ in range(2)]
    inputs = [squares, np.arange(33, dtype=np.int32).reshape(1, -1, 1) // 31, *words, words[1][:, :1]]
    wide, bits, x, estimates, start = (
        builder.input(f"x{index}", TensorType(each.shape, DType(each.dtype.name))) for index, each in enumerate(inputs)
    )
    results = [
        builder.add(BandRoot(), wide, bits),
        builder.add(Pcan(shift=6), x, estimates, Tensor.constant("gains", bands.random_gains(rng))),
        builder.add(BandLog(scale=1400), x),
        bands.as_bytes(builder, builder.add(BandLog(scale=64, shift=3), x), 666),
    ]
    for _ in range(4):
        results += builder.add_node(bands.random_subtraction(rng), [x, start]).outputs
    graph = builder.finish({f"y{index}": y for index, y in enumerate(results)})
    built = build(graph, Options(target=target, name="net"))
    assert len(built.program.lowered.choices) == 8, "the bytes come from the logarithm's table"
    (outputs,) = run_emitted(built.fit.emitter, [inputs]).outputs
    for raw, y, wanted in zip(outputs, results, evaluate(graph, inputs), strict=True):
        np.testing.assert_array_equal(array_of(raw, y), wanted, y.name)
