"""Convolutions in which each filter reads one channel."""
