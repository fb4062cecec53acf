import pytest

from aotc.ir import DType
from aotc.kernels.catalogue import kernels_of
from aotc.kernels.signal import auto_scale, energy, fft, filter_bank, window
from tests.support import spectra
from tests.support.kernel_tester import check_kernels


@pytest.mark.parametrize("target", ["host", "cortex-m0plus"])
def test_the_steps_around_a_transform(target):
    graphs = spectra.steps()
    check_kernels(
        [each for module in (window, auto_scale, energy, filter_bank) for each in kernels_of(module)], target, graphs
    )


@pytest.mark.parametrize(("dtype", "lengths"), [(DType.INT16, (4, 120)), (DType.INT32, (60,)), (DType.FLOAT32, (200,))])
def test_transforms(dtype, lengths):
    check_kernels(kernels_of(fft), "host", list(spectra.transforms(dtype, lengths)))
