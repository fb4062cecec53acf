"""Has products of two activations go token by token, and read their operands where they lie."""

from aotc.passes.attention.addressing import fold_into_products
from aotc.passes.attention.tokens import order_by_token

__all__ = ["fold_into_products", "order_by_token"]
