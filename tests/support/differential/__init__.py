"""Differential testing of the whole compiler: generated graphs and options, run as C and held against the reference."""
