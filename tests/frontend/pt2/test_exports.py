"""Small archives as PyTorch 2.13 writes them, held to the answers that it gave."""

import pytest

from aotc.compiler.pipeline import build
from aotc.frontend import load, load_outline
from aotc.ops.movement import Reshape, Slice, Transpose
from aotc.ops.tail import Clamp
from aotc.options import Options
from tests.support.commands import aotc_command
from tests.support.pytorch_archives import ARCHIVES, assert_equals_pytorch
from tests.support.running import assert_compiles_exactly

MODELS = sorted(path.stem for path in ARCHIVES.glob("*.pt2") if path.stem != "unsupported")
TAKEN_APART = ["transformer_arm", "transformer_int16"]  # their softmax and layer norms
RESIDUAL = ARCHIVES / "residual_xnnpack.pt2"


@pytest.mark.parametrize("name", MODELS)
def test_the_reference_equals_pytorch(name):
    assert_equals_pytorch(ARCHIVES / f"{name}.pt2")


@pytest.mark.parametrize("name", ["assignment", "streaming", "residual_int16", "residual_uint8", "transformer_int16"])
def test_the_c_equals_the_reference(name):
    assert_compiles_exactly(load(ARCHIVES / f"{name}.pt2"))


@pytest.mark.parametrize(
    "name", [each for each in MODELS if each.startswith("residual_") and "uint8" not in each] + TAKEN_APART
)
def test_quantized_models_keep_no_float_layer(name):
    assert build(ARCHIVES / f"{name}.pt2", Options(target="host", name="net")).notes == ()


def test_a_narrow_range_is_clamped_once_for_each_layer_that_computes():
    graph = build(ARCHIVES / "transformer_int16.pt2", Options(target="host", name="net")).history["remove_dead_code"]
    before = [graph.producers[node.inputs[0]].op for node in graph.nodes if isinstance(node.op, Clamp)]
    assert before and not any(isinstance(op, Reshape | Slice | Transpose) for op in before)


def test_layers_are_named_by_their_module_paths():
    graph = load(RESIDUAL)
    assert ([x.name for x in graph.inputs], list(graph.outputs)) == (["image"], ["output"])
    assert {"stem.0", "block.0", "block.2", "add", "head"} <= {name for node in graph.nodes for name in node.origins}


def test_the_keys_of_a_dictionary_name_the_outputs():
    assert list(load(ARCHIVES / "assignment.pt2").outputs)[:2] == ["into_slices_0", "seen_by_views_0"]


@pytest.mark.parametrize("name", ["streaming", "streaming_core"])
def test_the_buffers_that_matter_and_change_are_the_state(name):
    assert [state.current.name for state in load(ARCHIVES / f"{name}.pt2").states] == ["frames", "mean"]


@pytest.mark.parametrize(("layout", "count"), [((), 1), (("nhwc",), 0)])
def test_only_the_input_is_transposed(layout, count):
    graph = build(RESIDUAL, Options(target="host", name="net", input_layout=layout)).history["remove_dead_code"]
    assert sum(isinstance(node.op, Transpose) for node in graph.nodes) == count


def test_the_outline_counts_what_the_graph_does():
    layers = {layer.name: layer for layer in load_outline(RESIDUAL, {}).layers}
    assert (layers["stem.0"].operator, str(layers["stem.0"].inputs[0])) == ("conv2d", "int8[1,3,12,12]")
    multiplications = sum(node.op.multiplications(*node.input_types) for node in load(RESIDUAL).nodes)
    assert sum(layer.macs for layer in layers.values()) == multiplications


def test_a_float_model_is_calibrated_and_verified():
    model = ARCHIVES / "residual.pt2"
    outcome = aotc_command("verify", model, "--calibrate", model.with_suffix(".npz"), "--target", "host")
    assert outcome.status == 0, outcome.stderr
