"""Fits a finished routine to one of the cores that run its instruction set."""
