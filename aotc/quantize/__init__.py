"""A float graph becomes an integer one.

Quantized ONNX and PyTorch spell an integer layer as a float one between a dequantize and a quantize. `fold_pairs`
finds the integer operators that such a graph means, by a rule for each float operator.
"""

from aotc.quantize.pairs import fold_pairs

__all__ = ["fold_pairs"]
