"""The inner loop of a tile of sums."""

import itertools
from collections.abc import Sequence

from aotc.asm import Function, Register, at

Stream = tuple[str, Register]  # a load instruction, and the pointer that it reads from


def multiply_accumulate(
    asm: Function, sums: Sequence[Sequence[Register]], weights: Stream, values: Stream, taps: int
) -> None:
    """`sums[i][j] += weight[i] * value[j]` for each tap, and moves both streams past what it read.

    No result is used by the very next instruction, which is what loads need, and on some cores multiplications.
    """
    positions = dict.fromkeys((weights, values), 0)

    def load(register: Register, stream: Stream) -> None:
        asm(stream[0], register, at(stream[1], positions[stream]))
        positions[stream] += asm.isa.table.find(stream[0], 2).access_bytes

    with asm.scope():
        held, weight = asm.take_many("value", len(sums[0])), asm.take("weight")
        products = itertools.cycle(asm.take_many("product", 2))
        pending: tuple[Register, Register] | None = None

        def settle() -> None:
            nonlocal pending
            if pending:
                asm("add", pending[0], *pending)
            pending = None

        for _, (index, of_weight) in itertools.product(range(taps), enumerate(sums)):
            load(weight, weights)
            for value in held if index == 0 else ():
                load(value, values)
            settle()
            for total, value in zip(of_weight, held, strict=True):
                asm("mul", product := next(products), weight, value)
                settle()
                pending = total, product
        for (_, pointer), nbytes in positions.items():
            asm.advance(pointer, nbytes)
        settle()
