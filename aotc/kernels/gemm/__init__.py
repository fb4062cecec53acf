"""Convolutions and dense layers, as matrix products."""
