"""From each frontend, a recurrent layer has the same layers and kernels for 1,000 steps as for 10."""

from pathlib import Path

import onnx
import pytest

from aotc.compiler.pipeline import build
from aotc.options import Options
from tests.support.onnx_models import Net
from tests.support.pytorch_archives import ARCHIVES, PROGRAM, rezipped

_RING_CODE_BYTES, _RING_TABLE_BYTES = 900, 2048  # to go through repeats and rings, however many rows take those


def keras(steps, folder):
    return Path(__file__).parent / f"tflite/loops/keras3_lstm_{steps}.tflite"


def pytorch(steps, folder):
    def lengthen(files):
        files[PROGRAM] = files[PROGRAM].replace(b'"as_int": 13}', b'"as_int": %d}' % steps)

    (path := folder / "m.pt2").write_bytes(rezipped((ARCHIVES / "projected.pt2").read_bytes(), lengthen))
    return path


def onnx_layer(code, gates, **attributes):
    def export(steps, folder):
        net = Net()
        weights = net.floats(1, gates * 8, 3), net.floats(1, gates * 8, 8)
        _, last = net.node(code, net.input(steps, 1, 3), *weights, hidden_size=8, outputs=2, **attributes)
        onnx.save(net.model(last), path := folder / "m.onnx")
        return path

    return export


@pytest.mark.parametrize(
    "export",
    [keras, pytorch, onnx_layer("LSTM", 4), onnx_layer("GRU", 3), onnx_layer("RNN", 1)],
    ids=["Keras", "PyTorch", "ONNX LSTM", "ONNX GRU", "ONNX RNN"],
)
def test_only_the_input_grows_with_the_steps(export, tmp_path):
    short, long = (build(export(steps, tmp_path), Options(target="cortex-m4", name="net")) for steps in (10, 1000))
    assert {node.op.steps for node in long.program.graph.nodes if node.op.bodies} == {1000}
    for stage, graph in long.history.items():  # so the compiler has no more to do either
        assert len([*graph.walk()]) == len([*short.history[stage].walk()])
    before, after = short.signature.memory, long.signature.memory
    assert after.code_estimate <= before.code_estimate + _RING_CODE_BYTES
    assert after.constants <= before.constants + _RING_TABLE_BYTES
    assert len(long.files["net.c"]) < 1.05 * len(short.files["net.c"])
    assert after.arena < 1.25 * long.graph.inputs[0].type.nbytes
