"""How the windows of a convolution or a pool reach a tile. Each strategy is written once, and chosen by cost."""

from aotc.kernels.windows.band_list import BandList
from aotc.kernels.windows.base import ENTRY_BYTES, Slide, WindowKernel, WindowMicroKernel, Windows, WindowTile
from aotc.kernels.windows.in_place import InPlace, RowPairs, Runs
from aotc.kernels.windows.indirection import Indirection
from aotc.kernels.windows.movers import COPY_PARAMETERS, FILL_PARAMETERS, Cells, Mover
from aotc.kernels.windows.row_blocks import RowBlocks
from aotc.kernels.windows.row_list import RowList
from aotc.kernels.windows.sequence import Sequence
from aotc.kernels.windows.strips import Strips

__all__ = [
    "COPY_PARAMETERS",
    "ENTRY_BYTES",
    "FILL_PARAMETERS",
    "BandList",
    "Cells",
    "InPlace",
    "Indirection",
    "Mover",
    "RowBlocks",
    "RowList",
    "RowPairs",
    "Runs",
    "Sequence",
    "Slide",
    "Strips",
    "WindowKernel",
    "WindowMicroKernel",
    "WindowTile",
    "Windows",
]
