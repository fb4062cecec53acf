"""The inner loop of a tile of sums."""

import itertools
from collections import Counter
from collections.abc import Sequence

from aotc.asm import Function, Label, Register, at
from aotc.asm.instruction_set import WORD
from aotc.asm.rv32im import LOADS
from aotc.targets.rv32im.weights import extract_nibble


def multiply(
    asm: Function, sums: Sequence[Sequence[Register]], weights: Sequence[Register], words: Register, are_nibbles: bool
) -> None:
    """`sums[i][j] = weight[i] * words[j]` for one tap, which starts the sums. No pointer moves."""
    share = len(sums) // len(weights)
    for index, (*_, weight) in enumerate(sums):
        asm("lb", weight, at(weights[index // share], index % share >> are_nibbles))
    with asm.scope():
        values = [asm.load(f"value{j}", at(words, WORD * j)) for j in range(len(sums[0]))]
        for index, of_weight in enumerate(sums):
            if are_nibbles:
                extract_nibble(asm, of_weight[-1], of_weight[-1], index % 2 == 1)
            for total, value in zip(of_weight, values, strict=True):
                asm("mul", total, of_weight[-1], value)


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
    entries: Sequence[Label] = (),
    value_gap: int = 0,
) -> None:
    """`sums[i][j] += weight[i] * value[j]` for each tap, and moves the pointers past what it read.

    `weights` has a pointer for each equal share of the `i`. `values` has one for each `j`, and may repeat one.
    The first skips `value_gap` bytes after each tap. Each value is also added to any `value_sums`.
    With `entries`, which label the first taps, each tap's code stands alone and is as long as the others'.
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
            if entries and index == 0:
                settle()
                if tap < len(entries):
                    asm.place(entries[tap])
            if not (is_high := are_nibbles and index % 2 == 1):
                load(byte, weights[index // share], weight_size)
            for value, pointer in zip(held, values, strict=True) if index == 0 else ():
                load(value, pointer, value_bytes)
            positions[values[0]] += value_gap * (index == 0)
            if tap == index == 0 and not entries:  # with no addition pending, the first loads hide behind this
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
