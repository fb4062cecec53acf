"""Runs each operator's converter, and notes all that fail."""

from collections.abc import Iterable
from contextlib import suppress

from aotc.errors import InputError
from aotc.frontend.tflite import diagnosis
from aotc.frontend.tflite.converters.complex_numbers import moves_complex_numbers, on_parts
from aotc.frontend.tflite.layer import Converter, Layer, UnknownValueError, converters
from aotc.frontend.tflite.versions import newest_version
from aotc.ir import Tensor


def convert_all(layers: Iterable[Layer]) -> bool:
    """Whether all went well. It goes on after a failure, so that the error names every layer that has one."""
    went_well = True
    for layer in layers:
        try:
            convert(layer)
        except InputError as error:
            went_well, problems = False, layer.context.problems
            if not (problems and isinstance(error, UnknownValueError)):
                problems.add(layer.code, layer.name, str(error))
            _stand_in_for_outputs(layer)
    return went_well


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


def convert(layer: Layer) -> None:
    operator, converter = layer.operator, _converter(layer)
    result = (on_parts if moves_complex_numbers(layer) else converter.convert)(layer)
    for name, option in operator.options.items():
        if not (option.is_default or name in layer.options_read or name in converter.ignored_options):
            raise InputError(f"Its option {name} is set to {option.value}, which is not supported.")
    if result is None:
        return
    tensors = [result] if isinstance(result, Tensor) else result
    if len(tensors) != len(operator.outputs):
        raise InputError(f"It has {len(operator.outputs)} outputs, not {len(tensors)}. Export the model again.")
    for index, (stored, tensor) in enumerate(zip(operator.outputs, tensors, strict=True)):
        if tensor:
            layer.context.tensors[stored] = layer.as_declared(tensor, index)
    layer.context.converted.append(layer)


def _stand_in_for_outputs(layer: Layer) -> None:
    """Lets the layers after a failed one be checked too, where the stored shapes are likely to be right."""
    for stored in layer.operator.outputs:
        if set(stored.open_axes) <= {0}:
            with suppress(InputError):
                layer.context.tensors[stored] = Tensor(stored.name, stored.type)
