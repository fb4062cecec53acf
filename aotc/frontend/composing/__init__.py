"""The layers that ONNX and PyTorch have in common, each composed once from operators of the IR."""
