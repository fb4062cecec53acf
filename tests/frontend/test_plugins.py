import sys
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

from aotc import InputError, Options
from aotc import builder as b
from aotc.compiler.pipeline import import_model
from aotc.frontend import plugins
from aotc.frontend.onnx import layer as onnx_layer
from aotc.frontend.text import format_graph, parse
from aotc.frontend.tflite import layer as tflite_layer
from aotc.ir import op as op_registry
from aotc.ops.fused import stages_of
from aotc.ops.reference import evaluate
from aotc.ops.window import Layout
from aotc.passes.layout import convert_layout
from aotc.plugin import CustomOp
from tests.support.commands import aotc_command
from tests.support.onnx_models import Net, run_onnx
from tests.support.running import assert_compiles_exactly
from tests.support.tflite_models import TfliteModel

EXAMPLE = Path(__file__).parents[2] / "examples" / "resampler"
RESAMPLER = {"plugin": EXAMPLE / "resampler.py"}
HEADER = """
from dataclasses import dataclass
import numpy as np
from aotc.plugin import *

@dataclass(frozen=True, kw_only=True)
"""
ROLL = """class Roll(CustomOp):
    name = "roll"
    onnx, tflite = "test.Roll", "Roll"
    nhwc_inputs, nhwc_outputs = ("x",), (0,)
    by: int

    def infer(self, x):
        return x

    def reference(self, x):
        return np.roll(x.data, self.by, -1)

    def scratch_bytes(self, x):
        return 1

    def c_arguments(self, x):
        return x.elements, x.shape[-1], float(self.by)

    c_function = "roll_channels"
"""
ROLL_IN_C = """#include <stdint.h>
void roll_channels(const int8_t *x, int8_t *y, int32_t count, int32_t channels, float by, void *scratch)
{
    *(char *)scratch = 0;
    for (int i = 0; i < count; i++) y[i - i % channels + (i + (int)by) % channels] = x[i];
}
"""


@pytest.fixture(autouse=True)
def forget_plugins():
    registries = [op_registry._operators, onnx_layer._converters, tflite_layer._converters]
    from aotc.frontend import onnx, tflite  # noqa: F401  (so that their own converters are among those kept)

    saved = [dict(each) for each in registries]
    yield
    for registry, contents in zip(registries, saved, strict=True):
        registry.clear()
        registry.update(contents)


@pytest.fixture
def write(tmp_path):
    def write(name, contents):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return tmp_path / name

    return write


def first_stages(graph):
    return [stages_of(node.op)[0].name for node in graph.nodes]


def test_only_the_resamplers_data_changes_layout():
    everything = {"input_layout": "nhwc", "output_layout": "nhwc", "input_type": "int8", "output_type": "int8"}
    built = assert_compiles_exactly(EXAMPLE / "model.onnx", "cortex-m4", RESAMPLER | everything)
    assert [str(tensor.type) for tensor in built.graph.inputs] == ["int8[1,8,10,3]", "int8[1,6,5,2]"]
    assert str(built.graph.outputs["samples"].type) == "int8[1,6,5,4]"
    assert first_stages(built.program.graph) == ["conv2d", "resampler"]
    back = convert_layout(convert_layout(built.graph), Layout.NCHW)
    assert [node.inputs[0].shape for node in back.nodes if node.op.name == "resampler"] == [(1, 4, 8, 10)]


def test_the_resampler_agrees_with_grid_sample(write):
    net = Net()
    data, warp = net.image(), net.qdq(net.input(data=net.rng.uniform(-1, 7, (1, 9, 8, 2)).astype(np.float32)))
    grid = net.node("Sub", net.node("Mul", warp, [2 / 5, 2 / 6]), 1.0)
    oracle = net.node("Transpose", net.node("GridSample", data, grid, align_corners=1), perm=[0, 2, 3, 1])
    (want,), parameters = run_onnx(net.model(oracle), net.feeds), net.parameters(oracle)
    y = net.node(
        "DequantizeLinear",
        net.node("QuantizeLinear", net.node("example.Resampler", data, warp), *parameters),
        *parameters,
    )
    path = write("net.onnx", net.model(y).SerializeToString())
    built = assert_compiles_exactly(path, options=RESAMPLER)
    np.testing.assert_allclose(evaluate(built.graph, list(net.feeds.values()))[0], want, atol=1.5 * net.step)
    assert first_stages(built.program.graph).count("requantize") == 0


def test_an_existing_c_function_with_attributes_from_onnx(write):
    net = Net()
    y = net.node("MaxPool", net.node("test.Roll", net.image(), by=3), kernel_shape=[1, 1])
    plugin = f"{HEADER}{ROLL}    c_prelude = {ROLL_IN_C!r}"  # standing in for the rest of the firmware
    options = {"plugin": write("my roll.py", "\ufeff" + plugin), "input_layout": "nhwc", "output_layout": "nhwc"}
    path = write("net.onnx", net.model(y).SerializeToString())
    built = assert_compiles_exactly(path, options=options)
    (got,) = evaluate(built.graph, [net.feeds["in0"].transpose(0, 2, 3, 1)])
    np.testing.assert_allclose(got, np.roll(net.feeds["in0"], 3, 1).transpose(0, 2, 3, 1), atol=net.step)
    assert "transpose" not in first_stages(built.program.graph)


