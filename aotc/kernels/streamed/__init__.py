"""C drivers for micro-kernels on any core. Those with weights read two streams, one of bytes and one of words."""
