"""The tiles of depthwise convolutions."""

from dataclasses import dataclass

from aotc.kernels.contract import Operators, require
from aotc.kernels.linear_tiles import LinearTile, LinearTiledKernel
from aotc.kernels.windows import Slide
from aotc.ops.linear import Conv


class TiledDepthwise(LinearTiledKernel):
    is_depthwise = True

    def accept(self, tile: LinearTile) -> Slide:
        slide = super().accept(tile)
        require(slide.dtype is slide.out_dtype, "The input and the output are of one type.")
        return slide


@dataclass(frozen=True, kw_only=True)
class DepthwiseTile(LinearTile):
    computes: Operators = (Conv,)
    family = TiledDepthwise
