"""Lays out a window's values for the matrix kernels, behind the list of taps.

A word W of four weights gives `W`, `W >> 8`, `W >> 16` and `W >> 24` in one instruction each. Every one of these is a
weight plus 256 times the next, so with the values `a0`, `a1 - 256 a0`, `a2 - 256 a1` and `a3 - 256 a2` the surplus
cancels: the values are *telescoped*. The three low bytes count as unsigned, so they are stored 128 too high, and every
sum starts from a correction of -128 times the values that they meet.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from aotc.ir import Array
from aotc.targets.armv6m.thumb1 import BYTE_ORDER, HIGH, WORD, Thumb1
from aotc.targets.armv6m.window import as_words
from aotc.targets.assembly import Register
from aotc.targets.thumb import at

UNROLLED_DEPTH = 3  # the most channels that are copied without a loop


def weight_words(matrix: Array) -> Array:
    """Of int8 weights whose last axis is a whole number of words."""
    return as_words(matrix + np.resize([128, 128, 128, 0], matrix.shape[-1]))


def telescope(asm: Thumb1, values: list[Register]) -> None:
    with asm.scope():
        surplus = asm.take("surplus")
        for lower, higher in reversed(list(itertools.pairwise(values))):
            asm("lsls", surplus, lower, 8)
            asm("subs", higher, higher, surplus)


def load_values(asm: Thumb1, source: Register) -> list[Register]:
    """The next four bytes."""
    values = asm.take_many("value", WORD)
    word = values[BYTE_ORDER[-1]]
    asm.load_next(source, word)
    for step, byte in enumerate(BYTE_ORDER):
        asm.extract(values[byte], word, step)
    return values


def locate(asm: Thumb1, bytes_per_value: int) -> None:
    """Fills the slots `patch` and `patch_end`. The patch starts where the list of taps ends."""
    patch, size = asm.fetch("taps", "patch"), asm.fetch("patch_bytes", "patch_end")
    asm.add_slot(patch, "tap_bytes")
    asm("lsls", size, size, bytes_per_value.bit_length() - 1)
    asm("adds", size, size, patch)
    asm.spill(patch, size)


@contextmanager
def each_tap(asm: Thumb1) -> Iterator[Register]:
    """Gives a pointer to the tap's values."""
    with asm.scope():
        offset, taps_end, tap = asm.fetch_high("offset"), asm.fetch_high("patch"), asm.fetch("taps", "tap")
        with asm.loop() as top:
            source = asm.take("source")
            asm.load_next(tap, source)
            asm("add", source, offset)
            yield source
            asm("cmp", tap, taps_end)
            asm("bne", top)


def fetch_bytes(asm: Thumb1, role: str) -> Register:
    """Where gathered bytes start. They end with the patch, so they can be widened in place."""
    start = asm.fetch("patch_end", role)
    with asm.scope():
        asm("subs", start, start, asm.fetch("patch_bytes"))
    return start


def gather(asm: Thumb1, unit: int) -> None:
    """Copies the taps' bytes side by side, `unit` at a time."""
    suffix = "" if unit == WORD else "b"
    with asm.scope():
        target, depth = fetch_bytes(asm, "target"), asm.fetch("depth")
        with each_tap(asm) as source:
            index, value = asm.take("index"), asm.take("value")
            asm("movs", index, depth)
            with asm.loop() as top:
                asm("subs", index, unit)
                asm(f"ldr{suffix}", value, at(source, index))
                asm(f"str{suffix}", value, at(target, index))
                asm("bne", top)
            asm("adds", target, target, depth)


def gather_thin(asm: Thumb1, depth: int) -> None:
    with asm.scope():
        target = fetch_bytes(asm, "target")
        with each_tap(asm) as source:
            value = asm.take("value")
            for channel in range(depth):
                asm("ldrb", value, at(source, channel))
                asm("strb", value, at(target, channel))
            asm("adds", target, depth)


def scan(asm: Thumb1, source: Register, end: Register, total: Register, target: Register | None = None) -> None:
    """Adds up the values that meet unsigned weights. With a target, stores the telescoped values there as words."""
    with asm.loop() as top:
        values = load_values(asm, source)
        for value in values[:-1]:
            asm("add", total, value)
        if target:
            telescope(asm, values)
            asm.store_next(target, *values)
        asm("cmp", source, end)
        asm("bne", top)


def widen_taps(asm: Thumb1, total: Register) -> None:
    """Straight from the input, whose taps must be whole words."""
    with asm.scope():
        depth, end, target = asm.fetch_high("depth"), asm.take("tap_end", HIGH), asm.fetch("patch", "target")
        with each_tap(asm) as source:
            asm("mov", end, source)
            asm("add", end, depth)
            scan(asm, source, end, total, target)


def scan_bytes(asm: Thumb1, total: Register, widens: bool) -> None:
    with asm.scope():
        end, source = asm.fetch_high("patch_end"), fetch_bytes(asm, "source")
        scan(asm, source, end, total, asm.fetch("patch", "target") if widens else None)


def point_at_input(asm: Thumb1) -> None:
    """Makes the only tap the patch."""
    patch = asm.fetch("taps", "patch")
    asm("ldr", patch, at(patch))
    asm.add_slot(patch, "offset")
    asm.store(patch, "patch")
    asm.add_slot(patch, "patch_bytes")
    asm.spill(asm.reuse(patch, "patch_end"))


@contextmanager
def correcting(asm: Thumb1, correction: Register) -> Iterator[None]:
    """The body scans the patch into `correction`."""
    with asm.scope():
        zero = asm.take("zero")
        asm("movs", zero, 0)
        asm("mov", correction, zero)
    yield
    with asm.scope():
        total = asm.take("total")
        asm("mov", total, correction)
        asm("lsls", total, total, 7)
        asm("negs", total, total)
        asm("mov", correction, total)
