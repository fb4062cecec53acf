"""How nodes are computed: the kernel contract, the portable kernels, and lowering a graph onto them."""
