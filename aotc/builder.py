"""Models from Python, with no framework. docs/builder.md has an example.

Every operator is a function here, under its own name, and `help` on it gives its definition. Operands are expressions
or numpy arrays; on arrays alone it computes at once.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from aotc.frontend.builder import Expression, constant, function_for, input, loop, model
from aotc.ir import operators
from aotc.ops.fused import Fused

__all__ = ["Expression", "constant", "input", "loop", "model"]

# The commonest are spelled out for type checkers and editors. A program looks each one up, so a plugin's name wins.
if TYPE_CHECKING:
    from aotc.frontend.builder import of_one, of_two
    from aotc.ops.binary import Add, Mul
    from aotc.ops.conversion import Dequantize, Quantize
    from aotc.ops.linear import Conv1D, Conv2D, Dense
    from aotc.ops.movement import Pad, Reshape, Transpose
    from aotc.ops.pool import AveragePool, MaxPool
    from aotc.ops.reduction import Mean
    from aotc.ops.softmax import Softmax
    from aotc.ops.tail import BiasAdd, Clamp, Relu, Requantize

    conv1d, conv2d, dense, bias_add = of_two(Conv1D), of_two(Conv2D), of_two(Dense), of_two(BiasAdd)
    add, mul = of_two(Add), of_two(Mul)
    requantize, quantize, dequantize = of_one(Requantize), of_one(Quantize), of_one(Dequantize)
    relu, clamp, softmax = of_one(Relu), of_one(Clamp), of_one(Softmax)
    max_pool, average_pool, mean = of_one(MaxPool), of_one(AveragePool), of_one(Mean)
    reshape, transpose, pad = of_one(Reshape), of_one(Transpose), of_one(Pad)


def __getattr__(name: str) -> Callable[..., Any]:
    if operators().get(name, Fused) is Fused:
        raise AttributeError(f"There is no operator {name!r}. dir(aotc.builder) lists them all.")
    return function_for(operators()[name])


def __dir__() -> list[str]:
    return [*{*__all__, *(name for name, kind in operators().items() if kind is not Fused and name.isidentifier())}]
