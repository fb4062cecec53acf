"""Float tiles for the single-precision unit of the Cortex-M4, M7 and M33."""
