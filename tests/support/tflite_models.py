"""Writes TFLite models, and holds aotc's reference against the real runtimes on them.

model = TfliteModel()
x = model.input((1, 8, 8, 3), scale=0.1, zero_point=-3)
model.op("MAX_POOL_2D", [x], model.like(x), filter_height=2, filter_width=2, stride_h=2, stride_w=2)
assert_matches(model)
"""

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from hypothesis import strategies as st
from tflite_micro import runtime as micro

from aotc.frontend import tflite as frontend
from aotc.ir import verify
from aotc.ops.reference import Reference

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)

activations = st.sampled_from([NONE, RELU, RELU_N1_TO_1, RELU6])
paddings = st.sampled_from([SAME, VALID])
rngs = st.integers(0, 2**32).map(np.random.default_rng)

_OPTIONS_NAMED_OTHERWISE = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL",
    "MaximumMinimum": "MAXIMUM MINIMUM",
    "L2Norm": "L2_NORMALIZATION",
}
_OPTIONS = {name.removesuffix("Options").upper(): name for name in vars(schema.BuiltinOptions) if "Options" in name}
_OPTIONS |= {
    code.replace("_", ""): f"{name}Options"
    for name, codes in _OPTIONS_NAMED_OTHERWISE.items()
    for code in codes.split()
}


