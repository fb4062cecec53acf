"""Micro-kernels for the DSP extension of Armv7E-M and Armv8-M: Cortex-M4, M7 and M33."""
