import numpy as np
import pytest

from aotc.ir import DType, GraphBuilder, TensorType
from aotc.kernels.catalogue import kernels_of
from aotc.targets.armv7em import fft as paired_fft
from aotc.targets.armv7em import spectra as paired_steps
from aotc.targets.helium import fft as vector_fft
from aotc.targets.helium import spectra as vector_steps
from aotc.targets.helium_float import fft as float_fft
from tests.support import spectra
from tests.support.kernel_tester import check_kernels
from tests.support.running import assert_compiles_exactly


@pytest.mark.parametrize(("module", "target"), [(paired_steps, "cortex-m4"), (vector_steps, "cortex-m55")])
def test_the_steps_around_a_transform(module, target):
    check_kernels(kernels_of(module), target, spectra.steps())


@pytest.mark.parametrize(
    ("module", "target", "dtype", "lengths"),
    [
        (paired_fft, "cortex-m4", DType.INT16, (8, 16, 64, 2048)),
        (vector_fft, "cortex-m55", DType.INT16, (32, 64, 256, 2048)),
        (float_fft, "cortex-m55", DType.FLOAT32, (8, 24, 128, 400)),
    ],
)
def test_transforms(module, target, dtype, lengths):
    graphs = list(spectra.transforms(dtype, lengths))
    assert len(check_kernels(kernels_of(module), target, graphs, cases_per_kernel=len(graphs))) == len(graphs)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_from_quiet_frames_to_bands(target):
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    frames = [builder.input(f"x{length}", TensorType((2, length), DType.INT16)) for length in (480, 77, 30, 120)]
    assert_compiles_exactly(builder.finish({f"y{x.name}": spectra.bands_of(builder, rng, x) for x in frames}), target)
