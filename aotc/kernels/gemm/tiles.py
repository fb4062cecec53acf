"""The tiles of convolutions and dense layers: so many pixels by so many filters."""

from dataclasses import dataclass

from aotc.kernels.contract import Operators
from aotc.kernels.linear_tiles import LinearTile, LinearTiledKernel
from aotc.ops.linear import Conv, Dense


class TiledGemm(LinearTiledKernel):
    is_depthwise = False


@dataclass(frozen=True, kw_only=True)
class GemmTile(LinearTile):
    computes: Operators = (Dense, Conv)
    family = TiledGemm
