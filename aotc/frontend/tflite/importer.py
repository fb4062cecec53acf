"""From records to a graph: its inputs, its layers and its outputs."""

from collections.abc import Iterator, Mapping

from aotc.errors import InputError
from aotc.frontend.tflite import converters as _registered  # noqa: F401
from aotc.frontend.tflite import diagnosis
from aotc.frontend.tflite.conversion import convert_all
from aotc.frontend.tflite.layer import Context, Layer
from aotc.frontend.tflite.names import boundary_names, layer_name
from aotc.frontend.tflite.records import Model, StoredTensor
from aotc.frontend.tflite.runtimes import needs_litert
from aotc.ir import Graph, Shape, TensorType
from aotc.problems import Warn, ignore


class Importer:
    """After a failure, `context` and `problems` say how far it got."""

    def __init__(self, model: Model, warn: Warn = ignore) -> None:
        self.model, self.context = model, Context(model, needs_litert(model), warn)
        self.problems = self.context.problems
        self.layers = list(_layers(model, self.context))

    def graph(self, input_shapes: Mapping[str, Shape]) -> Graph:
        diagnosis.check_is_portable(self.model)
        main, context = self.model.subgraphs[0], self.context
        for stored, name in zip(main.inputs, boundary_names(main.inputs, main.input_names, "input"), strict=True):
            shape = input_shapes.get(name, input_shapes.get("") if len(main.inputs) == 1 else None)
            context.tensors[stored] = context.builder.input(name, _input_type(stored, name, shape))
        convert_all(self.layers)
        self.problems.raise_any()
        names = boundary_names(main.outputs, main.output_names, "output")
        outputs = dict(zip(names, map(context.tensor, main.outputs), strict=True))
        return context.builder.finish(outputs, context.variables.states()).without_dead_nodes()


def _input_type(stored: StoredTensor, name: str, shape: Shape | None) -> TensorType:
    """An open batch axis is 1 unless `shape` says otherwise. No length can be assumed for any other."""
    pattern = ["?" if axis in stored.open_axes else length for axis, length in enumerate(stored.shape)]
    if shape is None and "?" in pattern[1:]:
        raise InputError(
            f"The input {name!r} has the open shape [{','.join(map(str, pattern))}]. "
            "Give its shape with --input-shape, or export the model with a fixed one."
        )
    fits = (
        shape and len(shape) == len(pattern) and all(old in ("?", new) for old, new in zip(pattern, shape, strict=True))
    )
    return stored.type.with_shape(shape) if shape and fits else stored.type


def _layers(model: Model, context: Context) -> Iterator[Layer]:
    """In order, with the subgraph that initialises the variables in place of its call."""
    for position, operator in enumerate(model.subgraphs[0].operators):
        callee = operator.options.get("init_subgraph_index") if operator.code == "CALL_ONCE" else None
        if callee and 0 < callee.value < len(model.subgraphs):
            for each in model.subgraphs[callee.value].operators:
                yield Layer(context, each, layer_name(each, position), runs_once=True)
        else:
            yield Layer(context, operator, layer_name(operator, position))
