"""A TFLite model as plain records, which refer to each other directly."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from aotc.errors import InputError
from aotc.frontend.tflite.sparsity import Sparsity
from aotc.ir import Array, DType, Quant, Shape, TensorType

# Quantizers give a scale of 0 to what is always 0, such as a 16-bit recurrent layer's first state.
SCALE_OF_ZEROS = 2.0**-149


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """What the file says of a tensor. The shape is reliable only for constants, variables and the model's inputs."""

    name: str
    element: str  # the schema's name for the element type, in lower case
    shape: Shape
    open_axes: tuple[int, ...]  # those whose length the model leaves to its user, and stores as 1
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    quantized_axis: int
    contents: bytes
    sparsity: Sparsity | None
    is_variable: bool
    unsupported_feature: str  # empty if it has none

    @property
    def is_constant(self) -> bool:
        return bool(self.contents or self.sparsity)

    @property
    def dtype(self) -> DType:
        if self.unsupported_feature:
            raise InputError(f"The tensor {self.name!r} has {self.unsupported_feature}.")
        if self.element == "float16" and self.is_constant:
            return DType.FLOAT32
        if self.element not in list(DType):
            raise InputError(f"The tensor {self.name!r} is {self.element}, which is not supported.")
        return DType(self.element)

    @cached_property
    def quant(self) -> Quant | None:
        """Converters leave scales on float tensors, zero scales on plain integers, and any axis on a vector."""
        if self.dtype is DType.INT16 and self.scales == (0,):
            return Quant.per_tensor(SCALE_OF_ZEROS)
        if not self.dtype.is_integer or not any(self.scales):
            return None
        if not all(0 <= scale < math.inf for scale in self.scales):
            raise InputError(
                f"The converter misquantized {self.name!r}: a scale is not a positive, finite number. Check the "
                "representative dataset for NaNs, and give a recurrent model a fixed batch size."
            )
        points = self.zero_points or (0,)
        axis = self.quantized_axis if len(self.shape) > 1 else 0
        return Quant.per_axis(self.scales, points[0] if len(points) == 1 else points, axis)

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype, self.quant)

    @property
    def data(self) -> Array:
        """The contents of a constant."""
        if self.sparsity is None:
            return self._values(math.prod(self.shape)).reshape(self.shape)
        data = np.zeros(self.type.elements, self.dtype.numpy)
        try:
            positions = self.sparsity.positions(self.shape)
        except ValueError:
            raise InputError(f"The sparse encoding of {self.name!r} is damaged. Export the model again.") from None
        data[positions] = self._values(len(positions))
        return data.reshape(self.shape)

    def _values(self, count: int) -> Array:
        is_packed = self.dtype is DType.INT4
        stored = np.dtype(np.float16) if self.element == "float16" else self.dtype.numpy
        if len(self.contents) != ((count + 1) // 2 if is_packed else count * stored.itemsize):
            raise InputError(f"The contents of {self.name!r} do not fit its shape. Export the model again.")
        values = np.frombuffer(self.contents, stored.newbyteorder("<")).astype(self.dtype.numpy)
        return np.stack([values << 4 >> 4, values >> 4], axis=-1).ravel()[:count] if is_packed else values


@dataclass(frozen=True)
class Option:
    value: Any
    is_default: bool


@dataclass(frozen=True, eq=False)
class Operator:
    code: str  # as in the schema, such as CONV_2D, or CUSTOM: and the custom name
    version: int
    inputs: tuple[StoredTensor | None, ...]  # None for an optional one that is left out
    outputs: tuple[StoredTensor, ...]
    intermediates: tuple[StoredTensor, ...]
    options: Mapping[str, Option]  # by the schema's field names
    custom_options: bytes

    def input_element(self, index: int) -> str | None:
        tensor = self.inputs[index] if index < len(self.inputs) else None
        return tensor.element if tensor else None


@dataclass(frozen=True, eq=False)
class Subgraph:
    inputs: tuple[StoredTensor, ...]
    outputs: tuple[StoredTensor, ...]
    operators: tuple[Operator, ...]
    input_names: Mapping[StoredTensor, str]  # from the signature, if there is one
    output_names: Mapping[StoredTensor, str]


@dataclass(frozen=True, eq=False)
class Model:
    subgraphs: tuple[Subgraph, ...]  # the first is the one that runs
    metadata_names: tuple[str, ...]

    @property
    def operators(self) -> list[Operator]:
        """Of all subgraphs."""
        return [operator for subgraph in self.subgraphs for operator in subgraph.operators]