class TfliteModel:
    """Tensors are indices. The outputs are whatever no operator reads, unless `outputs` is set."""

    def __init__(self, parent=None):
        self.root = parent.root if parent else schema.ModelT()
        if not parent:
            self.root.version, self.root.buffers = 3, [schema.BufferT()]
            self.root.operatorCodes, self.root.subgraphs = [], []
        self.subgraph = schema.SubGraphT()
        self.subgraph.tensors, self.subgraph.operators, self.subgraph.inputs, self.subgraph.outputs = [], [], [], []
        self.root.subgraphs.append(self.subgraph)
        self.outputs = None

    def tensor(self, dtype="int8", scale=None, zero_point=0, *, shape=None, axis=0, name=None, variable=False):
        """A shape that is left out is inferred by LiteRT, independently of aotc."""
        tensor = schema.TensorT()
        tensor.name, tensor.isVariable = name or f"t{len(self.subgraph.tensors)}", variable
        tensor.type, tensor.shape = getattr(schema.TensorType, dtype.upper()), None if shape is None else list(shape)
        if scale is not None:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = np.atleast_1d(scale).astype(np.float32)
            tensor.quantization.zeroPoint = np.broadcast_to(np.int64(zero_point), np.size(scale)).copy()
            tensor.quantization.quantizedDimension = axis
        self.subgraph.tensors.append(tensor)
        return len(self.subgraph.tensors) - 1

    def like(self, other, shape=None):
        """A tensor with another's type and quantization."""
        index, source = self.tensor(shape=shape), self.subgraph.tensors[other]
        self.subgraph.tensors[index].type, self.subgraph.tensors[index].quantization = source.type, source.quantization
        return index

    def input(self, shape, dtype="int8", scale=None, zero_point=0, name=None):
        self.subgraph.inputs.append(self.tensor(dtype, scale, zero_point, shape=shape, name=name))
        return self.subgraph.inputs[-1]

    def constant(self, data, scale=None, zero_point=0, *, axis=0, dtype=None, name=None):
        """Python integers become int32. With dtype "int4", the values are packed."""
        data = data if isinstance(data, np.ndarray | np.generic) else np.array(data, np.int32)
        index = self.tensor(dtype or data.dtype.name, scale, zero_point, shape=data.shape, axis=axis, name=name)
        raw = np.frombuffer(data.tobytes(), np.uint8)
        if dtype == "int4":
            nibbles = np.pad(raw & 15, (0, raw.size % 2))
            raw = nibbles[::2] | nibbles[1::2] << 4
        self.root.buffers.append(schema.BufferT())
        self.root.buffers[-1].data = raw
        self.subgraph.tensors[index].buffer = len(self.root.buffers) - 1
        return index

    def op(self, code, inputs, outputs, *, version=1, intermediates=None, **options):
        """An input may be None. Options have the schema's names. Returns `outputs`, a tensor or a list of them."""
        operator_code, operator = schema.OperatorCodeT(), schema.OperatorT()
        builtin, _, custom_name = code.partition(":")
        operator_code.builtinCode, operator_code.version = getattr(schema.BuiltinOperator, builtin), version
        operator_code.deprecatedBuiltinCode = min(operator_code.builtinCode, 127)
        operator_code.customCode = custom_name or None
        operator.opcodeIndex, operator.intermediates = len(self.root.operatorCodes), intermediates
        operator.inputs = [-1 if tensor is None else tensor for tensor in inputs]
        operator.outputs = outputs if isinstance(outputs, list) else [outputs]
        if custom_name and options:
            operator.customOptions = list(flexbuffers.Dumps(options))
        elif options:
            table = _OPTIONS[code.replace("_", "")]
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = getattr(schema, f"{table}T")()
            fields = {field.lower(): field for field in vars(operator.builtinOptions)}
            for name, value in options.items():
                setattr(operator.builtinOptions, fields[name.replace("_", "")], value)
        self.root.operatorCodes.append(operator_code)
        self.subgraph.operators.append(operator)
        return outputs

    def contents(self):
        """The file's bytes, as they stand."""
        read = {tensor for operator in self.subgraph.operators for tensor in operator.inputs}
        unread = [tensor for operator in self.subgraph.operators for tensor in operator.outputs if tensor not in read]
        self.subgraph.outputs = unread if self.outputs is None else self.outputs
        builder = flatbuffers.Builder()
        builder.Finish(self.root.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def infer_shapes(self):
        missing = [index for index, tensor in enumerate(self.subgraph.tensors) if tensor.shape is None]
        if missing:
            interpreter = _litert(self.contents(), keep_all=True)
            for details in interpreter.get_input_details():
                interpreter.set_tensor(details["index"], np.zeros(details["shape"], details["dtype"]))
            interpreter.invoke()  # some operators leave their shapes until they run
            shapes = {details["index"]: details["shape"] for details in interpreter.get_tensor_details()}
            for index in missing:
                self.subgraph.tensors[index].shape = shapes[index]

    def graph(self):
        graph = frontend.read(self.contents())
        verify(graph)
        return graph


def signal_model(name, inputs, outputs, **options):
    """One operator of TFLite Micro's Signal library, such as "Window", with all the options that Micro reads.

    An input is a (shape, dtype) or a constant array, and an output is a (shape, dtype).
    """
    model = TfliteModel()
    operands = [model.constant(each) if isinstance(each, np.ndarray) else model.input(*each) for each in inputs]
    results = [model.tensor(dtype, shape=shape) for shape, dtype in outputs]
    model.op(f"CUSTOM:Signal{name}", operands, results, **options)
    return model


def random_array(rng, shape, dtype):
    if dtype in ("float32", "bool"):
        return rng.normal(size=shape).astype(np.float32) if dtype == "float32" else rng.random(shape) < 0.5
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def run_micro(model, steps):
    """TFLite Micro's outputs for consecutive runs. It ends the process on a model that it cannot run."""
    model.infer_shapes()
    interpreter = micro.Interpreter.from_bytes(model.contents(), arena_size=1 << 21)
    for inputs in steps:
        for index, data in enumerate(inputs):
            interpreter.set_input(data, index)
        interpreter.invoke()
        yield [interpreter.get_output(index).copy() for index in range(len(model.subgraph.outputs))]


def run_litert(model, steps, kernels=litert.OpResolverType.BUILTIN_REF):
    """The outputs of LiteRT's reference kernels for consecutive runs."""
    interpreter = _litert(model.contents(), kernels=kernels)
    for inputs in steps:
        for tensor, data in zip(model.subgraph.inputs, inputs, strict=True):
            interpreter.set_tensor(tensor, data)
        interpreter.invoke()
        yield [interpreter.get_tensor(tensor) for tensor in model.subgraph.outputs]


def run_optimized_litert(model, steps):
    return run_litert(model, steps, litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def assert_matches(model, runtime=run_micro, *, steps=2, atol=0):
    """`steps` is a number of runs on random inputs, or the inputs of each run. Returns the graph."""
    graph = model.graph()
    if isinstance(steps, int):
        rng = np.random.default_rng(0)
        steps = [[random_array(rng, x.shape, x.type.dtype.value) for x in graph.inputs] for _ in range(steps)]
    reference = Reference(graph)
    for inputs, expected in zip(steps, runtime(model, steps), strict=True):
        for got, wanted in zip(reference.run(inputs), expected, strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            if atol:
                np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=0, atol=atol)
            else:
                np.testing.assert_array_equal(got, wanted)
    return graph


def _litert(contents, keep_all=False, kernels=litert.OpResolverType.BUILTIN_REF):
    interpreter = litert.Interpreter(
        model_content=contents,
        experimental_op_resolver_type=kernels,
        experimental_preserve_all_tensors=keep_all,
    )
    interpreter.allocate_tensors()
    return interpreter
