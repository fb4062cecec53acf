"""Micro-kernels for the RISC-V vector extension's embedded subset. See docs/kernels/zve32x.md."""
