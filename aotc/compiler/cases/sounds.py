"""What a model's input makes of sound."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from aotc.data.values import stored_values
from aotc.errors import InputError
from aotc.ir import Array, DType, Graph, Tensor, TensorType
from aotc.ops.signal.framing import Frame
from aotc.ops.signal.window import ApplyWindow
from aotc.passes.boundary.conversions import stored_forms
from aotc.problems import Warn

_INT16_SCALE = 1 << 15
_SHORTEST_CLIP = 256  # samples; a shorter vector is something else
_MOST_OF_UNIT_SCALE, _LEAST_OF_INT16_SCALE = 4, 1024  # that a quantized input of samples spans on either side


@dataclass(frozen=True)
class SoundInput:
    tensor: Tensor
    full_scale: int  # the real number for the loudest sample

    @classmethod
    def of(cls, graph: Graph, note: Warn) -> Self:
        x = graph.inputs[0]
        is_one_channel = x.type.elements == max(x.shape, default=1)
        full_scale = _full_scale(stored_forms(graph, x)[0].type)
        if not (is_one_channel and full_scale and (graph.states or x.type.elements >= _SHORTEST_CLIP)):
            raise InputError(
                f"The input {x.name!r} is {x.type}, which is not one channel of sound. If the model takes features, "
                "add its front end with --features. Otherwise prepare the sound as you did for training, "
                "and save the array with numpy.save."
            )
        if _takes_one_frame(graph):
            raise InputError(
                f"The input {x.name!r} is one frame, and the model does not say how far its frames overlap. "
                "Use a built-in front end, or cut the sound into frames and save them with numpy.save."
            )
        if x.type.quant or x.type.dtype is DType.FLOAT32:
            note(f"{x.name!r} gets samples from -{full_scale:,} to {full_scale:,}. For features, add --features.")
        return cls(x, full_scale)

    def stored(self, runs: Array) -> Array:
        """From rows of samples with a full scale of 1."""
        real = runs.reshape(-1, *self.tensor.shape) * self.full_scale
        if self.tensor.type.dtype is DType.INT16 and not self.tensor.type.quant:
            return np.asarray(np.rint(real).clip(*DType.INT16.limits), np.int16)
        return stored_values(real, self.tensor)[0]


def _takes_one_frame(graph: Graph) -> bool:
    """As TFLite Micro's audio preprocessor does, which leaves the framing to its caller."""
    windowed = (node.inputs[0].shape[-1] for node in graph.nodes if type(node.op) is ApplyWindow)
    return graph.inputs[0].type.elements in windowed and not any(type(node.op) is Frame for node in graph.nodes)


def _full_scale(x: TensorType) -> int | None:
    """Floats are as the frameworks' loaders give them. A quantized input shows by its range what it was given."""
    if not x.is_per_tensor:
        return None if x.quant else {DType.FLOAT32: 1, DType.INT16: _INT16_SCALE}.get(x.dtype)
    below, above = (abs(limit - x.zero_point) * x.scale for limit in x.dtype.limits)
    if min(below, above) < max(below, above) / 4:
        return None
    if max(below, above) <= _MOST_OF_UNIT_SCALE:
        return 1
    return _INT16_SCALE if min(below, above) >= _LEAST_OF_INT16_SCALE else None
