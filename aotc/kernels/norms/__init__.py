"""Softmax and standardization of int8 vectors along the last axis, for tiles. Their C is in `portable`."""
