"""A subclass of an operator may compute anything, so no kernel may take it for its parent."""

from dataclasses import fields, replace

import numpy as np
import pytest

from aotc.ir import DType, GraphBuilder, Quant, Tensor, TensorType
from aotc.ir.op import operators
from aotc.kernels.catalogue import PORTABLE, kernels_in
from aotc.kernels.contract import Job
from aotc.kernels.elementwise.portable.table import TableKernel
from aotc.kernels.selection import applicable
from aotc.kernels.views import Views
from aotc.ops.cells import GruCell
from aotc.ops.custom import CustomOp
from aotc.ops.fused import fuse, stages_of, unfuse
from aotc.ops.linear import Conv1D
from aotc.ops.movement import Concat, Reinterpret, Reshape
from aotc.ops.ranges import Ranges
from aotc.ops.table import can_index
from aotc.ops.tail import Relu
from aotc.passes.fusion import fuse_tails
from aotc.targets import tuned_kernels
from aotc.targets.cores import TARGETS
from tests.support import arithmetic_cases as cases
from tests.support import graphs, spectra
from tests.support.attention import strided_products
from tests.support.bands import band_layers, framing_layers
from tests.support.cameras import decoded_frames
from tests.support.cells import cell_graph
from tests.support.detectors import detector
from tests.support.movements import KINDS, random_movement
from tests.support.tflite_stateful import lstm, svdf

BYTES = Quant.per_tensor(0.1, 0)
NEVER_COMPILED_ALONE = {"loop", "lstm", "slide", "batch_norm", "fused", "conv_transpose"}


def stranger(op):
    return type("Stranger", (type(op),), {})(**{field.name: getattr(op, field.name) for field in fields(op)})


def graph_of(op, types, *constants):
    builder = GraphBuilder()
    inputs = [builder.input(f"x{index}", each) for index, each in enumerate(types)]
    return builder.finish({"y": builder.add(op, *inputs, *constants)})


def examples():
    rng = np.random.default_rng(0)
    drawn = [cases.draw(family, rng, may_clamp=True) for family in cases.ALL for _ in range(30)]
    drawn += [graph_of(*random_movement(kind, rng)) for kind in KINDS]
    drawn += [*graphs.layers(0, 28), detector(rng), *decoded_frames()]
    drawn += strided_products(3)
    weights = Tensor("w", TensorType((2, 3, 4), DType.INT8, BYTES), np.ones((2, 3, 4), np.int8))
    drawn += [graph_of(Conv1D(), [TensorType((1, 9, 4), DType.INT8, BYTES)], weights)]
    stateful = lstm(rng, (1, 3, 5), 4), lstm(rng, (1, 1, 5), 4), svdf(rng, (1, 9), 7, 1, 3, "int8")
    drawn += [model.graph() for model in stateful]
    drawn += [cell_graph(GruCell(), gate_power=-12)]
    drawn += [graph_of(Reinterpret(scale=0.5), [TensorType((1, 4), DType.INT8, BYTES)])]
    drawn += [*spectra.steps(), *spectra.transforms(DType.INT16, [64])]
    drawn += [*band_layers(), *framing_layers()]
    nodes = (node for graph in drawn for node in fuse_tails(graph).nodes)
    return {(*map(type, stages_of(node.op)), node.inputs[0].type.dtype): node for node in nodes}.values()


def is_tabulated(kernel, stage):
    """A table comes from the operator's own reference, and so is right for any."""
    sources = {x for x in stage.inputs if not x.is_constant}
    is_of_one_byte = stage.op.elementwise and len(sources) == 1 and can_index(*sources)
    return isinstance(kernel, TableKernel) or (is_of_one_byte and kernel.name == "Elementwise")


def test_no_kernel_takes_a_subclass_for_its_parent():
    factories = {*kernels_in(PORTABLE), *(each for target in TARGETS.values() for each in tuned_kernels(target))}
    tried = set()
    for node in examples():
        if not any(applicable(kernels_in(PORTABLE), Job(node, Ranges()))):
            continue
        for index, stage in enumerate(stages := unfuse(node)):
            changed = fuse([*stages[:index], replace(stage, op=stranger(stage.op)), *stages[index + 1 :]])
            kernels = applicable(factories, Job(changed, Ranges()))
            assert [kernel.name for kernel in kernels if not is_tabulated(kernel, stage)] == [], stage.op
            tried.add(stage.op.name)
    built_in = {kind.name for kind in operators().values() if not issubclass(kind, CustomOp)}
    assert built_in - tried == NEVER_COMPILED_ALONE


@pytest.mark.parametrize("op", [Reshape(shape=(2, 4)), Concat(axis=1)])
def test_a_subclass_is_never_a_view(op):
    def computed_nodes(op):
        builder = GraphBuilder()
        x = builder.add(Relu(), builder.input("x", TensorType((1, 8), DType.INT8, BYTES)))
        return len(Views(builder.finish({"y": builder.add(op, x)})).computed_nodes)

    assert (computed_nodes(op), computed_nodes(stranger(op))) == (1, 2)
