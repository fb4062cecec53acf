"""Recurrent cells and SVDF. Their products with the input and the hidden state are left to the dense kernels."""
