"""From records to a graph: runs each operator's converter, and reports all that fail at once."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from aotc.errors import InputError
from aotc.frontend.tflite import converters as _registered  # noqa: F401
from aotc.frontend.tflite import diagnosis
from aotc.frontend.tflite.layer import Context, Converter, Layer, UnknownValueError, converters
from aotc.frontend.tflite.names import boundary_names, layer_name
from aotc.frontend.tflite.records import Model, StoredTensor
from aotc.frontend.tflite.runtimes import needs_litert
from aotc.frontend.tflite.versions import newest_version
from aotc.ir import Graph, Shape, Tensor, TensorType
from aotc.problems import Problems, Warn, ignore


class Importer:
    """After a failure, `context` and `problems` say how far it got."""

    def __init__(self, model: Model, warn: Warn = ignore) -> None:
        self.model, self.context, self.problems = model, Context(needs_litert(model), warn), Problems()
        self.layers = list(_layers(model, self.context))

    def graph(self, input_shapes: Mapping[str, Shape]) -> Graph:
        diagnosis.check_is_portable(self.model)
        main, context = self.model.subgraphs[0], self.context
        for stored, name in zip(main.inputs, boundary_names(main.inputs, main.input_names, "input"), strict=True):
            shape = input_shapes.get(name, input_shapes.get("") if len(main.inputs) == 1 else None)
            context.tensors[stored] = context.builder.input(name, _input_type(stored, name, shape))
        self._convert_all()
        names = boundary_names(main.outputs, main.output_names, "output")
        outputs = dict(zip(names, map(context.tensor, main.outputs), strict=True))
        return context.builder.finish(outputs, context.variables.states()).without_dead_nodes()

    def _convert_all(self) -> None:
        """Goes on after a failure, so that the error names every layer that has one."""
        for layer in self.layers:
            try:
                _convert(layer)
            except InputError as error:
                if not (self.problems and isinstance(error, UnknownValueError)):
                    self.problems.add(layer.code, layer.name, str(error))
                _stand_in_for_outputs(layer)
        self.problems.raise_any()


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


def _converter(layer: Layer) -> Converter:
    converter = converters().get(layer.code)
    if converter is None:
        raise InputError(diagnosis.why_unsupported(layer.code))
    if layer.operator.version > newest_version(layer.code):
        raise InputError(
            f"Version {layer.operator.version} is not supported, only up to {newest_version(layer.code)}. "
            "Upgrade aotc, or convert the model with an older TensorFlow."
        )
    return converter


def _convert(layer: Layer) -> None:
    operator, converter = layer.operator, _converter(layer)
    result = converter.convert(layer)
    for name, option in operator.options.items():
        if not (option.is_default or name in layer.options_read or name in converter.ignored_options):
            raise InputError(f"Its option {name} is set to {option.value}, which is not supported.")
    if result is None:
        return
    tensors = [result] if isinstance(result, Tensor) else result
    if len(tensors) != len(operator.outputs):
        raise InputError(f"It has {len(operator.outputs)} outputs, not {len(tensors)}. Export the model again.")
    for index, (stored, tensor) in enumerate(zip(operator.outputs, tensors, strict=True)):
        layer.context.tensors[stored] = layer.as_declared(tensor, index)
    layer.context.converted.append(layer)


def _stand_in_for_outputs(layer: Layer) -> None:
    """Lets the layers after a failed one be checked too, where the stored shapes are likely to be right."""
    for stored in layer.operator.outputs:
        if set(stored.open_axes) <= {0}:
            with suppress(InputError):
                layer.context.tensors[stored] = Tensor(stored.name, stored.type)
