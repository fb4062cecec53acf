import numpy as np
import pytest

from aotc.errors import InputError
from tests.support.onnx_models import Net


@pytest.mark.parametrize("onesided", [0, 1])
@pytest.mark.parametrize(
    ("shape", "length", "has_window"),
    [((2, 100, 1), 32, True), ((1, 90), 20, False), ((2, 50), 21, True), ((1, 40), 14, False)],
)
def test_stft(shape, length, has_window, onesided):
    net = Net()
    window = net.floats(length) if has_window else ""
    net.check(net.node("STFT", net.input(*shape), np.int64(7), window, np.int64(length), onesided=onesided))


@pytest.mark.parametrize("onesided", [0, 1])
@pytest.mark.parametrize(("axis", "length"), [(1, ""), (2, np.int64(16)), (-2, np.int64(8))])
@pytest.mark.parametrize("opset", [17, 20])
def test_dft(opset, axis, length, onesided):
    net = Net(opset=opset)
    inputs, attributes = ([np.int64(axis)], {}) if opset == 20 else ([], {"axis": axis})
    net.check(net.node("DFT", net.input(2, 12, 10, 1), length, *inputs, onesided=onesided, **attributes))


@pytest.mark.parametrize(
    ("shape", "attributes", "message"),
    [((1, 8, 2), {}, "real signal"), ((1, 8, 1), {"inverse": 1}, "inverse"), ((1, 514, 1), {}, "no prime factor but")],
)
def test_refusals(shape, attributes, message):
    net = Net()
    with pytest.raises(InputError, match=message):
        net.graph(net.node("DFT", net.input(*shape), **attributes))
