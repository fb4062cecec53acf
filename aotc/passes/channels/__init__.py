"""Exact removal of the channels that cannot affect an output, and padding of the rest to suit the kernels."""

from aotc.passes.channels.constant import settle_constant_channels
from aotc.passes.channels.resize import prune_channels

__all__ = ["prune_channels", "settle_constant_channels"]