def test_a_tflite_custom_code_with_its_options(write):
    model = TfliteModel()
    x = model.input((1, 2, 2, 3), scale=0.5)
    model.op("CUSTOM:Roll", [x], model.like(x, (1, 2, 2, 3)))
    model.subgraph.operators[0].customOptions = list(flexbuffers.Dumps({"by": 1, "T": 6}))
    options = Options(plugin=write("roll.py", HEADER + ROLL))
    data = np.arange(12, dtype=np.int8).reshape(1, 2, 2, 3)
    (got,) = evaluate(import_model(write("net.tflite", model.contents()), options), [data])
    np.testing.assert_array_equal(got, np.roll(data, 1, -1))
    model.subgraph.operators[0].customOptions = [1, 2, 3]
    with pytest.raises(InputError, match="not a FlexBuffers map"):
        import_model(write("net.tflite", model.contents()), options)


HALVE = """class Halve(CustomOp):
    name = "halve"
    elementwise = True

    def infer(self, x):
        return x

    def reference(self, x):
        return x.data >> 1

    c_prelude = "static int half(int x) { return x >> 1; }"
    c_template = "for (int i = 0; i < {{ x.elements }}; i++) output[i] = half(x[i]);"
"""


def test_an_installed_plugin_is_found_and_joins_the_builder(write, tmp_path, monkeypatch):
    write("halving.py", HEADER + HALVE)
    (tmp_path / "halving-1.dist-info").mkdir()
    write("halving-1.dist-info/METADATA", "Name: halving\nVersion: 1\n")
    write("halving-1.dist-info/entry_points.txt", "[aotc.plugins]\nhalving = halving\n")
    monkeypatch.syspath_prepend(tmp_path)
    plugins._load_installed.cache_clear()
    plugins.load_plugins()
    del sys.modules["halving"]
    assert b.halve([4, 9]).tolist() == [2, 4]
    outputs = [b.halve(b.halve(b.input(dtype, (3, 5), dtype, scale=1))) for dtype in ("int8", "int16")]
    built = assert_compiles_exactly(b.model(outputs))
    assert first_stages(built.program.graph).count("table") == 1


@pytest.mark.parametrize("name", ["relu", "table", "fused"])
def test_a_plugin_wins_over_a_built_in_operator_of_its_name(write, name):
    x = b.relu(b.input("x", (3, 5), scale=1))
    plugins.load_plugins([write("plugin.py", HEADER + HALVE.replace('"halve"', f'"{name}"'))])
    graph, data = b.model(getattr(b, name)(x)), np.arange(-7, 8, dtype=np.int8).reshape(3, 5)
    text = format_graph(graph)
    assert ("aotc.relu(" in text) == (name == "relu")
    for each in (graph, parse(text)):
        np.testing.assert_array_equal(evaluate(each, [data])[0], data.clip(0) >> 1)
    assert_compiles_exactly(graph)


def test_ops_shows_the_plugins_of_the_settings_file(write):
    write("roll.py", HEADER + ROLL)
    settings = write("aotc.toml", 'plugin = "roll.py"')
    for name in ("roll", "test.Roll"):
        assert "CUSTOM:Roll" in aotc_command("ops", name, "--config", settings).stdout
    assert "### roll" in aotc_command("ops", "--config", settings).stdout


def test_a_plugin_wins_an_onnx_operator_that_aotc_converts(write):
    net = Net()
    path = write("net.onnx", net.model(net.node("Abs", net.image())).SerializeToString())
    plugin = write("plugin.py", HEADER + HALVE.replace('name = "halve"', 'name, onnx = "abs", "Abs"'))
    (node,) = (node for node in import_model(path, Options(plugin=plugin)).nodes if node.op.name == "abs")
    assert isinstance(node.op, CustomOp)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import nothing_of_the_kind", "line 1 fails: ModuleNotFoundError"),
        ("def broken(:", "SyntaxError"),
        ("x = 1", "defines no operator"),
        (HEADER.replace("@", "#") + ROLL, "needs the decorator"),
        (HEADER + ROLL.replace("def reference", "def other"), "needs the methods"),
        (HEADER + ROLL.replace("c_function", "other"), "either c_template or c_function"),
        (HEADER + ROLL.replace('("x",)', '("image",)'), "names of infer's parameters"),
    ],
    ids=range(7),
)
def test_a_faulty_plugin_is_explained(write, source, message):
    with pytest.raises(InputError, match=message):
        plugins.load_plugins([write("plugin.py", source)])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("x.elements", "x.size", r"c_template of .*'halve' fails"), ("x.data >> 1", "x.data[0]", r"gives \[5\], not")],
)
def test_a_faulty_operator_is_explained(write, old, new, message):
    plugins.load_plugins([write("plugin.py", HEADER + HALVE.replace(old, new))])
    with pytest.raises(InputError, match=message):
        assert_compiles_exactly(b.model(b.halve(b.input("x", (3, 5), "int16"))))


def test_the_manuals_example_compiles_exactly(write):
    manual = (EXAMPLE.parents[1] / "docs" / "custom-operators.md").read_text()
    plugins.load_plugins([write("roll.py", manual.split("```python\n")[1].split("```")[0])])
    assert_compiles_exactly(b.model(b.roll_channels(b.input("x", (1, 2, 3, 5)), by=-2)))
