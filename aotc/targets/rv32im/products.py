"""The inner loop of a tile of sums."""

import itertools
from collections import Counter
from collections.abc import Sequence

from aotc.asm import Function, Label, Register, at
from aotc.asm.rv32im import LOADS
from aotc.targets.rv32im.weights import extract_nibble


def multiply_accumulate(
    asm: Function,
    sums: Sequence[Sequence[Register]],
    weights: Sequence[Register],
    values: Sequence[Register],
    value_bytes: int,
    taps: int,
    are_nibbles: bool = False,
    value_sums: Sequence[Register] = (),
    weight_size: int = 1,
    middle: Label | None = None,
    value_gap: int = 0,
) -> None:
    """`sums[i][j] += weight[i] * value[j]` for each tap, and moves the pointers past what it read.

    `weights` has a pointer for each equal share of the `i`. `values` has one for each `j`, and may repeat one.
    The first skips `value_gap` bytes after each tap. Each value is also added to any `value_sums`.
    Code that jumps to the `middle` for half the taps first moves `weights` on past those, and `values` as far back.
    No result is used by the very next instruction, which is what loads need, and on some cores multiplications.
    """
    share = len(sums) // len(weights)
    positions, weight_bytes = Counter[Register](), taps * share * weight_size >> are_nibbles
    pending: tuple[Register, Register] | None = None

    def load(register: Register, pointer: Register, nbytes: int) -> None:
        asm(LOADS[nbytes], register, at(pointer, positions[pointer]))
        positions[pointer] += nbytes

    def settle() -> None:
        nonlocal pending
        if pending:
            asm("add", pending[0], *pending)
        pending = None

    with asm.scope():
        held, weight = asm.take_many("value", len(values)), asm.take("weight")
        byte = asm.take("nibbles") if are_nibbles else weight
        products = itertools.cycle(asm.take_many("product", 2))
        for tap, (index, of_weight) in itertools.product(range(taps), enumerate(sums)):
            if middle and (tap, index) == (taps // 2, 0):
                settle()
                asm.place(middle)
            if not (is_high := are_nibbles and index % 2 == 1):
                load(byte, weights[index // share], weight_size)
            for value, pointer in zip(held, values, strict=True) if index == 0 else ():
                load(value, pointer, value_bytes)
            positions[values[0]] += value_gap * (index == 0)
            if tap == index == 0:  # with no addition pending, this is what the first loads can hide behind
                for pointer in weights:
                    asm.advance(pointer, weight_bytes)
                    positions[pointer] -= weight_bytes
            settle()
            if are_nibbles:
                extract_nibble(asm, weight, byte, is_high)
            for total, value in zip(of_weight, held, strict=True):
                asm("mul", product := next(products), weight, value)
                settle()
                pending = total, product
            for total, value in zip(value_sums, held, strict=False) if index == 0 else ():
                asm("add", total, total, value)
        for pointer, nbytes in positions.items():
            asm.advance(pointer, nbytes)
        settle()
