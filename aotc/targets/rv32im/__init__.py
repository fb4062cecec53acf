"""Micro-kernels for RV32IM."""
