import pytest

from aotc.kernels.catalogue import kernels_of
from aotc.kernels.portable.copy import StridedCopy
from aotc.kernels.signal import logarithm, noise, overlap_add, pcan, square_root
from tests.support.bands import band_layers, framing_layers
from tests.support.kernel_tester import check_kernels


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_bands_and_frames(target):
    kernels = [each for module in (square_root, noise, pcan, logarithm, overlap_add) for each in kernels_of(module)]
    check_kernels([*kernels, StridedCopy], target, [*band_layers(), *framing_layers()])
