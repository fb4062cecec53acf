"""The tiles of products of two activations. They read `b` where it lies, and nothing is packed ahead of them.

An int8 tile first centres a vector of `a`: it takes the zero point off each element, which then needs 9 bits. The zero
point of `b` costs one product for the whole vector, since every sum starts from minus that times the vector's total.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aotc.ir import Array, Range, Tensor, row_count
from aotc.kernels.code import Call, define
from aotc.kernels.contract import Job, KernelFactory, Operators, require, required
from aotc.kernels.drivers import ROW_INSTRUCTIONS, TileConstants, call_on_each_row, row_of
from aotc.kernels.gemm.triples import GAP, SUM_BITS
from aotc.kernels.matmul.product import OPERATORS, product
from aotc.kernels.packing import as_bytes, joined
from aotc.kernels.requantize.staircase import Staircase, uniform_staircase
from aotc.kernels.tiles import MicroKernel, Tile, TiledKernel

# One call gives one row of the output.
PARAMETERS = ("const void *constants", "const void *a", "const void *b", "void *out", "void *centered")
# For a tile of several `pixels`, which are rows that meet the same `b`: so many of `a`, and then those of the output.
LISTED_PARAMETERS = ("const void *constants", "const int8_t *const *rows", "const int8_t *b", "void *centered")
OUTPUT_OPERAND = 2
TRIPLE_DEPTH = (1 << SUM_BITS - 1) // (255 * 128)  # products of a centred element and a byte that a triple's sums hold


class Walk(NamedTuple):
    """How a row's product moves through memory, in elements. The vectors' elements and the outputs are consecutive."""

    vectors: int
    a_step: int  # from one vector to the next
    b_step: int  # from one vector's matrix to the next one's
    depth: int
    depth_step: int  # in `b`. Either this or the next is 1.
    column_step: int
    columns: int

    @property
    def summary(self) -> str:
        return f"Multiplies {self.vectors} x {self.depth} values, each with {self.columns} columns."

    def runs(self, most: int) -> list[tuple[int, int]]:
        """The columns of a tile and how many such tiles there are: first the whole ones, and then the rest."""
        whole, rest = divmod(self.columns, most)
        return [(columns, count) for columns, count in ((most, whole), (rest, 1)) if columns and count]


@dataclass(frozen=True, kw_only=True)
class ProductTile(Tile):
    """Its generator is a `ProductMicroKernel`, and its `channels` are columns of `b`."""

    computes: Operators = OPERATORS

    def kernels(self) -> Iterator[KernelFactory]:
        yield partial(TiledProduct, tile=self)


class ProductMicroKernel(MicroKernel):
    """Its routine takes `PARAMETERS`. Its constants are its `offsets`, as words, and then the epilogue's."""

    scratch_bytes: int  # for one centred vector

    def __init__(self, job: Job, tile: Tile) -> None:
        self.job, self.tile, self.product, self.walk = job, tile, job.shared(product), job.shared(_walk)

    @property
    def stairs(self) -> Staircase:
        """Ask in the constructor, since it may refuse the layer."""
        return self.job.shared(_staircase)

    def epilogue_constants(self) -> Array:
        raise NotImplementedError

    def offsets(self) -> list[int]:
        """What takes the zero points off `a` and `b`."""
        return [-each.type.zero_point for each in (self.product.a, self.product.b)]

    def constants(self) -> Array:
        return joined(as_bytes(np.array(self.offsets()), np.int32), self.epilogue_constants())


class TripleProducts(ProductMicroKernel):
    """Three rows at a time, whose centred vectors share pairs of words as in `aotc.kernels.gemm.triples`.

    The sums are taken apart after every `TRIPLE_DEPTH` elements. The zero point of `a` comes spread over a pair too.
    """

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        require(self.walk.depth <= 128 * TRIPLE_DEPTH, "A vector's total fits its share of a word.")
        self.scratch_bytes = 8 * self.walk.depth

    def offsets(self) -> list[int]:
        of_a, of_b = super().offsets()
        return [of_a + (of_a << 2 * GAP), of_a + (of_a << GAP), of_b]


def _walk(job: Job) -> Walk:
    each = job.shared(product)
    require(len(each.within_row) <= 1, "A row's vectors lie along one axis.")
    require(each.depth == 1 or each.vectors.steps[-1] == 1, "The elements of a vector of `a` are consecutive.")
    depth_step, column_step = (
        step if length > 1 else 1
        for length, step in zip(each.matrices.shape[-2:], each.matrices.steps[-2:], strict=True)
    )
    require(1 in (depth_step, column_step), "Either the rows or the columns of `b` are runs of elements.")
    return Walk(*(each.within_row or [(1, 0, 0)])[0], each.depth, depth_step, column_step, each.columns)


def _staircase(job: Job) -> Staircase:
    each = job.shared(product)
    products = np.outer(_centered_ends(job.ranges[each.a]), _centered_ends(job.ranges[each.b]))
    sums = each.depth * int(products.min()), each.depth * int(products.max())
    multiplier, clamp = each.op.multiplier(each.a.type, each.b.type), required(each.clamp, "The sums are integers.")
    stairs = uniform_staircase(
        multiplier, each.op.rounding, sums, each.output.type.zero_point, clamp, each.output.type.dtype
    )
    require(not stairs.may_wrap, "Requantization does not overflow.")
    return stairs


def _centered_ends(values: Range) -> Array:
    return np.array([end - values.type.zero_point for end in (values.low.min(), values.high.max())])


class TiledProduct(TiledKernel):
    micro: ProductMicroKernel

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.product = job.shared(product)
        tile.require_activations(*(each.type for each in self.operands))
        is_shared = row_count(self.product.output.shape) > 1 and self.product.has_same_matrices
        require(tile.pixels == 1 or is_shared, "Several rows meet the same `b`.")
        self.micro = tile.generator(job, tile)
        self.scratch_bytes, self.lead, self.row_multiple = self.micro.scratch_bytes, tile.pixels - 1, tile.pixels

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.product.operands

    def band_cycles(self, rows: int) -> float:
        count = self.tile.pixels
        return -(-rows // count) * (self.tile.in_c(3 * count * ROW_INSTRUCTIONS) + self.tile.cycles(self.micro.routine))

    def call(self) -> Call:
        if self.tile.pixels > 1:
            context: dict[str, Any] = {
                "product": self.product,
                "count": self.tile.pixels,
                "routine": self.micro.routine,
            }
            template = Path(__file__).with_name("listed_rows.c.j2")
            driver = define(template, "aotc_listed_rows", is_specialised=True, Params=TileConstants, **context)
            return Call(driver, TileConstants(constants=self.micro.constants()))
        arguments = self.product.first_vector, self.product.first_matrix, row_of(OUTPUT_OPERAND), "scratch"
        return call_on_each_row(self.micro.routine, self.micro.constants(), arguments)
