"""Resource variables, in which streaming models keep their history."""

from aotc.errors import InputError
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Tensor, TensorType
from aotc.ops.movement import Reinterpret


@converts("VAR_HANDLE")
def var_handle(layer: Layer) -> None:
    parts = filter(None, (layer.option("container"), layer.option("shared_name")))
    layer.context.variables.resource_names[layer.output()] = "/".join(parts) or layer.output().name


@converts("READ_VARIABLE")
def read_variable(layer: Layer) -> Tensor:
    name, variables, output = _name(layer), layer.context.variables, layer.output()
    shape = variables.initial[name].shape if name in variables.initial else output.shape
    return variables.read(name, name, TensorType(shape, output.dtype, output.quant))


@converts("ASSIGN_VARIABLE")
def assign_variable(layer: Layer) -> None:
    name, variables = _name(layer), layer.context.variables
    if layer.runs_once:
        variables.initial[name] = layer.constant(1)
        return
    value, type = layer.input(1), variables.type(name)
    if type and type.is_per_tensor and type.quant != value.type.quant:
        value = layer.add(Reinterpret(scale=type.scale, zero_point=type.zero_point), value)
    variables.write(name, value)


def _name(layer: Layer) -> str:
    name = layer.context.variables.resource_names.get(layer.stored_input(0))
    if name is None:
        raise InputError("Its variable is not one of the model's own. Export the model again.")
    return name
