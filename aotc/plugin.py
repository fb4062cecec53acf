"""What a file of custom operators imports. docs/custom-operators.md has an example."""

from aotc.ir import DType, Quant, TensorType, Value, requires
from aotc.ops.custom import CustomOp

__all__ = ["CustomOp", "DType", "Quant", "TensorType", "Value", "requires"]
