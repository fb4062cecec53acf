"""Small ONNX models, written node by node, and ONNX Runtime without optimisations as their oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from aotc.frontend.onnx import read
from aotc.ir import verify
from aotc.ops.reference import evaluate
from aotc.quantize import fold_pairs


def run_onnx(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


class Net:
    """Tensors are names; arrays among a node's inputs become initializers. Scales come from the inputs' own data."""

    def __init__(self, dtype=np.uint8, opset=19, seed=0):
        self.dtype, self.opset, self.rng = dtype, opset, np.random.default_rng(seed)
        self.feeds, self.nodes, self.initializers, self.functions = {}, [], [], []
        self.step = 1e-4  # of the last quantization

    def input(self, *shape, data=None):
        name = f"in{len(self.feeds)}"
        self.feeds[name] = self.floats(*shape) + np.float32(0.3) if data is None else data
        return name

    def image(self, *shape):
        return self.qdq(self.input(*shape or (1, 4, 7, 6)))

    def floats(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def node(self, code, *inputs, outputs=1, **attributes):
        domain, _, op_type = code.rpartition(".")
        name = f"{op_type}_{len(self.nodes)}"
        results = [f"{name}_{index}" for index in range(outputs)]
        operands = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op_type, operands, results, name, domain=domain, **attributes))
        return results[0] if outputs == 1 else results

    def constant(self, data):
        data = np.asarray(data, np.float32 if np.asarray(data).dtype == np.float64 else None)
        self.initializers.append(numpy_helper.from_array(data, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def parameters(self, x, dtype=None):
        """A scale and a zero point that span what `x` holds."""
        (data,), limits = run_onnx(self.model(x), self.feeds), np.iinfo(dtype or self.dtype)
        low, high = min(data.min(), 0), max(data.max(), 0)
        self.step = float(high - low) / (limits.max - limits.min)
        return np.float32(self.step), limits.dtype.type(round(limits.min - low / self.step))

    def quantize(self, x, dtype=None):
        """The integers, their scale and their zero point."""
        parameters = self.parameters(x, dtype)
        return self.node("QuantizeLinear", x, *parameters), *parameters

    def qdq(self, x, dtype=None):
        return self.node("DequantizeLinear", *self.quantize(x, dtype))

    def stored_weights(self, *shape, axis=None, dtype=np.int8, asymmetric=False):
        limits, count = np.iinfo(dtype), () if axis is None else (shape[axis],)
        points = (limits.min + 128 + asymmetric * self.rng.integers(-30, 30, count)).astype(dtype)
        # Seven bits, since ONNX Runtime's own integer kernels saturate on AVX2 beyond that.
        data = (limits.min + 128 + self.rng.integers(-63, 64, shape)).astype(dtype)
        return data, self.rng.uniform(0.002, 0.006, count).astype(np.float32), points

    def weights(self, *shape, axis=None, **options):
        return self.node("DequantizeLinear", *self.stored_weights(*shape, axis=axis, **options), axis=axis or 0)

    def model(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(data.dtype), data.shape)
            for name, data in self.feeds.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        graph = helper.make_graph(self.nodes, "net", inputs, results, self.initializers)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=self.functions)

    def graph(self, *outputs):
        graph = fold_pairs(read(self.model(*outputs).SerializeToString()))
        verify(graph)
        return graph

    def check(self, *outputs, graph=None):
        """Holds the import within one step of ONNX Runtime, and nearly always equal. Returns the graph."""
        graph = graph or self.graph(*outputs)
        actual = evaluate(graph, list(self.feeds.values()))
        for got, want in zip(actual, run_onnx(self.model(*outputs), self.feeds), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            steps = np.abs(got.astype(float) - want) / (self.step if want.dtype == np.float32 else 1)
            assert steps.max() <= 1.001
            assert (steps > 0.5).sum() <= 1 + steps.size // 20
        return graph


class FloatNet(Net):
    """The same layers with no pairs, and with their weights in float."""

    def qdq(self, x, dtype=None):
        return x

    def weights(self, *shape, **options):
        return self.constant(self.floats(*shape) / 4)
