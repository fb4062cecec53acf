"""Float tiles for RISC-V's single-precision extension."""
