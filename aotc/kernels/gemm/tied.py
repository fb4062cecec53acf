"""Dense layers with tied weights, as in a recurrent layer that was unrolled.

Other tiles read one stream in which a layer's multipliers lie among its weights, so each layer stores them again.
These only sum products. The weights are then the same array for every layer, and the driver requantizes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from aotc.ir import Array, Node, Tensor
from aotc.kernels.code import Call, Int8s, Int32s, Struct, define
from aotc.kernels.contract import Job, KernelFactory, Operators, require, required
from aotc.kernels.linear import linear_layer
from aotc.kernels.packing import pad_to_multiple
from aotc.kernels.requantize.portable import epilogue_name, epilogue_parameters
from aotc.kernels.tiles import MicroKernel, Tile, TiledKernel
from aotc.ops.fused import stages_of
from aotc.ops.linear import Dense

# The input is less its zero point. Both it and the sums are padded to whole tiles.
PARAMETERS = ("const int8_t *weights", "const int16_t *centered", "int32_t *sums")
_LEAST_WEIGHTS = 128  # fewer would not repay the code
_CENTERING_INSTRUCTIONS, _FINISHING_INSTRUCTIONS = 5, 13


def tied_nodes(nodes: Sequence[Node]) -> set[Node]:
    """The dense layers of one vector that share their weights with another of other scales or another bias."""
    users = defaultdict(list)
    for node in nodes:
        if type(stages_of(node.op)[0]) is Dense and (weights := node.inputs[1]).data is not None:
            is_vector = node.inputs[0].type.elements == weights.shape[-1]
            if is_vector and weights.type.quant and weights.type.elements >= _LEAST_WEIGHTS:
                users[weights.shape, weights.data.tobytes()].append(node)

    def epilogue(node: Node) -> object:
        return node.input_types, node.output.type, *(x.data.tobytes() for x in node.inputs[2:] if x.data is not None)

    return {node for group in users.values() if len(set(map(epilogue, group))) > 1 for node in group}


@dataclass(frozen=True, kw_only=True)
class SumsTile(Tile):
    """It reads weights as `[tile, block, filter, value]`, where a block has the input's values in the order `block`."""

    computes: Operators = (Dense,)
    block: tuple[int, ...] = (0,)

    def kernels(self) -> Iterator[KernelFactory]:
        yield partial(TiedDense, tile=self)


class Sums(MicroKernel):
    def __init__(self, job: Job, tile: SumsTile) -> None:
        matrix = job.shared(linear_layer).matrix
        self.filters, self.block = tile.channels, tile.block
        self.tiles, self.blocks = -(-len(matrix) // self.filters), -(-matrix.shape[1] // len(self.block))
        self.summary = f"Sums the products of {matrix.shape[1]} values with {len(matrix)} filters."

    def packed(self, matrix: Array) -> Array:
        padded = pad_to_multiple(pad_to_multiple(matrix, self.filters), len(self.block), axis=1)
        blocks = padded.reshape(self.tiles, self.filters, self.blocks, -1)[..., list(self.block)]
        return blocks.transpose(0, 2, 1, 3).astype(np.int8)


@dataclass(frozen=True, kw_only=True, eq=False)
class TiedParams(Struct):
    weights: Int8s
    bias: Int32s
    mantissas: Int32s
    exponents: Int8s
    input_zero_point: int
    zero_point: int


class TiedDense(TiledKernel):
    micro: Sums
    lead = 0
    keeps_weights_apart = True

    def __init__(self, job: Job, tile: SumsTile) -> None:
        super().__init__(job, tile)
        self.layer = layer = job.shared(linear_layer)
        require(layer.is_all_int8 and not layer.residual, "The layer is all int8, with no addition fused into it.")
        require(layer.geometry.width == 1, "Each row is one vector.")
        self.stairs = required(layer.staircase, "The sums are requantized.")
        require(not self.stairs.fraction_bits, "The bias is a whole number.")
        self.micro = micro = tile.generator(job, tile)
        self.sum_count, self.value_count = micro.tiles * micro.filters, micro.blocks * len(micro.block)
        self.scratch_bytes = 4 * self.sum_count + 2 * self.value_count
        self.least_cycles = layer.output.type.elements * (
            layer.depth / tile.isa.products_per_cycle + _FINISHING_INSTRUCTIONS
        )

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.layer.input, self.layer.output

    def band_cycles(self, rows: int) -> float:
        in_c = _CENTERING_INSTRUCTIONS * self.layer.depth + _FINISHING_INSTRUCTIONS * self.layer.filters
        return rows * (self.tile.in_c(in_c) + self.tile.cycles(self.micro.routine))

    def call(self) -> Call:
        layer, fields = self.layer, epilogue_parameters(self.stairs)
        own = {name: fields.pop(name) for name in ("mantissas", "exponents", "zero_point")}
        function = define(
            Path(__file__).parent / "tied.c.j2",
            "aotc_tied_dense",
            is_specialised=True,
            Params=TiedParams,
            tile=self.micro.routine,
            layer=layer,
            sum_count=self.sum_count,
            has_bias=bool(layer.bias.any()),
            epilogue=epilogue_name(self.stairs),
            **fields,
        )
        bias = layer.bias.astype(np.int32) if layer.bias.any() else None
        weights = self.micro.packed(layer.matrix)
        return Call(
            function, TiedParams(weights=weights, bias=bias, input_zero_point=layer.input.type.zero_point, **own)
        )
