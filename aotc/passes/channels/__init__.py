"""Exact removal of the channels that cannot affect an output, and padding of the rest to suit the kernels."""

from aotc.passes.channels.constant import settle_constant_channels
from aotc.passes.channels.resize import pad_channels, prune_channels

__all__ = ["pad_channels", "prune_channels", "settle_constant_channels"]
