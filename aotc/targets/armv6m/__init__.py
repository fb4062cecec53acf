"""Kernels for Armv6-M, which has eight full registers, a 32-bit multiply and no unaligned access."""
