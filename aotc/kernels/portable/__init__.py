"""Kernels in plain C99, for every core. Each module that has `KERNELS` offers them."""
