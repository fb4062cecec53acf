"""Normalisations with the statistics of the tensor itself."""

from aotc.frontend.composing.composer import Composer
from aotc.ir import Array, Tensor
from aotc.ops.plain import Operation
from aotc.ops.standardization import Standardize


def scaled_and_shifted(layer: Composer, x: Tensor, gains: Array | None, offsets: Array | None) -> Tensor:
    for operation, constant in (Operation.MUL, gains), (Operation.ADD, offsets):
        x = x if constant is None else layer.arithmetic(operation, x, constant)
    return x


def group_normalized(
    layer: Composer, x: Tensor, groups: int, epsilon: float, gains: Array | None, offsets: Array | None
) -> Tensor:
    """The gains and the offsets are for each channel, or for each group."""
    batch, channels, *spatial = x.shape
    grouped = layer.reshape(x, (batch, groups, -1, *spatial))
    op = Standardize(axes=tuple(range(2, grouped.type.rank)), epsilon=epsilon)
    gains, offsets = (
        None if each is None else each.repeat(channels // each.size).reshape(-1, *[1] * len(spatial))
        for each in (gains, offsets)
    )
    return scaled_and_shifted(layer, layer.reshape(layer.add(op, grouped), x.shape), gains, offsets)
