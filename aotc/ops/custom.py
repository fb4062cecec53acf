"""The base of the operators that users define. docs/custom-operators.md describes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from aotc.errors import InputError
from aotc.ir import Array, DType, Op, Permutation, Quant, Relayout, TensorType, Value
from aotc.ops.movement import Transpose
from aotc.ops.window import Layout


@dataclass(frozen=True, kw_only=True)
class CustomOp(Op):
    """A subclass gives `name`, `infer`, `reference`, and `c_template` or `c_function`. Further fields are attributes.

    All of those see the tensors that `nhwc_inputs` and `nhwc_outputs` list with their channels last, whatever the
    model's layout, and all other tensors as the model has them.
    """

    onnx: ClassVar[str | None] = None  # the domain and the name that it claims, as "domain.Name"
    tflite: ClassVar[str | None] = None  # the custom code that it claims
    nhwc_inputs: ClassVar[tuple[str, ...]] = ()  # by name
    nhwc_outputs: ClassVar[tuple[int, ...]] = ()  # by position
    c_template: ClassVar[str | None] = None  # Jinja for the body of a C function
    c_function: ClassVar[str | None] = None  # the name of a C function that the firmware has
    c_prelude: ClassVar[str] = ""  # includes and helpers that the template needs
    c_stack_bytes: ClassVar[int] = 256  # the most that the C code puts on the stack

    # A frontend sets these: the model's layout, and the quantization that the model wants for the first output.
    layout: Layout = Layout.NHWC
    scale: float | None = None
    zero_point: int = 0

    def reference(self, *operands: Any, **_: Any) -> Array | tuple[Array, ...]:
        """From `Value`s, what the C code must give bit for bit."""
        raise NotImplementedError

    def scratch_bytes(self, *operands: Any, **_: Any) -> int:
        """From operand types, the working memory that the C code needs."""
        return 0

    def c_arguments(self, *operands: Any, **_: Any) -> Sequence[int | float]:
        """From operand types, the numbers for `c_function`: by default each quantized tensor's scale and zero point."""
        types = (*operands, *self.output_types(*operands))
        return [number for type in types if type.is_per_tensor for number in (type.scale, type.zero_point)]

    def result_type(self, like: TensorType, shape: Sequence[int] | None = None) -> TensorType:
        """For `infer`: the element type of `like`, with the quantization that the model wants, or else its own."""
        is_own = self.scale is None or like.dtype is DType.FLOAT32
        quant = like.quant if is_own else Quant.per_tensor(self.scale or 1, self.zero_point)
        return TensorType(like.shape if shape is None else tuple(map(int, shape)), like.dtype, quant)

    @classmethod
    def has_layout(cls) -> bool:
        return bool(cls.nhwc_inputs or cls.nhwc_outputs)

    @classmethod
    def _outgrows_claims(cls) -> bool:
        """A plugin's author answers for the parent as well."""
        return False

    def output_types(self, *operands: TensorType) -> tuple[TensorType, ...]:
        inputs = map(_transposed, operands, self._input_moves(operands, self.layout, Layout.NHWC))
        outputs = Op.output_types(self, *inputs)
        return tuple(map(_transposed, outputs, self._output_moves(outputs, Layout.NHWC, self.layout)))

    def evaluate(self, *operands: Value) -> tuple[Array, ...]:
        types = [operand.type for operand in operands]
        moves = zip(operands, self._input_moves(types, self.layout, Layout.NHWC), strict=True)
        results = self.reference(*(Value(_transposed(x.type, move), _moved(x.data, move)) for x, move in moves))
        outputs = self.output_types(*types)
        arrays = results if isinstance(results, tuple) else (results,)
        expected = map(_transposed, outputs, self._output_moves(outputs, self.layout, Layout.NHWC))
        if (shapes := [list(np.shape(each)) for each in arrays]) != (wanted := [list(each.shape) for each in expected]):
            raise InputError(f"The reference of {self.name} gives {str(shapes)[1:-1]}, not {str(wanted)[1:-1]}.")
        return tuple(map(_moved, arrays, self._output_moves(outputs, Layout.NHWC, self.layout)))

    def relayout(self, permutation: Permutation, *operands: TensorType) -> Relayout | None:
        outputs = self.output_types(*operands)
        if self.elementwise and len(permutation) == outputs[0].rank:
            return Relayout(self, (permutation,) * len(operands), (permutation,) * len(outputs))
        layout = self.layout.after(permutation) if self.has_layout() else None
        if layout is None:
            return None
        moves = self._input_moves(operands, self.layout, layout), self._output_moves(outputs, self.layout, layout)
        return Relayout(replace(self, layout=layout), *moves)

    def _input_moves(self, types: Sequence[TensorType], old: Layout, new: Layout) -> tuple[Permutation | None, ...]:
        names = list(self.signature().parameters)
        is_image = [names[min(index, len(names) - 1)] in self.nhwc_inputs for index in range(len(types))]
        return tuple(_move(type, old, new) if image else None for type, image in zip(types, is_image, strict=True))

    def _output_moves(self, types: Sequence[TensorType], old: Layout, new: Layout) -> tuple[Permutation | None, ...]:
        return tuple(_move(type, old, new) if i in self.nhwc_outputs else None for i, type in enumerate(types))


def _move(type: TensorType, old: Layout, new: Layout) -> Permutation | None:
    return old.permutation_to(new, type.rank) if type.rank > 2 else None


def _transposed(type: TensorType, permutation: Permutation | None) -> TensorType:
    return Transpose(permutation=permutation).infer(type) if permutation else type


def _moved(data: Array, permutation: Permutation | None) -> Array:
    return np.transpose(data, permutation) if permutation else np.asarray(data)
