"""Eight registers hold no more than an inner loop, so all else that a tile knows lives in slots of its frame."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from aotc.asm import Function, Register
from aotc.asm.armv6m import far_branch, load_next, to_high
from aotc.asm.instruction_set import WORD
from aotc.ir import Array
from aotc.kernels.packing import as_bytes
from aotc.kernels.windows import ENTRY_BYTES, Indirection, Windows

_LOADED_AT_ONCE = 4


class Slots(NamedTuple):
    """The names of a header's words."""

    places: tuple[str, ...]
    values: tuple[str, ...]


class Header:
    """The head of the constants of a tile under `Indirection`. `places` are in its workspace, which is `taps_end`."""

    def __init__(self, windows: Windows, values: Mapping[str, int], **places: int) -> None:
        assert isinstance(windows, Indirection)
        list_bytes = ENTRY_BYTES * windows.tile.pixels * windows.geometry.taps
        self._places = {name: list_bytes + offset for name, offset in {"taps_end": 0, **places}.items()}
        self._values = {"in_step": windows.turn_step, "out_step": windows.out_step, **values}
        self.slots = Slots(tuple(self._places), tuple(self._values))

    @property
    def words(self) -> Array:
        return header_words(self._places | self._values)


def header_words(values: Mapping[str, int]) -> Array:
    return as_bytes(np.array(list(values.values()), np.int64), np.int32)


def copy_to_slots(asm: Function, pointer: Register, names: Sequence[str], bases: Sequence[Register] = ()) -> None:
    """The words that the pointer moves past. The first ones are offsets from the `bases`."""
    for start in range(0, len(names), _LOADED_AT_ONCE):
        words = [asm.take(name) for name in names[start : start + _LOADED_AT_ONCE]]
        load_next(asm, pointer, *words)
        for word, base in zip(words, bases[start:], strict=False):
            asm("adds", word, word, base)
        asm.spill(*words)


@contextmanager
def each_turn(asm: Function, slots: Slots, pixels: int = 1) -> Iterator[None]:
    """The outer loop of a tile under `Indirection`. It has its arguments and its header in slots, and these besides.

    - `stream`: the constants after the header.
    - `offset`: how far the windows have moved from their taps.
    - `out`: the output. With several pixels, how far each has moved from its own, which is `out0`, `out1` and so on.
    """
    constants, taps, out, turns = asm.arguments
    asm.spill(turns, *[out] * (pixels == 1))
    copy_to_slots(asm, constants, slots.places + slots.values, [taps] * len(slots.places))
    asm.spill(asm.reuse(constants, "stream"))
    if pixels > 1:
        asm.release(out)
        asm("subs", taps, pixels * ENTRY_BYTES)
        copy_to_slots(asm, taps, [f"out{pixel}" for pixel in range(pixels)])
    asm.spill(taps)
    clear(asm, "offset", *["out"] * (pixels > 1))
    with asm.loop("pixels") as top:
        with asm.scope():
            yield
        sum_slots(asm, "offset", "offset", "in_step")
        sum_slots(asm, "out", "out", "out_step")
        asm("subs", turns := asm.fetch("turns"), 1)
        asm.spill(turns)
        far_branch(asm, "ne", top)


@contextmanager
def repeated_far(asm: Function, slot: str, trips: int) -> Iterator[None]:
    """A loop of any length that counts in a slot."""
    if trips == 1:
        with asm.scope():
            yield
        return
    asm.spill(asm.constant(slot, trips))
    with asm.loop(trips) as top:
        with asm.scope():
            yield
        asm("subs", left := asm.fetch(slot), 1)
        asm.spill(left)
        far_branch(asm, "ne", top)


def fetch_high(asm: Function, slot: str, role: str = "") -> Register:
    return to_high(asm, asm.fetch(slot, role))


def add_slot(asm: Function, register: Register, slot: str) -> None:
    with asm.scope():
        asm("adds", register, register, asm.fetch(slot))


def sum_slots(asm: Function, result: str, first: str, second: str) -> None:
    add_slot(asm, total := asm.fetch(first, result), second)
    asm.spill(total)


def clear(asm: Function, *slots: str) -> None:
    with asm.scope():
        zero = asm.constant("zero", 0)
        for slot in slots:
            asm.store(zero, asm.slot(slot))


def words_for(nbytes: int) -> int:
    return -(-nbytes // WORD)
