"""C drivers for micro-kernels that read their constants as two streams, one of bytes and one of words."""
