"""A float graph becomes an integer one.

Quantized ONNX and PyTorch spell an integer layer as a float one between a dequantize and a quantize. `fold_pairs`
finds the integer operators that such a graph means, by a rule for each float operator.
"""

from aotc.quantize.pairs import check_is_folded, fold_pairs, needs_folding

__all__ = ["check_is_folded", "fold_pairs", "needs_folding"]
