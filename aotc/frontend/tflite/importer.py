"""From records to a graph: runs each operator's converter, and reports all that fail at once."""

from collections import defaultdict
from contextlib import suppress

from aotc.errors import InputError
from aotc.frontend.tflite import converters as _registered  # noqa: F401
from aotc.frontend.tflite.layer import Context, Layer, NotConstantError, converters
from aotc.frontend.tflite.names import boundary_names, layer_name
from aotc.frontend.tflite.records import Model
from aotc.ir import Graph, Tensor

_LAYERS_NAMED = 8  # for each problem


def import_model(model: Model) -> Graph:
    main, context = model.subgraphs[0], Context(model)
    for stored, name in zip(main.inputs, boundary_names(main.inputs, main.input_names, "input"), strict=True):
        context.tensors[stored] = context.builder.input(name, stored.type)
    _convert_all([Layer(context, operator, layer_name(operator, i)) for i, operator in enumerate(main.operators)])
    names = boundary_names(main.outputs, main.output_names, "output")
    outputs = dict(zip(names, map(context.tensor, main.outputs), strict=True))
    return context.builder.finish(outputs, context.states).without_dead_nodes()


def _convert_all(layers: list[Layer]) -> None:
    problems: dict[tuple[str, str], list[str]] = defaultdict(list)
    for layer in layers:
        try:
            _convert(layer)
        except InputError as error:
            if not (problems and isinstance(error, NotConstantError)):  # which an earlier failure may have caused
                problems[layer.code, str(error)].append(layer.name)
            _stand_in_for_outputs(layer)
    if problems:
        lines = [f"  {code} in {_some(names)}: {reason}" for (code, reason), names in problems.items()]
        raise InputError("\n".join(["These layers cannot be compiled:", *lines]))


def _convert(layer: Layer) -> None:
    operator, converter = layer.operator, converters().get(layer.code)
    if converter is None:
        raise InputError("The operator is not supported. Build the layer from those that `aotc ops` lists.")
    if operator.version > converter.newest_version:
        raise InputError(
            f"Version {operator.version} is not supported, only up to {converter.newest_version}. "
            "Upgrade aotc, or convert the model with an older TensorFlow."
        )
    result = converter.convert(layer)
    for name, option in operator.options.items():
        if not (option.is_default or name in layer.options_read or name in converter.ignored_options):
            raise InputError(f"Its option {name} is set to {option.value}, which is not supported.")
    tensors = [result] if isinstance(result, Tensor) else result
    if len(tensors) != len(operator.outputs):
        raise InputError(f"It has {len(operator.outputs)} outputs, not {len(tensors)}. Export the model again.")
    for index, (stored, tensor) in enumerate(zip(operator.outputs, tensors, strict=True)):
        layer.context.tensors[stored] = layer.as_declared(tensor, index)


def _stand_in_for_outputs(layer: Layer) -> None:
    """Lets the layers after a failed one be checked too."""
    for stored in layer.operator.outputs:
        with suppress(InputError):
            layer.context.tensors[stored] = Tensor(stored.name, stored.type)


def _some(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _LAYERS_NAMED} more" if len(distinct) > _LAYERS_NAMED else ""
    return ", ".join(map(repr, distinct[:_LAYERS_NAMED])) + more
