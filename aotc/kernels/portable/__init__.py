"""Kernels in plain C99, for the operators that belong to no family with tuned kernels."""
