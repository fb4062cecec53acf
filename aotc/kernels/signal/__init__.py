"""Kernels for the steps from sound to features, one module each."""
