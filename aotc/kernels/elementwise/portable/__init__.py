"""The elementwise kernels in plain C99."""
