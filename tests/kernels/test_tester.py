"""The shared tester must itself catch kernels that break the contract."""

from dataclasses import replace
from functools import partial

import pytest

from aotc.kernels.elementwise.portable.add import PortableAdd
from aotc.kernels.pool.portable import WindowPool
from tests.support import graphs
from tests.support.kernel_tester import check_kernels


class Overrunning(PortableAdd):
    def emit(self):
        call = super().emit()
        return replace(call, parameters=replace(call.parameters, row_length=call.parameters.row_length + 1))


class Hasty(WindowPool):
    """Computes its band backwards, but still claims a lead of 0."""

    def emit(self):
        call = super().emit()
        source = call.function.source.replace("int y = first; y < end; y++", "int y = end - 1; y >= first; y--")
        assert source != call.function.source
        return replace(call, function=replace(call.function, source=source))


@pytest.mark.parametrize(
    ("kernel", "maker", "symptom"),
    [(Overrunning, graphs.add_layer, "guard bytes"), (Hasty, graphs.pool_layer, "Hasty")],
)
def test_a_faulty_kernel_is_caught(kernel, maker, symptom):
    check = partial(check_kernels, [kernel], "host", graphs.layers(1, 30, [maker]), cflags="-O0")
    with pytest.raises(AssertionError, match=symptom):
        check()
