"""Micro-kernels for RV32IM. See docs/kernels/rv32im.md."""
