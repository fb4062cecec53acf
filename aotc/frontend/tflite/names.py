"""Names that a user recognises, from the ones that converters write.

A converter names a tensor after every TensorFlow operation that went into it, last first:
"model/re_lu/Relu6;model/batch_normalization/FusedBatchNormV3;model/conv2d/Conv2D". Layers that share a constant
appear in each other's names too. litert-torch writes the PyTorch modules instead, each as its class and attribute:
"__main__.Net/torch.nn.modules.linear.Linear_head;2".
"""

import re
from collections.abc import Iterable, Mapping

from aotc.frontend.tflite.records import Operator, StoredTensor

_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_PRODUCT = re.compile(r"(Conv2D|convolution|depthwise|MatMul|Tensordot|conv2d_transpose|conv_transpose)(_?\d+)?")
_DEFAULT_MODEL_NAME = re.compile(r"(functional|sequential|model)(_\d+)*")
_WRAPPER = re.compile(r"((Stateful)?PartitionedCall|Identity)(_\d+)*(:\d+)?(_int8|\d*)|tfl\..*|arith\.constant\d*|")
_RECURRENT_STEP = re.compile(r"(?<=.)/while(/\w*cell\w*)?$")
_MODULES = re.compile(r"(\w+(\.[\w<>]+)+/)*\w+(\.[\w<>]+)+")
_WEIGHTED_MODULE = re.compile(r"Conv|Linear")


def layer_name(operator: Operator, position: int) -> str:
    """The layer behind an operator; failing that, the operator's kind and its position in the model."""
    is_weighted = operator.code in _WEIGHTED
    for tensor in (*operator.outputs[:1], *(reversed(operator.inputs[1:3]) if is_weighted else ())):
        if tensor and (modules := _module_paths(tensor.name)):
            weighted = (path for path in modules if is_weighted and _WEIGHTED_MODULE.match(path[-1]))
            return "/".join(next(weighted, modules[0]))
        paths = [path for part in (tensor.name.split(";") if tensor else ()) if (path := _components(part))]
        if paths:
            return _scope(_weighted_path(paths) if is_weighted else paths[0])
    return f"{operator.code.removeprefix('CUSTOM:').lower()}#{position}"


def boundary_names(tensors: Iterable[StoredTensor], signature: Mapping[StoredTensor, str], fallback: str) -> list[str]:
    """A distinct name for each of the model's inputs, or each of its outputs."""
    names: list[str] = []
    for tensor in tensors:
        name = signature.get(tensor) or re.sub(r"^serving_default_|:0$|;.*", "", tensor.name) or fallback
        while name in names:
            name += f"_{len(names)}"
        names.append(name)
    return names


def _module_paths(name: str) -> list[list[str]]:
    """Without Python's packages, and without the model's own class unless that is all there is."""
    parts = [part for part in name.split(";") if part and not part.isdecimal()]
    if ";" not in name or not all(_MODULES.fullmatch(part) and not _WRAPPER.fullmatch(part) for part in parts):
        return []
    paths = [[module.rpartition(".")[2] for module in part.split("/")] for part in parts]
    return [path[1:] for path in paths if path[1:]] or paths


def _components(path: str) -> list[str]:
    return [component for component in path.split("/") if not _WRAPPER.fullmatch(component)]


def _weighted_path(paths: list[list[str]]) -> list[str]:
    """A bias always belongs to the layer itself. Of several products, the last does."""
    for path in paths:
        if "BiasAdd" in path[1:]:
            return path[: path.index("BiasAdd") + 1]
    return next((path for path in reversed(paths) if _PRODUCT.fullmatch(path[-1])), paths[0])


def _scope(path: list[str]) -> str:
    """Without the model's name in front and the operation's behind."""
    if len(path) == 2 and _DEFAULT_MODEL_NAME.fullmatch(path[0]):
        return path[1]
    return _RECURRENT_STEP.sub("", "/".join(path[1:-1] or path[:1]))
