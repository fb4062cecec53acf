"""From sums to quantized outputs."""
