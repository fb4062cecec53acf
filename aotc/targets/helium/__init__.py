"""Micro-kernels for the integer part of Helium, the vector extension of Cortex-M55 and M85."""
