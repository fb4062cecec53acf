"""Each elementwise operator as C on one element, from which the general elementwise kernel is put together."""

from aotc.kernels.elementwise.formulas import plain, quantized
from aotc.kernels.elementwise.formulas.formula import Formula, Read

__all__ = ["Formula", "Read", "plain", "quantized"]
