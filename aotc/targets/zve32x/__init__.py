"""Micro-kernels for the RISC-V vector extension's embedded subset."""
